// Finds the device files at and below a directory of sysfs, and gives each a role: a name such as
// "if0-tty0" that says which of its device's files it is, whatever number the kernel gave it this
// time.
//
// An Allocate response names links that nodeplug makes, and those are named after roles. So a
// change here that gives a device file another role stops existing pods from restarting, or gives
// them another file.

import { quote } from "../core/errors.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { basename, dirname, normalize } from "../core/paths.ts";
import { attributeOf } from "./identity.ts";
import { isUsbDevice, PCI_ADDRESS } from "./names.ts";
import { uncounted } from "./place.ts";
import { multipathNamespaces } from "./storage.ts";
import type { Sysfs } from "./sysfs.ts";

/** Directories that hold many files and never a device file that a container could want. */
const BARREN =
  /^(power|ep_..|queues?|mq|statistics|trace|capabilities|bsg|msi_irqs|net|infiniband|hwmon|gt|engine|metrics|ip_discovery)$/;

/**
 * On SAS, Fibre Channel and iSCSI, a disk is given a new port and target each time that it comes.
 */
const FABRIC = /\/host\d+\/(port-|rport-|session)\d/;

/** A device file that a driver made. */
export interface DeviceNode {
  readonly path: string;
  /** "bus", "tty", "video", "hidraw", "sound", "input", "block", or another subsystem's name. */
  readonly kind: string;
  /** Which of the device's files it is, whatever number the kernel gave it this time. */
  readonly role: string;
  /** Its own directory in sysfs. */
  readonly directory: string;
  /** Undefined while sysfs names it but /dev lacks it. */
  readonly node: HostNode | undefined;
}

/**
 * A directory of sysfs that has a `dev` file, and so stands for a device file. `branch` tells its
 * branch from the device's other branches.
 */
interface Owner {
  readonly directory: string;
  readonly branch: string;
}

/**
 * The device files at or below some directories of sysfs, and those of the namespaces of each
 * multipath NVMe controller among them. A PCI function below them is a device of its own, and is
 * left out.
 *
 * @param options.prefix How each role begins.
 * @param options.byBranch Whether each branch, such as a SATA port, counts its device files by
 *   itself.
 * @throws If sysfs shows a device file but does not say where it is.
 */
export function nodesBelow(
  sys: Sysfs,
  directories: readonly string[],
  { prefix, byBranch = false }: { prefix: string; byBranch?: boolean },
): DeviceNode[] {
  const below = directories.flatMap((directory) => owners(sys, directory, "", ""));
  const diskRoles = new Map<string, string>();
  const counts = new Map<string, number>();
  // Namespaces come last, so that they change the ordinal of no other device file.
  return [...below, ...namespaceOwners(sys, below)].map(({ directory, branch }) => {
    const { path, subsystem } = describe(sys, directory);
    const diskRole = subsystem === "block" ? diskRoles.get(dirname(directory)) : undefined;
    let role: string;
    if (diskRole === undefined) {
      const stem = `${prefix}-${byBranch ? branch : ""}${stemOf(subsystem, basename(path))}`;
      const ordinal = counts.get(stem) ?? 0;
      counts.set(stem, ordinal + 1);
      role = stem + ordinal;
    } else {
      role = diskRole + partOf(path, dirname(directory));
    }
    if (subsystem === "block") diskRoles.set(directory, role);
    return { path, role, kind: kindOf(subsystem, path), directory, node: sys.node(path) };
  });
}

/** Those of some device files that /dev has. Sysfs can name one before /dev has it, and after. */
export function presentNodes(nodes: readonly DeviceNode[]): HostNode[] {
  return nodes.flatMap(({ node }) => node ?? []);
}

/** The device numbers of the {@linkcode presentNodes}. */
export function presentNumbers(nodes: readonly DeviceNode[]): number[] {
  return presentNodes(nodes).map(({ entry }) => nodeNumber(entry));
}

/** Whether a directory of this name may have a device file below it that is its parent's. */
export function mayHoldNodes(name: string): boolean {
  return !BARREN.test(name) && !PCI_ADDRESS.test(name);
}

