// Remembers the claims whose prepare has begun and has not succeeded. The ledger has nothing of
// them, but the kubelet does, and it lets their pods end only after an unprepare. So their driver
// must go on running, even after a rollback to a config with no `dra`. Each has a mark on disk,
// which the next daemon finds. That is a link in nodeplug/unfinished/DRIVER/ below the plugin
// directory, named by the `safeName` of the claim's UID.

import { attempt } from "../../core/errors.ts";
import { safeName } from "../../core/ids.ts";
import { join } from "../../core/paths.ts";
import { stateDirectory } from "../../core/state_files.ts";
import type { Environment } from "../environment.ts";

/**
 * The kubelet repeats a prepare or an unprepare about once a minute until it succeeds. A claim that
 * it has not asked about for this long is one that it has forgotten.
 */
const FORGOTTEN_MS = 3_600_000;

type Place = Pick<Environment, "fs" | "pluginDirectory">;

/** The names of the drivers that have such claims on this node. */
export function driversWithUnfinishedClaims(place: Place): string[] {
  const root = rootOf(place);
  return list(place, root).filter((driver) => list(place, join(root, driver)).length > 0);
}

/**
 * One driver's unfinished claims. No method throws: a mark that cannot be written is kept in
 * memory.
 */
export class UnfinishedClaims {
  readonly #environment: Environment;
  readonly #directory: string;
  readonly #isListening: () => boolean;
  /**
   * When the kubelet last asked about each claim, or else when its mark was found, by the mark's
   * name.
   */
  readonly #heardAt = new Map<string, number>();

  /** @param isListening Whether the kubelet's calls come to this instance. */
  constructor(driver: string, environment: Environment, isListening: () => boolean) {
    this.#environment = environment;
    this.#directory = join(rootOf(environment), driver);
    this.#isListening = isListening;
  }

  /** How many there are, once those that the kubelet has forgotten have been dropped. */
  get size(): number {
    const marks = list(this.#environment, this.#directory);
    if (!this.#isListening()) {
      this.#heardAt.clear();
      return marks.length;
    }
    const now = this.#environment.clock.now();
    for (const mark of marks) if (!this.#heardAt.has(mark)) this.#heardAt.set(mark, now);
    for (const [mark, at] of this.#heardAt) if (now - at >= FORGOTTEN_MS) this.#remove(mark);
    return this.#heardAt.size;
  }

  /** Notes that the kubelet has asked for a claim to be prepared. */
  add(uid: string): void {
    const { fs, clock } = this.#environment, mark = safeName(uid);
    this.#heardAt.set(mark, clock.now());
    // A link is made in one step, and unlike a file it does not make each prepare wait for the
    // disk.
    attempt(() => fs.link(join(this.#directory, mark), "unfinished"));
  }

  /** Notes that a claim is in the ledger now, or has been unprepared. */
  delete(uid: string): void {
    this.#remove(safeName(uid));
  }

  #remove(mark: string): void {
    this.#heardAt.delete(mark);
    attempt(() => this.#environment.fs.remove(join(this.#directory, mark)));
  }
}

function rootOf({ pluginDirectory }: Place): string {
  return join(stateDirectory(pluginDirectory), "unfinished");
}

function list({ fs }: Place, directory: string): string[] {
  return attempt(() => fs.list(directory)) ?? [];
}
