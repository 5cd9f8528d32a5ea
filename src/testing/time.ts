// The node's time. Its clock is manual, so a test passes minutes in a moment. An author's hook may
// await real I/O, though, and would then miss its deadline at once. So the clock stands still while
// a hook runs. A hook may also hang on purpose, so each call is waited for only so long.

import { ManualClock } from "../adapters/memory/clock.ts";
import { systemClock } from "../core/clock.ts";

/** How far the clock moves between two looks at a condition. */
const STEP_MS = 100;
/** How often a condition is looked at in real time, once the clock has run out. */
const REAL_STEP_MS = 10;

/** A manual clock that lets real work finish. */
export class Time {
  readonly clock = new ManualClock(() => this.#holds.values().next().value);
  readonly #realWaitMs: number;
  /** One promise for each piece of work that the clock is waiting for. */
  readonly #holds = new Map<() => void, Promise<void>>();

  constructor(realWaitMs: number) {
    this.#realWaitMs = realWaitMs;
  }

  /**
   * Keeps the clock still until `work` has settled, or has had its real time. Returns how to let go
   * sooner.
   */
  holdFor(work: PromiseLike<unknown>): () => void {
    if (this.#realWaitMs === 0) return () => {};
    let resolve = (): void => {};
    const letGo = (): void => {
      cancel();
      this.#holds.delete(letGo);
      resolve();
    };
    const cancel = systemClock.after(this.#realWaitMs, letGo);
    this.#holds.set(letGo, new Promise((done) => resolve = done));
    work.then(letGo, letGo);
    return letGo;
  }

  /**
   * Moves the clock on until `condition` holds, but by no more than `withinMs`. Returns whether it
   * holds.
   */
  async #advanceUntil(condition: () => unknown, withinMs: number): Promise<boolean> {
    const end = this.clock.now() + withinMs;
    await this.clock.advance(0);
    while (!await condition()) {
      if (this.clock.now() >= end) return false;
      await this.clock.advance(Math.min(STEP_MS, end - this.clock.now()));
    }
    return true;
  }

  /**
   * Moves the clock on until `condition` holds, by at most `withinMs`. If it still does not, this
   * waits in real time too, as for a source of devices that does I/O. Returns whether it holds.
   */
  async until(condition: () => unknown, withinMs: number): Promise<boolean> {
    if (await this.#advanceUntil(condition, withinMs)) return true;
    for (const end = systemClock.now() + this.#realWaitMs; systemClock.now() < end;) {
      await new Promise<void>((resolve) => systemClock.after(REAL_STEP_MS, resolve));
      if (await this.#advanceUntil(condition, STEP_MS)) return true;
    }
    return false;
  }

  /**
   * Moves the clock on until `work` settles. There is no limit, so `work` must have a deadline of
   * its own.
   */
  async during<T>(work: Promise<T>, beforeEachStep?: () => Promise<unknown>): Promise<T> {
    let isDone = false;
    work.finally(() => isDone = true).catch(() => {});
    await this.#advanceUntil(async () => {
      if (!isDone) await beforeEachStep?.();
      return isDone;
    }, Infinity);
    return await work;
  }
}
