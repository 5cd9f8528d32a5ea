// The device files through which a container uses a VFIO device, for the vfio and mdev kinds. There
// are two ways: "group" is the group's file with /dev/vfio/vfio, and "iommufd" is each device's own
// file with /dev/iommu.

import { nodeNumber } from "../core/host_node.ts";
import { IOMMUFD, type IommuGroup, VFIO_CONTAINER, type VfioDevice } from "../host/iommu.ts";
import type { GrantedPath } from "../model/entry.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { VfioChoice } from "../model/spec.ts";
import { nodePath } from "./device_path.ts";

/** How a container reaches the VFIO devices of one group. */
interface VfioNodes {
  readonly paths: DevicePath[];
  /** The numbers of all the device files that lead to them, whether they are given or not. */
  readonly covers: number[];
  /** What is missing, if anything is. */
  readonly lack: string | undefined;
}

type Way = NonNullable<VfioChoice["nodes"]>[number];

/** The file that every user of a way also needs. */
const COMMON: Record<Way, string> = { group: VFIO_CONTAINER, iommufd: IOMMUFD };

/**
 * The device files of the ways that the config asks for. If it asks for none, only one way is
 * given, since Kata Containers attaches a function twice if it is given both.
 */
export function vfioNodes(
  group: IommuGroup,
  devices: readonly VfioDevice[],
  { nodes: asked, permissions }: VfioChoice,
): VfioNodes {
  const own = {
    group: group.node ? [group.node] : [],
    iommufd: devices.flatMap(({ cdev }) => cdev ?? []),
  };
  const common = { group: group.container, iommufd: group.iommufd };
  const hasOnlyIommufd = own.group.length === 0 && own.iommufd.length > 0;
  const ways = asked ?? [hasOnlyIommufd ? "iommufd" : "group"];
  const paths = ways.flatMap((way) => {
    const last = common[way];
    const nodes = last && own[way].length > 0 ? [...own[way], last] : own[way];
    return nodes.map((node) => ({ ...nodePath(node, { permissions }), kind: way }));
  });
  return {
    paths,
    covers: [...own.group, ...own.iommufd].map(({ entry }) => nodeNumber(entry)),
    lack: ways.map((way) => lackOf(way, group, devices)).find((lack) => lack),
  };
}

/**
 * The choice, with the ways that a pod was granted if an edit or a new kernel would give others.
 */
export function asGranted<C extends VfioChoice>(
  choice: C,
  { paths }: Hardware,
  granted: readonly GrantedPath[],
): C {
  const before = waysIn(granted);
  const now = waysIn(paths);
  return before.every((way) => now.includes(way)) ? choice : { ...choice, nodes: before };
}

function waysIn(paths: readonly { path: string }[]): Way[] {
  return (["group", "iommufd"] as const)
    .filter((way) => paths.some(({ path }) => path === COMMON[way]));
}

function lackOf(way: Way, group: IommuGroup, devices: readonly VfioDevice[]): string | undefined {
  if (way === "group") {
    if (!group.node) return `/dev/vfio/${group.name} does not exist`;
    return group.container ? undefined : `${VFIO_CONTAINER} does not exist`;
  }
  if (devices.some(({ cdev }) => !cdev)) {
    return "it has no device file in /dev/vfio/devices; the kernel needs CONFIG_VFIO_DEVICE_CDEV";
  }
  return group.iommufd ? undefined : `${IOMMUFD} does not exist; load iommufd`;
}
