import { nodeNumber } from "../core/host_node.ts";
import { memo } from "../core/memo.ts";
import type { KernelDevice } from "../host/devices.ts";
import type { Host } from "../host/host.ts";
import { isVfio, type PciFunction } from "../host/pci.ts";
import type { PciSource } from "../model/spec.ts";
import { GONE, type Kind } from "./kind.ts";
import { type Choice, ChoiceScan, chooseBelow, forHolder } from "./node_choice.ts";
import {
  functionAt,
  functionNumber,
  functionSuspects,
  modelOf,
  PCI_RULES,
  pciTraits,
} from "./pci_rules.ts";
import { isSelected, select } from "./select.ts";

/** A pod can take a function's interface into its own namespace, where the host does not see it. */
const HELD_RULES: typeof PCI_RULES = {
  ...PCI_RULES,
  valuesOf: (member, key) =>
    key === "netdev" && member.netdev.length === 0 ? undefined : PCI_RULES.valuesOf(member, key),
};

/** Each PCI function on a host driver is one device, named by its address. */
export const pci: Kind<PciSource> = {
  scan(host, source) {
    host.pci.followInterfaces();
    const { devices, misses } = select(host.pci, PCI_RULES, source), scan = new ChoiceScan();
    const describe = describer(host, source);
    for (const member of devices) {
      const subject = (): string => PCI_RULES.subject(member), reason = whyUndriven(member);
      if (reason) scan.miss({ subject: subject(), reason, name: member.name });
      else scan.add(describe(member), subject);
    }
    return scan.finish(misses);
  },

  find(host, source, granted) {
    const { member, problem: absence } = functionAt(host, granted.name, granted.keys[0]?.model);
    const problem = absence ?? (member && whyUndriven(member));
    if (problem || !member) {
      const node = member?.group === undefined ? undefined : host.pci.group(member.group).node;
      const suspects = [...functionSuspects(host, member), ...node ? [nodeNumber(node.entry)] : []];
      return { problem: problem ?? GONE, suspects };
    }
    const choice = describer(host, source)(member);
    return {
      ...forHolder(choice, granted),
      keys: [choice.hardware.keys ?? {}],
      sure: true,
      selected: isSelected(HELD_RULES, source, member) && !choice.unfit,
    };
  },
};

function whyUndriven(member: PciFunction): string | undefined {
  if (isVfio(member)) return `it is a VFIO device, on ${member.driver}; select it with vfio`;
  return member.driver === undefined ? "it is bound to no driver; load one" : undefined;
}

function describer(host: Host, source: PciSource): (member: PciFunction) => Choice {
  const build = memo(source, (member: PciFunction, device: KernelDevice): Choice => {
    const { name: address, driver, directory, numa } = member, model = modelOf(member);
    // A network plugin hands a pod such a function's interface, and goes by the ID to do it.
    const needsNoNode = member.class.startsWith("02") &&
      !host.sys.exists(`${directory}/infiniband`);
    const problem = device.problem ??
      (device.nodes.length > 0 || needsNoNode
        ? undefined
        : `its driver, ${driver}, has made no node`);
    return chooseBelow({ ...device, problem }, source, {
      name: address,
      covers: source.nodes ? undefined : [functionNumber(address)],
      numa,
      label: `${model} on ${driver}`,
      keys: { address, model },
      attributes: { address },
      traits: pciTraits(member),
      variables: { PCIDEVICE: address },
    });
  });
  return (member) => build(member, host.devices.get(member.directory));
}
