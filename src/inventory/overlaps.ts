import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { MultiMap } from "../core/values.ts";
import type { Scan } from "../kinds/kind.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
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

/** A resource, as far as overlaps concern it. */
export interface Contender {
  readonly spec: ResourceSpec;
  /** Its place in the config. */
  readonly order: number;
  readonly scan: Scan;
}

/** Hardware that a resource's scan found. */
export interface Match {
  readonly resource: Contender;
  readonly hardware: Hardware;
}

/** The nodes that make some hardware that hardware and no other. */
export function ownNodes(paths: readonly DevicePath[]): readonly HostNode[] {
  const nodes = paths.length === 1 ? paths[0]?.nodes ?? [] : paths.flatMap(({ nodes }) => nodes);
  return nodes.length === 1 ? nodes : nodes.filter(({ path }) => !COMPANIONS.has(path));
}

/** The numbers of all the nodes that the paths give access to. Sharing one is an overlap. */
export function reach(paths: readonly DevicePath[]): number[] {
  const numbers = ownNodes(paths).map(({ entry }) => nodeNumber(entry));
  for (const { covers } of paths) if (covers) numbers.push(...covers);
  return numbers.length === 1 ? numbers : [...new Set(numbers)];
}

/** Whether two users of one node exclude each other, which they do unless both share it. */
export function exclude(a: Pick<Hardware, "count">, b: Pick<Hardware, "count">): boolean {
  return a.count === 1 || b.count === 1;
}

/** Which resources match each node. Only hardware that shares a node is ever looked at again. */
export class Overlaps {
  readonly #matches = new MultiMap<number, Match>();
  readonly #contested = new Set<number>();
  #losers = new Map<Hardware, { resource: Contender; reason: string }>();

  matchesOf(number: number): readonly Match[] {
    return this.#matches.get(number);
  }

  /** Why a resource's hardware goes to another, if it does. */
  whyLost(hardware: Hardware): string | undefined {
    return this.#losers.get(hardware)?.reason;
  }

  /** Says which resource that is written before `resource` has one of the hardware's nodes. */
  whyTaken(resource: Contender, hardware: Hardware): string | undefined {
    const isEarlier = (match: Match): boolean =>
      match.resource.order < resource.order && !this.#losers.has(match.hardware);
    return objection({ resource, hardware }, (number) => this.matchesOf(number).filter(isEarlier));
  }

  update(resource: Contender, removed: readonly Hardware[], added: readonly Hardware[]): void {
    for (const hardware of removed) {
      for (const number of reach(hardware.paths)) {
        this.#matches.remove(number, (match) => match.hardware === hardware);
        if (this.matchesOf(number).length < 2) this.#contested.delete(number);
      }
    }
    for (const hardware of added) {
      for (const number of reach(hardware.paths)) {
        this.#matches.add(number, { resource, hardware });
        if (this.matchesOf(number).length > 1) this.#contested.add(number);
      }
    }
  }

  /** Settles who has what after updates. Returns the resources that won or lost something. */
  resolve(): Contender[] {
    const matches = [...this.#contested].flatMap((number) => this.matchesOf(number));
    const contested = new Set(matches.map(({ hardware }) => hardware));
    const inOrder = [...new Set(matches.map(({ resource }) => resource))]
      .sort((a, b) => a.order - b.order)
      .flatMap((resource) =>
        resource.scan.hardware.concat(resource.scan.reserved ?? [])
          .filter((hardware) => contested.has(hardware)).map((hardware) => ({ resource, hardware }))
      );
    const before = this.#losers, now = this.#losers = resolveOverlaps(inOrder);
    return [...before, ...now]
      .filter(([hardware]) => before.get(hardware)?.reason !== now.get(hardware)?.reason)
      .map(([, { resource }]) => resource);
  }
}

/** Gives each node to the first match that wants it. Returns the losers, each with the reason. */
function resolveOverlaps(
  matches: readonly Match[],
): Map<Hardware, { resource: Contender; reason: string }> {
  const winners = new MultiMap<number, Match>(), losers = new Map();
  for (const match of matches) {
    const { resource, hardware } = match;
    const reason = resource.spec.policy.guarded && objection(match, (n) => winners.get(n));
    if (reason) losers.set(hardware, { resource, reason });
    else for (const number of reach(hardware.paths)) winners.add(number, match);
  }
  return losers;
}

function objection(
  { resource, hardware }: Match,
  ownersOf: (number: number) => readonly Match[],
): string | undefined {
  for (const number of reach(hardware.paths)) {
    const owner = ownersOf(number)
      .find((other) => other.resource === resource || exclude(other.hardware, hardware));
    if (owner === undefined) continue;
    const { path } = ownNodes([...hardware.paths, ...owner.hardware.paths])
      .find(({ entry }) => nodeNumber(entry) === number) ?? { path: "one of its nodes" };
    return owner.resource === resource
      ? `${path} is offered as ${owner.hardware.name} already`
      : `${path} belongs to ${owner.resource.spec.name}, which is written first; to share it, ` +
        "give both a count above 1";
  }
  return undefined;
}
