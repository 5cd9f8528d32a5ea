// Scans the device files in /dev that belong to no USB, VFIO or mediated device. Each is recognised
// by its name and by the hardware behind it. Its resource selects that hardware if it can, since
// the file's number may change at a reboot, and otherwise goes by the path.

import { attempt, messageOf } from "../core/errors.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { basename } from "../core/paths.ts";
import { groupBy } from "../core/values.ts";
import { nodesAt } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import { attributeOf, partitionOf } from "../host/identity.ts";
import { usbDeviceAbove } from "../host/names.ts";
import { modelOf } from "../kinds/pci_rules.ts";
import { type Entry, entryOf, unusable } from "./entry.ts";
import type { Functions } from "./functions.ts";
import { computingRenderNodes } from "./gpu_partitions.ts";
import { parentEntries, type Sighting } from "./parent_entries.ts";
import { parentFinder } from "./parents.ts";
import { pathEntries } from "./path_entries.ts";
import { recognise } from "./recognise.ts";

/** File systems that are mounted in /dev and hold no hardware. */
const MOUNTS = /^(pts|shm|mqueue|hugepages|\..*)$/;
/**
 * Where sysfs has devices with no hardware. A shared NVMe namespace is there too, but is a disk.
 */
const VIRTUAL = /^\/sys\/devices\/virtual\/(?!nvme-subsystem\/)/;
/** Where newer kernels put a device that has no hardware, such as the virtual GPU vgem. */
const FAUX = /^\/sys\/devices\/faux\/([^/]+)/;

/** What the rest of the scan has found. */
interface Surroundings {
  readonly functions: Functions;
  readonly consoles: ReadonlySet<string>;
  /** The device files that have entries already. */
  readonly described: ReadonlySet<string>;
}

/** The entries for all other device files in /dev, whether sysfs knows them or not. */
export function nodeEntries(host: Host, { functions, consoles, described }: Surroundings): Entry[] {
  const { sys } = host, entries: Entry[] = [], parentOf = parentFinder(host);
  const computing = computingRenderNodes(sys);
  const sight = ({ path, entry }: HostNode, directory: string | undefined, alias: boolean) => {
    const parent = directory === undefined ? undefined : attempt(() => parentOf(directory));
    const { pci, driver, name } = parent ?? {}, isBlock = entry.type === "block";
    const rule = recognise("node", {
      node: [path.slice("/dev/".length)],
      kind: [isBlock ? "block" : undefined],
      id: [pci && modelOf(pci)],
      class: [pci?.class],
      driver: [driver, pci ? undefined : name, FAUX.exec(directory ?? "")?.[1]],
      is: {
        alias,
        computing: computing.has(path),
        console: consoles.has(path),
        virtual: VIRTUAL.test(directory ?? ""),
        partition: isBlock && !!directory && !!attempt(() => partitionOf(sys, directory)),
        phantom: path.startsWith("/dev/ttyS") && !!directory && !consoles.has(path) &&
          (attributeOf(sys, [directory], "type") ?? (name === "serial8250" && "0")) === "0",
      },
    });
    return { path, directory, parent, rule: pci ? functions.ruleFor(rule, pci) : rule };
  };

  const sightings: Sighting[] = [];
  for (const same of groupBy(allNodes(host, entries), ({ entry }) => nodeNumber(entry)).values()) {
    const directory = attempt(() => sys.deviceOf(same[0].entry));
    const first = same.find(({ path }) => described.has(path)) ??
      same.find(({ path }) => basename(path) === basename(directory ?? "")) ?? same[0];
    for (const node of same.filter(({ path }) => !described.has(path))) {
      // Its USB device could not be read, so nothing says that the file is safe.
      if (node === first && directory && usbDeviceAbove(directory)) {
        const reason = "their USB device does not show them";
        entries.push(unusable("USB device files", reason, { nodes: [node.path] }));
      } else sightings.push(sight(node, directory, node !== first));
    }
  }
  for (const { rule, path } of sightings) {
    if (rule.listed) entries.push(entryOf(rule, [{ nodes: [path] }]));
  }
  const written = sightings.filter(({ rule }) => !rule.listed);
  const { entries: byParent, rest } = parentEntries(host, functions, written);
  return [...entries, ...byParent, ...pathEntries(host, rest)];
}

/**
 * Every device file in /dev. A directory that cannot be read is added to `entries`, and hides no
 * other.
 */
function allNodes({ tree }: Host, entries: Entry[]): HostNode[] {
  const top = tree.resolve("/dev");
  if (top?.entry.type !== "dir") return [];
  return tree.directory(top.path).children((name) => !MOUNTS.test(name)).flatMap((child) => {
    try {
      return nodesAt(tree, child);
    } catch (error) {
      const reason = `it cannot be read: ${messageOf(error)}`;
      entries.push(unusable("Directory", reason, { nodes: [child.path] }));
      return [];
    }
  });
}
