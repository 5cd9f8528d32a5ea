// Scans the PCI functions that are bound to VFIO, and the mediated devices. The daemon's own code
// is asked which IOMMU groups are ready, so that `scan` cannot disagree with `serve`.

import { escapeGlob } from "../core/glob.ts";
import { groupBy } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { VfioDevice } from "../host/iommu.ts";
import { isBridge, isVfio } from "../host/pci.ts";
import { mdev } from "../kinds/mdev.ts";
import { modelOf } from "../kinds/pci_rules.ts";
import { vfio } from "../kinds/vfio.ts";
import { type Entry, entryOf, oneOrMore, poolsOf, unusable } from "./entry.ts";
import type { Functions } from "./functions.ts";
import { nameOf } from "./names.ts";
import { recognise } from "./recognise.ts";

/**
 * The entries for functions on VFIO. Groups whose first functions are of one model are one pool.
 */
export function vfioEntries(host: Host, functions: Functions): Entry[] {
  const bound = functions.all.filter(isVfio), entries: Entry[] = [];
  const { hardware, misses } = vfio.scan(host, {
    kind: "vfio",
    selectors: [{ address: bound.map(({ name }) => name) }],
    identity: "address",
    allowNoIommu: true,
    permissions: "rw",
  });
  const problems = new Map([
    ...misses.map(({ name, reason }) => [name, reason] as const),
    ...hardware.map(({ keys, problem }) => [keys?.address, problem] as const),
  ]);
  const ready = [...groupBy(bound, ({ group, name }) => group ?? name).values()].flatMap((all) => {
    const first = all.find((member) => !isBridge(member)) ?? all[0];
    const parts = all.map((member) => functions.partOf(member, nodesOf(host, member)));
    const problem = problems.get(all[0].name);
    if (problem || first.group === undefined) {
      entries.push(...parts.map((part) => unusable("VFIO device", problem ?? "", part)));
      return [];
    }
    const { noIommu, members } = host.pci.group(first.group);
    const is = { "no-iommu": noIommu };
    const facts = { class: [first.class], group: all.map((f) => f.class), is };
    const rule = functions.ruleFor(recognise("vfio", facts), first);
    return { first, members, parts, rule, name: nameOf(rule.name, [], modelOf(first)) };
  });
  for (const pool of poolsOf(ready)) {
    const [{ rule, name }] = pool, beside = pool.flatMap(({ members }) => members);
    const selection = functions.selection("vfio", pool.map(({ first }) => first), beside);
    const config = { ...selection, ...rule.keys };
    entries.push(entryOf(rule, pool.flatMap(({ parts }) => parts), { name, config }));
  }
  return entries;
}

/** The entries for mediated devices. Those of one type are one pool. */
export function mdevEntries(host: Host): Entry[] {
  const { misses } = mdev.scan(host, { kind: "mdev", selectors: [{}], permissions: "rw" });
  const problems = new Map(misses.map(({ name, reason }) => [name, reason]));
  const rule = recognise("mdev", {}), entries: Entry[] = [];
  const ready = host.mdev.devices(() => true).flatMap((device) => {
    const { name: address, type, typeName } = device, problem = problems.get(address);
    const part = { bus: "mdev", address, label: typeName ?? type, nodes: nodesOf(host, device) };
    if (problem) entries.push(unusable(rule.about, problem, part));
    return problem ? [] : { part, type, rule, name: nameOf(rule.name, [type]) };
  });
  for (const pool of poolsOf(ready)) {
    const config = { mdev: { type: oneOrMore(pool.map(({ type }) => escapeGlob(type))) } };
    entries.push(entryOf(rule, pool.map(({ part }) => part), { name: pool[0].name, config }));
  }
  return entries;
}

function nodesOf({ pci }: Host, device: VfioDevice & { group: string | undefined }): string[] {
  const node = device.group === undefined ? undefined : pci.group(device.group).node;
  return [node, device.cdev].flatMap((node) => node?.path ?? []);
}