/** Where the device file of a directory is under /dev, and which subsystem made it. */
function describe(sys: Sysfs, directory: string): { path: string; subsystem: string } {
  // Reading a USB device's uevent takes its lock on some kernels, and a pod that resets it holds
  // that.
  if (isUsbDevice(directory)) return { path: sys.usbAddress(directory).busPath, subsystem: "usb" };
  const name = basename(directory);
  const uevent = sys.read(`${directory}/uevent`);
  // A device that is on no bus and in no class, such as vhost-vdpa-0, has an empty uevent. The
  // kernel names its device file after its directory.
  if (uevent === undefined && sys.isFile(`${directory}/uevent`)) {
    return { path: `/dev/${name}`, subsystem: name.replace(/-?\d+$/, "") };
  }
  const devname = /^DEVNAME=(.+)$/m.exec(uevent ?? "")?.[1];
  if (devname === undefined) throw new Error(`${name} does not name its device file`);
  const path = `/dev/${devname}`;
  if (normalize(path) !== path) throw new Error(`its device file is named ${quote(devname)}`);
  return { path, subsystem: sys.linkName(directory, "subsystem") ?? basename(dirname(directory)) };
}

/**
 * What a block device adds to the role of its disk: "p1" for sda1, and "boot1" for mmcblk0boot1.
 */
function partOf(path: string, disk: string): string {
  return basename(path).slice(basename(disk).length).replace(/^(?=\d)/, "p");
}

/** Two subsystems have device files that speak different protocols, such as event3 and mouse1. */
function kindOf(subsystem: string, path: string): string {
  if (path.startsWith("/dev/bus/usb/")) return "bus";
  if (subsystem !== "video4linux" && subsystem !== "input") return subsystem;
  return basename(path).replace(/\d+$/, "").replace(/^event$/, "input");
}

/** A device file's name without what the kernel numbers in order of arrival. */
function stemOf(subsystem: string, name: string): string {
  if (subsystem === "block" || subsystem === "tty" || subsystem === "usb") return subsystem;
  // In "pcmC1D0p" only the card's number changes. In "midi1" and "dsp1" the number is the card's.
  if (subsystem === "sound" && /C\d/.test(name)) return name.replace(/C\d+|\W/g, "");
  return name.replace(/[\d\W]/g, "");
}

/**
 * The directories at and below `directory` that stand for device files, parents first.
 *
 * @param branch The steps that lead to `directory`.
 * @param step What `directory` adds to the branch of all that is below it.
 */
function owners(sys: Sysfs, directory: string, branch: string, step: string): Owner[] {
  const isOwner = sys.isFile(`${directory}/dev`);
  const ranks = new Map<string, number>();
  const below = sys.subdirectories(directory, mayHoldNodes).flatMap((child) => {
    const stem = uncounted(basename(child));
    const rank = ranks.get(stem) ?? 0;
    ranks.set(stem, rank + 1);
    return owners(sys, child, branch + step, asStep(markOf(sys, child, { stem, rank })));
  });
  if (!isOwner) return below;
  // One NVMe namespace can be deleted while the next stays, so each after the first is its own
  // branch.
  const isLaterNamespace = /^nvmen([2-9]|1\d)/.test(step);
  return [{ directory, branch: isLaterNamespace ? branch + step : branch }, ...below];
}

/**
 * Like {@linkcode owners}, for NVMe namespaces, which under multipath do not lie below their
 * controllers.
 */
function namespaceOwners(sys: Sysfs, controllers: readonly Owner[]): Owner[] {
  // Two controllers can lead to one namespace.
  const found = new Map<string, Owner>();
  for (const controller of controllers) {
    for (const directory of multipathNamespaces(sys, controller.directory)) {
      const number = /\d+$/.exec(directory)?.[0];
      const branch = controller.branch + (number === "1" ? "" : `nvmen${number}-`);
      for (const owner of owners(sys, directory, branch, "")) {
        if (!found.has(owner.directory)) found.set(owner.directory, owner);
      }
    }
  }
  return [...found.values()];
}

/**
 * What tells a directory from its siblings. A first or only one has nothing, so most roles are
 * short.
 */
function markOf(
  sys: Sysfs,
  directory: string,
  { stem, rank }: { stem: string; rank: number },
): string {
  if (FABRIC.test(directory)) {
    const isUnit = /^(:\d+){3}$/.test(stem);
    return isUnit ? attributeOf(sys, [directory], "wwid")?.slice(-32) ?? "" : "";
  }
  if (rank > 0) return stem + rank;
  // A digit that is left in the stem is an address, unless it is part of a name such as "i2c".
  const hasAddress = /[1-9]/.test(stem.replace(/i[23]c|v(ideo)?4l/, ""));
  return hasAddress ? stem : "";
}

/** A mark in the form that it has in a role, which is part of a file name. */
function asStep(mark: string): string {
  const plain = mark.replace(/\W+/g, ".").replace(/^\.|\.$/g, "");
  return plain && `${plain}-`;
}
