// The test kubelet's admission of a pod: it picks device IDs for each container and calls Allocate.
// Its checks, their order and their messages are those of the real kubelet's device manager.

import type { FullGrant } from "../core/device.ts";
import { messageOf } from "../core/errors.ts";
import { type ContainerSpec, countOf } from "./pod_spec.ts";
import type { Resources } from "./resources.ts";

/** What the kubelet's checkpoint holds for one container and one resource. */
export interface Allocation {
  readonly resource: string;
  readonly ids: readonly string[];
  readonly answer: FullGrant;
}

/** A container, with what it was allocated. */
export interface AllocatedContainer extends ContainerSpec {
  readonly allocations: readonly Allocation[];
}

/** One container's request for one resource. */
interface Request {
  readonly resource: string;
  /** How many devices, or exactly which. */
  readonly wanted: number | readonly string[];
  /** The IDs that any container holds. */
  readonly taken: ReadonlySet<string>;
  /** Those of them that only this pod's plain init containers hold, which end before it starts. */
  readonly reusable: readonly string[];
}

/** What an admission needs from the rest of the kubelet. */
interface Admission {
  /** The containers of all other pods. */
  readonly others: () => readonly AllocatedContainer[];
  readonly beforeAllocate: () => void;
  /** Is told each container that has had all its Allocates. */
  readonly onAllocated: (container: AllocatedContainer) => void;
}

/** Allocates for each of a pod's containers in turn. Its errors carry the real kubelet's words. */
export async function allocatePod(
  resources: Resources,
  specs: readonly ContainerSpec[],
  { others, beforeAllocate, onAllocated }: Admission,
): Promise<AllocatedContainer[]> {
  const done: AllocatedContainer[] = [];
  for (const spec of specs) {
    const allocations: Allocation[] = [];
    for (const [resource, wanted] of Object.entries(spec.limits)) {
      if (countOf(wanted) === 0) {
        assertUsable(resources, resource, []);
        continue;
      }
      beforeAllocate();
      const taken = idsOf([...others(), ...done], resource);
      const kept = idsOf(done.filter(({ role }) => role !== "init"), resource);
      const reusable = [...idsOf(done, resource)].filter((id) => !kept.has(id));
      allocations.push(await allocate(resources, { resource, wanted, taken, reusable }));
    }
    const container = { ...spec, allocations };
    done.push(container);
    onAllocated(container);
  }
  return done;
}

/** Throws unless a pod can have its old devices again. The plugin is not called. */
export function readmitPod(resources: Resources, containers: readonly AllocatedContainer[]): void {
  for (const { limits, allocations } of containers) {
    for (const resource of Object.keys(limits)) {
      const allocation = allocations.find((allocation) => allocation.resource === resource);
      assertUsable(resources, resource, allocation?.ids ?? []);
    }
  }
}

/** The kubelet's checks on a resource, for a container that has `held` already or wants none. */
function assertUsable(resources: Resources, resource: string, held: readonly string[]): void {
  if (held.length === 0 && resources.get(resource) === undefined) return;
  const healthy = new Set(healthyIds(resources, resource));
  if (held.every((id) => healthy.has(id))) return;
  throw new Error(
    "previously allocated devices are no longer healthy; " +
      `cannot allocate unhealthy devices ${resource}`,
  );
}

function healthyIds(resources: Resources, resource: string): readonly string[] {
  if (!resources.get(resource)) throw new Error(`cannot allocate unregistered device ${resource}`);
  const { healthy } = resources.view(resource);
  if (healthy.length > 0) return healthy;
  throw new Error(`no healthy devices present; cannot allocate unhealthy devices ${resource}`);
}

/** Picks devices and calls Allocate. */
async function allocate(
  resources: Resources,
  { resource, wanted, taken, reusable }: Request,
): Promise<Allocation> {
  const healthy = healthyIds(resources, resource), size = countOf(wanted);
  const plugin = resources.get(resource)?.plugin;
  if (plugin === undefined) throw new Error(`unknown Device Plugin ${resource}`);
  const fits = (id: string): boolean => typeof wanted === "number" || wanted.includes(id);
  const required = reusable.filter(fits).slice(0, size), needed = size - required.length;
  const free = healthy.filter((id) => !taken.has(id) && fits(id));
  if (free.length < needed) {
    throw new Error(
      `requested number of devices unavailable for ${resource}. Requested: ${needed}, ` +
        `Available: ${free.length}`,
    );
  }

  const preferred = needed === 0 || !plugin.options.prefer
    ? []
    : await plugin.prefer({ available: [...required, ...free], required, size }).catch((error) => {
      throw new Error(`device plugin GetPreferredAllocation rpc failed: ${messageOf(error)}`);
    });
  const isFree = new Set(free);
  const ranked = new Set([...required, ...preferred.filter((id) => isFree.has(id)), ...free]);
  const ids = [...ranked].slice(0, size);
  return { resource, ids, answer: await plugin.allocate(ids) };
}

function idsOf(containers: readonly AllocatedContainer[], resource: string): Set<string> {
  const allocations = containers.flatMap(({ allocations }) => allocations);
  return new Set(allocations.flatMap((held) => held.resource === resource ? held.ids : []));
}

/** Merges answers as the kubelet does: the first entry for a name or container path wins. */
export function firstWins(answers: readonly FullGrant[]): FullGrant {
  const first = <T>(items: readonly T[], key: (item: T) => string): T[] => {
    const kept = new Map<string, T>();
    for (const item of items) if (!kept.has(key(item))) kept.set(key(item), item);
    return [...kept.values()];
  };
  const byName = (key: "env" | "annotations"): Record<string, string> =>
    Object.fromEntries(first(answers.flatMap((a) => Object.entries(a[key])), ([name]) => name));
  return {
    nodes: first(answers.flatMap(({ nodes }) => nodes), (node) => node.containerPath),
    mounts: first(answers.flatMap(({ mounts }) => mounts), (mount) => mount.containerPath),
    env: byName("env"),
    annotations: byName("annotations"),
    cdi: [...new Set(answers.flatMap(({ cdi }) => cdi))],
  };
}
