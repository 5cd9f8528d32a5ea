/** Runs asynchronous tasks one at a time, in order. One that fails does not stop those after it. */
export class WorkQueue {
  #last: Promise<unknown> = Promise.resolve();

  /** Resolves once every task that has been given so far has ended. */
  get idle(): Promise<unknown> {
    return this.#last;
  }

  /** Runs `task` after the earlier ones, and settles as it does. */
  run<T>(task: () => Promise<T>): Promise<T> {
    const done = this.#last.then(task);
    this.#last = done.catch(() => {});
    return done;
  }
}
