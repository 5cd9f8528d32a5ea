import * as v from "valibot";
import type { FileSystem } from "../core/file_system.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { stateDirectory } from "../core/state_files.ts";
import type { LedgerEntry } from "../model/entry.ts";
import type { ResourceSpec } from "../model/spec.ts";

const VERSION = 2;

const texts = v.array(v.string()), numbers = v.record(v.string(), v.number());
const response = {
  ids: v.optional(texts),
  tag: v.string(),
  sets: v.array(texts),
  paths: v.array(v.looseObject({ path: v.string(), containerPath: v.string() })),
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
  keys: v.array(v.looseObject({})),
  nodes: v.array(v.looseObject({ path: v.string() })),
  numbers: v.optional(numbers),
  stale: v.optional(v.array(v.looseObject({ ids: texts, numbers }))),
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

/** What tells a resource's entries apart. One name can be held under two spellings of ID. */
export function keyOf({ policy }: ResourceSpec, hardware: string): string {
  return policy.ids === "name" ? hardware : `${policy.ids} ${hardware}`;
}

/** The ledger on disk: one file for each entry, so that a grant costs one small write. */
export class LedgerFiles {
  readonly #fs: FileSystem;
  readonly #state: string;
  readonly directory: string;

  constructor(fs: FileSystem, pluginDirectory: string) {
    this.#fs = fs;
    this.#state = stateDirectory(pluginDirectory);
    this.directory = join(this.#state, "ledger");
  }

  static nameOf(spec: ResourceSpec, hardware: string): string {
    return `${safeName(spec.name)}.${safeName(keyOf(spec, hardware))}.json`;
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
    const { version: _, ...fields } = v.parse(fileSchema, JSON.parse(text));
    const entry = fields as unknown as LedgerEntry;
    // Nobody would ever end an entry that its owner looks for under another name.
    if (file !== LedgerFiles.nameOf(entry.spec, entry.name)) throw new Error("it is misnamed");
    return entry;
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
