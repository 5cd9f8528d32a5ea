// The pieces that the kernel builds every device from. tests/fixtures/base.json has real ones.
import { basename, dirname } from "node:path";
import type { Entry } from "./host.ts";

type Values = Readonly<Record<string, string | number>>;

/** What tells one device's directory from another's. */
export interface Device {
  /** Such as "bus/usb" or "class/tty". */
  readonly subsystem: string;
  readonly driver?: string;
  /** Its device file's path under /dev, and that file's numbers. */
  readonly node?: readonly [name: string, major: number, minor: number];
  readonly files?: Values;
  readonly links?: Readonly<Record<string, string>>;
  readonly uevent?: Values;
}

export function hex(value: number, digits: number): string {
  return value.toString(16).padStart(digits, "0");
}

export function files(directory: string, values: Values): Entry[] {
  return Object.entries(values)
    .map(([name, value]) => ({ path: `${directory}/${name}`, content: `${value}\n` }));
}

/**
 * Attributes that are there to be listed, and that nobody reads. `names` has spaces between them.
 */
export function filler(directory: string, names: string): Entry[] {
  return files(directory, Object.fromEntries(names.trim().split(/\s+/).map((name) => [name, 0])));
}

/** The directory that power management adds to every device. */
export function power(directory: string): Entry[] {
  return filler(
    `${directory}/power`,
    `async autosuspend_delay_ms control runtime_active_kids runtime_active_time runtime_enabled
    runtime_status runtime_suspended_time runtime_usage`,
  );
}

/** A device with all the files that a real one has. `others` names those that nobody reads. */
export function fullDevice(directory: string, options: Device, others?: string): Entry[] {
  return [
    ...device(directory, options),
    ...others ? filler(directory, others) : [],
    ...power(directory),
  ];
}

/** A device's directory, the links to it from its subsystem and driver, and its device file. */
export function device(directory: string, options: Device): Entry[] {
  const { subsystem, driver, node } = options, name = basename(directory);
  const type: "block" | "char" = subsystem === "class/block" ? "block" : "char";
  const home = `/sys/${subsystem}`, drivenBy = driver && `${home}/drivers/${driver}`;
  const uevent = Object.entries({
    ...node && { MAJOR: node[1], MINOR: node[2], DEVNAME: node[0] },
    ...driver && { DRIVER: driver },
    ...options.uevent,
  }).map(([key, value]) => `${key}=${value}\n`).join("");
  const links = { subsystem: home, ...drivenBy && { driver: drivenBy }, ...options.links };
  const linksToIt = [
    subsystem.startsWith("bus/") ? `${home}/devices/${name}` : `${home}/${name}`,
    ...drivenBy ? [`${drivenBy}/${name}`] : [],
    ...node ? [`/sys/dev/${type}/${node[1]}:${node[2]}`] : [],
  ];
  return [
    { path: `${directory}/uevent`, content: uevent },
    ...files(directory, { ...options.files, ...node && { dev: `${node[1]}:${node[2]}` } }),
    ...Object.entries(links).map(([link, target]) => ({ path: `${directory}/${link}`, target })),
    ...linksToIt.map((path) => ({ path, target: directory })),
    ...node ? [{ path: `/dev/${node[0]}`, type, major: node[1], minor: node[2] }] : [],
  ];
}

/** A device with no hardware behind it, such as /dev/fuse. */
export function virtual(kind: string, node: NonNullable<Device["node"]>): Entry[] {
  const name = node[0].replace(/^vfio\//, "").replaceAll("/", "!");
  return device(`/sys/devices/virtual/${kind}/${name}`, { subsystem: `class/${kind}`, node });
}

/** Makes the device at `directory` the only member of an IOMMU group. */
export function iommuGroup(directory: string, group: number): Entry[] {
  const home = `/sys/kernel/iommu_groups/${group}`;
  return [
    ...files(home, { type: "DMA-FQ" }),
    { path: `${home}/devices/${basename(directory)}`, target: directory },
    { path: `${directory}/iommu_group`, target: home },
  ];
}

/** A PCI function in an IOMMU group of its own. `id` is vendor:device:class, in hex. */
export function pciFunction(
  directory: string,
  { id, driver, group }: { id: string; driver: string; group: number },
): Entry[] {
  const [vendor, product, kind] = id.split(":");
  return [
    ...device(directory, {
      subsystem: "bus/pci",
      driver,
      files: {
        vendor: `0x${vendor}`,
        device: `0x${product}`,
        class: `0x${kind}`,
        subsystem_vendor: `0x${vendor}`,
        subsystem_device: "0x0000",
        revision: "0x01",
        numa_node: 0,
        driver_override: driver === "vfio-pci" ? driver : "(null)",
      },
      uevent: { PCI_ID: `${vendor}:${product}`.toUpperCase(), PCI_SLOT_NAME: basename(directory) },
    }),
    ...iommuGroup(directory, group),
  ];
}

/** The directory of the card in a slot, of which there are 255. */
export function cardAt(slot: number): string {
  const port = `0000:00:${hex(slot % 32, 2)}.${slot >> 5}`;
  return `/sys/devices/pci0000:00/${port}/0000:${hex(slot + 1, 2)}:00.0`;
}

/** A card and the root port above it. The first 32 take the IOMMU groups below 64. */
export function card(slot: number, id: string, driver: string): Entry[] {
  const port = { id: "8086:347a:060400", driver: "pcieport", group: slot * 2 };
  return [
    ...pciFunction(dirname(cardAt(slot)), port),
    ...pciFunction(cardAt(slot), { id, driver, group: slot * 2 + 1 }),
  ];
}
