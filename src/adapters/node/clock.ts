import process from "node:process";
import { clearImmediate, setImmediate } from "node:timers";
import { type Clock, systemClock } from "../../core/clock.ts";

/**
 * Real time, for the daemon. It differs from the portable clock in two ways. A wait of 0 ms uses
 * `setImmediate`, since Node's shortest timeout is 1 ms. And the time comes from `process`, since
 * the global `performance` is slow to load.
 */
export const nodeClock: Clock = {
  now: () => process.uptime() * 1000,
  after(ms, callback) {
    if (ms > 0) return systemClock.after(ms, callback);
    const immediate = setImmediate(callback);
    return () => clearImmediate(immediate);
  },
};
