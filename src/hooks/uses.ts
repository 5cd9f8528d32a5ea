// Remembers on disk which hardware has been used and not yet released. A *use* is recorded before a
// container starts, and removed once the `release` hook has resolved.
//
// It is not a part of the grant in the ledger, because it belongs to the hardware and not to an ID. A used
// phone may be unplugged, and come back in another port long after its grant has ended. Meanwhile another
// phone may have its old ID, and is clean.

import * as v from "valibot";
import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { digest, safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { usesDirectory } from "../core/state_files.ts";
import { equal } from "../core/values.ts";
import type { Keys } from "../model/keys.ts";

const VERSION = 1;

/** A pod or a claim whose containers have been let onto some hardware. */
export interface User {
  readonly id: string;
  /** Undefined for a claim, and if the kubelet's checkpoint could not be read. */
  readonly podUid?: string | undefined;
  readonly claimUid?: string | undefined;
}

/** Some hardware that has been used. With no users left, its release is due. */
export interface Use {
  /** The name of its file, which never changes. */
  readonly file: string;
  readonly resource: string;
  /** The name that it was granted by. */
  readonly name: string;
  /** `plugOf` the hardware when it was last seen, and the ways to know it after a replug. */
  readonly plug: string;
  readonly keys: readonly Keys[];
  readonly users: readonly User[];
}

const text = v.optional(v.string());
const fileSchema = v.looseObject({
  version: v.literal(VERSION),
  resource: v.string(),
  name: v.string(),
  plug: v.string(),
  keys: v.array(v.looseObject({})),
  users: v.array(v.looseObject({ id: v.string(), podUid: text, claimUid: text })),
});

/** A use of some hardware that has none yet. */
export function newUse(use: Omit<Use, "file">): Use {
  const { resource, name, plug } = use;
  return { ...use, file: `${safeName(resource)}.${digest(`${name} ${plug}`, 16)}.json` };
}

/** The uses of the whole node. Every instance reads them, and the one that serves the hardware writes. */
export class Uses {
  readonly #fs: FileSystem;
  readonly #directory: string;
  readonly #byFile = new Map<string, Use>();
  /** The files whose last change is in memory alone. */
  readonly #unwritten = new Set<string>();
  readonly close: () => void;

  /** @param onChange Is told when another instance has changed a file. */
  constructor(fs: FileSystem, pluginDirectory: string, onChange: () => void) {
    this.#fs = fs;
    this.#directory = usesDirectory(pluginDirectory);
    this.close = fs.watch(this.#directory, (file) => {
      if (file === undefined ? this.reload() : this.#load(file)) onChange();
    });
    this.reload();
  }

  /** They come in the order in which this instance learnt of them. */
  get all(): Use[] {
    return [...this.#byFile.values()];
  }

  /** @throws If it cannot be written. Nothing has changed then. */
  write(use: Use): void {
    const { file, ...fields } = use;
    this.#fs.write(
      join(this.#directory, file),
      `${JSON.stringify({ version: VERSION, ...fields })}\n`,
    );
    this.#unwritten.delete(file);
    this.#byFile.set(file, use);
  }

  /** Like `write`, for a change that holds even if the disk is full. `flush` then tries again. */
  update(use: Use): void {
    this.#byFile.set(use.file, use);
    this.#unwritten.add(use.file);
    attempt(() => this.write(use));
  }

  remove({ file }: Use): void {
    this.#byFile.delete(file);
    this.#unwritten.add(file);
    this.flush();
  }

  /** Tries again to store the changes that could not be. */
  flush(): void {
    for (const file of this.#unwritten) {
      const use = this.#byFile.get(file);
      attempt(() => {
        if (use) return this.write(use);
        this.#fs.remove(join(this.#directory, file));
        this.#unwritten.delete(file);
      });
    }
  }

  /** Reads all the files again, and returns whether any differed. */
  reload(): boolean {
    const files = new Set([
      ...attempt(() => this.#fs.list(this.#directory)) ?? [],
      ...this.#byFile.keys(),
    ]);
    return [...files].filter((file) => this.#load(file)).length > 0;
  }

  /** A file that is damaged changes nothing of what is known. */
  #load(file: string): boolean {
    if (!file.endsWith(".json") || this.#unwritten.has(file)) return false;
    try {
      const stored = this.#fs.read(join(this.#directory, file));
      if (stored === undefined) return this.#byFile.delete(file);
      const { version: _, ...fields } = v.parse(fileSchema, JSON.parse(stored));
      const use = { ...fields, file } as Use;
      if (equal(use, this.#byFile.get(file))) return false;
      this.#byFile.set(file, use);
      return true;
    } catch {
      return false;
    }
  }
}
