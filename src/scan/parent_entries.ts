// Writes resources that select device files by their parent, which is the hardware behind them in
// sysfs. The parent of /dev/dri/renderD128 is a PCI function, for example, so its resource has
// `pci` to find the GPU and `nodes` to give that one file.

import { escapeGlob } from "../core/glob.ts";
import { groupBy } from "../core/values.ts";
import type { DeviceNode } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { isVfio } from "../host/pci.ts";
import { modelOf } from "../kinds/pci_rules.ts";
import { type Entry, entryOf, type Keys, oneOrMore, type Part, poolsOf } from "./entry.ts";
import type { Functions } from "./functions.ts";
import { nameOf } from "./names.ts";
import { chosenBy, closingKeys, common, globFor, placing } from "./needs.ts";
import type { Parent } from "./parents.ts";
import type { Rule } from "./rule.ts";

/** A device file, with its parent and the rule that it matches. */
export interface Sighting {
  readonly path: string;
  /** Its directory in sysfs, if it has one. */
  readonly directory: string | undefined;
  readonly parent: Parent | undefined;
  readonly rule: Rule;
}

/** The device files of one parent that one rule has matched. */
interface Share {
  readonly parent: Parent;
  readonly rule: Rule;
  readonly name: string;
  readonly sightings: readonly Sighting[];
  readonly own: readonly DeviceNode[];
  /** Those in `own`, and the parent's other device files. */
  readonly all: readonly DeviceNode[];
}

/**
 * The entries that select device files by their parents, and the files that cannot be selected so.
 */
export function parentEntries(
  host: Host,
  functions: Functions,
  sightings: readonly Sighting[],
): { entries: Entry[]; rest: Sighting[] } {
  const entries: Entry[] = [], rest: (readonly Sighting[])[] = [], shares: Share[] = [];
  for (const [parent, below] of groupBy(sightings, ({ parent }) => parent)) {
    for (const [rule, sightings] of groupBy(below, ({ rule }) => rule)) {
      const isUsable = parent && !rule.byPath &&
        !(parent.pci && (!parent.driver || isVfio(parent.pci)));
      const all = isUsable ? host.devices.get(parent.directory).nodes : [];
      const paths = new Set(sightings.map(({ path }) => path));
      const own = all.filter(({ path }) => paths.has(path));
      if (!parent || own.length < paths.size) rest.push(sightings);
      else shares.push({ parent, rule, name: nameFor(rule, parent), sightings, own, all });
    }
  }
  for (const pool of poolsOf(shares)) {
    const [{ rule, name }] = pool, nodes = entriesFor(rule, pool);
    if (nodes === undefined) {
      rest.push(...pool.map(({ sightings }) => sightings));
      continue;
    }
    const config = {
      ...selection(host, functions, pool.map(({ parent }) => parent)),
      nodes,
      containerPath: placing(rule, name, pool.map(({ own }) => own)),
      ...closingKeys(host, rule),
    };
    const parts = pool.map(({ parent: { bus, name, model, driver, pci }, own }): Part => {
      const nodes = own.map(({ path }) => path);
      return pci
        ? functions.partOf(pci, nodes)
        : { bus, address: name, label: model, driver, nodes };
    });
    entries.push(entryOf(rule, parts, { name, config }));
  }
  return { entries, rest: rest.flat() };
}

/**
 * Cards and drives of one model are alike. Two controllers on a board are wired to different
 * things.
 */
function nameFor(rule: Rule, { bus, name, driver, model, pci }: Parent): string {
  if (pci) return nameOf(rule.name, [driver], modelOf(pci));
  // Partitions of GPUs are alike too, although each is a platform device with a number of its own.
  if (name.startsWith("amdgpu_xcp")) return nameOf(rule.name, ["amdgpu"]);
  return nameOf(rule.name, [bus === "scsi" ? model : name.replace(/\.\d+\.auto$/, "")]);
}

/**
 * The plainest value of `nodes` that gives each device its own files, and none of another
 * resource's. It tries the rule's own value, then the files' kinds, and then their roles.
 */
function entriesFor(rule: Rule, pool: readonly Share[]): string[] | undefined {
  const own = pool.map(({ own }) => own), [first = []] = own;
  const isExact = (entries: readonly string[]): boolean =>
    entries.length > 0 && pool.every(({ own, all }) => {
      const paths = new Set(own.map(({ path }) => path));
      return chosenBy(entries, all).every((path) => paths.has(path));
    });
  for (const way of [rule.nodes, first.map(({ kind }) => kind), first.map(({ role }) => role)]) {
    const entries = common(way?.filter((entry) => !/\s/.test(entry)) ?? [], own);
    if (isExact(entries)) return entries;
  }
  return undefined;
}

function selection(host: Host, functions: Functions, parents: readonly Parent[]): Keys {
  const [{ bus: subsystem, driver, pci }] = parents as [Parent];
  if (pci) return functions.selection("pci", parents.flatMap(({ pci }) => pci ?? []));
  const names = parents.map(({ name }) => name);
  if (subsystem !== "scsi") return { sysfs: { subsystem, name: oneOrMore(names.map(escapeGlob)) } };

  const models = parents.map(({ model }) => globFor(model));
  const hasModels = models.every((model) => model !== undefined);
  const strangers = host.subsystems.named([subsystem], ["model"]).flatMap((bus) =>
    bus.devices(({ name, attributes, ...other }) =>
      other.driver === driver && !names.includes(name) &&
      (!hasModels || models.includes(globFor(attributes.model) ?? ""))
    )
  );
  return {
    sysfs: { subsystem, driver, attributes: hasModels ? { model: oneOrMore(models) } : undefined },
    exclude: strangers.length > 0
      ? [{ subsystem, name: oneOrMore(strangers.map(({ name }) => name)) }]
      : undefined,
  };
}
