import { isGlob } from "../core/glob.ts";
import type { Host } from "../host/host.ts";
import { PCI_ADDRESS } from "../host/names.ts";
import { isVfio, type PciFunction } from "../host/pci.ts";
import type { Traits } from "../model/hardware.ts";
import type { PciKey, Selection } from "../model/spec.ts";
import { GONE } from "./kind.ts";
import { numbersOf } from "./node_choice.ts";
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
  subject: ({ name, vendor, device }) => `PCI ${name} (${vendor}:${device})`,
};

/** Whether any selector goes by the name of a network interface. */
export function namesInterface({ selectors, exclude = [] }: Selection<PciKey>): boolean {
  return [...selectors, ...exclude].some(({ netdev, physfn }) =>
    netdev ?? physfn?.some((name) => isGlob(name) || !PCI_ADDRESS.test(name))
  );
}

/** A number that stands for a whole function, whichever driver has it. No node has such a number. */
export function functionNumber(address: string): number {
  return 2 ** 50 + parseInt(address.replace(/\W/g, "").slice(-12), 16);
}

/** What is at a granted address, or why it is not the granted function. */
export function functionAt(
  { pci }: Host,
  address: string,
  model: string | undefined,
): { member: PciFunction | undefined; problem: string | undefined } {
  const member = pci.get(address), now = member && modelOf(member);
  const other = `another device (${now}) is at its address. Delete the pod`;
  return { member, problem: !member ? GONE : (model ?? now) === now ? undefined : other };
}

/** The numbers by which any kind could give a function that its holder cannot have. */
export function functionSuspects({ devices }: Host, member: PciFunction | undefined): number[] {
  if (member === undefined) return [];
  return [functionNumber(member.name), ...numbersOf(devices.get(member.directory).nodes)];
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
