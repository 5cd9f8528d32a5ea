// The forms of the names in sysfs. A directory's path alone tells which USB device or PCI function it lies
// under, so nothing here reads the host.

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
