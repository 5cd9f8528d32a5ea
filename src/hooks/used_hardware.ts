// Tells which hardware a use is of. Until it is replugged that is known at a glance. After that it goes by the
// same evidence as a grant does, but leans the other way: a pod must surely get its own device, whereas
// hardware counts as used unless something shows it to be other hardware.

import type { Host } from "../host/host.ts";
import { keysFor } from "../kinds/kinds.ts";
import { compare, isNamesake } from "../model/compare.ts";
import { plugOf } from "../model/condition.ts";
import { hasName } from "../model/evidence.ts";
import type { Hardware } from "../model/hardware.ts";
import { evidenceIn, type Keys, mayBeSame } from "../model/keys.ts";
import type { Offer } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Use } from "./uses.ts";

/** Whether a use is of some hardware. It is "unread" while the hardware has yet to say its serial. */
export type Likeness = "same" | "other" | "unread";

/** Compares uses with hardware. It reads each piece of hardware from the host only once. */
export class UsedHardware {
  readonly #host: Host;
  readonly #keys = new WeakMap<Hardware, readonly Keys[]>();

  constructor(host: Host) {
    this.#host = host;
  }

  likeness(use: Use, spec: ResourceSpec, hardware: Hardware): Likeness {
    if (use.plug === plugOf(hardware) && spec.source.kind !== "devices") return "same";
    if (use.keys.length === 0 || spec.source.kind === "devices") {
      return use.resource === spec.name && use.name === hardware.name ? "same" : "other";
    }
    const keys = this.keysOf(spec, hardware);
    if (keys.some(({ unread }) => unread)) return "unread";
    return keys.some((seen) => use.keys.some((used) => mayBe(used, seen))) ? "same" : "other";
  }

  /** The keys to record of some hardware. They say so if any of its resource's other hardware has its serial. */
  keysAmong(offers: readonly Offer[], spec: ResourceSpec, hardware: Hardware): readonly Keys[] {
    const others = offers.flatMap((offer) => offer.hardware ?? [])
      .filter((other) => plugOf(other) !== plugOf(hardware));
    return this.keysOf(spec, hardware).map((keys) => {
      const evidence = evidenceIn(keys);
      const isTwin = (other: Hardware): boolean =>
        this.keysOf(spec, other)
          .some((theirs) => isNamesake(evidence, { evidence: evidenceIn(theirs), lasted: false }));
      return hasName(evidence) && others.some(isTwin) ? { ...keys, cloned: true } : keys;
    });
  }

  keysOf(spec: ResourceSpec, hardware: Hardware): readonly Keys[] {
    const keys = this.#keys.get(hardware) ?? keysFor(this.#host, spec, hardware);
    if (!keys.some(({ unread }) => unread)) this.#keys.set(hardware, keys);
    return keys;
  }
}

function mayBe(used: Keys, seen: Keys): boolean {
  // A phone with the same serial is the same phone, even if it now shows the model of its bootloader.
  const sighting = { evidence: evidenceIn(seen), lasted: false, selected: true };
  if (!mayBeSame(used, seen)) return false;
  // Many boards have one serial from the factory. Only its place tells such a board from its twin, and to
  // wipe the twin would leave the used one as it is.
  const cloned = used.cloned ?? seen.cloned;
  const { is } = compare({ ...evidenceIn(used), cloned }, sighting);
  return cloned ? is === "same" : is !== "other";
}
