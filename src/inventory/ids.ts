import { sha1 } from "@noble/hashes/legacy.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import type { Hardware } from "../model/hardware.ts";
import { deviceId } from "../core/ids.ts";
import type { ResourceSpec } from "../model/spec.ts";

/** The device ID of one share of the hardware, as the resource's format spells it. */
export function shareId({ format }: ResourceSpec, hardware: Hardware, slot = 0): string {
  const { identity, slot: first } = hardware.continues ?? { identity: hardware.identity, slot: 0 };
  return (format === "generic-device-plugin" ? genericId : deviceId)(identity, first + slot);
}

/** The ID that generic-device-plugin gives a share of some host paths, run together. */
export function genericId(paths: string, slot: number): string {
  return bytesToHex(sha1(utf8ToBytes(`${slot}${paths}`)));
}

/** The device IDs of all the hardware's shares. */
export function shareIds(spec: ResourceSpec, hardware: Hardware): string[] {
  return Array.from({ length: hardware.count }, (_, slot) => shareId(spec, hardware, slot));
}
