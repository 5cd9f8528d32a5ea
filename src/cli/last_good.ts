// Keeps a copy of the config on the node. If a daemon restarts while its ConfigMap is broken or
// missing, it serves that copy, so that one bad edit does not take the devices from every node.

import { resolve } from "node:path";
import process from "node:process";
import { attempt, messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { safeName } from "../core/ids.ts";
import type { Logger } from "../core/logger.ts";
import { stateDirectory } from "../core/state_files.ts";

/** The last text of one config file that was in force on this node. */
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
    // Every Helm release has its config at the same path, so the chart gives the release's name in
    // a variable, and each release has its own copy.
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
