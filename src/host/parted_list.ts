import { sharedEnds } from "../core/values.ts";
import { Reader } from "./readers.ts";

/** Reads some names of a list. It is also given the results that its own will replace. */
export type ReadPart<R> = (names: readonly string[], replaced: readonly R[]) => R;

interface Part<R> {
  readonly names: readonly string[];
  readonly reader: Reader;
  /** Its result or, until it has been read, those of the parts that it was cut from. */
  results: readonly R[];
  /** False after a read that threw. Its reader is not stale then, so that a change still wakes the owner. */
  isRead: boolean;
}

/**
 * A long, sorted list of names that is read in parts, each by a reader of its own, so that a change rereads
 * one part. A reader for each name would take a kilobyte for each device.
 */
export class PartedList<R> {
  /** It is made once: a closure that was made in a cut would keep the parts from before that. */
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
    const parts = this.#parts,
      { length } = this.#names,
      [head, tail] = sharedEnds(this.#names, names);
    if (head === length && head === names.length) return;
    const sizeOf = (at: number): number => parts[at]?.names.length ?? Infinity;
    let first = 0, start = 0, last = parts.length, rest = 0;
    // The part that ends where the change begins is cut too, or each new name could get one of its own.
    while (start + sizeOf(first) < head) start += sizeOf(first++);
    while (last > first + 1 && rest + sizeOf(last - 1) <= tail) rest += sizeOf(--last);

    const old = parts.slice(first, last);
    for (const { reader } of old) reader.release();
    const size = names.length - rest - start,
      count = Math.ceil(size / Math.sqrt(names.length)) || 0;
    const edge = (i: number): number => start + Math.floor(size * i / count);
    const fresh = Array.from({ length: count }, (_, i): Part<R> => {
      const own = names.slice(edge(i), edge(i + 1)), [low = ""] = own, high = own.at(-1) ?? "";
      const results = old.filter(({ names }) =>
        (names[0] ?? "") <= high && low <= (names.at(-1) ?? "")
      )
        .flatMap(({ results }) => results);
      return {
        names: own,
        reader: new Reader(this.#wake),
        results: [...new Set(results)],
        isRead: false,
      };
    });
    parts.splice(first, old.length, ...fresh);
    this.#names = names;
  }
}
