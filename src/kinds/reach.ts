// The one rule for which other device files a device file gives access to, whatever kind selected
// it. A device file reaches:
//
// - what is built on it, at any depth: partitions, volumes (LUKS, LVM, md, multipath), and the
//   namespaces of an NVMe controller;
// - its own other protocols: sda, sr0 or st0 with its sg and bsg files, and nvme0n1 with ng0n1;
// - if it is in /dev/bus/usb, all the device files of its device, and all that those reach.
//
// Two pieces of hardware overlap when they reach a device file in common. So siblings, such as two
// volumes of one disk, do not overlap. Two disks under one volume do, since a write to either is a
// write to that volume. A loop device is not taken to overlap the disk behind it.
//
// kinds.ts fills `covers` after a kind has run, so a kind calls this file only for its `exclude`.
// It makes a test once in each scan, and tries each piece of hardware on it:
//
//     const isExcluded = overlapsExcluded(host, { nodes });  // Or { directories }, in sysfs.
//     if (isExcluded(hardware)) ...
//
// Every function here reads through the host's caches, so the scan that asks is run again when an
// answer changes, as when a volume is made on a disk.

import { attempt } from "../core/errors.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { presentNodes } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { usbDeviceAbove } from "../host/names.ts";
import type { UsbDevice } from "../host/usb.ts";
import type { Finding } from "../model/finding.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { isBusNode } from "../model/reach.ts";
import type { Scan } from "../model/scan.ts";

/**
 * The character devices of drives. Most get their major number at boot, so they go by their names.
 */
const DRIVE_PROTOCOL = /^\/dev\/(bsg\/.+|(sg|sch|nvme|ng\d+n)\d+|n?st\d+[lma]?|mtd\d+(ro)?)$/;

/**
 * Whether a device file may give access to others. It does not look at the host, so it is cheap.
 */
export function mayCover(node: HostNode): boolean {
  return isBusNode(node) || node.entry.type === "block" || DRIVE_PROTOCOL.test(node.path);
}

/** The numbers of the other device files that one gives access to. */
export function coveredBy(host: Host, node: HostNode): number[] {
  if (!mayCover(node)) return [];
  if (isBusNode(node)) {
    const parts = presentNodes(usbDeviceOf(host, node)?.nodes ?? []);
    return [...new Set(parts.flatMap((part) => numbersReached(host, [part])))];
  }
  const own = nodeNumber(node.entry);
  return host.devices.stacks.of(node.entry).numbers.filter((number) => number !== own);
}

/** A path with its `covers` filled. It is the same object if it covers nothing. */
export function withCovers(host: Host, path: DevicePath): DevicePath {
  const covers = coveredByAll(host, path.nodes);
  return covers.length > 0 ? { ...path, covers } : path;
}

/** A kind's scan, with `covers` filled for the device files that were chosen by role. */
export function scanWithReach(host: Host, scan: Scan): Scan {
  const { hardware, reserved = [] } = scan;
  // The paths of one scan either all have roles or were all matched by a glob, and the latter had
  // their `covers` filled as they were matched.
  const sample = hardware.find(hasPaths) ?? reserved.find(hasPaths);
  if (sample?.paths[0]?.role === undefined) return scan;
  return {
    ...scan,
    hardware: hardware.map((one) => withReach(host, one)),
    reserved: reserved.map((one) => withReach(host, one)),
  };
}

/** Like {@linkcode scanWithReach}, for a pod's hardware. */
export function findWithReach(host: Host, finding: Finding): Finding {
  if (!finding.hardware || finding.hardware.paths[0]?.role === undefined) return finding;
  return { ...finding, hardware: withReach(host, finding.hardware) };
}

/** What a resource's `exclude` has matched. */
interface Excluded {
  readonly nodes?: readonly HostNode[];
  /** Directories of sysfs. Each stands for all the device files at and below it. */
  readonly directories?: readonly string[];
}

/** Returns a test for whether some hardware overlaps any of what is excluded. */
export function overlapsExcluded(
  host: Host,
  { nodes = [], directories = [] }: Excluded,
): (hardware: Pick<Hardware, "paths">) => boolean {
  const below = directories.flatMap((directory) => presentNodes(host.devices.get(directory).nodes));
  const excluded = new Set(numbersReached(host, [...nodes, ...below]));
  if (excluded.size === 0) return () => false;
  return ({ paths }) =>
    paths.some(({ nodes }) => numbersReached(host, nodes).some((number) => excluded.has(number)));
}

/** The numbers of some device files, and of all that they give access to. */
function numbersReached(host: Host, nodes: readonly HostNode[]): number[] {
  return nodes.map(({ entry }) => nodeNumber(entry)).concat(coveredByAll(host, nodes));
}

function coveredByAll(host: Host, nodes: readonly HostNode[]): number[] {
  const numbers: number[] = [];
  for (const node of nodes) numbers.push(...coveredBy(host, node));
  return numbers;
}

/**
 * The last result for each piece of hardware. Later steps skip hardware that is the same object.
 */
const lastWithReach = new WeakMap<Hardware, Hardware>();

function withReach(host: Host, hardware: Hardware): Hardware {
  if (!hardware.paths.some(({ nodes }) => nodes.some(mayCover))) return hardware;
  const last = lastWithReach.get(hardware);
  const isCurrent = last?.paths.every(({ nodes, covers = [] }) => {
    const now = coveredByAll(host, nodes);
    return now.length === covers.length && now.every((number, i) => number === covers[i]);
  });
  if (last && isCurrent) return last;
  const result = { ...hardware, paths: hardware.paths.map((path) => withCovers(host, path)) };
  lastWithReach.set(hardware, result);
  return result;
}

function hasPaths({ paths }: Hardware): boolean {
  return paths.length > 0;
}

/**
 * The name of the device behind each file in /dev/bus/usb, so that a scan of many sticks reads
 * sysfs only for a new one.
 */
const usbNames = new WeakMap<HostNode, string>();

function usbDeviceOf({ sys, usb }: Host, node: HostNode): UsbDevice | undefined {
  const name = usbNames.get(node) ?? usbDeviceAbove(attempt(() => sys.deviceOf(node.entry)) ?? "");
  const named = name === undefined ? undefined : usb.get(name);
  // If sysfs does not show the device yet, searching the whole bus has this scan run again once it
  // does.
  const device = named && hasBusNode(named, node)
    ? named
    : usb.devices((other) => hasBusNode(other, node))[0];
  if (device) usbNames.set(node, device.name);
  return device;
}

function hasBusNode({ busNode }: UsbDevice, { entry }: HostNode): boolean {
  return busNode !== undefined && nodeNumber(busNode.entry) === nodeNumber(entry);
}
