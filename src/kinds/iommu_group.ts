import type { DevicePath } from "../model/hardware.ts";
import type { HostTree } from "../host/tree.ts";
import { nodeAt, toPart } from "./device_path.ts";

const CONTAINER_NODE = "/dev/vfio/vfio";

/** What a container needs to use an IOMMU group. */
export interface GroupNodes {
  readonly parts: readonly DevicePath[];
  /** Whether the kernel made the group up, with no IOMMU to stop the device reading all memory. */
  readonly noIommu: boolean;
  /** The node that is missing, if one is. */
  readonly lack: string | undefined;
}

/** Looks where group nodes appear, since /sys gives no events. */
export function watchGroups(tree: HostTree): void {
  tree.list("/dev/vfio");
}

/** Finds a group's node and /dev/vfio/vfio. Neither is opened: a group in use would refuse. */
export function groupNodes(tree: HostTree, group: string, permissions: string): GroupNodes {
  const path = `/dev/vfio/${group}`;
  const unsafe = nodeAt(tree, `/dev/vfio/noiommu-${group}`);
  const own = unsafe ?? nodeAt(tree, path), shared = nodeAt(tree, CONTAINER_NODE);
  return {
    parts: [own, shared].flatMap((origin) => origin ? toPart(origin, { permissions }) : []),
    noIommu: unsafe !== undefined,
    lack: own && shared ? undefined : `${own ? CONTAINER_NODE : path} does not exist`,
  };
}
