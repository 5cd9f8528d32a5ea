import { attempt } from "../core/errors.ts";
import { basename, dirname } from "../core/paths.ts";
import { PCI_ADDRESS, usbDeviceAbove } from "./names.ts";
import type { Sysfs } from "./sysfs.ts";

/** What a device says of itself that outlives its place. */
export interface Identity {
  readonly wwid: string | undefined;
  readonly serial: string | undefined;
  readonly model: string | undefined;
}

/** The directory of a device, and that of the hardware behind it if it is a class's stand-in. */
export function withHardware(sys: Sysfs, directory: string): string[] {
  const hardware = attempt(() => sys.link(directory, "device"));
  return hardware ? [directory, hardware] : [directory];
}

/** The first of the directories' attributes of this name. Those that can block are never read. */
export function attributeOf(
  sys: Sysfs,
  directories: readonly string[],
  name: string,
): string | undefined {
  for (const directory of directories) {
    const path = `${directory}/${name}`;
    const text = !mayBlock(directory, name) && attempt(() => sys.exists(path) && sys.read(path));
    if (text) return text;
  }
  return undefined;
}

/** The number of the partition at a directory of sysfs, if it is one. */
export function partitionOf(sys: Sysfs, directory: string): string | undefined {
  const disk = dirname(directory), name = basename(directory), prefix = basename(disk);
  const number = name.startsWith(prefix) && /^p?(\d+)$/.exec(name.slice(prefix.length))?.[1];
  return number && sys.exists(`${disk}/dev`) ? number : undefined;
}

/** The identity of the device at a directory of sysfs. A partition has its disk's. */
export function identityOf(sys: Sysfs, directory: string): Identity {
  const places = withHardware(sys, partitionOf(sys, directory) ? dirname(directory) : directory);
  const read = (name: string): string | undefined => attributeOf(sys, places, name);
  return { wwid: read("wwid") ?? read("dm/uuid"), serial: read("serial"), model: read("model") };
}

/** These take the device's lock, or ask the hardware. */
function mayBlock(directory: string, attribute: string): boolean {
  const name = basename(directory);
  return PCI_ADDRESS.test(name)
    ? /^(uevent|driver_override|config|vpd|rom|resource\d.*)$/.test(attribute)
    : /^(serial|product|manufacturer|configuration|descriptors)$/.test(attribute) &&
      usbDeviceAbove(directory) === name;
}
