// Keeps the daemon's heap small. V8's defaults suit a busy server, and a daemon runs on every node.
// These flags all tune heuristics, so they are safe to change while V8 runs. On Node 20, the
// largest configs pass 64 MiB if any one of them is left out.

import { setFlagsFromString } from "node:v8";

/**
 * Deno ignores `setFlagsFromString`, so the task `nodeplug` in deno.json passes these at its start.
 */
export const HEAP_FLAGS: readonly string[] = [
  // The heap grows in small steps, and is compacted sooner.
  "--optimize-for-size",
  // The working memory of the optimizing compilers is never returned. Node 20 has only the first.
  "--no-turbofan",
  "--no-maglev",
  // V8 lets about 8 MiB of garbage gather before a full collection, and only that frees the native
  // memory of a closed HTTP/2 session. This starts one at 15% of the way there.
  "--incremental-marking-hard-trigger=15",
];

/** Trades peak speed for memory. Call it after loading modules: it voids Node's code cache. */
export function keepHeapSmall(): void {
  setFlagsFromString(HEAP_FLAGS.join(" "));
}
