// The daemon lists only so many devices and IDs, and the kubelet takes only so large a list. This
// decides whose matches are left out when the resources together match more.

import { memoize } from "../core/memo.ts";
import { listedSize, MAX_HARDWARE, MAX_IDS, MAX_MESSAGE_BYTES } from "../core/protocol.ts";
import type { Hardware } from "../model/hardware.ts";
import { shareId } from "../model/ids.ts";
import type { Scan, Scanned } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";

/** The limits and what to do about them, for messages. */
export const LIMITS = `nodeplug lists at most ${MAX_IDS} IDs for ${MAX_HARDWARE} devices, and ` +
  "the kubelet takes 4 MiB for each resource; lower count, or match fewer devices";

/** Half of the IDs fit in one list however long they are, so below that no size is worked out. */
export const SURELY_FITTING_IDS = MAX_IDS / 2;

/** How much of the limits something uses. */
interface Amount {
  readonly hardware: number;
  readonly ids: number;
}

/**
 * The resources, each with as much of its scan as there is room for. One that fits is returned as
 * it is. Room is given in the config's order, except that a resource which is too large even by
 * itself goes last, so that a runaway glob starves no other.
 */
export const withinLimits: (resources: readonly Scanned[]) => readonly Scanned[] = memoize(
  (resources) => {
    const isRunaway = (resource: Scanned): boolean =>
      howManyFit(resource, 0, 0) < resource.scan.hardware.length;
    const runaways = resources.filter(isRunaway);
    const fitted = new Map<Scanned, Scanned>();
    let used: Amount = { hardware: 0, ids: 0 };
    for (const resource of resources.filter((one) => !runaways.includes(one)).concat(runaways)) {
      const room = howManyFit(resource, used.hardware, used.ids);
      const kept = room < resource.scan.hardware.length ? cutTo(resource, room) : resource;
      const { hardware, ids } = amountOf(kept.scan);
      used = { hardware: used.hardware + hardware, ids: used.ids + ids };
      fitted.set(resource, kept);
    }
    return resources.map((resource) => fitted.get(resource) as Scanned);
  },
);

/** How much of the limits a scan uses. */
export const amountOf: (scan: Scan) => Amount = memoize(({ hardware }) => (
  { hardware: hardware.length, ids: hardware.reduce((ids, { count }) => ids + count, 0) }
));

/** How much of a resource's hardware fits beside the devices and IDs that others use. */
function howManyFit({ spec, scan }: Scanned, usedHardware: number, usedIds: number): number {
  const room = Math.min(scan.hardware.length, MAX_HARDWARE - usedHardware);
  if (usedIds + amountOf(scan).ids <= SURELY_FITTING_IDS) return room;
  let ids = usedIds;
  let bytes = 0;
  for (const [i, hardware] of scan.hardware.slice(0, room).entries()) {
    ids += hardware.count;
    bytes += bytesOf(hardware, spec);
    if (ids > MAX_IDS || bytes > MAX_MESSAGE_BYTES) return i;
  }
  return room;
}

/** The most that some hardware's IDs take in a list. */
const bytesOf = memoize((hardware: Hardware, spec: ResourceSpec): number => {
  const { count, numa } = hardware;
  const longest = shareId(spec, hardware, count - 1).length;
  return count * listedSize(longest, numa === undefined ? 0 : 1);
});

const cutTo = memoize(({ spec, scan }: Scanned, room: number): Scanned => {
  const { length } = scan.hardware;
  const reason = `${length - room} of ${length} matches are left out: ${LIMITS}`;
  const misses = [...scan.misses, { subject: spec.name, reason, unsure: true as const }];
  return { spec, scan: { ...scan, hardware: scan.hardware.slice(0, room), misses } };
});
