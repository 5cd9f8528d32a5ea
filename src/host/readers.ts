/** A name, or a test for the things that a reader would have noticed. */
export type Interest<T> = string | ((item: T) => boolean);

/** One computation over the host. It turns stale when anything that it read changes. */
export class Reader {
  stale = true;
  readonly sources = new Set<Pick<Source<never>, "forget" | "recheck">>();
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
  }

  /** Stops following what it read. */
  release(): void {
    for (const source of this.sources) source.forget(this);
    this.sources.clear();
  }
}

/** Holds the reader that is running, for the sources that it reads to take note of. */
export interface Scope {
  reader: Reader | undefined;
}

/** A cached part of the host, which wakes only the readers that a change concerns. */
export abstract class Source<T> {
  readonly #scope: Scope;
  readonly #interests = new Map<
    Reader,
    { names?: Set<string>; tests?: ((item: T) => boolean)[] }
  >();

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  get unread(): boolean {
    return this.#interests.size === 0;
  }

  forget(reader: Reader): void {
    this.#interests.delete(reader);
  }

  recheck(reader: Reader): void {
    const { names = [], tests = [] } = this.#interests.get(reader) ?? {};
    for (const interest of [...names, ...tests]) this.reread(interest);
  }

  protected abstract reread(interest: Interest<T>): void;

  protected note(interest: Interest<T>): void {
    const { reader } = this.#scope;
    if (reader === undefined) return;
    let interests = this.#interests.get(reader);
    if (interests === undefined) {
      this.#interests.set(reader, interests = {});
      reader.sources.add(this);
    }
    if (typeof interest === "string") (interests.names ??= new Set()).add(interest);
    else (interests.tests ??= []).push(interest);
  }

  /** Returns a test for whether any reader asked for a thing, for use on many things in a row. */
  protected wanted(): (name: string, item: T) => boolean {
    const interests = [...this.#interests.values()];
    const names = new Set(interests.flatMap(({ names = [] }) => [...names]));
    const tests = interests.flatMap(({ tests = [] }) => tests);
    return (name, item) => names.has(name) || tests.some((test) => test(item));
  }

  /** The readers that asked for `name`, or for things like `item`. */
  protected readersOf(name: string | undefined, item?: T): Reader[] {
    const readers: Reader[] = [];
    this.#interests.forEach(({ names, tests }, reader) => {
      const named = name !== undefined && names?.has(name);
      if (named || (item !== undefined && tests?.some((test) => test(item)))) readers.push(reader);
    });
    return readers;
  }
}

/** Remembers which readers asked about something that has no cache of its own. */
export class Askers<T> extends Source<T> {
  add(test: (item: T) => boolean): void {
    this.note(test);
  }

  of(item: T): Reader[] {
    return this.readersOf(undefined, item);
  }

  protected override reread(): void {}
}
