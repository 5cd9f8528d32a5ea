// Says when to compare a resource's files with what they should be, though no grant has changed. A
// claim's container restarts with no call to nodeplug, so its files have to be right beforehand,
// and two things spoil them with no event: someone deletes one, or udev sets the owner of a new
// device file.

import type { Clock } from "../core/clock.ts";
import { Timers } from "../core/timers.ts";

/**
 * How long a deleted or damaged file may stay so. The host itself is polled at the same interval.
 */
const POLL_MS = 30_000;
/**
 * udev usually takes milliseconds, but many seconds on a busy host or behind a slow rule. So the
 * looks start close together, and thin out to one a second.
 */
const UDEV = { firstMs: 50, longestMs: 1000, forMs: 30_000 } as const;

/** The timers of one resource. `stop` clears them all, and it can be used again afterwards. */
export class Rechecks {
  readonly #clock: Clock;
  readonly #check: (name?: string) => void;
  #timers: Timers | undefined;

  /** @param check Is given the name of the hardware to look at, or nothing for all of it. */
  constructor(clock: Clock, check: (name?: string) => void) {
    this.#clock = clock;
    this.#check = check;
  }

  /** Looks at all the hardware at intervals, from now on. */
  poll(): void {
    const timers = this.#timers ??= new Timers(this.#clock);
    if (timers.has("poll")) return;
    timers.set("poll", POLL_MS, () => {
      this.poll();
      this.#check();
    });
  }

  /** Looks often, for a while, at hardware whose device files may be new. */
  awaitUdev(name: string, waitedMs = 0): void {
    const ms = Math.min(Math.max(UDEV.firstMs, waitedMs / 2), UDEV.longestMs);
    (this.#timers ??= new Timers(this.#clock)).set(`udev ${name}`, ms, () => {
      if (waitedMs < UDEV.forMs) this.awaitUdev(name, waitedMs + ms);
      this.#check(name);
    });
  }

  stop(): void {
    this.#timers?.close();
    this.#timers = undefined;
  }
}
