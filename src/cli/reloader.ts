// Watches the config file, and applies it after each change. A broken file changes nothing: it is
// logged once, and the last good config goes on serving.
//
// A half-written file that is valid and stays still looks like an edit, so a slow writer should
// rename a finished file into place. A ConfigMap that is mounted with `subPath` never changes.

import { realpathSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { followDirectory } from "../adapters/node/watch.ts";
import type { Clock } from "../core/clock.ts";
import { messageOf } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { readConfigText } from "./config_file.ts";

/** A file that is being written can be valid halfway, so it must be still for this long. */
const QUIET_MS = 250;
/** A file that is bind-mounted by itself gives no event in its directory, so it is also polled. */
const POLL_MS = 30_000;
/** The link that the kubelet swaps to update a ConfigMap's volume. */
const CONFIG_MAP_LINK = "..data";

/** Options for a {@linkcode Reloader}. */
interface ReloaderOptions {
  readonly path: string;
  /** The text that was read at the start, and why it is not in force if it is not. */
  readonly text: string | undefined;
  readonly problem: string | undefined;
  /** Puts new text in force, or throws and changes nothing. */
  readonly apply: (text: string) => Promise<void>;
  readonly logger: Logger;
  readonly clock: Clock;
}

/** Applies a config file each time it changes. While it is broken, the last good one serves. */
export class Reloader {
  readonly counts = { ok: 0, failed: 0 };
  /** Why the file is not in force, while it is not. */
  problem: string | undefined;
  readonly #options: ReloaderOptions;
  /** The file's text at the last look, or why it could not be read. */
  #seen: string | undefined;
  #stopWatching: (() => void)[] = [];
  #cancelTimer: (() => void) | undefined;
  #work: Promise<void> = Promise.resolve();
  #closed = false;

  constructor(options: ReloaderOptions) {
    this.#options = options;
    this.problem = options.problem;
    this.#seen = options.text ?? options.problem;
    this.#watch();
    this.#lookIn(QUIET_MS); // It may have changed since it was read.
  }

  /** Applies the file now, changed or not. */
  reload(): void {
    this.#work = this.#work.then(() => this.#look(true));
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#work;
    this.#cancelTimer?.();
    for (const stop of this.#stopWatching) stop();
  }

  #lookIn(ms: number): void {
    this.#cancelTimer?.();
    this.#cancelTimer = this.#options.clock.after(ms, () => {
      this.#work = this.#work.then(() => this.#look(false));
    });
  }

  /** Watches the path and the file that it leads to, which a swap of links can change. */
  #watch(): void {
    const { path, logger } = this.#options;
    const paths = new Set([resolve(path)]);
    try {
      paths.add(realpathSync(path));
    } catch { /* Reading it will say what is wrong. */ }
    const before = this.#stopWatching;
    this.#stopWatching = [...paths].map((file) =>
      followDirectory(dirname(file), (name) => {
        if ([undefined, basename(file), CONFIG_MAP_LINK].includes(name)) this.#lookIn(QUIET_MS);
      }, { logger, writes: true })
    );
    for (const stop of before) stop();
  }

  async #look(forced: boolean): Promise<void> {
    if (this.#closed) return;
    const { path, apply, logger } = this.#options;
    this.#lookIn(POLL_MS);
    this.#watch();
    const isNews = (seen: string): boolean => this.#seen !== (this.#seen = seen) || forced;
    let text;
    try {
      text = readConfigText(path);
      if (!isNews(text)) return;
      await apply(text);
      this.counts.ok++;
      this.problem = undefined;
      logger.info("Reloaded the config", { path });
    } catch (error) {
      const reason = messageOf(error);
      if (text === undefined && !isNews(reason)) return;
      this.counts.failed++;
      this.problem = reason;
      logger.error("Cannot reload the config, so the last good one stays", { path, reason });
    }
  }
}
