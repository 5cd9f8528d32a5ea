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

const file = (content) => ({ type: "file", content: `${content}\n` });
const link = (target) => ({ type: "symlink", target });

/** The entries that the kernel makes for one node, whose device is at `owner` in sysfs. */
export function nodeTree(owner, path, major, minor, type = "char") {
  return {
    [`${owner}/dev`]: file(`${major}:${minor}`),
    [`${owner}/uevent`]: file(`MAJOR=${major}\nMINOR=${minor}\nDEVNAME=${path.slice(5)}`),
    [`/sys/dev/${type}/${major}:${minor}`]: link(`../..${owner.slice(4)}`),
    [path]: { type, major, minor },
  };
}

/** The directory in sysfs of the USB device in a port. */
export const usbDirectory = (chain, { bus = 1, controller = CONTROLLER } = {}) =>
  `${controller}/usb${bus}/${bus}-${chain}`;

/** The entries of one USB device. `ttys` are numbers, one for each interface. Bus 2 is USB 3. */
export function usbTree(chain, device) {
  const { number, ttys = [], serial, vendor = "0403", product = "6001", name, bus = 1 } = device;
  const { controller = CONTROLLER } = device, directory = usbDirectory(chain, device);
  const tree = {
    [`${controller}/usb${bus}/speed`]: file(bus === 2 ? 5000 : 480),
    [`${directory}/idVendor`]: file(vendor),
    [`${directory}/idProduct`]: file(product),
    [`${directory}/busnum`]: file(bus),
    [`${directory}/devnum`]: file(number),
    ...serial !== undefined && { [`${directory}/serial`]: file(serial) },
    ...name !== undefined && { [`${directory}/product`]: file(name) },
    [`/sys/bus/usb/devices/${bus}-${chain}`]: link(`../../..${directory.slice(4)}`),
    ...nodeTree(directory, busNode(number, bus), 189, (bus - 1) * 128 + number - 1),
  };
  for (const [i, tty] of ttys.entries()) {
    const face = `${directory}/${bus}-${chain}:1.${i}`;
    tree[`${face}/driver`] = link("../ftdi_sio");
    Object.assign(
      tree,
      nodeTree(`${face}/ttyUSB${tty}/tty/ttyUSB${tty}`, `/dev/ttyUSB${tty}`, 188, tty),
    );
  }
  return tree;
}

export const busNode = (number, bus = 1) =>
  `/dev/bus/usb/00${bus}/${String(number).padStart(3, "0")}`;

/** Plugs a USB device into a host, and returns a function that unplugs it. */
export function plugUsb(host, chain, device) {
  const tree = usbTree(chain, device);
  morph(host, {}, tree);
  return () => {
    const outside = Object.keys(tree).filter((path) => !path.startsWith("/sys/devices/"));
    for (const path of outside.reverse()) host.unplug(path);
    host.unplug(usbDirectory(chain, device));
  };
}

/** Takes the driver off an interface of a device on bus 1, as libusb does, and its tty with it. */
export function detach(host, chain, tty, face = 0) {
  const directory = `${usbDirectory(chain)}/1-${chain}:1.${face}`;
  host.unplug(`/dev/ttyUSB${tty}`);
  host.unplug(`/sys/dev/char/188:${tty}`);
  for (const name of ["driver", `ttyUSB${tty}`]) host.unplug(`${directory}/${name}`);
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
  for (let old = 0; old < 8; old++) {
    host.unplug(`/sys/kernel/iommu_groups/${old}/devices/${address}`);
  }
  host.link(`${directory}/iommu_group`, `../../../kernel/iommu_groups/${group}`);
  host.link(
    `/sys/kernel/iommu_groups/${group}/devices/${address}`,
    `../../../..${directory.slice(4)}`,
  );
  if (driver) host.link(`${directory}/driver`, `../../../bus/pci/drivers/${driver}`);
  else host.remove(`${directory}/driver`);
  host.link(`/sys/bus/pci/devices/${address}`, `../../..${directory.slice(4)}`);
  if (!host.entry?.("/dev/vfio/vfio")) {
    host.plug("/dev/vfio/vfio", { type: "char", major: 10, minor: 196 });
  }
  if (/vfio/.test(driver)) {
    host.plug(`/dev/vfio/${group}`, { type: "char", major: 243, minor: group });
  }
}

/** Adds an NVMe disk in a PCI slot, as /dev/nvmeNn1. */
export function plugDisk(host, slot, n, wwid, partitions = []) {
  const disk = `/sys/devices/pci0000:00/0000:0${slot}:00.0/nvme/nvme${n}/nvme${n}n1`;
  host.write(`${disk}/wwid`, `${wwid}\n`);
  morph(host, {}, nodeTree(disk, `/dev/nvme${n}n1`, 259, n * 8, "block"));
  for (const p of partitions) {
    morph(
      host,
      {},
      nodeTree(`${disk}/nvme${n}n1p${p}`, `/dev/nvme${n}n1p${p}`, 259, n * 8 + p, "block"),
    );
  }
}
