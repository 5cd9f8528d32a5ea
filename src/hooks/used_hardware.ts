// Tells which hardware a use is of. Until it is replugged that is known at a glance. After that it goes by the
// same evidence as a grant does, but leans the other way: a pod must surely get its own device, whereas
// hardware counts as used unless something shows it to be other hardware.

import type { Host } from "../host/host.ts";
import { keysFor } from "../kinds/kinds.ts";
import { compare } from "../model/compare.ts";
import { plugOf } from "../model/condition.ts";
import type { Hardware } from "../model/hardware.ts";
import { evidenceIn, type Keys, mayBeSame } from "../model/keys.ts";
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
    if (spec.source.kind === "devices") {
      return use.resource === spec.name && use.name === hardware.name ? "same" : "other";
    }
    if (use.plug === plugOf(hardware)) return "same";
    const keys = this.keysOf(spec, hardware);
    if (keys.some(({ unread }) => unread)) return "unread";
    return keys.some((seen) => use.keys.some((used) => mayBe(used, seen))) ? "same" : "other";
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
  return mayBeSame(used, seen) && compare(evidenceIn(used), sighting).is !== "other";
}
