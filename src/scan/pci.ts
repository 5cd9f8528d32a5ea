// Scans the PCI functions that are not on VFIO and have no resource for a device file, such as
// network adapters and bridges. The daemon's own code is asked which of them it could serve.

import type { Host } from "../host/host.ts";
import { pci } from "../kinds/pci.ts";
import { modelOf } from "../kinds/pci_rules.ts";
import { type Entry, entryOf, poolsOf, unusable } from "./entry.ts";
import type { Functions } from "./functions.ts";
import { nameOf } from "./names.ts";
import { recognise } from "./recognise.ts";

/** The entries for the PCI functions whose addresses are not among those `described` already. */
export function pciEntries(
  host: Host,
  functions: Functions,
  described: ReadonlySet<string | undefined>,
): Entry[] {
  const matched = functions.all.filter(({ name }) => !described.has(name)).map((member) => {
    const { driver, physfn } = member, id = modelOf(member);
    const is = { driverless: !driver, "virtual-function": physfn.length > 0 };
    const rule = recognise("pci", { id: [id], class: [member.class], driver: [driver], is });
    return { member, rule, name: nameOf(rule.name, [driver], id) };
  });
  const address = matched.flatMap(({ member, rule }) => rule.listed ? [] : member.name);
  const choice = { containerPaths: {}, permissions: "rw", count: 1 };
  const { misses } = pci.scan(host, { kind: "pci", selectors: [{ address }], ...choice });
  const problems = new Map(misses.map(({ name, reason }) => [name, reason]));

  const entries: Entry[] = [];
  const ready = matched.filter(({ member, rule }) => {
    const part = functions.partOf(member), problem = problems.get(member.name);
    if (rule.listed) entries.push(entryOf(rule, [part]));
    else if (problem) entries.push(unusable(rule.about, problem, part));
    return !rule.listed && !problem;
  });
  for (const pool of poolsOf(ready)) {
    const [{ rule, name }] = pool, members = pool.map(({ member }) => member);
    const parts = members.map((member) => functions.partOf(member));
    entries.push(entryOf(rule, parts, { name, config: functions.selection("pci", members) }));
  }
  return entries;
}
