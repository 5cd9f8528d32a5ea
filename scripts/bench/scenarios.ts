import { disks } from "./disks.ts";
import { gpus } from "./gpus.ts";
import { byLinks, type Machine, paths } from "./machine.ts";
import { benches, splitSticks, sticks } from "./usb.ts";
import { mediatedDevices, virtualFunctions } from "./vfio.ts";

/** A kind of machine, which is measured at its usual size and at ten times that. */
export interface Scenario {
  /** What its size counts. */
  readonly of: string;
  readonly usual: number;
  readonly machine: (size: number) => Machine;
  /** How many devices a container asks for, if more than one. */
  readonly atOnce?: number;
  /** Whether the large size must idle on no more CPU than the peer does with 1,000 paths. */
  readonly idlesLikePeer?: true;
}

export const SCENARIOS: Readonly<Record<string, Scenario>> = {
  path: { of: "paths", usual: 100, machine: (devices) => paths({ devices, resources: 1 }) },
  links: {
    of: "links to nodes",
    usual: 100,
    machine: (devices) => byLinks(paths({ devices, resources: 1 }), () => true),
  },
  "disk-links": {
    of: "links to disks",
    usual: 24,
    machine: (size) => byLinks(disks(size), (path) => /sd[a-z]+$/.test(path)),
  },
  usb: { of: "sticks in one resource", usual: 12, machine: sticks, idlesLikePeer: true },
  "usb-serials": {
    of: "sticks in a resource each",
    usual: 12,
    machine: (size) => sticks(size, { bySerial: true }),
    idlesLikePeer: true,
  },
  "usb-split": {
    of: "sticks that two resources split by nodes",
    usual: 12,
    machine: splitSticks,
    idlesLikePeer: true,
  },
  hub: { of: "benches of four sticks", usual: 6, machine: benches, idlesLikePeer: true },
  pci: { of: "GPUs with /dev/kfd", usual: 8, machine: gpus, idlesLikePeer: true },
  sysfs: { of: "disks in one resource", usual: 24, machine: disks, idlesLikePeer: true },
  "sysfs-wwids": {
    of: "disks in a resource each",
    usual: 12,
    machine: (size) => disks(size, { byWwid: true }),
    idlesLikePeer: true,
  },
  vfio: { of: "VFs in one resource", usual: 64, machine: virtualFunctions },
  "vfio-pools": {
    of: "VFs in 8 pools",
    usual: 64,
    machine: (size) => virtualFunctions(size, { pools: true }),
    idlesLikePeer: true,
  },
  mdev: { of: "mediated devices", usual: 64, machine: mediatedDevices },
  cdi: {
    of: "paths through CDI, two to a container",
    usual: 100,
    machine: (devices) => paths({ devices, resources: 1, cdi: true }),
    atOnce: 2,
  },
  resources: {
    of: "resources of two paths",
    usual: 50,
    // The shared device's resource makes up the number, and 500 is the most that a config may have.
    machine: (size) => paths({ devices: (size - 1) * 2, resources: size - 1 }),
  },
};
