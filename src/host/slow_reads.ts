// Some files in sysfs can block their reader for good: they take a device's lock, or are a request
// to the device. They are read off the main thread, and all such reads go through this one queue,
// so that whoever scans has a single thing to wait for before it believes what it has found.

import { Changes } from "../core/changes.ts";
import type { Clock } from "../core/clock.ts";

/** Why something is not known while its read is stuck. */
export const NO_ANSWER = "it does not answer";

/** The reading of some files of one device. */
export interface SlowRead {
  /** Reads the files one after another, and keeps what it learns. It never rejects. */
  run(): Promise<void>;
  /** Passes on what has been learnt so far. */
  publish(): void;
}

/**
 * The reads that are under way. The host's caches start them, and the callers of a scan wait for
 * them.
 *
 * A read is published when it ends. One that is stuck is given up on, which publishes it early and
 * stops anyone waiting for it. It cannot be cancelled, so it is published a second time if it ever
 * ends.
 */
export class SlowReads {
  readonly #clock: Clock;
  /** The keys of the reads that have not ended, including those that were given up on. */
  readonly #inFlight = new Set<string>();
  readonly #awaited = new Set<SlowRead>();
  readonly #changes = new Changes();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Whether a read is under way that has not been given up on. */
  get busy(): boolean {
    return this.#awaited.size > 0;
  }

  /**
   * Starts a read, unless one with this key has yet to end. A stuck read holds one of a limited
   * number of threads, so `key` should stand for one device from its plug to its unplug.
   */
  start(key: string, read: SlowRead): void {
    if (this.#inFlight.has(key)) return;
    this.#inFlight.add(key);
    this.#awaited.add(read);
    void read.run().then(() => {
      this.#inFlight.delete(key);
      this.#finish(read);
    });
  }

  /** Waits for the reads, but gives up on them all once none has ended for `patienceMs`. */
  async finished(patienceMs: number, signal: AbortSignal): Promise<void> {
    while (this.busy) {
      const before = this.#awaited.size;
      const cancel = this.#giveUpAfter(patienceMs);
      await this.#changes.until(() => this.#awaited.size !== before, signal).finally(cancel);
    }
  }

  /**
   * Time is counted in ticks of a millisecond. One long timer would fall due while a busy or
   * throttled process had not run at all, and the devices would get the blame. Returns how to
   * cancel.
   */
  #giveUpAfter(ms: number): () => void {
    let ticksLeft = ms;
    const tick = (): void => {
      ticksLeft--;
      if (ticksLeft > 0) cancel = this.#clock.after(1, tick);
      else for (const read of this.#awaited) this.#finish(read);
    };
    let cancel = this.#clock.after(1, tick);
    return () => cancel();
  }

  #finish(read: SlowRead): void {
    this.#awaited.delete(read);
    read.publish();
    this.#changes.notify();
  }
}
