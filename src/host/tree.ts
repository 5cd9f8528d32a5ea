// The host's files, above all /dev, as every scan sees them. The daemon may have them under a root
// such as /host, where an absolute link would lead to its own files, so links are followed here and
// not by the kernel.

import type { Entry } from "../core/file_system.ts";
import { dirname, MAX_LINKS, segments } from "../core/paths.ts";
import { Directory, type Resolved, type TreeOptions } from "./directory.ts";

const DIRECTORY: Entry = { type: "dir" };

/**
 * The host's files as seen under a root, with links resolved inside it.
 *
 * Each directory that a question passes through is cached and watched from then on, so the running
 * reader wakes when any step of its path changes. A poll closes those that nobody reads any more,
 * so a caller that keeps a directory must have a listener on it.
 */
export class HostTree {
  readonly #options: TreeOptions;
  readonly #directories = new Map<string, Directory>();

  constructor(options: TreeOptions) {
    this.#options = options;
  }

  /** The directory at a resolved path. */
  directory(path: string): Directory {
    let directory = this.#directories.get(path);
    if (!directory) {
      directory = new Directory(path, this.#options);
      this.#directories.set(path, directory);
    }
    return directory;
  }

  /** Follows `path` from a resolved directory. Undefined if it leads nowhere or in a circle. */
  resolve(path: string, from = "/"): Resolved | undefined {
    // The names that are still to be followed, with the next one last.
    const todo = segments(path).reverse();
    let at: Resolved = { path: path.startsWith("/") ? "/" : from, entry: DIRECTORY };
    let links = 0;
    for (let name = todo.pop(); name !== undefined; name = todo.pop()) {
      if (at.entry.type !== "dir") return undefined;
      const next: Resolved | undefined = name === ".."
        ? { path: dirname(at.path), entry: DIRECTORY }
        : this.directory(at.path).child(name);
      if (next === undefined) return undefined;
      if (next.entry.type !== "symlink") {
        at = next;
        continue;
      }
      if (++links > MAX_LINKS) return undefined;
      if (next.entry.target.startsWith("/")) at = { path: "/", entry: DIRECTORY };
      todo.push(...segments(next.entry.target).reverse());
    }
    return at;
  }

  /**
   * The text of the file that `path` leads to. It is not cached, and it throws if that is past
   * `maxBytes`.
   */
  read(path: string, options?: { readonly maxBytes?: number }): string | undefined {
    const found = this.resolve(path);
    return found && this.#options.fs.read(this.#options.root + found.path, options);
  }

  /** The text of one of the daemon's own files, which is not under the host's root. */
  readOwn(path: string): string | undefined {
    return this.#options.fs.read(path);
  }

  /** Lets go of the directories that nobody reads, and looks in the rest for lost events. */
  poll(): void {
    this.#options.fs.repairWatches?.();
    for (const [path, directory] of this.#directories) {
      if (!directory.unread || directory.listeners.size > 0) directory.poll(false);
      else {
        directory.close();
        this.#directories.delete(path);
      }
    }
  }

  close(): void {
    for (const directory of this.#directories.values()) directory.close();
    this.#directories.clear();
  }
}
