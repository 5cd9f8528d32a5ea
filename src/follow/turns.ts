// A queue for each key. Following uses the pod's UID as the key, so that a pod which keeps a call
// on its /dev waiting for ever costs the daemon one thread and no more.

/** Runs pieces of work so that those with the same key never overlap. */
export class Turns {
  /** For each key that has work, what settles when the last of it has. */
  readonly #last = new Map<string, Promise<unknown>>();

  async take(key: string, work: () => Promise<void>): Promise<void> {
    const mine = this.#last.get(key)?.then(work, work) ?? work();
    this.#last.set(key, mine);
    try {
      await mine;
    } finally {
      if (this.#last.get(key) === mine) this.#last.delete(key);
    }
  }
}
