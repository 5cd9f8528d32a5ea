// The names of pools and slices, and the way back from a device's name to its ID. An allocated
// claim holds a pool's name and a device's, so a change to how either is made strands its pods.

import { digest, type IdList } from "../../core/ids.ts";
import { memoize } from "../../core/memo.ts";
import { deviceName } from "../../delivery/dra_device.ts";

const MAX_POOL_NAME = 253;
const MARK_LENGTH = 12;

/** The pool that most of a resource's devices on one node are in. */
export function mainPool(node: string, resource: string): string {
  return below(node, deviceName(resource));
}

/**
 * The pool of hardware that is in a place where other hardware was published before. See pools.ts.
 */
export function ownPool(node: string, resource: string, mark: string): string {
  return below(node, `${deviceName(resource)}/${digest(mark, MARK_LENGTH)}`);
}

/** Whether a pool is one of a resource's on this node. */
export function isPoolOf(pool: string, node: string, resource: string): boolean {
  return pool === mainPool(node, resource) ||
    pool.slice(0, -MARK_LENGTH) === ownPool(node, resource, "").slice(0, -MARK_LENGTH);
}

/** How the names of a pool's slices begin. A new instance finds the last one's slices by it. */
export function slicePrefix(pool: string, driver: string): string {
  return `${deviceName(`${pool} ${driver}`)}-`;
}

/**
 * The name of one of a pool's `count` slices. The scheduler goes through slices in the order of
 * their names as text, so all of a pool's numbers have the same number of digits.
 */
export function sliceName(prefix: string, index: number, count: number): string {
  return prefix + String(index).padStart(String(count - 1).length, "0");
}

/** The prefix that a slice's name has, if it is one of nodeplug's. */
export function prefixOfSlice(name: string): string {
  return name.slice(0, name.lastIndexOf("-") + 1);
}

/** Some IDs by their device names, in order. Each name costs a hash, so they are made once. */
export const byDeviceName: (ids: IdList) => ReadonlyMap<string, string> = memoize((ids) =>
  new Map([...ids].map((id) => [deviceName(id), id]))
);

/**
 * Pools are named after their node, since the names of a driver's pools are shared by the whole
 * cluster. The chart's admission policy holds each node to these two forms.
 */
function below(node: string, rest: string): string {
  const name = `${node}/${rest}`;
  return name.length <= MAX_POOL_NAME ? name : `${deviceName(node)}/${rest}`;
}
