// Which of the paths in a resource's `with` are shared, and which belong to one of its own devices.
//
// Most are shared by all who have them, as /dev/kfd is. But `with` may also name a second path to
// the device itself, such as its link in /dev/serial/by-id. If that counted as shared, it would
// conflict with the exclusive device that it leads to. So it goes to that device, and to none of
// the others.

import { matchesGlob } from "../core/glob.ts";
import { nodeNumber } from "../core/host_node.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { reach } from "../model/reach.ts";
import type { PathSpec } from "../model/spec.ts";

/** A path in `with`, as it is given to containers. */
export interface Companion {
  readonly path: DevicePath;
  /** The name of the one device that it comes with. Undefined if it comes with all of them. */
  readonly owner: string | undefined;
}

/** Finds the owner of each of the paths that `specs` matched, among all of a resource's devices. */
export function companionsOf(
  specs: readonly PathSpec[],
  paths: readonly DevicePath[],
  devices: readonly Hardware[],
): Companion[] {
  const owners = new Map<DevicePath, string>();
  for (const device of devices) {
    for (const path of ownedBy(device, paths)) if (!owners.has(path)) owners.set(path, device.name);
  }
  // A device file that only some of the devices have, such as the control file of the first of
  // several channels, is one that the others need too. A link is just another name for a device.
  const isForEach = ({ pattern }: PathSpec): boolean => {
    const matched = [...owners].filter(([{ path }]) => matchesGlob(pattern, path));
    return new Set(matched.map(([, owner]) => owner)).size === devices.length;
  };
  const forEach = specs.filter(isForEach);
  return paths.map((path) => {
    const isPersonal = isLink(path) ||
      forEach.some(({ pattern }) => matchesGlob(pattern, path.path));
    const owner = isPersonal ? owners.get(path) : undefined;
    return { path: asCompanion(path, owner !== undefined), owner };
  });
}

/** Those of the paths that lead to nothing but what an exclusive device gives access to anyway. */
export function ownedBy(device: Hardware, paths: readonly DevicePath[]): DevicePath[] {
  if (device.count > 1 || paths.length === 0) return [];
  const reached = reach(device);
  return paths.filter(({ path, containerPath, nodes }) => {
    // A glob such as /dev/nvidia* also matches /dev/nvidiactl, and `with` then says what that is.
    const isItself = device.name === path && device.paths[0]?.containerPath === containerPath;
    return !isItself && nodes.every(({ entry }) => reached.includes(nodeNumber(entry)));
  });
}

/**
 * Marks a path as one from `with`. A grant remembers by `required` that it led to its own device.
 */
export function asCompanion(path: DevicePath, isOwn: boolean): DevicePath {
  return isOwn ? { ...path, shared: true, required: true } : { ...path, shared: true };
}

export function isLink({ path, target }: DevicePath): boolean {
  return path !== target;
}
