// Follows some objects on the API server: one list, and then a watch. A list costs the server far
// more than a watch does, so a watch that ends is resumed from the last version that it told of.
// There is another list only when the server says that it no longer has that version.
//
// After a restore of etcd the server says so only if the restore raised the revision and marked it
// compacted, which every Kubernetes controller needs. Otherwise a watch may stay silent, and an
// object is right only after its next change or the daemon's restart.

import type { Clock } from "../core/clock.ts";
import { jsonLines } from "../core/json_lines.ts";
import { delay } from "../core/waiting.ts";
import { Backoff } from "./api_backoff.ts";
import type { Metadata, Page } from "./api_client.ts";

/**
 * A server that restarts ends the watches of all its nodes at once, and then has each of them list.
 * So even the first pause is long. nodeplug's own writes do not wait for the watch, so the pause
 * delays only the news of a change that someone else has made.
 */
const PAUSES = { firstMs: 4000, longestMs: 30_000 } as const;
/** A watch that ends sooner than this counts as a failure. */
const YOUNG_MS = 15_000;
/** The server ends a watch within an hour. One that lasts longer has lost its server. */
const LONGEST_MS = 65 * 60_000;
/**
 * The version is too old for the server (410), or newer than it has, as after a restore of etcd
 * (504).
 */
const LOST_VERSION = [410, 504];

/** What follows a list of objects. */
export interface Watcher<T> {
  /**
   * Makes an object smaller as soon as its page has come, so that a long list is never in memory
   * whole.
   */
  compact?(one: T): T;
  /** Is given all the objects, at the start and whenever changes may have been missed. */
  listed(all: readonly T[]): void;
  changed(one: Metadata, isDeleted: boolean): void;
}

/** The two requests, for one collection. */
export interface Collection<T> {
  list(): AsyncIterable<Page<T>>;
  /** Is told why a list came to nothing, whether its request failed or its answer made no sense. */
  listFailed(error: unknown): void;
  /** Gives the body of a watch, or undefined if the server answers that the version is too old. */
  watch(query: string, signal: AbortSignal): Promise<AsyncIterable<string> | undefined>;
}

interface WatchEvent {
  readonly type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK" | "ERROR";
  /** An error has only the code. */
  readonly object: { metadata: Metadata & { resourceVersion: string }; code?: number };
}

/** Keeps a watcher up to date with a collection. */
export class Watch<T> {
  readonly #collection: Collection<T>;
  readonly #watcher: Watcher<T>;
  readonly #clock: Clock;
  /** The version to resume from. Undefined if it takes a list to get one. */
  #version: string | undefined;
  /**
   * The timeout to ask for in the next watch, if the last one was cut off before it had told of
   * anything.
   */
  #timeoutSeconds: number | undefined;

  constructor(collection: Collection<T>, watcher: Watcher<T>, clock: Clock) {
    this.#collection = collection;
    this.#watcher = watcher;
    this.#clock = clock;
  }

  /**
   * Runs until `signal` aborts. It never rejects, as the client reports each request that fails.
   */
  async run(signal: AbortSignal): Promise<void> {
    const pauses = new Backoff(PAUSES);
    while (!signal.aborted) {
      const since = this.#clock.now();
      await this.#watch(signal).catch(() => {});
      if (this.#clock.now() - since >= YOUNG_MS) pauses.reset();
      await delay(pauses.next(), signal, this.#clock).catch(() => {});
    }
  }

  /**
   * Lists the objects, and returns the version to watch from. This is a function of its own so that
   * the list is not kept in memory for as long as the watch lasts.
   */
  async #list(): Promise<string> {
    const watcher = this.#watcher, all: T[] = [];
    let version = "";
    for await (const { metadata, items } of this.#collection.list()) {
      version = metadata.resourceVersion;
      for (const one of items ?? []) all.push(watcher.compact?.(one) ?? one);
    }
    watcher.listed(all);
    return version;
  }

  async #watch(signal: AbortSignal): Promise<void> {
    const version = this.#version ??= await this.#list().catch((error) => {
      this.#collection.listFailed(error);
      throw error;
    });
    const ended = new AbortController(),
      cancel = this.#clock.after(LONGEST_MS, () => ended.abort());
    try {
      const query = this.#queryFrom(version);
      const body = await this.#collection.watch(query, AbortSignal.any([signal, ended.signal]));
      if (body) await this.#read(body);
      else this.#version = undefined;
    } finally {
      cancel();
      ended.abort();
    }
  }

  /**
   * The query of the next watch. The server forgets old versions as other nodes' objects change, so
   * a quiet watch needs bookmarks to stay resumable. The server sends one each minute, and one just
   * before a watch's timeout. A proxy that cuts a connection after 30 idle seconds lets none
   * through, so after such a cut the next watch asks for a timeout that comes before the proxy's.
   */
  #queryFrom(version: string): string {
    const query = `watch=1&allowWatchBookmarks=true&resourceVersion=${encodeURIComponent(version)}`;
    return this.#timeoutSeconds ? `${query}&timeoutSeconds=${this.#timeoutSeconds}` : query;
  }

  async #read(body: AsyncIterable<string>): Promise<void> {
    const since = this.#clock.now();
    let isSilent = true;
    try {
      for await (const events of jsonLines<WatchEvent>(body)) {
        isSilent = false;
        for (const { type, object } of events) {
          if (type === "ERROR") {
            if (LOST_VERSION.includes(object.code ?? 0)) this.#version = undefined;
            return;
          }
          this.#version = object.metadata.resourceVersion;
          if (type !== "BOOKMARK") this.#watcher.changed(object.metadata, type === "DELETED");
        }
      }
    } finally {
      // A watch that had a timeout was not cut off. It is silent if no slice has changed in the
      // cluster.
      const ms = this.#clock.now() - since;
      const isCutOff = isSilent && ms >= YOUNG_MS && this.#timeoutSeconds === undefined;
      this.#timeoutSeconds = isCutOff ? Math.floor(ms * 0.9 / 1000) : undefined;
    }
  }
}
