import { readFileSync } from "node:fs";

export function fixture(name) {
  return JSON.parse(readFileSync(new URL(`../fixtures/${name}.json`, import.meta.url), "utf8"));
}

export const CONTROLLER = "/sys/devices/pci0000:00/0000:00:04.0";

/** The ID of a port on the first USB bus of the fixtures. */
export const port = (chain) => `0000:00:04.0-usbv2-${chain}`;

/** Turns a host that shows one tree into another, removing first as a kernel does. */
export function morph(host, from, to) {
  for (const path of Object.keys(from)) if (!(path in to)) host.unplug(path);
  for (const [path, entry] of Object.entries(to)) {
    if (JSON.stringify(from[path]) !== JSON.stringify(entry)) host.plug(path, entry);
  }
}

/** The entries of one USB device on bus 1. `ttys` are numbers, one for each interface. */
export function usbTree(
  chain,
  { number, ttys = [], serial, vendor = "0403", product = "6001", name },
) {
  const directory = `${CONTROLLER}/usb1/1-${chain}`;
  const file = (content) => ({ type: "file", content: `${content}\n` });
  const tree = {
    [`${CONTROLLER}/usb1/speed`]: file(480),
    [`${directory}/idVendor`]: file(vendor),
    [`${directory}/idProduct`]: file(product),
    [`${directory}/busnum`]: file(1),
    [`${directory}/devnum`]: file(number),
    ...serial !== undefined && { [`${directory}/serial`]: file(serial) },
    ...name !== undefined && { [`${directory}/product`]: file(name) },
    [`/sys/bus/usb/devices/1-${chain}`]: {
      type: "symlink",
      target: `../../..${directory.slice(4)}`,
    },
    [busNode(number)]: { type: "char", major: 189, minor: number - 1 },
  };
  for (const [i, tty] of ttys.entries()) {
    const face = `${directory}/1-${chain}:1.${i}`, owner = `${face}/ttyUSB${tty}/tty/ttyUSB${tty}`;
    tree[`${face}/driver`] = { type: "symlink", target: "../ftdi_sio" };
    tree[`${owner}/dev`] = file(`188:${tty}`);
    tree[`${owner}/uevent`] = file(`MAJOR=188\nMINOR=${tty}\nDEVNAME=ttyUSB${tty}`);
    tree[`/dev/ttyUSB${tty}`] = { type: "char", major: 188, minor: tty };
  }
  return tree;
}

export const busNode = (number) => `/dev/bus/usb/001/${String(number).padStart(3, "0")}`;

/** Plugs a USB device into a host, and returns a function that unplugs it. */
export function plugUsb(host, chain, device) {
  const tree = usbTree(chain, device);
  morph(host, {}, tree);
  return () => {
    for (const path of Object.keys(tree)) if (!path.startsWith(CONTROLLER)) host.unplug(path);
    host.unplug(`${CONTROLLER}/usb1/1-${chain}`);
  };
}

const pciDirectory = (address) => `/sys/devices/pci0000:00/${address}`;

/** Adds or changes a PCI function, with its group's node if it is on vfio-pci. */
export function plugPci(
  host,
  address,
  { group, driver = "vfio-pci", id = "10de:20f1", code = "030200", numa = -1 },
) {
  const directory = pciDirectory(address);
  const [vendor, device] = id.split(":");
  for (const [name, value] of Object.entries({ vendor, device, class: code })) {
    host.write(`${directory}/${name}`, `0x${value}\n`);
  }
  host.write(`${directory}/numa_node`, `${numa}\n`);
  host.link(`${directory}/iommu_group`, `../../../kernel/iommu_groups/${group}`);
  if (driver) host.link(`${directory}/driver`, `../../../bus/pci/drivers/${driver}`);
  else host.remove(`${directory}/driver`);
  host.link(`/sys/bus/pci/devices/${address}`, `../../..${directory.slice(4)}`);
  host.plug("/dev/vfio/vfio", { type: "char", major: 10, minor: 196 });
  if (/vfio/.test(driver)) {
    host.plug(`/dev/vfio/${group}`, { type: "char", major: 243, minor: group });
  }
}
