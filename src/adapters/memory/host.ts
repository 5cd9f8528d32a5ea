import { quote } from "../../core/errors.ts";
import { assertSize, type Entry, type FileSystem, type NodeEntry } from "../../core/file_system.ts";
import { basename, dirname, join, MAX_LINKS, segments } from "../../core/paths.ts";
import type { DirectoryListener } from "../../core/transport.ts";
import { Watchers } from "./watchers.ts";

/**
 * Something to put on a {@linkcode MemoryHost}. A device file defaults to mode 0660, owned by root.
 */
export type HostEntry =
  | { readonly type: "dir" }
  | { readonly type: "file"; readonly content: string }
  | { readonly type: "symlink"; readonly target: string }
  | Pick<NodeEntry, "type" | "major" | "minor"> & Partial<NodeEntry>;

/** A host's files in memory, with devices to plug and unplug. It follows links as Linux does. */
export class MemoryHost implements FileSystem {
  readonly #entries = new Map<string, HostEntry>([["/", { type: "dir" }]]);
  readonly #children = new Map<string, Set<string>>();
  readonly #inodes = new Map<string, number>();
  readonly #watchers = new Watchers();
  #plugged = 0;

  /** Starts with `tree`, which maps absolute paths to entries. */
  constructor(tree: Readonly<Record<string, HostEntry>> = {}) {
    for (const [path, entry] of Object.entries(tree)) this.plug(path, entry);
  }

  /** How many watches are open, for finding leaks. */
  get watches(): number {
    return this.#watchers.size;
  }

  /** Adds or replaces an entry, with its parents. The default is a new character device. */
  plug(path: string, entry?: HostEntry): void {
    const place = this.#locate(path, { making: true });
    if (place === undefined) throw new Error(`Cannot plug ${quote(path)}: its links form a circle`);
    path = place;
    const parent = dirname(path);
    if (!this.#entries.has(parent)) this.plug(parent, { type: "dir" });
    if (this.#entries.get(parent)?.type !== "dir") {
      throw new Error(`Cannot plug ${quote(path)}: ${quote(parent)} is not a directory`);
    }
    if (entry?.type !== "dir" && this.#children.has(path)) this.unplug(path);
    const stamp = this.#plugged++;
    if (!this.#inodes.has(path)) this.#inodes.set(path, stamp);
    entry ??= { type: "char", major: 240, minor: stamp };
    const defaults = { mode: 0o660, uid: 0, gid: 0, stamp };
    this.#entries.set(path, "major" in entry ? { ...defaults, ...entry } : entry);
    this.#children.set(
      parent,
      (this.#children.get(parent) ?? new Set<string>()).add(basename(path)),
    );
    this.#watchers.changed(path);
  }

  /** Removes an entry and all that is under it. */
  unplug(path: string): void {
    const place = this.#locate(path);
    if (place === undefined || !this.#entries.has(place)) return;
    for (const name of [...this.#children.get(place) ?? []]) this.unplug(join(place, name));
    this.#entries.delete(place);
    this.#inodes.delete(place);
    this.#children.delete(place);
    this.#children.get(dirname(place))?.delete(basename(place));
    this.#watchers.changed(place);
  }

  /** What is at `path`, not following a last link. Undefined if nothing is. */
  entry(path: string): Entry | undefined {
    const entry = this.#entries.get(this.#locate(path) ?? "");
    return entry?.type === "file" ? { type: "file" } : entry as Entry | undefined;
  }

  /** A number that what is at `path` keeps until it is unplugged. */
  inode(path: string): number | undefined {
    return this.#inodes.get(this.#locate(path) ?? "");
  }

  /** The names in a directory, or only its subdirectories. */
  list(directory: string, only?: "dir"): string[] {
    const path = this.#locate(directory, { last: true }) ?? "";
    const names = [...this.#children.get(path) ?? []];
    return only
      ? names.filter((name) => this.#entries.get(join(path, name))?.type === only)
      : names;
  }

  /**
   * The text of a file, or undefined if it is missing. It throws if that is longer than `maxBytes`.
   */
  read(path: string, options?: { readonly maxBytes?: number }): string | undefined {
    const entry = this.#entries.get(this.#locate(path, { last: true }) ?? "");
    if (entry === undefined) return undefined;
    if (entry.type !== "file") throw new Error(`${quote(path)} is not a regular file`);
    assertSize(path, entry.content.length, options?.maxBytes);
    return entry.content;
  }

  /** The same as `read`, since nothing in memory is slow. */
  readSlow(path: string): Promise<string | undefined> {
    return new Promise((resolve) => resolve(this.read(path)));
  }

  /** Adds or replaces a file. */
  write(path: string, content: string): void {
    this.plug(path, { type: "file", content });
  }

  /** Adds or replaces a symbolic link. */
  link(path: string, target: string): void {
    this.plug(path, { type: "symlink", target });
  }

  /** The same as `unplug`. */
  remove(path: string): void {
    this.unplug(path);
  }

  /** Reports entries coming and going in a directory. Returns a function that stops it. */
  watch(directory: string, listener: DirectoryListener): () => void {
    const path = this.#locate(directory, { last: true, making: true });
    return this.#watchers.add(path ?? directory, listener);
  }

  /**
   * The path with the links in its directories resolved. Nothing need exist at its last name.
   *
   * @param options.last Follows a link at the last name too.
   * @param options.making Goes on through directories that are missing.
   */
  #locate(path: string, { last = false, making = false } = {}): string | undefined {
    const known = this.#entries.get(path);
    if (known && !(last && known.type === "symlink")) return path;
    const todo = segments(path).reverse();
    let at = "/";
    for (let name, links = 0; (name = todo.pop()) !== undefined;) {
      if (!making && this.#entries.get(at)?.type !== "dir") return undefined;
      const next = name === ".." ? dirname(at) : join(at, name), entry = this.#entries.get(next);
      if (entry?.type !== "symlink" || (todo.length === 0 && !last)) at = next;
      else if (++links > MAX_LINKS) return undefined;
      else {
        if (entry.target.startsWith("/")) at = "/";
        todo.push(...segments(entry.target).reverse());
      }
    }
    return at;
  }
}
