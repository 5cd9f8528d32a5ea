// The `vfio` kind: an IOMMU group, for a VM or a user-space driver. The kernel hands over a whole
// group or none of it, so the group is the device, and it is known by one of its PCI functions. Its
// ID is the lowest address in the group, bridges aside, since the group's number can change at a
// reboot.

import { memo } from "../core/memo.ts";
import type { IommuGroup } from "../host/iommu.ts";
import { isBridge, isVfio, type PciFunction } from "../host/pci.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import type { VfioSource } from "../model/spec.ts";
import type { Kind } from "./kind.ts";
import { findFunction, functionKeys } from "./pci_candidates.ts";
import { functionNumber, modelOf, namesInterface, PCI_RULES, pciTraits } from "./pci_rules.ts";
import { meets, select } from "./select.ts";
import { asGranted, vfioNodes } from "./vfio_nodes.ts";

/** Drivers that do no DMA of their own, so that the kernel lets the group be used. */
const HARMLESS_DRIVERS = ["pci-stub", "pcieport"];

/**
 * Each IOMMU group with a matching function is one device, healthy while the kernel would let it be
 * used.
 */
export const vfio: Kind<VfioSource> = {
  scan({ pci }, source) {
    if (namesInterface(source)) pci.followInterfaces();
    const misses: Miss[] = [];
    const hardware: Hardware[] = [];
    const reserved: Hardware[] = [];
    const selected = select(pci, PCI_RULES, source);
    const describe = describer(source);
    for (const member of selected.devices) {
      const miss = (reason: string) =>
        misses.push({ subject: PCI_RULES.subject(member), reason, name: member.name });
      // An unbound function's group is read too, so that its drivers are polled once it has a
      // device file.
      const group = member.group === undefined ? undefined : pci.group(member.group);
      const unbound = whyUnbound(member);
      if (unbound || !group) {
        miss(unbound ?? "");
        continue;
      }
      const { first, found, barred, unready } = describe(group);
      // A group with several matching functions is offered once.
      if (first.name !== member.name) continue;
      if (barred) miss(barred);
      else if (unready) {
        miss(unready);
        reserved.push(found);
      } else hardware.push(found);
    }
    return { hardware, misses: [...misses, ...selected.misses], reserved };
  },

  find(host, source, granted) {
    const member = findFunction(host, granted, whyUnbound);
    if ("problem" in member) return member;
    const group = host.pci.group(member.group as string);
    const choice = asGranted(source, describer(source)(group).found, granted.paths);
    const { found, matches, barred, unready, unsafe } = describer(choice)(group);
    const problem = unsafe ?? unready;
    // After an edit of `identity`, the resource offers a group's number in place of an address.
    const hasSameSortOfId = found.name.includes(":") === granted.name.includes(":");
    // While a device file is missing, only a config that names no `nodes` surely still suits the
    // pod.
    const hasSameNodes = unready ? !source.nodes : choice === source;
    return {
      hardware: problem ? { ...found, problem } : found,
      keys: [functionKeys(member)],
      sure: true,
      selected: matches && !barred && hasSameSortOfId && hasSameNodes,
    };
  },
};

function whyUnbound(member: PciFunction): string | undefined {
  if (!isVfio(member)) return `it is bound to ${member.driver ?? "no driver"}, not to vfio-pci`;
  return member.group === undefined ? "it is in no IOMMU group; is the IOMMU enabled?" : undefined;
}

interface Description {
  /** The function that stands for the group. */
  readonly first: PciFunction;
  readonly found: Hardware;
  /** Whether the resource selects one of its functions. */
  readonly matches: boolean;
  /** Why no pod may have it, not even one that was granted it. */
  readonly unsafe: string | undefined;
  /** Why it is not for this resource: it is unsafe, or has a member that is excluded. */
  readonly barred: string | undefined;
  /** What it still lacks, such as its device file. */
  readonly unready: string | undefined;
}

function describer(source: VfioSource): (group: IommuGroup) => Description {
  return memo(source, (group: IommuGroup): Description => {
    const { members, unread, noIommu } = group;
    const bound = members.filter(isVfio);
    const excluded = bound.filter((member) => meets(PCI_RULES, source.exclude, member));
    const matched = bound.find((member) =>
      !excluded.includes(member) && meets(PCI_RULES, source.selectors, member)
    );
    const first = matched ?? bound[0] as PciFunction;
    const address = first.name;
    const model = modelOf(first);
    const { paths, covers, lack } = vfioNodes(group, bound, source);
    const blocking = members.filter((member) =>
      member.driver !== undefined && !isVfio(member) && !HARMLESS_DRIVERS.includes(member.driver)
    );
    const blockers = blocking.map(({ name, driver }) =>
      `${name} in the same group is bound to ${driver}`
    );
    const lowest = members.find((member) => !isBridge(member)) ?? first;
    const unsafe = noIommu && !source.allowNoIommu
      ? "no IOMMU confines it, so a pod could read all memory; set allowNoIommu to accept"
      : undefined;
    return {
      first,
      matches: matched !== undefined,
      found: {
        name: source.identity === "group" ? group.name : lowest.name,
        count: 1,
        paths,
        covers: [...covers, ...bound.map(({ name }) => functionNumber(name))],
        numa: first.numa,
        problem: blockers.join("; ") || undefined,
        label: `${model} in IOMMU group ${group.name}`,
        keys: functionKeys(first),
        attributes: { address, addresses: bound.map(({ name }) => name) },
        traits: pciTraits(first),
        variables: { PCI_RESOURCE: address, PCIDEVICE: address },
      },
      unsafe,
      barred: unsafe ??
        (excluded[0] && `exclude leaves out ${excluded[0].name}, in the same group`),
      // With a member unknown, the group's lowest address is unknown too.
      unready: lack ?? (unread && `${unread} in the same group cannot be read`),
    };
  });
}
