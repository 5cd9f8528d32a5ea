// How selectors apply to PCI functions, and the other things that the `pci` and `vfio` kinds share.

import { isGlob } from "../core/glob.ts";
import { PCI_ADDRESS } from "../host/names.ts";
import { isVfio, type PciFunction } from "../host/pci.ts";
import type { Traits } from "../model/hardware.ts";
import type { PciKey, Selection } from "../model/spec.ts";
import type { Rules } from "./select.ts";

/** How selectors apply to PCI functions. */
export const PCI_RULES: Rules<PciFunction, PciKey> = {
  bus: "PCI",
  none: "no PCI function matches",
  naming: ["address", "netdev"],
  valuesOf: (member, key) => key === "address" ? member.name : member[key] ?? [],
  // A host has dozens of functions from one vendor, and most were never meant.
  isNear: (member, passed) =>
    passed.some((key) => (key !== "vendor" && key !== "class") || isVfio(member)),
  subject: (member) => `PCI ${member.name} (${modelOf(member)})`,
};

/** Whether any selector goes by the name of a network interface. */
export function namesInterface({ selectors, exclude = [] }: Selection<PciKey>): boolean {
  return [...selectors, ...exclude].some(({ netdev, physfn }) =>
    netdev ?? physfn?.some((name) => isGlob(name) || !PCI_ADDRESS.test(name))
  );
}

/**
 * A made-up device number that stands for a whole function. A function has other device files under
 * each driver, and by this number a `pci` and a `vfio` resource are still seen to overlap. No real
 * device file has such a number.
 */
export function functionNumber(address: string): number {
  return 2 ** 50 + parseInt(address.replace(/\W/g, "").slice(-12), 16);
}

/** A function's vendor and device IDs. */
export function modelOf({ vendor, device }: PciFunction): string {
  return `${vendor}:${device}`;
}

/** A function's values for the selector keys that have one. */
export function pciTraits(member: PciFunction): Traits {
  const { name: address, vendor, device, driver, physfn: [physfn], directory: sysfs } = member;
  return { address, vendor, device, class: member.class, driver, physfn, sysfs };
}
