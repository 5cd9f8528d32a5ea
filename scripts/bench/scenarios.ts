// The kinds of machine that a hot-plug is measured on.
import { disks } from "./disks.ts";
import { gpus } from "./gpus.ts";
import { byLinks, channels, listedPaths, type Machine, paths } from "./machine.ts";
import { benches, sticks } from "./usb.ts";
import { mediatedDevices, uioDevices, virtualFunctions } from "./vfio.ts";

/** A kind of machine, which can be made at any size. */
export interface Scenario {
  /** What its size counts. */
  readonly of: string;
  readonly largest: number;
  readonly machine: (size: number) => Machine;
  /** Set if a new device is listed only once its device files have stopped coming. */
  readonly settles?: true;
}

export const SCENARIOS: Readonly<Record<string, Scenario>> = {
  path: { of: "paths", largest: 1000, machine: (devices) => paths({ devices, resources: 1 }) },
  listed: { of: "listed paths", largest: 1000, machine: listedPaths },
  links: {
    of: "links to device files",
    largest: 1000,
    machine: (devices) => byLinks(paths({ devices, resources: 1 }), () => true),
  },
  "disk-links": {
    of: "links to disks",
    largest: 1000,
    machine: (size) => byLinks(disks(size), (path) => /sd[a-z]+$/.test(path)),
  },
  vfio: { of: "VFs", largest: 1000, machine: virtualFunctions },
  mdev: { of: "mediated devices", largest: 1000, machine: mediatedDevices },
  "sysfs-files": { of: "sysfs devices of one file", largest: 1000, machine: uioDevices },
  "sysfs-ranks": { of: "sysfs siblings with no name", largest: 1000, machine: channels },
  resources: {
    of: "paths in resources of two",
    largest: 1000,
    machine: (devices) => paths({ devices, resources: devices / 2 }),
  },
  usb: { of: "USB sticks", largest: 120, machine: sticks, settles: true },
  hub: { of: "hubs of four sticks", largest: 60, machine: benches, settles: true },
  pci: { of: "PCI GPUs", largest: 80, machine: gpus, settles: true },
  sysfs: { of: "sysfs disks", largest: 240, machine: disks, settles: true },
};
