// Gathers the resources of many nodes' scans under the names that they have in the cluster. A scan
// names hardware by its model, so like devices have one name already. GPUs are named anew by their
// maker, as in "gpu-intel", so that a pod can ask for one whatever model each node has.

import { groupBy } from "../core/values.ts";
import type { Entry, Keys, Value } from "./entry.ts";
import { KINDS, type Report } from "./fleet_report.ts";

/** A node of the cluster, with its scan. */
export interface Scanned extends Report {
  readonly name: string;
}

/** What one node has under one name. */
export interface Member extends Entry {
  readonly node: Scanned;
  readonly name: string;
  readonly config: Keys;
}

export type Kind = typeof KINDS[number];

/** The makers of GPUs, by their PCI vendor ID, or by the driver for a GPU that is not on PCI. */
// deno-fmt-ignore
const GPU_MAKERS: ReadonlyMap<string | undefined, string> = new Map(Object.entries({
  "8086": "intel", "1002": "amd", "10de": "nvidia", "1af4": "virtio", "15ad": "vmware",
  v3d: "broadcom", "vc4-drm": "broadcom", panfrost: "arm", panthor: "arm", lima: "arm",
  etnaviv: "vivante", adreno: "qualcomm", powervr: "imagination",
}));

/** A config's kind, its selectors or paths, and its other keys. */
export function takeApart(config: Keys): { kind: Kind; selectors: Value[]; others: Keys } {
  const kind = KINDS.find((kind) => config[kind]) as Kind;
  const { [kind]: selectors, ...others } = config;
  return { kind, selectors: [selectors as Value].flat(), others };
}

/** Values without their repeats. */
export function distinct<T>(values: readonly T[]): T[] {
  return [...new Map(values.map((value) => [JSON.stringify(value), value])).values()];
}

/**
 * The members of each resource that some node offers, by its name. A node is a member at most once.
 */
export function offeredPools(nodes: readonly Scanned[]): Map<string, [Member, ...Member[]]> {
  return groupBy(nodes.flatMap(offeredBy), ({ name }) => name);
}

function offeredBy(node: Scanned): Member[] {
  const offered = node.entries.filter(({ status }) => status === "offered")
    .map((entry) => ({ ...entry, node }) as Member);
  const members = new Map(offered.map((member) => [member.name, member]));
  for (const member of offered) {
    const name = gpuName(member);
    if (name === undefined || name === member.name) continue;
    const sibling = members.get(name), whole = sibling ? joined(sibling, member) : member;
    // One that cannot be written as a single resource with its siblings keeps its own name.
    if (whole === undefined) continue;
    members.delete(member.name);
    members.set(name, { ...whole, name });
  }
  return [...members.values()];
}

/**
 * A virtual function or a partition is only a part of a GPU, so it is never pooled with whole ones.
 */
function gpuName({ name, hardware: [first] }: Member): string | undefined {
  if (!/^gpu-(?!partition-)/.test(name)) return undefined;
  const vendor = first?.bus === "pci" ? first.id?.match(/^[\da-f]{4}/)?.[0] : undefined;
  const maker = GPU_MAKERS.get(vendor ?? first?.driver) ?? vendor;
  return maker && `gpu-${maker}${name.startsWith("gpu-vf-") ? "-vf" : ""}`;
}

/**
 * Two models of GPU on one node as one resource, or undefined if their other keys differ. Their
 * `exclude` lists can be added up, since they name only functions that are in neither. So can
 * `with` and `udev`, since neither GPU is harmed by getting the other's.
 */
function joined(a: Member, b: Member): Member | undefined {
  const [first, second] = [takeApart(a.config), takeApart(b.config)];
  const fixed = ({ nodes, containerPath, count }: Keys): string =>
    JSON.stringify([nodes, containerPath, count]);
  if (first.kind !== second.kind || fixed(a.config) !== fixed(b.config)) return undefined;
  const both = (key: string): Value[] | undefined => {
    const all = distinct([a, b].flatMap(({ config }) => config[key] ?? []));
    return all.length > 0 ? all : undefined;
  };
  const { nodes, containerPath, count, udev = b.config.udev } = a.config;
  const selection = { [first.kind]: both(first.kind), exclude: both("exclude") };
  return {
    ...a,
    hardware: [...a.hardware, ...b.hardware],
    config: { ...selection, nodes, containerPath, with: both("with"), count, udev },
  };
}
