import type { Entry, FileSystem } from "../core/file_system.ts";
import { dirname, join, segments } from "../core/paths.ts";

/** The kernel's own limit on links in one path. */
const MAX_LINKS = 40;
/** After more changes than this, listing a directory again is quicker than patching its list. */
const MAX_TOUCHED = 4;
/** Looking at more entries than this at every poll would be most of an idle daemon's work. */
const CROWDED = 16;

/** A path that passes through no link, and what is there. */
export interface Resolved {
  readonly path: string;
  readonly entry: Entry;
}

interface Directory {
  readonly entries: Map<string, Resolved | undefined>;
  names: readonly string[] | undefined;
  /** Names that have come or gone since `names` was read. */
  readonly touched: Set<string>;
  listed: boolean;
  used: boolean;
  readonly stopWatching: (() => void) | undefined;
}

/**
 * The host's files as seen under a root, with links resolved inside it. It remembers what it has
 * been asked and watches where it has looked, so that after one change only that is read again.
 */
export class HostTree {
  readonly #fs: FileSystem;
  readonly #root: string;
  readonly #onChange: (() => void) | undefined;
  readonly #directories = new Map<string, Directory>();

  /** With no `onChange`, nothing is watched. */
  constructor(fs: FileSystem, root: string, onChange?: () => void) {
    this.#fs = fs;
    this.#root = root.replace(/\/+$/, "");
    this.#onChange = onChange;
  }

  /** A view of the same host that remembers nothing yet, for /sys, which gives no events. */
  unwatched(): HostTree {
    return new HostTree(this.#fs, this.#root);
  }

  /** What `name` is in a resolved directory. A link is not followed. */
  child(directory: string, name: string): Resolved | undefined {
    const { entries } = this.#open(directory);
    let child = entries.get(name);
    if (child === undefined && !entries.has(name)) {
      const path = join(directory, name), entry = this.#fs.entry(this.#root + path);
      entries.set(name, child = entry && { path, entry });
    }
    return child;
  }

  /** The entry of {@linkcode child}. */
  entry(directory: string, name: string): Entry | undefined {
    return this.child(directory, name)?.entry;
  }

  /** The sorted names in a resolved directory. */
  names(directory: string): readonly string[] {
    const known = this.#open(directory);
    known.listed = true;
    let names = known.names ??= this.#fs.list(this.#root + directory || "/").sort();
    for (const name of known.touched) {
      const others = names.filter((other) => other !== name);
      names = known.names = this.entry(directory, name) ? [...others, name].sort() : others;
      known.touched.delete(name);
    }
    return names;
  }

  /** Follows `path` from a resolved directory. Undefined if it leads nowhere or in a circle. */
  resolve(path: string, from = "/"): Resolved | undefined {
    const todo = segments(path).reverse();
    let at = path.startsWith("/") ? "/" : from;
    let entry: Entry = { type: "dir" };
    for (let name, links = 0; (name = todo.pop()) !== undefined;) {
      if (entry.type !== "dir") return undefined;
      if (name === "..") {
        at = dirname(at);
        continue;
      }
      const next = this.entry(at, name);
      if (next === undefined) return undefined;
      if (next.type === "symlink") {
        if (++links > MAX_LINKS) return undefined;
        if (next.target.startsWith("/")) at = "/";
        todo.push(...segments(next.target).reverse());
      } else {
        at = join(at, name);
        entry = next;
      }
    }
    return { path: at, entry };
  }

  /** The sorted names in the directory that `path` leads to. None if there is no such directory. */
  list(path: string): readonly string[] {
    const found = this.resolve(path);
    return found?.entry.type === "dir" ? this.names(found.path) : [];
  }

  /** The text of the file that `path` leads to, without its last newline. */
  read(path: string): string | undefined {
    const found = this.resolve(path);
    return found && this.#fs.read(this.#root + found.path)?.replace(/\n$/, "");
  }

  /** Like `read`, for an attribute that can wait on its device. */
  async readSlow(path: string): Promise<string | undefined> {
    const found = this.resolve(path);
    return found && (await this.#fs.readSlow(this.#root + found.path))?.replace(/\n$/, "");
  }

  /**
   * Reads again what it remembers, in case an event was lost. Returns whether any of it differed.
   *
   * @param thorough If false, a crowded directory is judged by its names alone.
   */
  refresh(thorough: boolean): boolean {
    let changed = false;
    for (const [path, known] of this.#directories) {
      changed = this.#refresh(path, known, thorough) || changed;
    }
    return changed;
  }

  /** Lets go of what was not asked about since the last sweep. */
  sweep(): void {
    for (const [path, known] of this.#directories) {
      if (!known.used) {
        known.stopWatching?.();
        this.#directories.delete(path);
      }
      known.used = false;
    }
  }

  close(): void {
    for (const known of this.#directories.values()) known.stopWatching?.();
    this.#directories.clear();
  }

  #open(path: string): Directory {
    let known = this.#directories.get(path);
    if (known === undefined) {
      // Watching starts before reading, so that nothing can change unseen in between.
      const stopWatching = this.#onChange &&
        this.#fs.watch(this.#root + path || "/", (name) => this.#changed(path, name));
      known = {
        entries: new Map(),
        names: undefined,
        touched: new Set(),
        listed: false,
        used: true,
        stopWatching,
      };
      this.#directories.set(path, known);
    }
    known.used = true;
    return known;
  }

  #changed(path: string, name: string | undefined): void {
    const known = this.#directories.get(path);
    if (known === undefined) return;
    if (name === undefined) {
      if (!this.#refresh(path, known, true)) return;
    } else {
      if (known.names && known.touched.add(name).size > MAX_TOUCHED) this.#forgetNames(known);
      if (!known.entries.delete(name) && !known.listed) return;
    }
    this.#onChange?.();
  }

  #forgetNames(known: Directory): void {
    known.names = undefined;
    known.touched.clear();
  }

  #refresh(path: string, known: Directory, thorough: boolean): boolean {
    const { entries, names } = known;
    try {
      this.#forgetNames(known);
      let changed = names !== undefined && names.join("/") !== this.names(path).join("/");
      if (!changed && !thorough && names && entries.size > CROWDED) return false;
      for (const [name, before] of entries) {
        const now = this.#fs.entry(this.#root + join(path, name));
        if (sameEntry(before?.entry, now)) continue;
        entries.delete(name);
        changed = true;
      }
      return changed;
    } catch {
      entries.clear(); // The scan that follows meets the same error, and reports it.
      return true;
    }
  }
}

function sameEntry(a: Entry | undefined, b: Entry | undefined): boolean {
  if (a === undefined || b === undefined) return a === b;
  for (const key in a) if (a[key as keyof Entry] !== b[key as keyof Entry]) return false;
  return true;
}
