/**
 * A condition variable. Tasks sleep until some state is as they want it, and whoever changes that
 * state calls `notify`. Notifications are not queued, so a slow task costs no memory.
 */
export class Changes {
  readonly #sleepers = new Set<() => void>();

  /** Wakes every sleeper to look again. */
  notify(): void {
    for (const look of this.#sleepers) void Promise.resolve().then(look);
    this.#sleepers.clear();
  }

  /** Resolves once `condition` holds. It is tested now and after each notification. */
  until(condition: () => boolean, signal: AbortSignal): Promise<void> {
    // Every resource has several tasks asleep here, and there may be hundreds of resources. Written
    // as an async loop, each sleeper would take twice the memory.
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      if (condition()) return resolve();
      const look = (): void => {
        try {
          signal.throwIfAborted();
          if (!condition()) return void this.#sleepers.add(look);
          resolve();
        } catch (error) {
          reject(error);
        }
        this.#sleepers.delete(look);
        signal.removeEventListener("abort", look);
      };
      this.#sleepers.add(look);
      signal.addEventListener("abort", look);
    });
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
