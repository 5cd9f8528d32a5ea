import { deviceId, digest, type IdList, safeName } from "../../core/ids.ts";
import { byteLength } from "../../core/names.ts";
import type { Hardware } from "../../model/hardware.ts";
import type { ResourceSpec } from "../../model/spec.ts";

// An allocated claim holds these names, so a change to them strands its pods.

const MAX_POOL_NAME = 253;
const MAX_VALUE_BYTES = 64;
const STANDARD = "resource.kubernetes.io";

/** A device's attributes, as a ResourceSlice has them. */
export type Attributes = Readonly<Record<string, { string: string } | { int: number }>>;

const names = new WeakMap<IdList, ReadonlyMap<string, string>>();

/** The pool of one resource on one node. */
export function poolName(node: string, resource: string): string {
  const key = deviceName(resource), name = `${node}/${key}`;
  return name.length <= MAX_POOL_NAME ? name : `${deviceName(node)}/${key}`;
}

/** The DNS label that stands for a device ID. */
export function deviceName(id: string): string {
  return safeName(id).toLowerCase();
}

/** Some IDs by their device names, in order. Each name costs a hash, so they are made once. */
export function byDeviceName(ids: IdList): ReadonlyMap<string, string> {
  const known = names.get(ids) ?? new Map([...ids].map((id) => [deviceName(id), id]));
  names.set(ids, known);
  return known;
}

/** Every device of a kind has the same names, as a selector fails on a device that lacks one. */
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

/** One value that is too long would have the whole slice refused. */
function cut(text: string): string {
  if (byteLength(text) <= MAX_VALUE_BYTES) return text;
  const hash = `~${digest(text, 16)}`;
  const { read } = new TextEncoder().encodeInto(
    text,
    new Uint8Array(MAX_VALUE_BYTES - hash.length),
  );
  return text.slice(0, read) + hash;
}
