import { type FSWatcher, watch } from "node:fs";
import { basename, dirname } from "node:path";
import { codeOf, messageOf } from "../../core/errors.ts";
import type { Logger } from "../../core/logger.ts";

/** How often listeners are told to look for themselves while there is no watch to be had. */
const POLL_MS = 1000;

/** Is told an entry's name, and whether only its content changed. No name means any entry. */
export type WatchListener = (name: string | undefined, contentOnly: boolean) => void;

// inotify's limits are for the whole user, so each directory is watched once in the process.
const followed = new Map<string, FollowedDirectory>();
const warned = new WeakSet<Logger>();

/**
 * Watches a directory by its path. A bare watch goes silent for good when its directory is removed
 * or moved, so the parents are watched too. Returns a function that stops it.
 */
export function followDirectory(path: string, listener: WatchListener, logger: Logger): () => void {
  const directory = followed.get(path) ?? new FollowedDirectory(path, logger);
  followed.set(path, directory);
  directory.listeners.add(listener);
  return () => {
    if (!directory.listeners.delete(listener) || directory.listeners.size > 0) return;
    followed.delete(path);
    directory.close();
  };
}

/** Like {@linkcode followDirectory}, but only for entries that come and go. */
export function followEntries(
  path: string,
  listener: (name: string | undefined) => void,
  logger: Logger,
): () => void {
  return followDirectory(path, (name, contentOnly) => contentOnly || listener(name), logger);
}

class FollowedDirectory {
  readonly listeners = new Set<WatchListener>();
  readonly #path: string;
  readonly #logger: Logger;
  readonly #stopParent: (() => void) | undefined;
  #watcher: FSWatcher | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(path: string, logger: Logger) {
    this.#path = path;
    this.#logger = logger;
    if (dirname(path) !== path) {
      this.#stopParent = followEntries(dirname(path), (name) => {
        if (name === undefined || name === basename(path)) this.#renew();
      }, logger);
    }
    this.#start();
  }

  close(): void {
    this.#stopParent?.();
    this.#stop();
  }

  #renew(): void {
    this.#stop();
    this.#start();
    this.#emit(undefined, false);
  }

  #start(): void {
    try {
      this.#watcher = watch(this.#path, (event, name) => {
        this.#emit(name ?? undefined, event === "change");
      }).on("error", (error) => this.#failed(error));
    } catch (error) {
      this.#failed(error);
    }
  }

  #stop(): void {
    clearTimeout(this.#timer);
    this.#watcher?.close();
    this.#watcher = undefined;
  }

  #failed(error: unknown): void {
    this.#stop();
    // The parent's watch tells when the directory arrives or its mode lets us in.
    if (["ENOENT", "ENOTDIR", "EACCES"].includes(String(codeOf(error)))) return;
    if (!warned.has(this.#logger)) {
      warned.add(this.#logger);
      this.#logger.warn("Cannot watch for changes, so polling each second", {
        directory: this.#path,
        reason: messageOf(error),
        fix: "raise fs.inotify.max_user_watches and fs.inotify.max_user_instances",
      });
    }
    this.#timer = setTimeout(() => this.#renew(), POLL_MS);
  }

  #emit(name: string | undefined, contentOnly: boolean): void {
    for (const listener of [...this.listeners]) listener(name, contentOnly);
  }
}
