// Remembers on disk which hardware has been used and not yet released. A *use* is recorded before a
// container starts, and removed once the `release` hook has resolved.
//
// It is not a part of the grant in the ledger, because it belongs to the hardware and not to an ID.
// A used phone may be unplugged, and come back in another port long after its grant has ended.
// Meanwhile another phone may have its old ID, and is clean.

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
  /** Set once the checkpoint has been lost or damaged, until it has this pod again. */
  readonly isLost?: true | undefined;
}

/** Some hardware that has been used. With no users left, its release is due. */
export interface Use {
  /** The name of its file, which never changes. */
  readonly file: string;
  readonly resource: string;
  /** The name that it was granted by. */
  readonly name: string;
  /**
   * What identifies the hardware until it is unplugged: the path and stamp of its device file. It
   * is empty after a reboot, when another device may have the same.
   */
  readonly plug: string;
  /** The ways to know the hardware after a replug. */
  readonly keys: readonly Keys[];
  /**
   * For a USB device that no serial tells apart: the ports whose lookalikes are known already. One
   * that turns up in any other port may be this device.
   */
  readonly ports?: readonly string[] | undefined;
  /** The files of the uses in other ports that may be of this same device. */
  readonly movedFrom?: readonly string[];
  readonly users: readonly User[];
  /**
   * The claims that are waiting for the release. Their containers will then start with no call from
   * the kubelet, so they become the users at that moment.
   */
  readonly waiting?: readonly User[];
}

const text = v.optional(v.string());
const users = v.array(v.looseObject({ id: v.string(), podUid: text, claimUid: text }));
const fileSchema = v.looseObject({
  version: v.literal(VERSION),
  resource: v.string(),
  name: v.string(),
  boot: text,
  plug: v.string(),
  keys: v.array(v.looseObject({})),
  ports: v.optional(v.array(v.string())),
  movedFrom: v.optional(v.array(v.string())),
  users,
  waiting: v.optional(users),
});

/** Options for {@linkcode Uses}. */
interface UsesOptions {
  readonly fs: FileSystem;
  readonly pluginDirectory: string;
  /** The kernel's boot ID. */
  readonly boot: string;
  /**
   * Whether this instance alone may change a use. If its file is then deleted or damaged, it is
   * written again.
   */
  readonly isOwn: (use: Use) => boolean;
  /** Is told when another instance has changed a file. */
  readonly onChange: () => void;
}

/**
 * The uses of the whole node. Every instance reads them, and the one that serves the hardware
 * writes.
 */
export class Uses {
  readonly #options: UsesOptions;
  readonly #directory: string;
  readonly #byFile = new Map<string, Use>();
  /** The files whose last change is in memory alone. */
  readonly #unwritten = new Set<string>();
  /** The files that this instance has never been able to read. */
  readonly #damaged = new Set<string>();
  readonly close: () => void;

  constructor(options: UsesOptions) {
    const { fs, pluginDirectory, onChange } = this.#options = options;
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

  /** A use with the changes that have been made since the caller got it. */
  current(use: Use): Use {
    return this.#byFile.get(use.file) ?? use;
  }

  get hasDamaged(): boolean {
    return this.#damaged.size > 0;
  }

  /** A resource's files that cannot be read. */
  damagedOf(resource: string): string[] {
    return [...this.#damaged].filter((file) => file.startsWith(`${safeName(resource)}.`));
  }

  /** A use of some hardware that has none yet. It is not stored until it is written. */
  create(use: Omit<Use, "file">): Use {
    const { resource, name, plug } = use;
    const hash = digest(`${name} ${plug} ${this.#options.boot}`, 16);
    return { ...use, file: `${safeName(resource)}.${hash}.json` };
  }

  /** @throws If it cannot be written. Nothing has changed then. */
  write(use: Use): void {
    const { fs, boot } = this.#options;
    const { file, ...fields } = use;
    const stored = { version: VERSION, boot, ...fields };
    fs.write(join(this.#directory, file), `${JSON.stringify(stored)}\n`);
    this.#unwritten.delete(file);
    this.#damaged.delete(file);
    this.#byFile.set(file, use);
  }

  /** Like `write`, for a change that holds even if the disk is full. `flush` then tries again. */
  update(use: Use): void {
    this.#byFile.set(use.file, use);
    this.#unwritten.add(use.file);
    attempt(() => this.write(use));
  }

  remove({ file }: Pick<Use, "file">): void {
    this.#byFile.delete(file);
    this.#damaged.delete(file);
    this.#unwritten.add(file);
    this.flush();
  }

  removeDamaged(resource: string): void {
    for (const file of this.damagedOf(resource)) this.remove({ file });
  }

  /** Tries again to store the changes that could not be. */
  flush(): void {
    for (const file of this.#unwritten) {
      const use = this.#byFile.get(file);
      attempt(() => {
        if (use) return this.write(use);
        this.#options.fs.remove(join(this.#directory, file));
        this.#unwritten.delete(file);
      });
    }
  }

  /**
   * Gives up the changes that could not be stored, so that they never overwrite another instance's.
   */
  abandon(): void {
    this.#unwritten.clear();
  }

  /** Reads all the files again, and returns whether any differed. */
  reload(): boolean {
    const listed = attempt(() => this.#options.fs.list(this.#directory)) ?? [];
    const files = new Set([...listed, ...this.#byFile.keys(), ...this.#damaged]);
    return [...files].filter((file) => this.#load(file)).length > 0;
  }

  /**
   * Reads one file, and returns whether that changed anything. Damage changes nothing of a use that
   * is known.
   */
  #load(file: string): boolean {
    if (!file.endsWith(".json") || this.#unwritten.has(file)) return false;
    const known = this.#byFile.get(file);
    const found = this.#read(file);
    if (typeof found === "string" && known && this.#options.isOwn(known)) {
      this.#unwritten.add(file);
      return false;
    }
    if (found === "damaged") {
      if (known || this.#damaged.has(file)) return false;
      this.#damaged.add(file);
      return true;
    }
    this.#damaged.delete(file);
    if (found === "missing") return this.#byFile.delete(file);
    if (equal(found, known)) return false;
    this.#byFile.set(file, found);
    return true;
  }

  #read(file: string): Use | "missing" | "damaged" {
    try {
      const stored = this.#options.fs.read(join(this.#directory, file));
      if (stored === undefined) return "missing";
      const { version: _, boot, plug, ...fields } = v.parse(fileSchema, JSON.parse(stored));
      return { ...fields, plug: boot === this.#options.boot ? plug : "", file } as Use;
    } catch {
      return "damaged";
    }
  }
}
