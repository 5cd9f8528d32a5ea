// Small functions on plain data and lists. None of them changes its arguments.

/** Whether two pieces of plain data are the same. A key that is undefined counts as absent. */
export function equal(a: unknown, b: unknown): boolean {
  if (a === b || Object.is(a, b)) return true;
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) return false;
  if (Array.isArray(a)) {
    return Array.isArray(b) && a.length === b.length && a.every((item, i) => equal(item, b[i]));
  }
  const left = a as Record<string, unknown>, right = b as Record<string, unknown>;
  for (const key in left) if (!equal(left[key], right[key])) return false;
  for (const key in right) if (!(key in left) && right[key] !== undefined) return false;
  return true;
}

/** A deep copy of plain data. Anything else in it, such as a driver's handle, stays itself. */
export function copyOf<T>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(copyOf) as T;
  if (Object.getPrototypeOf(value) !== Object.prototype) return value;
  const copy = { ...value };
  for (const key in copy) copy[key] = copyOf(copy[key]);
  return copy;
}

/** How many items two lists share at their start, and how many more at their end. */
export function sharedEnds<T>(before: readonly T[], after: readonly T[]): [number, number] {
  const most = Math.min(before.length, after.length), shift = after.length - before.length;
  let head = 0, at = before.length - 1;
  while (head < most && before[head] === after[head]) head++;
  for (const end = at - (most - head); at > end && before[at] === after[at + shift];) at--;
  return [head, before.length - 1 - at];
}

/** What a list has lost and gained. */
export interface Difference<T> {
  readonly removed: readonly T[];
  readonly added: readonly T[];
}

/** The items that are in only one of two lists. It is quick when they differ in one place. */
export function difference<T>(before: readonly T[], after: readonly T[]): Difference<T> {
  const [head, tail] = sharedEnds(before, after);
  const removed = new Set(before.slice(head, before.length - tail));
  const added = after.slice(head, after.length - tail).filter((item) => !removed.delete(item));
  return { removed: [...removed], added };
}

/** How many items pass `test`, in a list that has all of those first. It is a binary search. */
export function countLeading<T>(sorted: readonly T[], test: (item: T) => boolean): number {
  let low = 0;
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >> 1;
    if (test(sorted[middle] as T)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Joins some lists into one. `Array.prototype.flat` would take ten times as long. */
export function concat<T>(lists: readonly (readonly T[])[]): T[] {
  return ([] as T[]).concat(...lists);
}

/** A list that is not empty. */
export type Group<T> = [T, ...T[]];

/** The items under their keys, in order. Node 20 has no `Map.groupBy`. */
export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, Group<T>> {
  const groups = new Map<K, Group<T>>();
  for (const item of items) {
    const key = keyOf(item), group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** A map from each key to the values that were added under it, in order. */
export class MultiMap<K, V> {
  readonly #lists = new Map<K, readonly V[]>();

  get(key: K): readonly V[] {
    return this.#lists.get(key) ?? NONE;
  }

  add(key: K, value: V): void {
    this.#lists.set(key, this.get(key).concat([value]));
  }

  /** Removes the values under `key` that `test` picks. */
  remove(key: K, test: (value: V) => boolean): void {
    const rest = this.get(key).filter((value) => !test(value));
    if (rest.length > 0) this.#lists.set(key, rest);
    else this.#lists.delete(key);
  }
}

const NONE: readonly never[] = [];

/** Orders ttyUSB9 before ttyUSB10. Intl.Collator would do it, at the cost of loading ICU's data. */
export function byNumber(a: string, b: string): number {
  const key = (text: string): string => text.replace(/\d+/g, (digits) => digits.padStart(10, "0"));
  return key(a) < key(b) ? -1 : 1;
}

/** Orders things by name, in code units. CDI names and `{index}` depend on this order. */
export function byName(a: { readonly name: string }, b: { readonly name: string }): number {
  return a.name < b.name ? -1 : +(a.name > b.name);
}

/** Orders things by ID, in code units. */
export function byId(a: { readonly id: string }, b: { readonly id: string }): number {
  return a.id < b.id ? -1 : +(a.id > b.id);
}

/** Whether two lists have an item in common. */
export function intersects<T>(some: readonly T[], others: readonly T[]): boolean {
  return some.some((item) => others.includes(item));
}
