import type { Clock } from "../../core/clock.ts";

/** A clock that moves only when a test tells it to. */
export class ManualClock implements Clock {
  readonly #timers = new Set<{ at: number; callback: () => void }>();
  #now = 0;

  /** How many timers are set, for finding leaks. */
  get pending(): number {
    return this.#timers.size;
  }

  /** Milliseconds that it has been advanced by. */
  now(): number {
    return this.#now;
  }

  /** Calls `callback` once the clock has moved on by `ms`. Returns a function that cancels it. */
  after(ms: number, callback: () => void): () => void {
    const timer = { at: this.#now + ms, callback };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  /** Moves on by `ms`. Each timer on the way fires in turn, and what it starts in memory finishes. */
  async advance(ms: number): Promise<void> {
    const end = this.#now + ms;
    while (true) {
      await new Promise((resolve) => setTimeout(resolve));
      const [next] = [...this.#timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      if (next === undefined) break;
      this.#timers.delete(next);
      this.#now = next.at;
      next.callback();
    }
    this.#now = end;
  }
}
