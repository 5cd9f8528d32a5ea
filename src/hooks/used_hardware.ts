// Tells whether some hardware is the one that a *use*, the record of an owed release, is about.
// Until it is replugged, its device file shows that. After a replug it goes by *keys*: the serial,
// port, address and so on that were recorded. A pod's device is found by the same keys, but there a
// doubt means "not the same", since a pod must surely get its own. Here a doubt means "the same",
// since hardware counts as used unless something shows it to be other hardware.

import type { Host } from "../host/host.ts";
import { keysFor } from "../kinds/kinds.ts";
import { compare, isNamesake } from "../model/compare.ts";
import { plugOf } from "../model/condition.ts";
import { conflict, type Evidence, hasName, sharePort } from "../model/evidence.ts";
import type { Hardware } from "../model/hardware.ts";
import { evidenceIn, type Keys, mayBeSame } from "../model/keys.ts";
import type { Offer } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Use } from "./uses.ts";

/**
 * Whether a use is of some hardware. It is "unread" while the hardware has yet to say its serial.
 */
type Likeness = "same" | "other" | "unread";

/** Hardware that only its USB port tells from a used device. */
export interface Lookalike {
  readonly name: string;
  readonly hardware: Hardware;
  readonly port: string;
  /** Whether it has yet to say its serial, and so may turn out to have one of its own. */
  readonly isUnread: boolean;
}

/** Compares uses with hardware. It reads each piece of hardware from the host only once. */
export class UsedHardware {
  readonly #host: Host;
  readonly #keys = new WeakMap<Hardware, readonly Keys[]>();

  constructor(host: Host) {
    this.#host = host;
  }

  likeness(use: Use, spec: ResourceSpec, hardware: Hardware): Likeness {
    const byName = use.resource === spec.name && use.name === hardware.name ? "same" : "other";
    if (spec.source.kind === "devices") return byName;
    if (use.plug === plugOf(hardware)) return "same";
    if (use.keys.length === 0) return byName;
    const keys = this.keysOf(spec, hardware);
    if (keys.some((seen) => seen.unread && use.keys.some((used) => mayTurnOutToBe(used, seen)))) {
      return "unread";
    }
    return keys.some((seen) => use.keys.some((used) => mayBe(used, seen))) ? "same" : "other";
  }

  /**
   * The keys to record of some hardware. They are marked `cloned` if other hardware of its resource
   * has the same serial, since that serial then identifies nothing.
   */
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

  /**
   * Those of `among` that could be the used device moved to another port. There are none unless
   * that is a USB device with no serial, or with one that a twin shares.
   */
  lookalikes(used: readonly Keys[], spec: ResourceSpec, among: readonly Hardware[]): Lookalike[] {
    const nameless = used.map(evidenceIn).filter(goesByPort);
    const isAlike = (seen: Evidence): boolean =>
      nameless.some((one) => compare(one, { evidence: seen, lasted: false }).is !== "other");
    return among.flatMap((hardware) => {
      const seen = this.keysOf(spec, hardware).map(evidenceIn).find(isAlike);
      const port = seen?.usb?.port;
      return port ? { name: hardware.name, hardware, port, isUnread: !!seen.unread } : [];
    });
  }

  keysOf(spec: ResourceSpec, hardware: Hardware): readonly Keys[] {
    const keys = this.#keys.get(hardware) ?? keysFor(this.#host, spec, hardware);
    if (!keys.some(({ unread }) => unread)) this.#keys.set(hardware, keys);
    return keys;
  }
}

/** Whether hardware with these keys could not be known in another port. */
export function mayMoveUnseen(keys: readonly Keys[]): boolean {
  return keys.map(evidenceIn).some(goesByPort);
}

function mayBe(usedKeys: Keys, seenKeys: Keys): boolean {
  if (!mayBeSame(usedKeys, seenKeys)) return false;
  const used = { ...evidenceIn(usedKeys), cloned: usedKeys.cloned ?? seenKeys.cloned };
  const seen = evidenceIn(seenKeys);
  // A phone with the same serial is the same phone, even if it now shows the model of its
  // bootloader.
  const { is } = compare(used, { evidence: seen, lasted: false, selected: true });
  if (is === "other") return false;
  // Many boards have no serial, or all the same one. Only its place tells such a board from its
  // twin, and to release the twin in its stead would leave the used one as it is.
  if (goesByPort(used)) return sharePort(used.usb, seen.usb);
  return !used.cloned || is === "same";
}

/**
 * Whether hardware that has yet to say its serial could be the used one. Some devices never answer,
 * so one of another model in another place is ruled out without waiting.
 */
function mayTurnOutToBe(used: Keys, unread: Keys): boolean {
  const modelOf = (keys: Keys) => evidenceIn(keys).usb?.model ?? keys.model;
  return mayBeSame(used, unread) || !conflict(modelOf(used), modelOf(unread));
}

function goesByPort(evidence: Evidence): boolean {
  return evidence.usb !== undefined && (evidence.cloned === true || !hasName(evidence));
}
