// How a computation over the host learns that its result is out of date.
//
// A `Reader` stands for one computation, such as the scan of a resource. While `Host.track` runs
// it, each cache that it reads (a `Source`) notes what it asked for: a name such as "ttyUSB0", or a
// test such as a glob. When something changes, the source wakes only the readers whose names or
// tests it concerns. So a plug costs the same however many other resources there are.

/** A test for the things that a reader would have noticed. Their names all start with `prefix`. */
export type Test<T> = ((item: T) => boolean) & { readonly prefix?: string };

/** What a reader asked a source for: one thing by its name, or all that pass a test. */
export type Interest<T> = string | Test<T>;

/**
 * One computation over the host. It turns stale when anything that it read changes.
 *
 * It starts stale, and `Host.track` makes it fresh. `onStale` is called at most once between two
 * runs, often from inside a cache that is being updated, so it should only ask for a later run. The
 * owner must call {@linkcode release} when it is done, or the sources keep the reader.
 */
export class Reader {
  stale = true;
  /** The sources that its last run read. */
  readonly sources = new Set<Pick<Source<never>, "forget" | "recheck">>();
  /** The lists that its last run read in parts, by their keys. */
  lists: Map<string, Pick<Reader, "invalidate" | "release">> | undefined;
  readonly #onStale: () => void;

  constructor(onStale: () => void) {
    this.#onStale = onStale;
  }

  /** Marks it stale, and tells its owner unless it was so already. */
  wake(): void {
    if (this.stale) return;
    this.stale = true;
    this.#onStale();
  }

  /**
   * Has the sources check all that it read, in case an event was lost or there never was one. It
   * wakes only if something differs, which for sysfs is known after the host's next refresh.
   */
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

/**
 * A cached part of the host, which wakes only the readers that a change concerns.
 *
 * A subclass calls {@linkcode note} for every question, also when the answer is that there is no
 * such thing, and wakes {@linkcode readersOf} a thing when it changes. A question that is asked
 * while no reader runs is not remembered.
 */
export abstract class Source<T> {
  readonly #scope: Scope;
  readonly #names = new Map<Reader, Set<string>>();
  readonly #tests = new Map<Reader, Test<T>[]>();
  /** The readers of each prefix, so that an event is not tried on every glob in /dev. */
  readonly #byPrefix = new Map<string, Set<Reader>>();

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  /** Whether no reader rests on it, so that it can be dropped. */
  get unread(): boolean {
    return this.#names.size + this.#tests.size === 0;
  }

  /** Drops all that a reader asked for. */
  forget(reader: Reader): void {
    for (const { prefix = "" } of this.#tests.get(reader) ?? []) {
      const readers = this.#byPrefix.get(prefix);
      readers?.delete(reader);
      if (readers?.size === 0) this.#byPrefix.delete(prefix);
    }
    this.#names.delete(reader);
    this.#tests.delete(reader);
  }

  /** Looks again at all that a reader asked for. */
  recheck(reader: Reader): void {
    const interests = [...this.#names.get(reader) ?? [], ...this.#tests.get(reader) ?? []];
    for (const interest of interests) this.reread(interest);
  }

  /** Compares what is cached of an interest with the host, now or at the next refresh. */
  protected abstract reread(interest: Interest<T>): void;

  /** Remembers that the running reader asked for something. */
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
      this.#names.forEach((names, reader) => {
        if (names.has(name)) readers.add(reader);
      });
    }
    if (item === undefined) return [...readers];
    // Only a test whose prefix begins the name can pass: "", "t", "tt" and so on for "ttyUSB0".
    const whole = name ?? "";
    for (let length = 0; length <= whole.length; length++) {
      this.#byPrefix.get(whole.slice(0, length))?.forEach((reader) => {
        if (this.#tests.get(reader)?.some((test) => test(item))) readers.add(reader);
      });
    }
    return [...readers];
  }
}

/**
 * Remembers which readers asked about something that has no cache. Its owner wakes them, if need
 * be.
 */
export class Askers<T> extends Source<T> {
  add(interest: Interest<T>): void {
    this.note(interest);
  }

  of(item: T, name?: string): Reader[] {
    return this.readersOf(name, item);
  }

  protected override reread(): void {}
}
