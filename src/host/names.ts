// The forms of the names in sysfs. A directory's path alone tells which USB device or PCI function
// it lies under, so nothing here reads the host.

import { basename, segments } from "../core/paths.ts";

/** The form of a full PCI address. */
export const PCI_ADDRESS = /^[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.[0-7]$/;
/** The form of a USB device's name, such as "usb1" or "1-3.1". */
export const USB_NAME = /^(usb\d+|\d+-[\d.]+)$/;
/** The form of a mediated device's name. */
export const UUID = /^[\da-f-]{36}$/;

/** The address of the PCI function that a directory of sysfs is, or lies under. */
export function pciFunctionAbove(directory: string): string | undefined {
  return segments(directory).findLast((name) => PCI_ADDRESS.test(name));
}

/** The name of the USB device that a directory of sysfs is, or lies under. */
export function usbDeviceAbove(directory: string): string | undefined {
  // Below a device's interface, an I2C client can have a name of the same form.
  const [, root, device] = /^.*\/(usb\d+)(?:\/(\d+-[\d.]+))*(?=\/|$)/.exec(directory) ?? [];
  return device ?? root;
}

/** Whether a directory of sysfs is a USB device's own. */
export function isUsbDevice(directory: string): boolean {
  return usbDeviceAbove(directory) === basename(directory);
}

/** The directory of the SCSI device, such as ".../2:0:0:0", that a directory is, or lies under. */
export function scsiDeviceAbove(directory: string): string | undefined {
  return /^.*\/\d+:\d+:\d+:\d+(?=\/|$)/.exec(directory)?.[0];
}

/**
 * The directory of the network card's subfunction, such as ".../mlx5_core.sf.2", that a directory
 * is, or lies under. The kernel hands out that last number in order of arrival.
 */
export function subfunctionAbove(directory: string): string | undefined {
  return /^.*\.sf\.\d+(?=\/|$)/.exec(directory)?.[0];
}

/**
 * Whether a device has no hardware above it in sysfs, as a loop device or an LVM volume has none.
 */
export function isVirtual(directory: string): boolean {
  return directory.startsWith("/sys/devices/virtual/");
}

/** A directory of sysfs, and those of the devices above it, nearest first. */
export function above(directory: string): string[] {
  const all = [];
  for (let at = directory; at.startsWith("/sys/devices/"); at = at.slice(0, at.lastIndexOf("/"))) {
    all.push(at);
  }
  return all;
}
