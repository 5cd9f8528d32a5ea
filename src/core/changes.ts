import { abortable } from "./waiting.ts";

/** Lets tasks sleep until some state is as they want it. Nothing is queued. */
export class Changes {
  readonly #sleepers = new Set<() => void>();

  /** Wakes every sleeper to look again. */
  notify(): void {
    for (const wake of this.#sleepers) wake();
  }

  /** Resolves once `condition` holds. It is tested now and after each notification. */
  async until(condition: () => boolean, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    while (!condition()) {
      let wake = (): void => {};
      const woken = new Promise<void>((resolve) => wake = resolve);
      this.#sleepers.add(wake);
      try {
        await abortable(woken, signal);
      } finally {
        this.#sleepers.delete(wake);
      }
    }
  }
}

/** A value that readers follow. A slow reader skips to the newest, and holds nobody up. */
export class Latest<T> {
  readonly #changes = new Changes();
  #value: T | undefined;

  get value(): T | undefined {
    return this.#value;
  }

  set(value: T): void {
    this.#value = value;
    this.#changes.notify();
  }

  /** Resolves once there is a value. */
  ready(signal: AbortSignal): Promise<void> {
    return this.#changes.until(() => this.#value !== undefined, signal);
  }

  /** Yields the present value, then each newer one, and throws when `signal` aborts. */
  async *follow(signal: AbortSignal): AsyncGenerator<T, never> {
    let sent: T | undefined;
    while (true) {
      await this.#changes.until(() => this.#value !== sent, signal);
      yield sent = this.#value as T;
    }
  }
}
