// The name and the attributes that DRA knows a device by. The scheduler reads them in a
// ResourceSlice, and a container in its claim's metadata file.

import { deviceId, digest, safeName } from "../core/ids.ts";
import { byteLength } from "../core/names.ts";
import type { Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";

const MAX_VALUE_BYTES = 64;
const STANDARD = "resource.kubernetes.io";

/** A device's attributes, as a ResourceSlice has them. */
export type Attributes = Readonly<Record<string, { string: string } | { int: number }>>;

/** The DNS label that stands for a device ID. Allocated claims hold it, so it must never change. */
export function deviceName(id: string): string {
  return safeName(id).toLowerCase();
}

/**
 * The attributes that a claim can select hardware by. Every device of a kind has all the kind's
 * names, empty if need be, because a selector that meets one device without its attribute fails for
 * them all.
 */
export function attributesOf({ name, source }: ResourceSpec, hardware: Hardware): Attributes {
  const { sysfs = "", ...traits } = hardware.traits ?? { path: hardware.paths[0]?.path };
  const isFunction = source.kind === "pci" || source.kind === "vfio";
  const root = /^\/sys\/devices\/(pci[\da-f:]+)\//.exec(sysfs)?.[1];
  const texts = {
    resource: name,
    id: deviceId(hardware.name),
    ...traits,
    ...source.kind === "mdev" && { mdevUUID: hardware.name },
    ...isFunction && { [`${STANDARD}/pciBusID`]: hardware.traits?.address },
    ...root && { [`${STANDARD}/pcieRoot`]: root },
  };
  return {
    ...Object.fromEntries(
      Object.entries(texts).map(([key, text = ""]) => [key, { string: cut(text) }]),
    ),
    ...hardware.numa !== undefined && { [`${STANDARD}/numaNode`]: { int: hardware.numa } },
  };
}

/**
 * Shortens a value to the API's limit, and ends it in a hash so that two values still differ. The
 * server refuses a whole slice for one that is too long.
 */
function cut(text: string): string {
  if (byteLength(text) <= MAX_VALUE_BYTES) return text;
  const hash = `~${digest(text, 16)}`;
  const { read } = new TextEncoder().encodeInto(
    text,
    new Uint8Array(MAX_VALUE_BYTES - hash.length),
  );
  return text.slice(0, read) + hash;
}
