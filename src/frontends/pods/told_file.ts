// Keeps what a grant's pods have been told by Events, so that the next instance does not tell them
// again. Otherwise each rollout would put another DeviceAway on every pod in the cluster whose
// device is away. A grant has a file only while its device is away, or a running container has
// outdated numbers for it and so is *stale*. The file is nodeplug/told/RESOURCE.HARDWARE.json below
// the plugin directory, and holds a `Told` as JSON.

import * as v from "valibot";
import { attempt } from "../../core/errors.ts";
import type { FileSystem } from "../../core/file_system.ts";
import { safeName } from "../../core/ids.ts";
import { join } from "../../core/paths.ts";
import { stateDirectory } from "../../core/state_files.ts";
import { equal } from "../../core/values.ts";
import type { LedgerEntry } from "../../model/entry.ts";

const toldSchema = v.object({ away: v.array(v.string()), stale: v.array(v.string()) });

/** What still stands of the Events for one grant. */
interface Told {
  /** The UIDs of the pods whose last news is that the device is away. */
  readonly away: readonly string[];
  /** The IDs whose pods have been told that they are stale. */
  readonly stale: readonly string[];
}

const UNTOLD: Told = { away: [], stale: [] };

/**
 * One grant's file. It never throws, since the worst that can follow is that an Event is repeated.
 */
export class ToldFile {
  readonly #fs: FileSystem;
  readonly #path: string;
  /** What was last read or written. */
  #told = UNTOLD;

  constructor(
    { spec, name }: LedgerEntry,
    { fs, pluginDirectory }: { fs: FileSystem; pluginDirectory: string },
  ) {
    this.#fs = fs;
    const file = `${safeName(spec.name)}.${safeName(name)}.json`;
    this.#path = join(stateDirectory(pluginDirectory), `told/${file}`);
  }

  read(): Told {
    const parse = (): Told | undefined => {
      const text = this.#fs.read(this.#path);
      return text === undefined ? undefined : v.parse(toldSchema, JSON.parse(text));
    };
    return this.#told = attempt(parse) ?? UNTOLD;
  }

  /** It touches the disk only for a change. */
  write(told: Told): void {
    if (equal(told, this.#told)) return;
    this.#told = told;
    if (equal(told, UNTOLD)) this.remove();
    else attempt(() => this.#fs.write(this.#path, `${JSON.stringify(told)}\n`));
  }

  remove(): void {
    attempt(() => this.#fs.remove(this.#path));
  }
}
