// The ledger's files: where they are, what they are called and what they must hold. Below the
// plugin directory they are:
//
//     nodeplug/ledger/RESOURCE.HARDWARE.json    one `LedgerEntry`, with "version": 2
//     nodeplug/RESOURCE/grants.json             the records of release 0.1.0, with "version": 1
//
// Each name in capitals is a `safeName`: letters and digits, with a hash. An entry is one grant of
// some hardware, however many of its shares are held. Every instance of nodeplug on the node reads
// the same folder. A file is replaced by a rename, so a reader never sees half of one.
//
// These files must open in every later release, and in the last one after a rollback. So the format
// only gains keys. The records of 0.1.0 are moved into the ledger and then removed. That release
// removes the ledger when it starts, so after a rollback to it the grants are adopted afresh.

import * as v from "valibot";
import type { FileSystem } from "../core/file_system.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { stateDirectory } from "../core/state_files.ts";
import { equal } from "../core/values.ts";
import type { LedgerEntry } from "../model/entry.ts";
import { nameInResource } from "../model/held.ts";
import { pathSpecOf } from "../model/path_specs.ts";
import type { ResourceSpec } from "../model/spec.ts";

const VERSION = 2;
/**
 * A resource's list of paths is stored whole up to this length, at which it is most of the file.
 */
const LONG_LIST = 16;

// These check as much of a file as the code would trip over. Keys that they do not name are kept,
// so that a file from a later release loses nothing here.
const texts = v.array(v.string());
const numbers = v.record(v.string(), v.number());
const nodes = v.array(v.looseObject({ path: v.string() }));
const response = {
  ids: v.optional(texts),
  tag: v.string(),
  sets: v.array(texts),
  paths: v.array(v.looseObject({ path: v.string(), containerPath: v.string() })),
  udev: v.optional(v.looseObject({ occupied: texts })),
};
const fileSchema = v.looseObject({
  version: v.literal(VERSION),
  name: v.string(),
  count: v.pipe(v.number(), v.minValue(1), v.maxValue(1e6)),
  spec: v.looseObject({
    name: v.string(),
    policy: v.looseObject({}),
    source: v.looseObject({ kind: v.string() }),
  }),
  label: v.optional(v.string()),
  keys: v.array(v.looseObject({})),
  nodes,
  numbers: v.optional(numbers),
  stale: v.optional(v.array(v.looseObject({ ids: texts, numbers }))),
  opened: v.optional(v.array(v.looseObject({ ids: texts, numbers: v.array(v.number()) }))),
  stopped: v.optional(texts),
  formerNodes: v.optional(nodes),
  responses: v.pipe(v.array(v.looseObject(response)), v.nonEmpty()),
  claims: v.optional(v.array(v.looseObject({
    ...response,
    ids: texts,
    claim: v.looseObject({ driver: v.string(), uid: v.string(), request: v.string() }),
  }))),
});

const version1Schema = v.object({
  version: v.literal(1),
  paths: v.record(v.string(), texts),
  sets: v.array(texts),
});

/** The grant records of release 0.1.0 for one resource. */
export interface Version1 {
  /** The host paths last given for each ID. There are none for an ID that was given through CDI. */
  readonly paths: Readonly<Record<string, readonly string[]>>;
  /** The names of hardware that was given together through CDI, oldest first. */
  readonly sets: readonly (readonly string[])[];
  readonly damaged?: true;
}

/**
 * An entry as its file has it. A resource may list a thousand paths, and only the one that the
 * entry was granted by is needed to find its hardware again.
 */
export function asStored(entry: LedgerEntry): LedgerEntry {
  const { spec, name } = entry;
  const { source } = spec;
  if (source.kind === "groups" && source.groups.length > LONG_LIST) {
    return { ...entry, spec: { ...spec, source: { ...source, groups: [] } } };
  }
  if (source.kind !== "path" || source.paths.length <= LONG_LIST) return entry;
  const own = pathSpecOf(source, name);
  return { ...entry, spec: { ...spec, source: { ...source, paths: own ? [own] : [] } } };
}

/** Reads and writes the ledger's files. A method throws if the file system does. */
export class LedgerFiles {
  readonly #fs: FileSystem;
  readonly #state: string;
  /** The spec that was last read for each resource, so that its entries can share one copy. */
  readonly #specs = new Map<string, ResourceSpec>();
  readonly directory: string;

  constructor(fs: FileSystem, pluginDirectory: string) {
    this.#fs = fs;
    this.#state = stateDirectory(pluginDirectory);
    this.directory = join(this.#state, "ledger");
  }

  /** The name of the file for a resource's hardware. */
  static nameOf(spec: ResourceSpec, hardware: string): string {
    return `${safeName(spec.name)}.${safeName(nameInResource(spec, hardware))}.json`;
  }

  /** The part of a file's name that stands for its hardware, if the file is one of a resource's. */
  static hardwareIn(file: string, resource: string): string | undefined {
    const [owner, hardware] = file.split(".");
    return owner === safeName(resource) ? hardware : undefined;
  }

  list(): string[] {
    return this.#fs.list(this.directory);
  }

  watch(listener: (file: string | undefined) => void): () => void {
    return this.#fs.watch(this.directory, listener);
  }

  /** The entry in a file, or undefined if there is no such file. Throws if it is damaged. */
  read(file: string): LedgerEntry | undefined {
    const text = this.#fs.read(join(this.directory, file));
    if (text === undefined) return undefined;
    // The parsed objects are kept, since the copies that `v.parse` would return take more memory.
    const parsed: unknown = JSON.parse(text);
    v.assert(fileSchema, parsed);
    const { version: _, ...fields } = parsed;
    const entry = fields as unknown as LedgerEntry;
    // Nobody would ever end an entry that its owner looks for under another name.
    if (file !== LedgerFiles.nameOf(entry.spec, entry.name)) throw new Error("it is misnamed");
    const spec = sharing(this.#specs.get(entry.spec.name), entry.spec);
    this.#specs.set(spec.name, spec);
    return asStored({ ...entry, spec });
  }

  write(file: string, entry: LedgerEntry): void {
    this.#fs.write(
      join(this.directory, file),
      `${JSON.stringify({ version: VERSION, ...entry })}\n`,
    );
  }

  remove(file: string): void {
    this.#fs.remove(join(this.directory, file));
  }

  readVersion1(resource: string): Version1 | undefined {
    try {
      const text = this.#fs.read(this.#version1Path(resource));
      return text === undefined ? undefined : v.parse(version1Schema, JSON.parse(text));
    } catch {
      return { paths: {}, sets: [], damaged: true };
    }
  }

  removeVersion1(resource: string): void {
    this.#fs.remove(this.#version1Path(resource));
  }

  #version1Path(resource: string): string {
    return `${this.#state}/${safeName(resource)}/grants.json`;
  }
}

/** `next`, made of the objects of `known` wherever they say the same. */
function sharing<T>(known: T | undefined, next: T): T {
  if (equal(known, next)) return known as T;
  if (!(known instanceof Object) || !(next instanceof Object) || Array.isArray(next)) return next;
  const fields = Object.entries(next)
    .map(([key, value]) => [key, sharing(known[key as keyof T], value)]);
  return Object.fromEntries(fields);
}
