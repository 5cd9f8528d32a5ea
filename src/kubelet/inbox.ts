/** Keeps values, in order, until they are read. Closing it settles the reads that are pending. */
export class Inbox<T> {
  readonly #values: T[] = [];
  readonly #readers: ((result: IteratorResult<T> | Promise<IteratorResult<T>>) => void)[] = [];
  #end: (() => Promise<IteratorResult<T>>) | undefined;

  get closed(): boolean {
    return this.#end !== undefined;
  }

  put(value: T): void {
    const reader = this.#readers.shift();
    if (reader) reader({ done: false, value });
    else this.#values.push(value);
  }

  next(): Promise<IteratorResult<T>> {
    if (this.#end) return this.#end();
    if (this.#values.length === 0) return new Promise((resolve) => this.#readers.push(resolve));
    return Promise.resolve({ done: false, value: this.#values.shift() as T });
  }

  /** Drops what is unread. Every pending and later read gets what `end` gives. */
  close(end: () => Promise<IteratorResult<T>>): void {
    this.#end = end;
    this.#values.length = 0;
    for (const reader of this.#readers.splice(0)) reader(end());
  }
}
