import { quote } from "../core/errors.ts";
import { basename, dirname, join, normalize } from "../core/paths.ts";
import type { HostTree } from "./tree.ts";
import { linkName } from "./sysfs.ts";
import type { UsbDevice } from "./usb.ts";

/** A partition lies seven directories below its interface. */
const MAX_DEPTH = 9;
/** Directories that hold many files and never a node. */
const BARREN = /^(power|ep_..|queues?|mq|statistics|trace|capabilities|bsg)$/;

/** A device node that a driver made for a USB device. */
export interface UsbNode {
  readonly path: string;
  /** "tty", "video", "hidraw", "sound", "input", "block", or another subsystem's name. */
  readonly kind: string;
  /** Which of the device's nodes it is, whatever number the kernel gave it this time. */
  readonly role: string;
}

/** One function of a USB device. */
export interface UsbInterface {
  readonly directory: string;
  readonly driver: string | undefined;
  readonly nodes: readonly UsbNode[];
}

/** A device's interfaces in order, with their nodes. Devices behind a hub are not the hub's. */
export function interfacesOf(sys: HostTree, device: UsbDevice): UsbInterface[] {
  const names = sys.names(device.directory).filter((name) => name.startsWith(`${device.name}:`));
  return names.sort(byNumber).map((name) => {
    const directory = join(device.directory, name);
    const roles = new Map<string, string>(), counts = new Map<string, number>();
    const nodes = owners(sys, directory, 0).flatMap((owner) => {
      const devname = /^DEVNAME=(.+)$/m.exec(sys.read(`${owner}/uevent`) ?? "")?.[1];
      if (devname === undefined) throw new Error(`${basename(owner)} does not name its node`);
      const path = `/dev/${devname}`;
      if (normalize(path) !== path) throw new Error(`its node is named ${quote(devname)}`);
      const subsystem = linkName(sys, owner, "subsystem") ?? basename(dirname(owner));
      const disk = subsystem === "block" ? roles.get(dirname(owner)) : undefined;
      const stem = stemOf(subsystem, basename(path));
      const ordinal = counts.get(stem) ?? 0;
      if (disk === undefined) counts.set(stem, ordinal + 1);
      const role = disk === undefined
        ? `if${name.split(".").at(-1)?.replace(/\D/g, "")}-${stem}${ordinal}`
        : `${disk}p${/\d*$/.exec(path)?.[0]}`;
      roles.set(owner, role);
      return { path, role, kind: subsystem === "video4linux" ? "video" : subsystem };
    });
    return { directory, driver: linkName(sys, directory, "driver"), nodes };
  });
}

/** A node's name without what the kernel numbers in order of arrival. */
function stemOf(subsystem: string, name: string): string {
  if (subsystem === "block" || subsystem === "tty") return subsystem;
  return name.replace(subsystem === "sound" ? /C\d+|\W/g : /[\d\W]/g, "");
}

/** The directories at or under `directory` that stand for a node. Links lead elsewhere. */
function owners(sys: HostTree, directory: string, depth: number): string[] {
  if (depth > MAX_DEPTH) return [];
  const names = sys.names(directory);
  const below = names
    .filter((name) => !BARREN.test(name) && sys.entry(directory, name)?.type === "dir")
    .sort(byNumber)
    .flatMap((name) => owners(sys, join(directory, name), depth + 1));
  return names.includes("dev") ? [directory, ...below] : below;
}

/** Orders ttyUSB9 before ttyUSB10. Intl.Collator would do it, at the cost of loading ICU's data. */
function byNumber(a: string, b: string): number {
  const key = (name: string): string => name.replace(/\d+/g, (digits) => digits.padStart(10, "0"));
  return key(a) < key(b) ? -1 : 1;
}
