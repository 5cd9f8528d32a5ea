// Virtual functions and mediated devices, each in an IOMMU group of its own.
import { basename } from "node:path";
import type { Entry } from "./host.ts";
import { type Machine, offering, times } from "./machine.ts";
import { card, cardAt, device, files, hex, iommuGroup, pciFunction, virtual } from "./sysfs.ts";

const NETWORK_CARDS = 8;
const SHARES_OF_A_GPU = 32;
/** The cards have the groups below it. */
const FIRST_GROUP = 64;
const CONTAINER = virtual("misc", ["vfio/vfio", 10, 196]);

/** What VFIO adds when it takes the device at `directory`. */
function bound(directory: string, index: number): Entry[] {
  return [
    ...device(`${directory}/vfio-dev/vfio${index}`, {
      subsystem: "class/vfio-dev",
      links: { device: directory },
    }),
    ...virtual("vfio", [`vfio/${FIRST_GROUP + index}`, 242, index]),
  ];
}

/** The directory of a card's `n`th VF. */
function functionOf(card: string, n: number): string {
  return card.replace(/00\.0$/, `${hex(1 + (n >> 3), 2)}.${n & 7}`);
}

/** The VFs of eight network cards, in one resource. */
export function virtualFunctions(count: number): Machine {
  const each = Math.ceil(count / NETWORK_CARDS);
  const physical = (slot: number): Entry[] => [
    ...card(slot, "8086:1592:020000", "ice"),
    ...files(cardAt(slot), { sriov_numvfs: each, sriov_totalvfs: 128 }),
  ];
  const vf = (index: number): Entry[] => {
    const parent = cardAt(Math.floor(index / each)), n = index % each;
    const directory = functionOf(parent, n);
    const group = FIRST_GROUP + index;
    return [
      ...pciFunction(directory, { id: "8086:1889:020000", driver: "vfio-pci", group }),
      { path: `${directory}/physfn`, target: parent },
      { path: `${parent}/virtfn${n}`, target: directory },
      ...bound(directory, index),
    ];
  };
  return {
    fixed: [...CONTAINER, ...times(NETWORK_CARDS, physical).flat()],
    devices: times(count, vf),
    resources: offering(count, { vfio: { vendor: "8086", device: "1889" } }),
  };
}

/** The one device file that UIO gives each of some VFs, selected through sysfs. */
export function uioDevices(count: number): Machine {
  const each = Math.ceil(count / NETWORK_CARDS);
  const vf = (index: number): Entry[] => {
    const directory = functionOf(cardAt(Math.floor(index / each)), index % each);
    const group = FIRST_GROUP + index;
    return [
      ...pciFunction(directory, { id: "8086:1889:020000", driver: "uio_pci_generic", group }),
      ...device(`${directory}/uio/uio${index}`, {
        subsystem: "class/uio",
        node: [`uio${index}`, 243, index],
        links: { device: directory },
      }),
    ];
  };
  return {
    fixed: times(NETWORK_CARDS, (slot) => card(slot, "8086:1592:020000", "ice")).flat(),
    devices: times(count, vf),
    resources: offering(count, { sysfs: { subsystem: "uio" } }),
  };
}

/** Shares of as many GPUs as they need, in one resource. */
export function mediatedDevices(count: number): Machine {
  const type = "nvidia-35";
  const typeOn = (slot: number): string => `${cardAt(slot)}/mdev_supported_types/${type}`;
  const gpu = (slot: number): Entry[] => [
    ...card(slot, "10de:1eb8:030200", "nvidia"),
    ...files(typeOn(slot), { name: "GRID T4-1Q", device_api: "vfio-pci", available_instances: 0 }),
    { path: `/sys/class/mdev_bus/${basename(cardAt(slot))}`, target: cardAt(slot) },
  ];
  const share = (index: number): Entry[] => {
    const slot = Math.floor(index / SHARES_OF_A_GPU);
    const uuid = `${hex(index, 8)}-0000-4000-8000-000000000000`;
    const directory = `${cardAt(slot)}/${uuid}`, links = { mdev_type: typeOn(slot) };
    return [
      ...device(directory, { subsystem: "bus/mdev", driver: "nvidia-vgpu-vfio", links }),
      { path: `${typeOn(slot)}/devices/${uuid}`, target: directory },
      ...iommuGroup(directory, FIRST_GROUP + index),
      ...bound(directory, index),
    ];
  };
  return {
    fixed: [...CONTAINER, ...times(Math.ceil(count / SHARES_OF_A_GPU), gpu).flat()],
    devices: times(count, share),
    resources: offering(count, { mdev: { type } }),
  };
}
