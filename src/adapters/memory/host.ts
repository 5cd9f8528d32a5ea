import { quote } from "../../core/errors.ts";
import type { Entry, FileSystem, NodeEntry } from "../../core/file_system.ts";
import { basename, dirname, join, normalize } from "../../core/paths.ts";
import type { DirectoryListener } from "../../core/transport.ts";
import { Watchers } from "./watchers.ts";

/** Something to put on a {@linkcode MemoryHost}. A node defaults to mode 0660, owned by root. */
export type HostEntry =
  | { readonly type: "dir" }
  | { readonly type: "file"; readonly content: string }
  | { readonly type: "symlink"; readonly target: string }
  | Pick<NodeEntry, "type" | "major" | "minor"> & Partial<NodeEntry>;

/**
 * A host's files in memory, with devices to plug and unplug. It follows no link by itself, as
 * nodeplug resolves each one inside the host root before it asks.
 */
export class MemoryHost implements FileSystem {
  readonly #entries = new Map<string, HostEntry>([["/", { type: "dir" }]]);
  readonly #children = new Map<string, Set<string>>();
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
    path = normalize(path);
    const parent = dirname(path);
    if (!this.#entries.has(parent)) this.plug(parent, { type: "dir" });
    const stamp = this.#plugged++;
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
    path = normalize(path);
    for (const name of this.list(path)) this.unplug(join(path, name));
    if (!this.#entries.delete(path)) return;
    this.#children.delete(path);
    this.#children.get(dirname(path))?.delete(basename(path));
    this.#watchers.changed(path);
  }

  /** What is at `path`, or undefined. */
  entry(path: string): Entry | undefined {
    const entry = this.#entries.get(normalize(path));
    return entry?.type === "file" ? { type: "file" } : entry as Entry | undefined;
  }

  /** The names in a directory, or only its subdirectories. */
  list(directory: string, only?: "dir"): string[] {
    const path = normalize(directory), names = [...this.#children.get(path) ?? []];
    return only
      ? names.filter((name) => this.#entries.get(join(path, name))?.type === only)
      : names;
  }

  /** The text of a file, or undefined if it is missing. */
  read(path: string): string | undefined {
    const entry = this.#entries.get(normalize(path));
    if (entry === undefined || entry.type === "file") return entry?.content;
    throw new Error(`${quote(path)} is not a regular file`);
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
    return this.#watchers.add(directory, listener);
  }
}
