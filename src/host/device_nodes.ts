import { quote } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { basename, dirname, normalize } from "../core/paths.ts";
import { attributeOf } from "./identity.ts";
import { PCI_ADDRESS } from "./names.ts";
import { uncounted } from "./place.ts";
import type { Sysfs } from "./sysfs.ts";

/** Directories that hold many files and never a node that a container could want. */
const BARREN =
  /^(power|ep_..|queues?|mq|statistics|trace|capabilities|bsg|msi_irqs|net|infiniband|hwmon|gt|engine|metrics|ip_discovery)$/;

/** On SAS, Fibre Channel and iSCSI, a disk is given a new port and target each time that it comes. */
const FABRIC = /\/host\d+\/(port-|rport-|session)\d/;

/** A node that a driver made for a device. */
export interface DeviceNode {
  readonly path: string;
  /** "bus", "tty", "video", "hidraw", "sound", "input", "block", or another subsystem's name. */
  readonly kind: string;
  /** Which of the device's nodes it is, whatever number the kernel gave it this time. */
  readonly role: string;
  /** Its own directory in sysfs. */
  readonly directory: string;
  /** Undefined while sysfs names it but /dev lacks it. */
  readonly node: HostNode | undefined;
}

/** A directory that stands for a node, and what tells its branch from the device's other branches. */
interface Owner {
  readonly directory: string;
  readonly branch: string;
}

/**
 * The nodes at or below some directories of sysfs. A PCI function below them is a device of its own.
 * Stored links are named after the roles, so a change to those strands running pods.
 *
 * @param options.prefix How each role begins.
 * @param options.byBranch Whether each branch, such as a SATA port, counts its nodes by itself.
 * @throws If sysfs shows a node but does not say where it is.
 */
export function nodesBelow(
  sys: Sysfs,
  directories: readonly string[],
  { prefix, byBranch = false }: { prefix: string; byBranch?: boolean },
): DeviceNode[] {
  const disks = new Map<string, string>(), counts = new Map<string, number>();
  const all = directories.flatMap((directory) => owners(sys, directory, "", ""));
  return all.map(({ directory, branch }) => {
    const devname = /^DEVNAME=(.+)$/m.exec(sys.read(`${directory}/uevent`) ?? "")?.[1];
    if (devname === undefined) throw new Error(`${basename(directory)} does not name its node`);
    const path = `/dev/${devname}`, name = basename(path);
    if (normalize(path) !== path) throw new Error(`its node is named ${quote(devname)}`);
    const subsystem = sys.linkName(directory, "subsystem") ?? basename(dirname(directory));
    const disk = subsystem === "block" ? disks.get(dirname(directory)) : undefined;
    const stem = `${prefix}-${byBranch ? branch : ""}${stemOf(subsystem, name)}`;
    const ordinal = counts.get(stem) ?? 0;
    if (disk === undefined) counts.set(stem, ordinal + 1);
    // Beside its partitions, an eMMC has disks such as mmcblk0boot1 below it.
    const part = name.slice(basename(dirname(directory)).length).replace(/^(?=\d)/, "p");
    const role = disk ? disk + part : stem + ordinal;
    if (subsystem === "block") disks.set(directory, role);
    return { path, role, kind: kindOf(subsystem, path), directory, node: sys.node(path) };
  });
}

/** Whether a directory of this name may have a node below it that is its parent's. */
export function mayHoldNodes(name: string): boolean {
  return !BARREN.test(name) && !PCI_ADDRESS.test(name);
}

/** Two subsystems have nodes that speak different protocols, such as event3 and mouse1. */
function kindOf(subsystem: string, path: string): string {
  if (path.startsWith("/dev/bus/usb/")) return "bus";
  if (subsystem !== "video4linux" && subsystem !== "input") return subsystem;
  return basename(path).replace(/\d+$/, "").replace(/^event$/, "input");
}

/** A node's name without what the kernel numbers in order of arrival. */
function stemOf(subsystem: string, name: string): string {
  if (subsystem === "block" || subsystem === "tty" || subsystem === "usb") return subsystem;
  // In "pcmC1D0p" only the card's number changes. In "midi1" and "dsp1" the number is the card's.
  return name.replace(subsystem === "sound" && /C\d/.test(name) ? /C\d+|\W/g : /[\d\W]/g, "");
}

/** @param own What `directory` adds to the branch of all that is below it. */
function owners(sys: Sysfs, directory: string, branch: string, own: string): Owner[] {
  const ranks = new Map<string, number>(), isOwner = sys.isFile(`${directory}/dev`);
  const below = sys.subdirectories(directory, mayHoldNodes).flatMap((child) => {
    const stem = uncounted(basename(child)), rank = ranks.get(stem) ?? 0;
    ranks.set(stem, rank + 1);
    const step = stepOf(sys, child, { stem, rank }).replace(/\W+/g, ".").replace(/^\.|\.$/g, "");
    return owners(sys, child, branch + own, step && `${step}-`);
  });
  // One NVMe namespace can be deleted while the next stays.
  const isNamespace = /^nvmen([2-9]|1\d)/.test(own);
  return isOwner ? [{ directory, branch: isNamespace ? branch + own : branch }, ...below] : below;
}

/** What tells a directory from its siblings. A first or only one has nothing, so most roles are short. */
function stepOf(
  sys: Sysfs,
  directory: string,
  { stem, rank }: { stem: string; rank: number },
): string {
  if (FABRIC.test(directory)) {
    const isUnit = /^(:\d+){3}$/.test(stem);
    return isUnit ? attributeOf(sys, [directory], "wwid")?.slice(-32) ?? "" : "";
  }
  return rank > 0 || /[1-9]/.test(stem.replace(/i[23]c|v(ideo)?4l/, "")) ? stem + (rank || "") : "";
}
