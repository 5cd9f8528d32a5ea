// Deno's watcher drops the event for a new link that leads out of the watched directory, which is
// what each of udev's links does (https://github.com/denoland/deno/issues/27560). A new link still
// changes the directory's modification time, so under Deno that is polled beside the watch.

import { readdirSync, statSync } from "node:fs";
import { attempt } from "../../core/errors.ts";

const POLL_MS = 500;
/** File times come from a coarse clock, which lags behind `Date.now()`. */
const LAG_MS = 50;

/**
 * Tells `listener` the name of every link in a directory, after each change to that directory. It
 * does nothing under Node. Returns a function that stops it.
 */
export function pollLinksOnDeno(directory: string, listener: (name: string) => void): () => void {
  if (!("Deno" in globalThis)) return () => {};
  let checkedAt = Date.now();
  const timer = setInterval(() => {
    const since = checkedAt - LAG_MS;
    checkedAt = Date.now();
    const entries = attempt(() =>
      statSync(directory).mtimeMs >= since ? readdirSync(directory, { withFileTypes: true }) : []
    );
    for (const entry of entries ?? []) if (entry.isSymbolicLink()) listener(entry.name);
  }, POLL_MS);
  return () => clearInterval(timer);
}
