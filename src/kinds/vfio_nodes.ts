import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { IOMMUFD, type IommuGroup, VFIO_CONTAINER, type VfioDevice } from "../host/iommu.ts";
import type { GrantedPath } from "../model/entry.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { VfioChoice } from "../model/spec.ts";
import { nodePath } from "./device_path.ts";

/** How a container reaches the VFIO devices of one group. */
export interface VfioNodes {
  readonly paths: DevicePath[];
  /** The numbers of all the nodes that lead to them, whether they are given or not. */
  readonly covers: number[];
  /** What is missing, if anything is. */
  readonly lack: string | undefined;
}

/** Unasked, only one way is given: Kata would attach a function twice if it were given both. */
export function vfioNodes(
  { name, node, container, iommufd }: IommuGroup,
  devices: readonly VfioDevice[],
  { nodes: asked, permissions }: VfioChoice,
): VfioNodes {
  const cdevs = devices.flatMap(({ cdev }) => cdev ?? []);
  const ways = asked ?? [node || cdevs.length === 0 ? "group" : "iommufd"];
  const lacks = {
    group: !node
      ? `/dev/vfio/${name} does not exist`
      : !container && `${VFIO_CONTAINER} does not exist`,
    iommufd: cdevs.length < devices.length
      ? "it has no node in /dev/vfio/devices; the kernel needs CONFIG_VFIO_DEVICE_CDEV"
      : !iommufd && `${IOMMUFD} does not exist; load iommufd`,
  };
  const paths = ways.flatMap((kind) => {
    const [own, common] = kind === "group" ? [node ? [node] : [], container] : [cdevs, iommufd];
    const all: HostNode[] = common && own.length > 0 ? [...own, common] : own;
    return all.map((one) => ({ ...nodePath(one, { permissions }), kind }));
  });
  return {
    paths,
    covers: [...node ? [node] : [], ...cdevs].map(({ entry }) => nodeNumber(entry)),
    lack: ways.map((way) => lacks[way] || undefined).find((lack) => lack),
  };
}

/** The choice, with the ways that a pod was granted if an edit or a new kernel would give others. */
export function asGranted<C extends VfioChoice>(
  choice: C,
  { paths }: Hardware,
  granted: readonly GrantedPath[],
): C {
  const waysIn = (some: readonly { path: string }[]) =>
    (["group", "iommufd"] as const).filter((way) =>
      some.some(({ path }) => path === (way === "group" ? VFIO_CONTAINER : IOMMUFD))
    );
  const nodes = waysIn(granted), now = waysIn(paths);
  return nodes.every((way) => now.includes(way)) ? choice : { ...choice, nodes };
}
