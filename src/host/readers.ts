/** A test for the things that a reader would have noticed. Their names all start with `prefix`. */
export type Test<T> = ((item: T) => boolean) & { readonly prefix?: string };

/** A name, or a test. */
export type Interest<T> = string | Test<T>;

/** One computation over the host. It turns stale when anything that it read changes. */
export class Reader {
  stale = true;
  readonly sources = new Set<Pick<Source<never>, "forget" | "recheck">>();
  /** The lists that its last run read in parts, by their keys. */
  lists: Map<string, Pick<Reader, "invalidate" | "release">> | undefined;
  readonly #onStale: () => void;

  constructor(onStale: () => void) {
    this.#onStale = onStale;
  }

  wake(): void {
    if (this.stale) return;
    this.stale = true;
    this.#onStale();
  }

  /** Reads again all that it read, in case an event was lost or there never was one. */
  invalidate(): void {
    for (const source of this.sources) source.recheck(this);
    this.lists?.forEach((list) => list.invalidate());
  }

  /** Stops following what it read. */
  release(): void {
    for (const source of this.sources) source.forget(this);
    this.sources.clear();
    this.lists?.forEach((list) => list.release());
    this.lists = undefined;
  }
}

/** Holds the reader that is running, for the sources that it reads to take note of. */
export interface Scope {
  reader: Reader | undefined;
  /** The lists of its last run that this one has not asked for yet. */
  unclaimed?: Reader["lists"];
}

/** A cached part of the host, which wakes only the readers that a change concerns. */
export abstract class Source<T> {
  readonly #scope: Scope;
  readonly #names = new Map<Reader, Set<string>>();
  readonly #tests = new Map<Reader, Test<T>[]>();
  /** The readers of each prefix, so that an event is not tried on every glob in /dev. */
  readonly #byPrefix = new Map<string, Set<Reader>>();

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  get unread(): boolean {
    return this.#names.size + this.#tests.size === 0;
  }

  forget(reader: Reader): void {
    for (const { prefix = "" } of this.#tests.get(reader) ?? []) {
      const readers = this.#byPrefix.get(prefix);
      readers?.delete(reader);
      if (readers?.size === 0) this.#byPrefix.delete(prefix);
    }
    this.#names.delete(reader);
    this.#tests.delete(reader);
  }

  recheck(reader: Reader): void {
    const interests = [...this.#names.get(reader) ?? [], ...this.#tests.get(reader) ?? []];
    for (const interest of interests) this.reread(interest);
  }

  protected abstract reread(interest: Interest<T>): void;

  protected note(interest: Interest<T>): void {
    const { reader } = this.#scope;
    if (reader === undefined) return;
    reader.sources.add(this);
    if (typeof interest === "string") {
      this.#names.set(reader, (this.#names.get(reader) ?? new Set<string>()).add(interest));
    } else {
      const { prefix = "" } = interest;
      const tests = this.#tests.get(reader);
      if (tests) tests.push(interest);
      else this.#tests.set(reader, [interest]);
      this.#byPrefix.set(prefix, (this.#byPrefix.get(prefix) ?? new Set<Reader>()).add(reader));
    }
  }

  /** Returns a test for whether any reader asked for a thing, for use on many things in a row. */
  protected wanted(): (name: string, item: T) => boolean {
    const names = new Set([...this.#names.values()].flatMap((names) => [...names]));
    const tests = [...this.#tests.values()].flat();
    return (name, item) => names.has(name) || tests.some((test) => test(item));
  }

  /** The readers that asked for `name`, or for things like `item`. */
  protected readersOf(name: string | undefined, item?: T): Reader[] {
    const readers = new Set<Reader>();
    if (name !== undefined) {
      this.#names.forEach((names, reader) => names.has(name) && readers.add(reader));
    }
    for (let length = 0; item !== undefined && length <= (name?.length ?? 0); length++) {
      this.#byPrefix.get(name?.slice(0, length) ?? "")?.forEach((reader) => {
        if (this.#tests.get(reader)?.some((test) => test(item))) readers.add(reader);
      });
    }
    return [...readers];
  }
}

/** Remembers which readers asked about something that has no cache of its own. */
export class Askers<T> extends Source<T> {
  add(interest: Interest<T>): void {
    this.note(interest);
  }

  of(item: T, name?: string): Reader[] {
    return this.readersOf(name, item);
  }

  protected override reread(): void {}
}
