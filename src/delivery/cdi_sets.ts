// Keeps track of which CDI devices a resource's grants name, and which hardware each of them stands
// for.
//
// A container that has two sticks gets one CDI device for both, since `{index}` counts across them.
// The ledger calls that a *set*, and stores it as a list of *tags*. A tag is the name of some
// hardware, and may go on with a NUL and a suffix that tells two responses for the same hardware
// apart.

import { equal, MultiMap } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import { type GrantedResponse, responsesOf } from "../model/entry.ts";
import type { Member } from "./restart.ts";

export type TagSet = readonly string[];

/**
 * The sets of one resource. One stays known after its grants have ended, until `forget` is called.
 */
export class CdiSets {
  readonly #held: ReadonlyMap<string, Binding>;
  readonly #byHardware = new MultiMap<string, TagSet>();

  /**
   * @param held The grants that have not ended, by the name of their hardware. The caller keeps it
   *   current.
   */
  constructor(held: ReadonlyMap<string, Binding>) {
    this.#held = held;
  }

  /** The sets whose specs depend on some hardware. */
  of(name: string): readonly TagSet[] {
    return this.#byHardware.get(name);
  }

  /** Notes the sets of one response for some hardware. */
  add(name: string, { sets }: GrantedResponse): void {
    for (const set of sets) {
      if (this.#byHardware.get(name).some((known) => equal(known, set))) continue;
      for (const tag of set) this.#byHardware.add(nameOf(tag), set);
    }
  }

  /** Whether some grant still names a set. */
  isNamed(set: TagSet): boolean {
    return set.some((tag) =>
      this.#responses(tag).some(({ sets }) => sets.some((known) => equal(known, set)))
    );
  }

  forget(set: TagSet): void {
    for (const tag of set) {
      this.#byHardware.remove(nameOf(tag), (known) => known === set);
    }
  }

  /**
   * The hardware that a set's spec gives, or undefined if a container may not have some of it now.
   */
  members(set: TagSet): Member[] | undefined {
    const members = set.flatMap((tag) => {
      const { entry, hardware } = this.#held.get(nameOf(tag)) ?? {};
      const response = this.#responses(tag).find(({ cdi }) => cdi);
      return entry && hardware && response ? { spec: entry.spec, hardware, response } : [];
    });
    return members.length === set.length ? members : undefined;
  }

  #responses(tag: string): GrantedResponse[] {
    const entry = this.#held.get(nameOf(tag))?.entry;
    return (entry ? responsesOf(entry) : []).filter((response) => response.tag === tag);
  }
}

function nameOf(tag: string): string {
  return tag.replace(/\0[\da-f]*$/, "");
}
