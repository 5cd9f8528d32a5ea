// Holds requests back while the API server is in trouble. It is below every caller, so that even
// one which asks again at once, as a prepare does while its pod waits, cannot add to that trouble.
// A 429 holds back all requests. A 5xx, or no answer, holds back those of the same kind, such as
// reads of claims.

import type { Clock } from "../core/clock.ts";
import { delay } from "../core/waiting.ts";
import { Backoff } from "./api_backoff.ts";
import type { Right } from "./api_problems.ts";

/**
 * The pauses are short, since a pod may be waiting. A caller that can wait longer has a back-off of
 * its own.
 */
const PAUSES = { firstMs: 500, longestMs: 8000 } as const;
/** The most of a Retry-After that is obeyed. */
const LONGEST_ASKED_MS = 30_000;

/** A pause that grows with each failure in a row. */
class Pause {
  readonly #backoff = new Backoff(PAUSES);
  readonly #clock: Clock;
  #until = -Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** The time at which it ends, or ended. */
  get until(): number {
    return this.#until;
  }

  /**
   * Starts it. The server gives every node the same `Retry-After`, so the back-off is added to
   * that.
   */
  start(retryAfterSeconds = 0): void {
    const asked = Math.min(retryAfterSeconds * 1000, LONGEST_ASKED_MS);
    this.#until = this.#clock.now() + asked + this.#backoff.next();
  }

  /** Notes a success. A pause that has begun still runs to its end. */
  reset(): void {
    this.#backoff.reset();
  }

  async wait(signal: AbortSignal): Promise<void> {
    const ms = this.#until - this.#clock.now();
    if (ms > 0) await delay(ms, signal, this.#clock);
  }
}

/** One client's pauses. */
export class Pauses {
  /** For all requests, after a 429. */
  readonly throttled: Pause;
  readonly #clock: Clock;
  readonly #byRight = new Map<Right, Pause>();

  constructor(clock: Clock) {
    this.#clock = clock;
    this.throttled = new Pause(clock);
  }

  /**
   * The pause for one kind of request, after a 5xx or no answer. Each kind has its own, so that a
   * broken webhook for Events, say, does not delay the reading of claims.
   */
  of(right: Right): Pause {
    const pause = this.#byRight.get(right) ?? new Pause(this.#clock);
    this.#byRight.set(right, pause);
    return pause;
  }
}
