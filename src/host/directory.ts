// One directory of the host, such as /dev, cached and watched. The tree in tree.ts is made of
// these. Each computation that reads it, such as a resource's scan, is a "reader", and is woken
// when something that it asked for changes.

import type { Entry, FileReader } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import type { DirectoryListener } from "../core/transport.ts";
import { countLeading, difference, equal } from "../core/values.ts";
import { type Interest, type Scope, Source, type Test } from "./readers.ts";

/**
 * In a directory with more cached entries than this, a poll lists the names and reads the links
 * again, but does not look at each device file. That would be thousands of calls on a large host.
 */
const CROWDED = 16;

/** A path that passes through no link, and what is there. */
export interface Resolved {
  readonly path: string;
  readonly entry: Entry;
}

/** What the directories of one tree share. */
export interface TreeOptions {
  readonly fs: FileReader;
  /** Where the host is mounted, with no slash at the end, so the real root is "". */
  readonly root: string;
  readonly scope: Scope;
  readonly watched: boolean;
}

/**
 * One watched directory of the host.
 *
 * Its list of names and each entry are read when they are first asked for, and a question throws if
 * that fails. An event rereads only the entry that it names, wakes the readers that asked for it,
 * and then tells the listeners. The tree calls {@linkcode poll} for lost events, and
 * {@linkcode close} to end the watch.
 */
export class Directory extends Source<string> {
  /** Each is told the name of every entry that comes or goes. */
  readonly listeners = new Set<(name: string) => void>();
  readonly close: () => void;
  readonly #fs: FileReader;
  readonly #root: string;
  readonly #path: string;
  /** What has been looked up. Undefined records that there is nothing of that name. */
  readonly #entries = new Map<string, Resolved | undefined>();
  #names: string[] | undefined;

  constructor(path: string, { fs, root, scope, watched }: TreeOptions) {
    super(scope);
    this.#fs = fs;
    this.#root = root;
    this.#path = path;
    // Watching starts before reading, so that nothing can change unseen in between.
    // An event with no name means that the whole directory may have been replaced.
    const listener: DirectoryListener = (name) => name ? this.#changed(name) : this.poll(true);
    this.close = watched ? fs.watch(root + path, listener) : () => {};
  }

  /** Whether the kernel surely reports its changes, which it does not in sysfs. */
  get hasEvents(): boolean {
    return /^\/(dev(\/|$)|$)/.test(this.#path);
  }

  /** What `name` is. A link is not followed. The result is one object until the entry changes. */
  child(name: string): Resolved | undefined {
    this.note(name);
    return this.#cached(name);
  }

  /** The entries whose names pass `test`, sorted, but no more than `most`. */
  children(test: Test<string>, most = Infinity): Resolved[] {
    const children = [];
    for (const name of this.candidates(test)) {
      const child = test(name) && this.#cached(name);
      if (!child) continue;
      children.push(child);
      if (children.length >= most) break;
    }
    return children;
  }

  /**
   * The sorted names that have the prefix of `test`. The running reader hears of those that pass
   * it.
   */
  candidates(test: Test<string>): string[] {
    this.note(test);
    const names = this.names(), { prefix = "" } = test;
    return names.slice(
      countLeading(names, (name) => name < prefix),
      countLeading(names, (name) => name < prefix || name.startsWith(prefix)),
    );
  }

  /** The sorted names. Asking for them does not have the running reader woken when they change. */
  names(): readonly string[] {
    return this.#names ??= this.#fs.list(this.#root + this.#path).sort();
  }

  /**
   * Looks for changes that no event told of. With `thorough`, it looks at each entry however many
   * there are.
   */
  poll(thorough: boolean): void {
    const wasListed = this.#relist();
    const trustNodes = wasListed && !thorough && this.#entries.size > CROWDED;
    this.#entries.forEach((child, name) => {
      if (trustNodes && child && child.entry.type !== "symlink") return;
      if (child || this.readersOf(name, name).length > 0) this.#verify(name);
      else this.#entries.delete(name);
    });
  }

  protected override reread(interest: Interest<string>): void {
    if (typeof interest === "string") return this.#verify(interest);
    this.#relist();
    for (const name of this.#entries.keys()) if (interest(name)) this.#verify(name);
  }

  #cached(name: string): Resolved | undefined {
    let child = this.#entries.get(name);
    if (child === undefined && !this.#entries.has(name)) {
      const path = join(this.#path, name);
      const entry = this.#fs.entry(this.#root + path);
      child = entry && { path, entry };
      this.#entries.set(name, child);
    }
    return child;
  }

  /** What is at `name` now, or null if it cannot be read. The next scan then reports the error. */
  #look(name: string): Entry | undefined | null {
    try {
      return this.#fs.entry(this.#root + join(this.#path, name));
    } catch {
      return null;
    }
  }

  #verify(name: string): void {
    if (!equal(this.#entries.get(name)?.entry, this.#look(name))) this.#changed(name);
  }

  /** Lists the directory again if it was listed before. Returns whether it was. */
  #relist(): boolean {
    const before = this.#names;
    if (before === undefined) return false;
    let now: string[] = [];
    try {
      now = this.#fs.list(this.#root + this.#path).sort();
    } catch { /* Its entries count as gone, and reading them gives the reason. */ }
    const { removed, added } = difference(before, now);
    for (const name of [...removed, ...added]) this.#changed(name);
    return true;
  }

  /** Brings one entry and the list of names up to date, and tells those whom it concerns. */
  #changed(name: string): void {
    const readers = this.readersOf(name, name);
    const names = this.#names;
    const entry = this.#look(name);
    if (entry === null || entry === undefined || readers.length === 0) this.#entries.delete(name);
    else if (!equal(this.#entries.get(name)?.entry, entry)) {
      this.#entries.set(name, { path: join(this.#path, name), entry });
    }
    if (names) {
      const at = countLeading(names, (other) => other < name);
      const listed = names[at] === name;
      if (listed && entry === undefined) names.splice(at, 1);
      else if (!listed && entry !== undefined) names.splice(at, 0, name);
    }
    for (const reader of readers) reader.wake();
    for (const listener of this.listeners) listener(name);
  }
}
