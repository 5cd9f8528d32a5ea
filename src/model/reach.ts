// What a piece of hardware gives its pod access to, as lists of device numbers. Two pieces of
// hardware overlap if their lists have a number in common. kinds/reach.ts works out what each
// device file covers, such as a disk's partitions, and the functions here only add that up.

import { type HostNode, nodeNumber } from "../core/host_node.ts";
import type { DevicePath, Hardware } from "./hardware.ts";

/** Device files that come with many devices and give access to none of them. */
const COMPANION =
  /^\/dev\/(vfio\/vfio|iommu|snd\/(timer|seq)|kfd|nvidia(ctl|-modeset|-uvm|-uvm-tools)|infiniband\/rdma_cm|dma_heap\/.+|udmabuf)$/;
const NONE: readonly number[] = [];

/** The major number of the device files in /dev/bus/usb. */
export const USB_BUS_MAJOR = 189;

/**
 * The device files that tell some hardware from any other. Those that come with many devices, such
 * as /dev/vfio/vfio, are left out. If such a file is all there is, as for a resource with
 * `path: /dev/kfd`, it is the hardware itself and does count.
 */
export function ownNodes(paths: readonly DevicePath[]): readonly HostNode[] {
  const [only] = paths;
  const nodes = only && paths.length === 1 && !only.shared
    ? only.nodes
    : paths.flatMap(({ nodes, shared }) => shared ? [] : nodes);
  return nodes.length === 1 ? nodes : nodes.filter(({ path }) => !COMPANION.test(path));
}

/** The numbers of all that some hardware gives access to. Sharing one is an overlap. */
export function reach({ paths, covers = NONE }: Pick<Hardware, "paths" | "covers">): number[] {
  const numbers = ownNodes(paths).map(({ entry }) => nodeNumber(entry));
  for (const path of paths) if (path.covers && !path.shared) numbers.push(...path.covers);
  numbers.push(...covers);
  return numbers.length === 1 ? numbers : [...new Set(numbers)];
}

/**
 * The part of its {@linkcode reach} that a pod must always have alone: its device files, and all
 * those of a USB device whose file in /dev/bus/usb it has. It leaves out what is built on a drive,
 * and the drive's other device files, such as sg0 beside sda. Those can come to overlap between two
 * grants, as when a pod makes a RAID of its two disks.
 */
export function directReach({ paths, covers }: Pick<Hardware, "paths" | "covers">): number[] {
  const direct = paths.map((path) =>
    path.covers && !path.nodes.some(isBusNode) ? { ...path, covers: NONE } : path
  );
  return reach({ paths: direct, covers });
}

/** Whether a device file is one of those in /dev/bus/usb. */
export function isBusNode({ entry }: HostNode): boolean {
  return entry.type === "char" && entry.major === USB_BUS_MAJOR;
}

/** The numbers of all that the paths in `with` give access to. */
export function sharedReach(paths: readonly DevicePath[]): number[] {
  return paths.flatMap((path) => path.shared ? reach({ paths: [{ ...path, shared: false }] }) : []);
}

/** Whether two users of one device file exclude each other, which they do unless both share it. */
export function exclude(a: Pick<Hardware, "count">, b: Pick<Hardware, "count">): boolean {
  return a.count === 1 || b.count === 1;
}
