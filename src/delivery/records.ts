import { messageOf, quote } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";

const VERSION = 1;
/** Nothing says when a pod is gone, so the oldest sets make way. A node runs about 110 pods. */
const MAX_SETS = 500;

interface Content {
  /** The host paths last given for each device ID. */
  readonly paths: ReadonlyMap<string, readonly string[]>;
  /** Hardware that was given together through CDI, oldest first. */
  readonly sets: readonly (readonly string[])[];
}

/** What a resource has granted, kept on disk because the kubelet replays answers after a reboot. */
export class Records {
  readonly #fs: FileSystem;
  readonly #path: string;
  #content: Content | undefined;
  #unsaved = false;

  constructor(fs: FileSystem, path: string) {
    this.#fs = fs;
    this.#path = path;
  }

  /**
   * Reads the file again, as another instance may have written it. Throws unless a grant could be
   * saved, as far as can be told: it is written if it is missing or the last write failed.
   */
  reopen(): void {
    this.#content = undefined;
    const content = this.#load();
    if (this.#unsaved || this.#fs.entry(this.#path) === undefined) this.#save(content);
  }

  pathsOf(id: string): readonly string[] | undefined {
    return this.#load().paths.get(id);
  }

  sets(): readonly (readonly string[])[] {
    return this.#load().sets;
  }

  /** Saves the paths that are given for device IDs, if they are news. */
  savePaths(given: readonly (readonly [string, readonly string[]])[]): void {
    const content = this.#load();
    if (given.every(([id, paths]) => equal(content.paths.get(id), paths))) return;
    this.#save({ ...content, paths: new Map([...content.paths, ...given]) });
  }

  /** Saves a set of hardware as the newest. */
  saveSet(identities: readonly string[]): void {
    const content = this.#load();
    if (equal(content.sets.at(-1), identities)) return;
    const others = content.sets.filter((set) => !equal(set, identities));
    this.#save({ ...content, sets: [...others, identities].slice(-MAX_SETS) });
  }

  #save(content: Content): void {
    const paths = Object.fromEntries(content.paths);
    const text = JSON.stringify({ version: VERSION, paths, sets: content.sets }, null, 1);
    this.#unsaved = true;
    this.#fs.write(this.#path, `${text}\n`);
    this.#unsaved = false;
    this.#content = content;
  }

  #load(): Content {
    try {
      return this.#content ??= parse(this.#fs.read(this.#path));
    } catch (error) {
      throw new Error(
        `Cannot read ${quote(this.#path)}: ${messageOf(error)}. Delete the pods that use this ` +
          "resource, then the file",
      );
    }
  }
}

function parse(text: string | undefined): Content {
  if (text === undefined) return { paths: new Map(), sets: [] };
  const { version, paths, sets } = JSON.parse(text);
  if (version !== VERSION) throw new Error(`it has format version ${version}, not ${VERSION}`);
  const content = { paths: new Map<string, string[]>(Object.entries(paths)), sets };
  if (![...content.paths.values(), ...sets].every(Array.isArray)) throw new Error("it is damaged");
  return content;
}

function equal(a: readonly string[] | undefined, b: readonly string[]): boolean {
  return a?.length === b.length && a.every((item, i) => item === b[i]);
}
