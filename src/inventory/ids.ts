import { sha1 } from "@noble/hashes/legacy.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { deviceId } from "../core/ids.ts";
import type { Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";

type Named = Pick<Hardware, "name" | "count" | "continues">;

/** The device ID of one share of the hardware, as the resource's format spells it. */
export function shareId({ policy }: ResourceSpec, hardware: Named, share = 0): string {
  const { name, share: first } = hardware.continues ?? { name: hardware.name, share: 0 };
  return (policy.ids === "sha1" ? genericId : deviceId)(name, first + share);
}

/** The device IDs of all the hardware's shares. */
export function shareIds(spec: ResourceSpec, hardware: Named): string[] {
  return Array.from({ length: hardware.count }, (_, share) => shareId(spec, hardware, share));
}

/** The ID that generic-device-plugin gives a share of some host paths, run together. */
export function genericId(paths: string, share: number): string {
  return bytesToHex(sha1(utf8ToBytes(`${share}${paths}`)));
}

/** Which share an ID in nodeplug's own spelling is. */
export function shareOf(id: string): number {
  return Number(/#(\d{1,9})$/.exec(id)?.[1] ?? 0);
}
