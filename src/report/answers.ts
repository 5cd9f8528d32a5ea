// A report is made from the answers of one daemon or of a whole cluster's. This file puts their
// hardware in one list, in which a device that has moved to another port or another node has one
// line.

import { groupBy } from "../core/values.ts";
import type { Explanation, ListedHardware } from "../explain/explanation.ts";
import { identityOf, withHeldOnce } from "./same_device.ts";

/** What one daemon has said. */
export interface NodeAnswer<T = Explanation> {
  /** Its node's name. Undefined when a node reports on itself. */
  readonly node: string | undefined;
  readonly answer: T;
}

/** Hardware, with its node. */
export interface NodeHardware extends ListedHardware {
  /** It is left out when a node reports on itself. */
  readonly node?: string;
  /** For a pod's device that is away: another node that has one of its model and serial. */
  readonly nowOn?: string | undefined;
}

/** The hardware of all the answers, in their order. */
export function hardwareIn(
  answers: readonly NodeAnswer<Pick<Explanation, "hardware">>[],
): NodeHardware[] {
  const all = answers.flatMap(({ node, answer }): readonly NodeHardware[] => {
    const own = withHeldOnce(answer.hardware);
    return node === undefined ? own : own.map((one) => ({ node, ...one }));
  });
  const present = groupBy(all.filter(({ state }) => state !== "away"), identityOf);
  return all.flatMap((one): NodeHardware[] => {
    const identity = one.state === "away" ? identityOf(one) : undefined;
    const [found] = identity && present.get(identity) || [];
    if (found === undefined) return [one];
    // A node lists a free device as gone for an hour, even though it has turned up under another
    // ID.
    if (one.held === 0) return [];
    return [found.node === one.node ? one : { ...one, nowOn: found.node }];
  });
}

/**
 * How many more pods Kubernetes would give a resource on one node. Under a device plugin the
 * scheduler takes what pods have asked for from the number of healthy devices. So a pod whose
 * device is away counts against one that is free.
 */
export function schedulable(explanation: Explanation, resource: string): number {
  const { allocatable = 0, dra } = explanation.resources.find(({ name }) => name === resource) ??
    {};
  const hardware = explanation.hardware.filter((one) => one.resource === resource);
  const free = total(hardware, "free");
  return dra ? free : Math.max(0, Math.min(free, allocatable - total(hardware, "held")));
}

/** The sum of some hardware's free or held shares. */
export function total(hardware: readonly ListedHardware[], key: "free" | "held"): number {
  return hardware.reduce((sum, one) => sum + one[key], 0);
}
