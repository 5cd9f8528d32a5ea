import { quote } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { basename, dirname, normalize } from "../core/paths.ts";
import type { Sysfs } from "./sysfs.ts";

/** A partition lies seven directories below its interface. */
const MAX_DEPTH = 9;
/** Directories that hold many files and never a node, and attributes that every device has. */
const BARREN =
  /^(power|ep_..|queues?|mq|statistics|trace|capabilities|bsg|uevent|dev|subsystem|driver|b[A-Z]\w+)$/;

/** A device node that a driver made for a USB device. */
export interface UsbNode {
  readonly path: string;
  /** "tty", "video", "hidraw", "sound", "input", "block", or another subsystem's name. */
  readonly kind: string;
  /** Which of the device's nodes it is, whatever number the kernel gave it this time. */
  readonly role: string;
  /** Undefined while sysfs names it but /dev lacks it. */
  readonly node: HostNode | undefined;
}

/** What drivers have made of a USB device. */
export interface UsbFunctions {
  /** The directories of its interfaces, in order. */
  readonly interfaces: readonly string[];
  /** Whether it has nodes, and a driver on every interface. */
  readonly driven: boolean;
  readonly nodes: readonly UsbNode[];
}

/** Reads the device `name`'s interfaces and nodes. Devices behind a hub are not the hub's. */
export function functionsOf(sys: Sysfs, name: string, directory: string): UsbFunctions {
  const children = subdirectories(sys, directory, sys.list(directory));
  const interfaces = children.filter((child) => basename(child).startsWith(`${name}:`));
  // Some drivers, such as dvb-usb, put their nodes beside the interfaces.
  const beside = children.filter((child) => !/^\d+-[\d.:]+$/.test(basename(child)));
  const nodes = [
    ...interfaces.flatMap((face) => nodesIn(sys, [face], `if${/\d*$/.exec(face)?.[0]}`)),
    ...nodesIn(sys, beside, "dev"),
  ];
  const driven = nodes.length > 0 && interfaces.every((face) => sys.link(face, "driver"));
  return { interfaces, driven, nodes };
}

function nodesIn(sys: Sysfs, directories: readonly string[], prefix: string): UsbNode[] {
  const roles = new Map<string, string>(), counts = new Map<string, number>();
  return directories.flatMap((directory) => owners(sys, directory, 0)).map((owner) => {
    const devname = /^DEVNAME=(.+)$/m.exec(sys.read(`${owner}/uevent`) ?? "")?.[1];
    if (devname === undefined) throw new Error(`${basename(owner)} does not name its node`);
    const path = `/dev/${devname}`;
    if (normalize(path) !== path) throw new Error(`its node is named ${quote(devname)}`);
    const subsystem = sys.linkName(owner, "subsystem") ?? basename(dirname(owner));
    const disk = subsystem === "block" ? roles.get(dirname(owner)) : undefined;
    const stem = stemOf(subsystem, basename(path));
    const ordinal = counts.get(stem) ?? 0;
    if (disk === undefined) counts.set(stem, ordinal + 1);
    const role = disk ? `${disk}p${/\d*$/.exec(path)?.[0]}` : `${prefix}-${stem}${ordinal}`;
    roles.set(owner, role);
    const kind = subsystem === "video4linux" ? "video" : subsystem;
    return { path, role, kind, node: sys.node(path) };
  });
}

/** A node's name without what the kernel numbers in order of arrival. */
function stemOf(subsystem: string, name: string): string {
  if (subsystem === "block" || subsystem === "tty") return subsystem;
  // In "pcmC1D0p" only the card's number changes. In "midi1" and "dsp1" the number is the card's.
  return name.replace(subsystem === "sound" && /C\d/.test(name) ? /C\d+|\W/g : /[\d\W]/g, "");
}

/** The directories at or under `directory` that stand for a node. Links lead elsewhere. */
function owners(sys: Sysfs, directory: string, depth: number): string[] {
  if (depth > MAX_DEPTH) return [];
  const names = sys.list(directory);
  const below = subdirectories(sys, directory, names).flatMap((at) => owners(sys, at, depth + 1));
  return names.includes("dev") ? [directory, ...below] : below;
}

function subdirectories(sys: Sysfs, directory: string, names: readonly string[]): string[] {
  return names.filter((name) => !BARREN.test(name)).map((name) => `${directory}/${name}`)
    .filter((path) => sys.isDirectory(path)).sort(byNumber);
}

/** Orders ttyUSB9 before ttyUSB10. Intl.Collator would do it, at the cost of loading ICU's data. */
function byNumber(a: string, b: string): number {
  const key = (path: string): string =>
    basename(path).replace(/\d+/g, (digits) => digits.padStart(10, "0"));
  return key(a) < key(b) ? -1 : 1;
}
