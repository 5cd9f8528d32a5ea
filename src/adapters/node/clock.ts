import process from "node:process";
import { clearImmediate, setImmediate } from "node:timers";
import { type Clock, systemClock } from "../../core/clock.ts";

/** Real time, for the daemon. Node's shortest timeout is 1 ms, and `performance` is slow to load. */
export const nodeClock: Clock = {
  now: () => process.uptime() * 1000,
  after(ms, callback) {
    if (ms > 0) return systemClock.after(ms, callback);
    const immediate = setImmediate(callback);
    return () => clearImmediate(immediate);
  },
};
