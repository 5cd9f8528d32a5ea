import { setFlagsFromString } from "node:v8";

/**
 * V8's defaults suit a busy server, and would take the daemon past a 64 MiB limit. These keep the
 * young generation small, collect early and leave out the optimizing compilers, whose working
 * memory is never returned. All are heuristics, which are safe to change while V8 runs.
 */
const FLAGS = "--semi-space-growth-factor=1 --optimize-for-size --no-turbofan --no-maglev";

/** Trades peak speed for memory. Call it after loading modules: it voids Node's code cache. */
export function keepHeapSmall(): void {
  setFlagsFromString(FLAGS);
}
