// Two things conflict when they lead to the same device file, whatever its path. So matches and
// bindings are both looked up by `nodeNumber`, through this index.

const NONE: readonly never[] = [];

/**
 * Things by the numbers that they have, in the order in which they were added. It is filled by the
 * function that makes it, and only read after that.
 */
export class NumberIndex<T extends object> {
  /** Nearly every number has one owner, and an array for each would double the memory. */
  readonly #first = new Map<number, T>();
  readonly #several = new Map<number, T[]>();

  add(item: T, numbers: readonly number[]): void {
    for (const number of numbers) {
      const first = this.#first.get(number);
      if (first === undefined) this.#first.set(number, item);
      else {
        const items = this.#several.get(number) ?? [first];
        items.push(item);
        this.#several.set(number, items);
      }
    }
  }

  /** The things that have any of `numbers`, each once, apart from `except`. */
  at(numbers: readonly number[], except?: T): readonly T[] {
    let found: Set<T> | undefined;
    for (const number of numbers) {
      const first = this.#first.get(number);
      if (first === undefined) continue;
      const all = this.#several.get(number);
      if (all === undefined && first === except) continue;
      for (const item of all ?? [first]) if (item !== except) (found ??= new Set()).add(item);
    }
    return found ? [...found] : NONE;
  }
}
