/** The source of time, so that a test can replace it. */
export interface Clock {
  /** Milliseconds since some fixed moment. It never goes back. */
  now(): number;
  /** Calls `callback` once, `ms` from now. Returns a function that cancels it. */
  after(ms: number, callback: () => void): () => void;
}

/** Real time. */
export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, callback) {
    const timer = setTimeout(callback, ms);
    return () => clearTimeout(timer);
  },
};
