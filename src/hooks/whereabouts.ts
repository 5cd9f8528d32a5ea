// Joins the *uses*, which record on disk that some hardware is owed a release, with what is plugged
// in now. It tells where each use's hardware is, and which uses some hardware has.

import type { Inventory } from "../inventory/inventory.ts";
import type { Binding } from "../model/binding.ts";
import { plugOf } from "../model/condition.ts";
import type { Hardware } from "../model/hardware.ts";
import type { Offer } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { place, type Placed } from "./placed.ts";
import { type Lookalike, mayMoveUnseen, UsedHardware } from "./used_hardware.ts";
import { isSameUser } from "./users.ts";
import type { Use, User, Uses } from "./uses.ts";

/** Some hardware, and the name that it is offered by. */
interface NamedHardware {
  readonly name: string;
  readonly hardware: Hardware;
}

/**
 * All the hardware that a resource matches. A device that has just moved is often held back, and in
 * no offer.
 */
export type Matched = (resource: string) => readonly Hardware[];

/** Where used hardware is. It writes nothing. */
export class Whereabouts {
  /** Every use, as of the last `update`. */
  placed: readonly Placed[] = [];
  readonly #uses: Uses;
  readonly #inventory: Inventory;
  readonly #matched: Matched;
  readonly #hardware: UsedHardware;

  constructor(uses: Uses, inventory: Inventory, matched: Matched) {
    this.#matched = matched;
    this.#uses = uses;
    this.#inventory = inventory;
    this.#hardware = new UsedHardware(inventory.host);
  }

  /** Places every use again. `edit` may change each one once its hardware has been found. */
  update(edit = (placed: Placed): Placed => placed): void {
    this.placed = this.#uses.all.map((use) => edit(this.place(use)));
  }

  /** Where a use's hardware is at this moment. */
  place(use: Use): Placed {
    return place(use, this.#inventory.snapshot, this.#hardware);
  }

  /** The uses that are, or may be, of some hardware. */
  usesOf(spec: ResourceSpec, hardware: Hardware): Use[] {
    const plug = plugOf(hardware);
    // A use whose own hardware is still plugged in cannot be of any other.
    const isElsewhere = ({ use, at }: Placed): boolean =>
      at?.spec.name === spec.name && use.plug === plugOf(at.hardware) && use.plug !== plug;
    const elsewhere = new Set(this.placed.filter(isElsewhere).map(({ use }) => use.file));
    return this.#uses.all
      .filter((use) =>
        !elsewhere.has(use.file) && this.#hardware.likeness(use, spec, hardware) !== "other"
      );
  }

  /** The use that is surely of some hardware, under this very resource. */
  ownUseOf(spec: ResourceSpec, hardware: Hardware): Use | undefined {
    return this.usesOf(spec, hardware).find((use) =>
      use.resource === spec.name && this.#hardware.likeness(use, spec, hardware) === "same"
    );
  }

  /** The hardware of a resource that only its port tells from a used device with these keys. */
  lookalikes(keys: Use["keys"], spec: ResourceSpec): Lookalike[] {
    if (!mayMoveUnseen(keys)) return [];
    // A grant has its hardware a moment before a scan matches that again, and only the offers show
    // it then.
    const offered = this.#offersOf(spec).flatMap(({ hardware }) => hardware ?? []);
    const byName = new Map([...this.#matched(spec.name), ...offered].map((one) => [one.name, one]));
    return this.#hardware.lookalikes(keys, spec, [...byName.values()]);
  }

  /**
   * The use of some hardware with some users added. It is a new one if the hardware has none, and
   * is not stored.
   */
  useWith(spec: ResourceSpec, named: NamedHardware, users: readonly User[]): Use {
    const known = this.ownUseOf(spec, named.hardware), now = this.#describe(spec, named);
    return known
      ? { ...known, ...now, users: [...known.users, ...strangersTo(known, users)] }
      : this.#uses.create({ ...now, users });
  }

  /**
   * Like `useWith`, for a grant's hardware. It is undefined if there is nothing to record: the
   * hardware is away, or its use has all those users already.
   */
  withUsers({ spec, entry, present }: Binding, users: readonly User[]): Use | undefined {
    if (present === undefined || users.length === 0) return undefined;
    const known = this.ownUseOf(spec, present);
    if (known && strangersTo(known, users).length === 0) return undefined;
    return this.useWith(spec, { name: entry.name, hardware: present }, users);
  }

  #describe(spec: ResourceSpec, { name, hardware }: NamedHardware): Omit<Use, "file" | "users"> {
    const keys = this.#hardware.keysAmong(this.#offersOf(spec), spec, hardware);
    const lookalikes = this.lookalikes(keys, spec);
    const ports = lookalikes.length > 0 ? lookalikes.map(({ port }) => port) : undefined;
    return { resource: spec.name, name, plug: plugOf(hardware), keys, ports };
  }

  #offersOf(spec: ResourceSpec): readonly Offer[] {
    return this.#inventory.snapshot.resources.get(spec.name)?.offers ?? [];
  }
}

function strangersTo(use: Use, users: readonly User[]): User[] {
  return users.filter((user) => !use.users.some((other) => isSameUser(other, user)));
}
