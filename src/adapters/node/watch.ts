import { type FSWatcher, statSync, watch } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { attempt, codeOf, messageOf } from "../../core/errors.ts";
import type { Logger } from "../../core/logger.ts";
import type { DirectoryListener } from "../../core/transport.ts";
import { pollLinksOnDeno } from "./deno_links.ts";

/** How often listeners are told to look for themselves while there is no watch to be had. */
const POLL_MS = 1000;

const LIMIT_FIX = "raise fs.inotify.max_user_watches and fs.inotify.max_user_instances";
const DENIED_FIX = "let nodeplug read the directory; under SELinux, allow its type to watch it";

// inotify's limits are for the whole user, so each directory is watched once in the process.
const followed = new Map<string, FollowedDirectory>();
/** The fixes that each logger has been told. */
const warned = new WeakMap<Logger, Set<string>>();

/**
 * Watches a directory by its path. A bare watch goes silent for good when its directory is removed
 * or moved, so the parents are watched too. Returns a function that stops it.
 *
 * @param options.writes Whether to report writes to entries, and not only their coming and going.
 */
export function followDirectory(
  path: string,
  listener: DirectoryListener,
  { logger, writes = false }: { logger: Logger; writes?: boolean },
): () => void {
  const directory = directoryAt(resolve(path), logger);
  directory.listen(listener, writes);
  return () => directory.release(listener);
}

/** Renews each watch whose directory was replaced unseen, as it is when inotify overflows. */
export function repairWatches(): void {
  for (const directory of [...followed.values()]) directory.repair();
}

/** A value that differs once the directory has been made anew, even with its old inode number. */
function stampOf(path: string): string | undefined {
  const stats = attempt(() => statSync(path, { throwIfNoEntry: false }));
  return stats && `${stats.dev} ${stats.ino} ${stats.birthtimeMs}`;
}

function directoryAt(path: string, logger: Logger): FollowedDirectory {
  const directory = followed.get(path) ?? new FollowedDirectory(path, logger);
  followed.set(path, directory);
  return directory;
}

/** One directory's watch. It lasts while the directory has a listener or a followed child. */
class FollowedDirectory {
  readonly #path: string;
  readonly #logger: Logger;
  readonly #parent: FollowedDirectory | undefined;
  readonly #listeners = new Set<DirectoryListener>();
  readonly #writeListeners = new Set<DirectoryListener>();
  readonly #children = new Map<string, FollowedDirectory>();
  #watcher: FSWatcher | undefined;
  #stopPollingLinks: (() => void) | undefined;
  /** The stamp of what was at the path when the watch began. */
  #stamp: string | undefined;
  /** The error, if the watch was denied. */
  #denial: unknown;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(path: string, logger: Logger) {
    this.#path = path;
    this.#logger = logger;
    if (dirname(path) !== path) {
      this.#parent = directoryAt(dirname(path), logger);
      this.#parent.#children.set(basename(path), this);
    }
    this.#start();
  }

  listen(listener: DirectoryListener, writes: boolean): void {
    if (writes) this.#writeListeners.add(listener);
    this.#listeners.add(listener);
    if (this.#denial && this.#timer === undefined) this.#poll(this.#denial, DENIED_FIX);
  }

  release(listener: DirectoryListener): void {
    this.#writeListeners.delete(listener);
    if (this.#listeners.delete(listener)) this.#closeIfUnused();
  }

  repair(): void {
    if (stampOf(this.#path) !== this.#stamp) this.#renew();
  }

  #closeIfUnused(): void {
    if (this.#listeners.size > 0 || this.#children.size > 0) return;
    followed.delete(this.#path);
    this.#stop();
    if (this.#parent === undefined) return;
    this.#parent.#children.delete(basename(this.#path));
    this.#parent.#closeIfUnused();
  }

  #renew(): void {
    if (followed.get(this.#path) !== this) return; // A sibling's listener has just released it.
    this.#stop();
    this.#start();
    this.#emit(undefined, false);
  }

  #start(): void {
    this.#stamp = stampOf(this.#path);
    try {
      this.#watcher = watch(this.#path, (event, name) => {
        // A "change" is a write to an entry, which most listeners do not want. On older kernels
        // every write to /dev/null or a tty makes one.
        if (event === "change" && name) {
          for (const listener of this.#writeListeners) listener(name);
          return;
        }
        // The removal of this directory is normally seen by the parent's watch. If that was denied,
        // the only sign is an event on this watch that has the directory's own name.
        if (this.#parentDenial && name === basename(this.#path)) this.#renew();
        else this.#emit(name ?? undefined, event === "change");
      }).on("error", (error) => this.#failed(error));
      this.#stopPollingLinks = pollLinksOnDeno(this.#path, (name) => this.#emit(name, false));
    } catch (error) {
      this.#failed(error);
    }
  }

  #stop(): void {
    clearTimeout(this.#timer);
    this.#watcher?.close();
    this.#stopPollingLinks?.();
    this.#watcher = this.#denial = this.#timer = undefined;
  }

  get #parentDenial(): unknown {
    return this.#parent && this.#parent.#denial;
  }

  #failed(error: unknown): void {
    this.#stop();
    const code = codeOf(error);
    if (code === "ENOENT" || code === "ENOTDIR") {
      // The parent's watch tells when the directory arrives, if the parent has one.
      if (this.#parentDenial) this.#poll(this.#parentDenial, DENIED_FIX);
    } else if (code === "EACCES" || code === "EPERM") {
      // A directory that is watched only as an ancestor needs no polling, since its children then
      // look out for their own removal.
      this.#denial = error;
      if (this.#listeners.size > 0) this.#poll(error, DENIED_FIX);
    } else this.#poll(error, LIMIT_FIX);
  }

  #poll(error: unknown, fix: string): void {
    this.#timer = setTimeout(() => this.#renew(), POLL_MS);
    const told = warned.get(this.#logger) ?? new Set();
    if (told.has(fix)) return;
    warned.set(this.#logger, told.add(fix));
    this.#logger.warn("Cannot watch for changes, so polling each second", {
      directory: this.#path,
      reason: messageOf(error),
      fix,
    });
  }

  #emit(name: string | undefined, contentOnly: boolean): void {
    const children = name === undefined ? [...this.#children.values()] : [this.#children.get(name)];
    for (const child of contentOnly ? [] : children) if (child) child.#renew();
    for (const listener of [...this.#listeners]) listener(name);
  }
}
