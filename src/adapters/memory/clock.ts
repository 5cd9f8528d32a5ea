import type { Clock } from "../../core/clock.ts";

/** A clock that moves only when a test tells it to. */
export class ManualClock implements Clock {
  readonly #timers = new Set<{ at: number; callback: () => void }>();
  readonly #pause: () => Promise<void> | undefined;
  #now = 0;

  /**
   * Makes a clock that stands at 0.
   *
   * @param pause Is asked before each move. While it returns a promise, the clock waits for that.
   */
  constructor(pause: () => Promise<void> | undefined = () => undefined) {
    this.#pause = pause;
  }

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

  /**
   * Moves on by `ms`. Each timer on the way fires in turn, and what it starts in memory finishes.
   */
  async advance(ms: number): Promise<void> {
    const end = this.#now + ms;
    while (true) {
      await nextTask();
      const work = this.#pause();
      if (work) {
        await work;
        continue;
      }
      const [next] = [...this.#timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      if (next === undefined) break;
      this.#timers.delete(next);
      this.#now = next.at;
      next.callback();
    }
    // Another call may have gone further meanwhile.
    this.#now = Math.max(this.#now, end);
  }
}

/**
 * Resolves in a later task of the event loop, so after every promise callback that is ready now and
 * all that those lead to. It uses a message because `setTimeout` takes at least a millisecond,
 * which adds up to minutes over a test suite, and `setImmediate` is not a web standard.
 *
 * The message goes there and back. Deno delivers one that is waiting when a port starts to listen
 * as a promise callback, ahead of the rest. The reply is sent later, so it always gets its own
 * task.
 */
function nextTask(): Promise<void> {
  const { port1: here, port2: there } = new MessageChannel();
  return new Promise((resolve) => {
    there.addEventListener("message", () => there.postMessage(undefined));
    here.addEventListener("message", () => {
      here.close();
      there.close();
      resolve();
    });
    here.start();
    there.start();
    here.postMessage(undefined);
  });
}
