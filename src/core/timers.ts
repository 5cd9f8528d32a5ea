import type { Clock } from "./clock.ts";

/** Timers by name. Setting one replaces the one that had its name. */
export class Timers {
  readonly #clock: Clock;
  readonly #cancels = new Map<string, () => void>();
  #closed = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  has(name: string): boolean {
    return this.#cancels.has(name);
  }

  set(name: string, ms: number, callback: () => void): void {
    if (this.#closed) return;
    this.#cancels.get(name)?.();
    const cancel = this.#clock.after(ms, () => {
      this.#cancels.delete(name);
      callback();
    });
    this.#cancels.set(name, cancel);
  }

  clear(name: string): void {
    this.#cancels.get(name)?.();
    this.#cancels.delete(name);
  }

  /**
   * Cancels every timer. Later calls of `set` do nothing, since work that was under way at the
   * close may still try to set one.
   */
  close(): void {
    this.#closed = true;
    for (const cancel of this.#cancels.values()) cancel();
  }
}
