import type { HostTree } from "./tree.ts";
import type { Miss } from "../kinds/kind.ts";
import { attribute, devicesOn, linkName } from "./sysfs.ts";

/** The form of a full PCI address. */
export const PCI_ADDRESS = /^[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.[0-7]$/;

/** One PCI function. Its uevent and driver_override are never read: an unbind can block them. */
export interface PciFunction {
  readonly address: string;
  readonly directory: string;
  readonly vendor: string;
  readonly device: string;
  /** Six hex digits: class, subclass and interface. */
  readonly class: string;
  readonly driver: string | undefined;
  readonly group: string | undefined;
  /** The address of its physical function, if it is a virtual one. */
  readonly physfn: string | undefined;
}

/** Every PCI function, in order of address. One that cannot be read goes to `misses`. */
export function pciFunctions(sys: HostTree, misses: Miss[]): PciFunction[] {
  return devicesOn(sys, { label: "PCI", names: PCI_ADDRESS, read: readFunction }, misses);
}

function readFunction(sys: HostTree, address: string, directory: string): PciFunction {
  const hex = (file: string): string =>
    attribute(sys, `${directory}/${file}`, /^0x[\da-f]{4,6}$/i).slice(2);
  return {
    address,
    directory,
    vendor: hex("vendor"),
    device: hex("device"),
    class: hex("class"),
    driver: linkName(sys, directory, "driver"),
    group: linkName(sys, directory, "iommu_group"),
    physfn: linkName(sys, directory, "physfn"),
  };
}

/** Whether `driver` is vfio-pci or a maker's variant of it, such as mlx5_vfio_pci. */
export function isVfioDriver(driver: string | undefined): boolean {
  return /(^|[-_])vfio[-_]pci$/.test(driver ?? "");
}

/** Whether it is a bridge of any kind, which VFIO never passes through. */
export function isBridge(member: PciFunction): boolean {
  return member.class.startsWith("06");
}
