import { sha1 } from "@noble/hashes/legacy.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import type { Hardware } from "../core/hardware.ts";
import { deviceId } from "../core/ids.ts";
import type { ResourceSpec } from "./spec.ts";

/** The device ID of one share of the hardware, as the resource's format spells it. */
export function slotId({ format }: ResourceSpec, { identity }: Hardware, slot = 0): string {
  return format === "generic-device-plugin"
    ? bytesToHex(sha1(utf8ToBytes(`${slot}${identity}`)))
    : deviceId(identity, slot);
}

/** The device IDs of all the hardware's shares. */
export function slotIds(spec: ResourceSpec, hardware: Hardware): string[] {
  return Array.from({ length: hardware.count }, (_, slot) => slotId(spec, hardware, slot));
}
