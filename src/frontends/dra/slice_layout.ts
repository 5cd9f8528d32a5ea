// Lists the devices of one pool, and divides them among its ResourceSlices, since a slice holds
// only so many.

import { memoize } from "../../core/memo.ts";
import { type Attributes, attributesOf } from "../../delivery/dra_device.ts";
import type { Hardware } from "../../model/hardware.ts";
import type { Offer } from "../../model/snapshot.ts";
import type { ResourceSpec } from "../../model/spec.ts";
import { byDeviceName } from "./names.ts";

/** The API's limit on the devices in one ResourceSlice. */
const SLICE_SIZE = 128;
/**
 * The most that one pool publishes. Each costs the daemon, the API server and the scheduler memory.
 */
const MAX_POOL_SIZE = 10_000;
/** The most slices that a pool comes to have. */
export const MAX_SLICES = Math.ceil(MAX_POOL_SIZE / SLICE_SIZE);

/** One share of some hardware, as a ResourceSlice lists it. */
export interface SliceDevice {
  readonly name: string;
  readonly attributes: Attributes;
}

/** Each slice's devices. */
export type Layout = readonly (readonly SliceDevice[])[];

const described = memoize((hardware: Hardware, spec: ResourceSpec) => attributesOf(spec, hardware));

/**
 * The devices that some offers are published as, in the order in which the scheduler should take
 * them.
 */
export function devicesOf(spec: ResourceSpec, offers: readonly Offer[]): SliceDevice[] {
  const shares = offers.flatMap(({ hardware, ids }) => {
    if (!hardware) return [];
    const attributes = described(hardware, spec);
    return [...byDeviceName(ids).keys()].map((name, share) => ({ name, attributes, share }));
  });
  // The scheduler takes the first device that fits, so `sharing` can only be a matter of order. To
  // spread pods, the first share of every device comes before any second one.
  if (spec.sharing !== "pack") shares.sort((a, b) => a.share - b.share);
  return shares.slice(0, MAX_POOL_SIZE).map(({ name, attributes }) => ({ name, attributes }));
}

/**
 * Divides one pool's devices into slices. A device stays in the slice that it had in `before`, so
 * that a plug or an unplug rewrites only one slice.
 */
export function layOut(devices: readonly SliceDevice[], before: Layout): Layout {
  const places = new Map(before.flatMap((slice, i) => slice.map(({ name }) => [name, i])));
  const room = before.map(() => SLICE_SIZE);
  for (const { name } of devices) {
    if (places.has(name)) (room[places.get(name) as number] as number)--;
  }

  // An empty pool keeps a slice, so that its first device is one write too.
  const slices: SliceDevice[][] = Array.from({ length: before.length || 1 }, () => []);
  let free = 0;
  for (const device of devices) {
    let at = places.get(device.name);
    if (at === undefined) {
      while (room[free] === 0) free++;
      room[at = free] = (room[free] ?? SLICE_SIZE) - 1;
    }
    (slices[at] ??= []).push(device);
  }
  return slices;
}
