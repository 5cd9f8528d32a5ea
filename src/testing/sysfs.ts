// Lays out made-up hardware in /sys and /dev as a kernel does. Each function gives the entries of
// one plug in the order in which they appear, and numbers its device files by what the host has
// free.

import type { HostEntry, MemoryHost } from "../adapters/memory/host.ts";
import { basename, segments } from "../core/paths.ts";
import type { PciOptions, UsbOptions } from "./types.ts";

const PCI_ROOT = "/sys/devices/pci0000:00";
const USB_BUS = `${PCI_ROOT}/0000:00:14.0/usb1`;
const MAJORS = { usb: 189, tty: 188, vfio: 243, other: 234 } as const;

/** The entries of one piece of hardware, by their paths. They are removed in the reverse order. */
export type Tree = Record<string, HostEntry>;

const DIRECTORY: HostEntry = { type: "dir" };
const file = (value: string | number): HostEntry => ({ type: "file", content: `${value}\n` });
const link = (target: string): HostEntry => ({ type: "symlink", target });

/** What every host has: a USB controller with one bus, and the file through which VFIO is used. */
export const CHASSIS: Tree = {
  [`${USB_BUS}/speed`]: file(480),
  "/dev/vfio/vfio": { type: "char", major: 10, minor: 196 },
};

/** Whether a USB port or a PCI address has something in it. */
export function isTaken(host: MemoryHost, bus: "usb" | "pci", place: string): boolean {
  return host.entry(`/sys/bus/${bus}/devices/${bus === "usb" ? "1-" : ""}${place}`) !== undefined;
}

/**
 * The entries of a USB device in a port.
 *
 * @param address The device's number on its bus, which is another at each plug.
 */
export function usbTree(
  host: MemoryHost,
  device: UsbOptions,
  { port, address }: { port: string; address: number },
): Tree {
  const { vendor, product, serial, name, ttys = 1 } = device;
  const directory = `${USB_BUS}/1-${port}`;
  const tree: Tree = {
    [directory]: DIRECTORY,
    ...attributes(directory, { idVendor: vendor, idProduct: product, serial, product: name }),
    ...attributes(directory, { busnum: 1, devnum: address }),
    [`${directory}/subsystem`]: link("/sys/bus/usb"),
    [`/sys/bus/usb/devices/1-${port}`]: link(directory),
    ...deviceFile(directory, busNode(address), { major: MAJORS.usb, minor: address - 1 }),
  };
  for (const [i, minor] of freeMinors(host, MAJORS.tty, ttys).entries()) {
    const face = `${directory}/1-${port}:1.${i}`, tty = `ttyUSB${minor}`;
    Object.assign(tree, {
      [`${face}/driver`]: link("/sys/bus/usb/drivers/usbserial_generic"),
      ...classDevice(`${face}/${tty}`, "tty", `/dev/${tty}`, { major: MAJORS.tty, minor }),
    });
  }
  return tree;
}

/** The device file through which libusb reaches the device that has an address. */
export function busNode(address: number): string {
  return `/dev/bus/usb/001/${String(address).padStart(3, "0")}`;
}

export function pciTree(host: MemoryHost, device: PciOptions, address: string): Tree {
  const { files = [], driver = "made-up", numa = -1, class: code = "120000" } = device;
  const directory = `${PCI_ROOT}/${address}`;
  const ids = { vendor: `0x${device.vendor}`, device: `0x${device.device}`, class: `0x${code}` };
  const tree: Tree = {
    [directory]: DIRECTORY,
    ...attributes(directory, { ...ids, numa_node: numa }),
    [`${directory}/subsystem`]: link("/sys/bus/pci"),
    [`${directory}/driver`]: link(`/sys/bus/pci/drivers/${driver}`),
    ...driver === "vfio-pci" && iommuGroup(host, directory),
    [`/sys/bus/pci/devices/${address}`]: link(directory),
  };
  const minors = freeMinors(host, MAJORS.other, files.length);
  for (const [i, pattern] of files.entries()) {
    const path = freePath(host, pattern), number = { major: MAJORS.other, minor: minors[i] ?? 0 };
    Object.assign(tree, classDevice(directory, subsystemOf(path), path, number));
  }
  return tree;
}

/** An IOMMU group that has only this function, with its device file. */
function iommuGroup(host: MemoryHost, directory: string): Tree {
  const path = freePath(host, "/dev/vfio/{n}"),
    group = `/sys/kernel/iommu_groups/${basename(path)}`;
  return {
    [group]: DIRECTORY,
    [`${group}/devices/${basename(directory)}`]: link(directory),
    [`${directory}/iommu_group`]: link(group),
    [path]: { type: "char", major: MAJORS.vfio, minor: Number(basename(path)) },
  };
}

function attributes(directory: string, values: Record<string, string | number | undefined>): Tree {
  return Object.fromEntries(
    Object.entries(values)
      .flatMap(([name, value]) =>
        value === undefined ? [] : [[`${directory}/${name}`, file(value)]]
      ),
  );
}

interface DeviceNumber {
  readonly major: number;
  readonly minor: number;
}

/** A device of a class, such as a tty, that a driver has made below `parent`. */
function classDevice(parent: string, subsystem: string, path: string, number: DeviceNumber): Tree {
  const directory = `${parent}/${subsystem}/${basename(path)}`;
  return {
    [`${directory}/subsystem`]: link(`/sys/class/${subsystem}`),
    [`${directory}/device`]: link(parent),
    [`/sys/class/${subsystem}/${basename(path)}`]: link(directory),
    ...deviceFile(directory, path, number),
  };
}

function deviceFile(directory: string, path: string, { major, minor }: DeviceNumber): Tree {
  const uevent = `MAJOR=${major}\nMINOR=${minor}\nDEVNAME=${path.slice("/dev/".length)}`;
  return {
    ...attributes(directory, { dev: `${major}:${minor}`, uevent }),
    [`/sys/dev/char/${major}:${minor}`]: link(directory),
    [path]: { type: "char", major, minor },
  };
}

/** The class that has /dev/accel/accel0 is accel, and the one that has /dev/apex_0 is apex. */
function subsystemOf(path: string): string {
  const name = segments(path)[1]?.replace(/[_-]?\d.*/, "") || "misc";
  return name === "dri" ? "drm" : name;
}

/** A path whose `{n}` has become the lowest number that makes it free. */
function freePath(host: MemoryHost, pattern: string): string {
  for (let n = 0;; n++) {
    const path = pattern.replaceAll("{n}", `${n}`);
    if (path === pattern || host.entry(path) === undefined) return path;
  }
}

/** A kernel gives out the lowest numbers that are free. */
function freeMinors(host: MemoryHost, major: number, count: number): number[] {
  const minors: number[] = [];
  for (let minor = 0; minors.length < count; minor++) {
    if (host.entry(`/sys/dev/char/${major}:${minor}`) === undefined) minors.push(minor);
  }
  return minors;
}
