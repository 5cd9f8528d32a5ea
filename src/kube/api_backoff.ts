// When to ask the API server again. Every node of a cluster runs this code, and they all meet the
// same outage or the same missing right at the same moment. With a fixed pause they would all come
// back together, for as long as the trouble lasted. So a pause doubles with each failure, up to a
// limit, and up to half of it is taken off at random so that the nodes drift apart.

import { backoff } from "../core/waiting.ts";

/** Each pause is between half of its length and all of it. */
const JITTER = 0.5;

/** The pauses between the tries of one thing that keeps failing. Each is about twice the last. */
export class Backoff {
  readonly #firstMs: number;
  readonly #longestMs: number;
  #failures = 0;

  constructor({ firstMs, longestMs }: { firstMs: number; longestMs: number }) {
    this.#firstMs = firstMs;
    this.#longestMs = longestMs;
  }

  /** Notes a failure, and returns how many milliseconds to wait before the next try. */
  next(): number {
    return backoff(this.#failures++, this.#firstMs, this.#longestMs, JITTER);
  }

  /** Notes a success, so that the next pause is the shortest again. */
  reset(): void {
    this.#failures = 0;
  }
}

/**
 * Limits something that succeeds but may never stop, such as the writes for a device that flaps.
 */
export class Pace {
  readonly #burst: number;
  readonly #everyMs: number;
  /** When it may again have a full burst. Each turn puts that off by `everyMs`. */
  #restedAt = -Infinity;

  /** It allows `burst` turns at once, and after those one in each `everyMs`. */
  constructor({ burst, everyMs }: { burst: number; everyMs: number }) {
    this.#burst = burst;
    this.#everyMs = everyMs;
  }

  /** How long it is from `now` to the next turn. It is 0 if there is one to take. */
  waitMs(now: number): number {
    return Math.max(0, this.#restedAt - (this.#burst - 1) * this.#everyMs - now);
  }

  take(now: number): void {
    this.#restedAt = Math.max(this.#restedAt, now) + this.#everyMs;
  }
}
