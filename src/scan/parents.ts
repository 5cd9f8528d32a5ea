// Finds the hardware behind a device file: the nearest device above it in sysfs that a config can
// select, and that keeps its name or its model across a reboot.

import { basename } from "../core/paths.ts";
import type { Host } from "../host/host.ts";
import { attributeOf } from "../host/identity.ts";
import { above, PCI_ADDRESS } from "../host/names.ts";
import type { PciFunction } from "../host/pci.ts";

/** The buses, apart from PCI, whose devices a config can select by what outlives a reboot. */
const BUSES = new Set(["platform", "amba", "pnp", "vmbus", "vchiq-bus", "host1x", "scsi"]);
/** A name that ends in a number which the kernel gave it, such as "i2c_designware.0". */
const COUNTED = /\.\d+(\.auto)?$/;

/** The hardware behind a device file. */
export interface Parent {
  readonly bus: string;
  readonly name: string;
  readonly directory: string;
  readonly driver: string | undefined;
  /** A SCSI device is known by its model, since the kernel numbers those in order of arrival. */
  readonly model?: string | undefined;
  readonly pci?: PciFunction;
}

/** Finds the nearest device above a directory of sysfs that a config can select. */
export function parentFinder({ sys, pci }: Host): (directory: string) => Parent | undefined {
  const known = new Map<string, Parent | undefined>();
  const read = (directory: string): Parent | undefined => {
    const name = basename(directory), member = PCI_ADDRESS.test(name) && pci.get(name);
    if (member) return { bus: "pci", name, directory, driver: member.driver, pci: member };
    const bus = sys.linkName(directory, "subsystem") ?? "";
    if (!BUSES.has(bus) || sys.link(`/sys/bus/${bus}/devices`, name) !== directory) {
      return undefined;
    }
    const driver = sys.linkName(directory, "driver");
    if (bus !== "scsi") return { bus, name, directory, driver };
    const model = attributeOf(sys, [directory], "model");
    return driver ? { bus, name, directory, driver, model } : undefined;
  };
  return (directory) => {
    let counted: Parent | undefined;
    for (const at of above(directory)) {
      if (!known.has(at)) known.set(at, read(at));
      const parent = known.get(at);
      if (parent && (parent.pci || !COUNTED.test(parent.name))) return parent;
      counted ??= parent;
    }
    return counted;
  };
}
