// The `pci` kind: a PCI function that a driver of the host runs, such as a GPU, with the device
// files that the driver made. A function on vfio-pci is for the `vfio` kind.

import { memo } from "../core/memo.ts";
import type { KernelDevice } from "../host/devices.ts";
import type { Host } from "../host/host.ts";
import { isVfio, type PciFunction } from "../host/pci.ts";
import type { PciSource } from "../model/spec.ts";
import type { Kind } from "./kind.ts";
import { type Choice, ChoiceScan, chooseBelow, forHolder } from "./node_choice.ts";
import { findFunction, functionKeys } from "./pci_candidates.ts";
import { functionNumber, modelOf, PCI_RULES, pciTraits } from "./pci_rules.ts";
import { isSelected, select } from "./select.ts";

/** The classes of network controllers and of CAN controllers. */
const NETWORK_CLASS = /^(02|0c09)/;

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
    const { devices, misses } = select(host.pci, PCI_RULES, source);
    const scan = new ChoiceScan();
    const describe = describer(host, source);
    for (const member of devices) {
      const subject = (): string => PCI_RULES.subject(member);
      const reason = whyUndriven(member);
      if (reason) scan.miss({ subject: subject(), reason, name: member.name });
      else scan.add(describe(member), subject);
    }
    return scan.finish(misses);
  },

  find(host, source, granted) {
    const member = findFunction(host, granted, whyUndriven);
    if ("problem" in member) return member;
    // Its interface may be in the pod by now, and then only the grant tells that it has one.
    const choice = describer(host, source)(member, granted.keys[0]?.nodeless === true);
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

/**
 * Whether a function is of use with no device file. A network plugin hands a pod the interface of a
 * network or CAN card, and goes by the ID to do it. An RDMA adapter is of no use without its files.
 */
function needsNoNode({ sys }: Host, member: PciFunction): boolean {
  const hasInterface = member.netdev.length > 0 || NETWORK_CLASS.test(member.class);
  return hasInterface && !sys.exists(`${member.directory}/infiniband`);
}

function describer(
  host: Host,
  source: PciSource,
): (member: PciFunction, wasNodeless?: boolean) => Choice {
  const build = memo(source, (member: PciFunction, device: KernelDevice, wasNodeless: boolean) => {
    const { name: address, driver, numa } = member;
    const nodeless = device.nodes.length === 0 && (wasNodeless || needsNoNode(host, member));
    const lack = device.nodes.length > 0 || nodeless
      ? undefined
      : `its driver, ${driver}, has made no device file`;
    return chooseBelow({ ...device, problem: device.problem ?? lack }, source, {
      name: address,
      covers: source.nodes ? undefined : [functionNumber(address)],
      numa,
      label: `${modelOf(member)} on ${driver}`,
      keys: { ...functionKeys(member), nodeless: nodeless || undefined },
      attributes: { address },
      traits: pciTraits(member),
      variables: { PCIDEVICE: address },
    });
  });
  // A scan and a search for a grant get the same object, unless only the grant knows that the
  // function needs no device file.
  return (member, wasNodeless = false) =>
    build(member, host.devices.get(member.directory), wasNodeless && !needsNoNode(host, member));
}
