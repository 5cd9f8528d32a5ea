// Lets a scan of thousands of names do only a little of its work again after a plug. The names are
// cut into parts of about the square root of their number, so 10,000 paths are 100 parts of 100,
// and each part's result is kept until something that it read changes.

import { sharedEnds } from "../core/values.ts";
import { Reader } from "./readers.ts";

/** Reads some names of a list. It is also given the results that its own will replace. */
export type ReadPart<R> = (names: readonly string[], replaced: readonly R[]) => R;

interface Part<R> {
  readonly names: readonly string[];
  readonly reader: Reader;
  /** Its result or, until it has been read, those of the parts that it was cut from. */
  results: readonly R[];
  /**
   * False after a read that threw. Its reader is not stale then, so that a change still wakes the
   * owner.
   */
  isRead: boolean;
}

/**
 * A long, sorted list of names that is read in parts, each by a reader of its own, so that a change
 * rereads one part. A reader for each name would take a kilobyte for each device.
 *
 * `Host.inParts` keeps it with the reader that owns it, which releases it. Every call must pass a
 * `read` that does the same, since the results of earlier calls are given again.
 */
export class PartedList<R> {
  /**
   * Wakes the owner. It is made once, since a closure that was made in `#cut` would keep the
   * replaced parts in memory.
   */
  readonly #wake: () => void;
  #names: readonly string[] = [];
  #parts: Part<R>[] = [];

  /** @param owner Wakes whenever a part does. */
  constructor(owner: Reader) {
    this.#wake = () => owner.wake();
  }

  /** The result of each part. Only those that are new, stale or failed are read. */
  read(
    names: readonly string[],
    read: ReadPart<R>,
    track: (reader: Reader, work: () => R) => R,
  ): R[] {
    this.#cut(names);
    return this.#parts.map((part) => {
      const { names, reader, results } = part;
      if (reader.stale || !part.isRead) {
        part.isRead = false;
        part.results = [track(reader, () => read(names, results))];
        part.isRead = true;
      }
      return part.results[0] as R;
    });
  }

  invalidate(): void {
    for (const { reader } of this.#parts) reader.invalidate();
  }

  release(): void {
    for (const { reader } of this.#parts) reader.release();
  }

  /** Keeps the parts at either end whose names are the same, and cuts the rest anew. */
  #cut(names: readonly string[]): void {
    const parts = this.#parts;
    // How many names at the start and at the end are as they were.
    const [head, tail] = sharedEnds(this.#names, names);
    if (head === this.#names.length && head === names.length) return;

    // The parts from `first` up to `last` are replaced. Those that stay have `before` and `after`
    // names.
    const sizeOf = (at: number): number => parts[at]?.names.length ?? Infinity;
    let first = 0;
    let before = 0;
    // The part that ends where the change begins is cut too, or each new name could get one of its
    // own.
    while (before + sizeOf(first) < head) before += sizeOf(first++);
    let last = parts.length;
    let after = 0;
    while (last > first + 1 && after + sizeOf(last - 1) <= tail) after += sizeOf(--last);

    const old = parts.slice(first, last);
    for (const { reader } of old) reader.release();
    const size = names.length - before - after;
    const count = size === 0 ? 0 : Math.ceil(size / Math.sqrt(names.length));
    const edge = (i: number): number => before + Math.floor(size * i / count);
    const fresh = Array.from({ length: count }, (_, i): Part<R> => {
      const own = names.slice(edge(i), edge(i + 1));
      const results = resultsAmong(old, own);
      return { names: own, reader: new Reader(this.#wake), results, isRead: false };
    });
    parts.splice(first, old.length, ...fresh);
    this.#names = names;
  }
}

/** The results of those parts whose range of names meets that of `names`. */
function resultsAmong<R>(parts: readonly Part<R>[], names: readonly string[]): R[] {
  const low = names[0] ?? "";
  const high = names.at(-1) ?? "";
  const meets = (part: Part<R>): boolean =>
    (part.names[0] ?? "") <= high && low <= (part.names.at(-1) ?? "");
  return [...new Set(parts.filter(meets).flatMap(({ results }) => results))];
}
