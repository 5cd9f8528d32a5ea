// When to ask the API server again. Every node of a cluster runs this code, and they all meet the same
// outage or the same missing right at the same moment. With a fixed pause they would all come back
// together, for as long as the trouble lasted. So whatever repeats a request takes its pause from here.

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
