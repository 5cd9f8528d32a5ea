import { resolve } from "node:path";
import process from "node:process";
import { attempt, messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { safeName } from "../core/ids.ts";
import type { Logger } from "../core/logger.ts";
import { stateDirectory } from "../core/state_files.ts";

/** The last text of a config file that was in force on this node, for a daemon that starts on a broken one. */
export class LastGood {
  readonly #fs: FileSystem;
  readonly #pluginDirectory: string;
  readonly #path: string;
  #saved: string | undefined;
  /** The text whose failed write has been logged. */
  #failed: string | undefined;

  constructor(
    config: string,
    { fs, pluginDirectory }: { fs: FileSystem; pluginDirectory: string },
  ) {
    this.#fs = fs;
    this.#pluginDirectory = pluginDirectory;
    // Every release of the chart has its file at one path, so the chart also names the release.
    const key = safeName(`${process.env.NODEPLUG_INSTALLATION ?? ""} ${resolve(config)}`);
    this.#path = `${stateDirectory(pluginDirectory)}/configs/${key}.yaml`;
  }

  read(): string | undefined {
    return attempt(() => this.#fs.read(this.#path));
  }

  /** Keeps `text`, unless it has already, or the kubelet has yet to make the plugin directory. */
  save(text: string, logger: Logger): void {
    const exists = (path: string): boolean => attempt(() => this.#fs.entry(path)) !== undefined;
    if ((text === this.#saved && exists(this.#path)) || !exists(this.#pluginDirectory)) return;
    try {
      if (text !== this.read()) this.#fs.write(this.#path, text);
      this.#saved = text;
    } catch (error) {
      if (text === this.#failed) return;
      this.#failed = text;
      logger.warn("Cannot keep a copy of the config", { reason: messageOf(error) });
    }
  }
}
