/** The source of time, so that a test can replace it. */
export interface Clock {
  /** Milliseconds since some fixed moment. It never goes back. */
  now(): number;
  /** Calls `callback` once, `ms` from now. Returns a function that cancels it. */
  after(ms: number, callback: () => void): () => void;
}

/** About 25 days. A timer that is set for longer fires at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Real time. */
export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, callback) {
    // A longer wait is made of several timers, one after another.
    const wait = (left: number): ReturnType<typeof setTimeout> =>
      setTimeout(
        left > LONGEST_TIMER_MS ? () => timer = wait(left - LONGEST_TIMER_MS) : callback,
        Math.min(left, LONGEST_TIMER_MS),
      );
    let timer = wait(ms);
    return () => clearTimeout(timer);
  },
};
