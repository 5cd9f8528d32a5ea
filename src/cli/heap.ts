import { subscribe } from "node:diagnostics_channel";
import type { Socket } from "node:net";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

/**
 * V8's defaults suit a busy server, and would take the daemon past a 64 MiB limit. These keep the
 * young generation small, collect early and leave out the optimizing compilers, whose working
 * memory is never returned. All are heuristics, which are safe to change while V8 runs.
 */
const FLAGS = "--semi-space-growth-factor=1 --optimize-for-size --no-turbofan --no-maglev";

/**
 * Each closed connection leaves about 45 KiB behind. After `now` of them, the next accept collects.
 * After `quiet` of them, so does a pause of `quietMs`.
 * Among hundreds, there is also a collection whenever `every` more have closed or opened.
 */
const COLLECT_AFTER = { now: 100, quiet: 25, quietMs: 500, every: 200 } as const;

/** Trades peak speed for memory. Call it after loading modules: it voids Node's code cache. */
export function keepHeapSmall(): void {
  setFlagsFromString(FLAGS);
  collectClosedConnections();
}

/** Runs a full collection now, where V8 would rather let the heap grow. */
export function collectGarbage(): void {
  setFlagsFromString("--expose-gc");
  runInNewContext("globalThis.gc?.()");
}

/**
 * An HTTP/2 session's native memory is freed only by a full collection, which V8 sees no need for.
 * After a kubelet's restart, hundreds of old sessions would still be there beside the new ones.
 */
function collectClosedConnections(): void {
  let closed = 0, opened = 0, timer: ReturnType<typeof setTimeout> | undefined;
  const collect = (): void => {
    closed = opened = 0;
    clearTimeout(timer);
    collectGarbage();
  };
  const count = (): void => {
    clearTimeout(timer);
    if (++closed % COLLECT_AFTER.every === 0) collectGarbage();
    if (closed >= COLLECT_AFTER.quiet) timer = setTimeout(collect, COLLECT_AFTER.quietMs).unref();
  };
  subscribe("net.server.socket", (message) => {
    const { socket } = message as { socket: Socket };
    if (socket.localPort !== undefined) return; // The probe port's.
    socket.on("close", count);
    if (closed >= COLLECT_AFTER.now || ++opened >= COLLECT_AFTER.every) collect();
  });
}
