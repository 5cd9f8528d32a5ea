// Some things that the host shows are true only in passing, while devices come or go one after
// another. A probation is the wait before such a thing is believed.

import type { Clock } from "../core/clock.ts";
import { Timers } from "../core/timers.ts";

/** Tells, for each key, whether a condition has held for long enough without a break. */
export class Probations {
  readonly #begun = new Set<string>();
  readonly #timers: Timers;
  readonly #ms: number;
  readonly #onOver: (key: string) => void;

  /** @param onOver Is told when a wait has ended, so that its owner can look again. */
  constructor(clock: Clock, ms: number, onOver: (key: string) => void) {
    this.#timers = new Timers(clock);
    this.#ms = ms;
    this.#onOver = onOver;
  }

  /**
   * Takes note of whether the condition holds now. Returns true if it does, but not yet for long.
   */
  isWaiting(key: string, holds: boolean): boolean {
    if (!holds) {
      this.drop(key);
    } else if (!this.#begun.has(key)) {
      this.#begun.add(key);
      this.#timers.set(key, this.#ms, () => this.#onOver(key));
    }
    return this.#timers.has(key);
  }

  drop(key: string): void {
    this.#timers.clear(key);
    this.#begun.delete(key);
  }

  close(): void {
    this.#timers.close();
  }
}
