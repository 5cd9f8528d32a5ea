import { type HostNode, nodeNumber } from "../core/host_node.ts";
import type { DevicePath, Hardware } from "./hardware.ts";

/** Nodes that come with many devices and give access to none of them. */
const COMPANION =
  /^\/dev\/(vfio\/vfio|iommu|snd\/(timer|seq)|kfd|nvidia(ctl|-modeset|-uvm|-uvm-tools)|infiniband\/rdma_cm|dma_heap\/.+|udmabuf)$/;
const NONE: readonly number[] = [];

/** The nodes that make some hardware that hardware and no other. */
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

/** The numbers of what some hardware is itself given, without what those give access to. */
export function filesOf({ paths, covers = NONE }: Pick<Hardware, "paths" | "covers">): number[] {
  return ownNodes(paths).map(({ entry }) => nodeNumber(entry)).concat(covers);
}

/** The numbers of all that the paths in `with` give access to. */
export function sharedReach(paths: readonly DevicePath[]): number[] {
  return paths.flatMap((path) => path.shared ? reach({ paths: [{ ...path, shared: false }] }) : []);
}

/** Whether two users of one node exclude each other, which they do unless both share it. */
export function exclude(a: Pick<Hardware, "count">, b: Pick<Hardware, "count">): boolean {
  return a.count === 1 || b.count === 1;
}
