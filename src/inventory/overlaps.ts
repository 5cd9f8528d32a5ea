import type { DevicePath, Hardware, HostNode } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";

/** Nodes that come with many devices and give access to none of them. */
const COMPANIONS = new Set([
  "/dev/vfio/vfio",
  "/dev/iommu",
  "/dev/snd/timer",
  "/dev/snd/seq",
  "/dev/kfd",
  "/dev/nvidiactl",
  "/dev/nvidia-modeset",
  "/dev/nvidia-uvm",
  "/dev/nvidia-uvm-tools",
  "/dev/infiniband/rdma_cm",
]);

/** Hardware, and the resource that has it. */
export interface Claim {
  readonly spec: ResourceSpec;
  readonly hardware: Hardware;
}

/** The paths that make it this hardware and no other. */
export function ownParts({ parts }: Hardware): readonly DevicePath[] {
  return parts.length === 1 ? parts : parts.filter(({ target }) => !COMPANIONS.has(target));
}

/** The nodes that make it this hardware and no other. */
export function ownLeaves({ parts }: Hardware): readonly HostNode[] {
  const leaves = parts.length === 1 ? parts[0]?.leaves ?? [] : parts.flatMap((part) => part.leaves);
  return leaves.length === 1 ? leaves : leaves.filter(({ path }) => !COMPANIONS.has(path));
}

/** A number that is equal for two nodes when they lead to one device. */
export function nodeKey({ entry: { type, major, minor } }: HostNode): number {
  const number = major * 2 ** 20 + minor;
  return type === "char" ? number : -1 - number;
}

/** Who has which node. The first to claim one keeps it. */
export class Claims {
  readonly #owners = new Map<number, Claim>();

  /** Whether one of the hardware's very nodes, not a later one with its numbers, is another's. */
  tookOver({ spec, hardware }: Claim): boolean {
    return ownLeaves(hardware).some((leaf) => {
      const owner = this.#owners.get(nodeKey(leaf));
      if (!owner || (owner.spec === spec && owner.hardware.identity === hardware.identity)) {
        return false;
      }
      return ownLeaves(owner.hardware).some(({ entry }) => entry.stamp === leaf.entry.stamp);
    });
  }

  /** Takes the hardware's nodes, or takes none and says who has one already. */
  take(claim: Claim): string | undefined {
    const { spec, hardware } = claim;
    const leaves = ownLeaves(hardware);
    for (const leaf of spec.format === "nodeplug" ? leaves : []) {
      const owner = this.#owners.get(nodeKey(leaf));
      if (owner === undefined) continue;
      if (owner.spec === spec) {
        return `${leaf.path} is offered as ${owner.hardware.identity} already`;
      }
      if (owner.hardware.count === 1 || hardware.count === 1) {
        return `${leaf.path} belongs to ${owner.spec.name}, which is written first; to share it, ` +
          "give both a count above 1";
      }
    }
    for (const leaf of leaves) this.#owners.set(nodeKey(leaf), claim);
    return undefined;
  }
}
