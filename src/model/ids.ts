// How hardware's names become device IDs, in nodeplug's format and in those of the plugins that it
// stands in for. The kubelet's checkpoint stores these IDs, so none of the spellings may change.
//
// In nodeplug's format the name of free hardware depends only on what it stands for, and never on
// the order of enumeration or on `count`. Its first share has the name as its ID, and the later
// ones add "#1", "#2" and so on.

import { sha1 } from "@noble/hashes/legacy.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { deviceId, type IdList } from "../core/ids.ts";
import { MAX_ID_LENGTH } from "../core/protocol.ts";
import type { Hardware } from "./hardware.ts";
import type { ResourceSpec } from "./spec.ts";

/** How the name of a USB device that goes by its serial begins. */
export const BY_SERIAL = "serial-";

type Named = Pick<Hardware, "name" | "count" | "continues">;

/** The device ID of one share of the hardware, as the resource's format spells it. */
export function shareId({ policy }: ResourceSpec, hardware: Named, share = 0): string {
  const { name, share: first } = hardware.continues ?? { name: hardware.name, share: 0 };
  if (policy.ids === "number") return String(first + share);
  if (policy.ids === "given") return name;
  return (policy.ids === "sha1" ? genericId : deviceId)(name, first + share);
}

/** The device IDs of all the hardware's shares. */
export function shareIds(spec: ResourceSpec, hardware: Named): IdList {
  const { count } = hardware, first = shareId(spec, hardware);
  if (count === 1) return [first];
  const isNumbered = spec.policy.ids === "name" && `${first}#${count - 1}`.length <= MAX_ID_LENGTH;
  if (isNumbered) return new NumberedIds(first, count);
  return Array.from({ length: count }, (_, share) => shareId(spec, hardware, share));
}

/** IDs that differ only in their suffix. Kept as strings, 76,000 of them would take 10 MiB. */
export class NumberedIds implements IdList {
  readonly first: string;
  readonly length: number;

  constructor(first: string, length: number) {
    this.first = first;
    this.length = length;
  }

  includes(id: string): boolean {
    const share = shareOf(id);
    return share < this.length && id === (share === 0 ? this.first : `${this.first}#${share}`);
  }

  *[Symbol.iterator](): Iterator<string> {
    yield this.first;
    for (let share = 1; share < this.length; share++) yield `${this.first}#${share}`;
  }
}

/** The ID that generic-device-plugin gives a share of some host paths, run together. */
export function genericId(paths: string, share: number): string {
  return bytesToHex(sha1(utf8ToBytes(`${share}${paths}`)));
}

/**
 * A held ID as the resource spells it. Releases of smarter-device-manager gave each share the
 * character that has its number, and pods that they admitted still hold those.
 */
export function usualId({ policy }: ResourceSpec, id: string): string {
  return policy.ids === "number" && /^\D$/u.test(id) ? String(id.codePointAt(0)) : id;
}

/** An ID in nodeplug's own spelling, less the suffix that says which share it is. */
export function withoutShare(id: string): string {
  return id.replace(/#\d+$/, "");
}

/** Which share an ID in nodeplug's own spelling is. */
export function shareOf(id: string): number {
  return Number(/#(\d{1,9})$/.exec(id)?.[1] ?? 0);
}
