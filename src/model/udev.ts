// What udev knows of a device file, for the resources that have `udev: true`. It is plain data,
// which src/udev reads from the host and delivery hands on to containers.

import type { HostNode } from "../core/host_node.ts";
import { memoize } from "../core/memo.ts";
import { dirname } from "../core/paths.ts";
import type { LedgerEntry } from "./entry.ts";
import type { Offer, Snapshot } from "./snapshot.ts";

/** One file of udev's database. */
export interface UdevRecord {
  /** The file's name: "c188:0", "b8:0", or "+usb:1-2:1.0" for a device with no device file. */
  readonly id: string;
  /** When udev first saw the device, in microseconds since the boot. */
  readonly initialized: string | undefined;
  /**
   * The absolute paths of its links. They have been checked, and are safe to make in a container.
   */
  readonly links: readonly string[];
  /** Each is "NAME=value". */
  readonly properties: readonly string[];
  /** All the tags that it has ever had, and those that it has now. */
  readonly tags: readonly string[];
  readonly currentTags: readonly string[];
}

/** A device file as udev and sysfs describe it. */
export interface UdevDevice {
  readonly node: HostNode;
  /** Its directory in sysfs. */
  readonly directory: string;
  readonly subsystem: string;
  /** The kernel's own properties, each as "NAME=value". */
  readonly uevent: readonly string[];
  /** Undefined if udev has not got to it, or if the host has no udev. */
  readonly record: UdevRecord | undefined;
  /** The records of the devices above it in sysfs, without their links. */
  readonly parents: readonly UdevRecord[];
  /**
   * A new device is "awaited" for a short time. If udev takes longer, it is "late" until udev is
   * done.
   */
  readonly state: "awaited" | "late" | "ready";
  /** Why its record cannot be used, if it has one. */
  readonly problem: string | undefined;
}

/** What a response that was given with `udev` decided for as long as its pod lives. */
export interface GrantedUdev {
  /**
   * Where udev's links would be, but some resource has put a container path. A directory of links
   * is not mounted there, since that would hide the path.
   */
  readonly occupied: readonly string[];
  /**
   * The container's ID of the hardware, if that is not shared and has a CDI name beside its device
   * files. It tells the CDI spec which folder is the container's.
   */
  readonly id?: string | undefined;
}

/**
 * The directories that udev's standard rules fill with links, by the subsystem of the device. A
 * container gets them even while they are empty: a disk has no link in by-uuid until its pod has
 * formatted it.
 */
export const USUAL_DIRECTORIES: Readonly<Record<string, readonly string[]>> = {
  tty: ["/dev/serial/by-id", "/dev/serial/by-path"],
  input: ["/dev/input/by-id", "/dev/input/by-path"],
  video4linux: ["/dev/v4l/by-id", "/dev/v4l/by-path"],
  sound: ["/dev/snd/by-id", "/dev/snd/by-path"],
  drm: ["/dev/dri/by-path"],
  block: ["id", "path", "uuid", "label", "partuuid", "partlabel"].map((by) => `/dev/disk/by-${by}`),
};

/** The directory of links, such as /dev/serial/by-id, that a path is or lies in. */
export function linkDirectoryOf(path: string): string | undefined {
  return /^\/dev\/[^/]+\/by-[^/]+/.exec(path)?.[0];
}

/**
 * Whether any pod was given an entry's hardware with `udev`. An edit of the key is for new pods
 * only.
 */
export function hasUdev({ responses, claims = [] }: LedgerEntry): boolean {
  return responses.some(({ udev }) => udev) || claims.some(({ udev }) => udev);
}

/**
 * What a response that is given now says of udev. The kubelet does not tell which other resources
 * the container has, so the container paths of all of them count.
 */
export function grantedUdev({ resources }: Snapshot): GrantedUdev {
  const occupied = [...resources.values()].flatMap(({ spec: { mounts = [] }, offers }) => [
    ...occupiedBy(offers),
    ...mounts.flatMap(({ path, containerPath = path }) => linkDirectoryOf(containerPath) ?? []),
  ]);
  return { occupied: [...new Set(occupied)].sort() };
}

/** The container paths of some offers that are not the kernel's names of their device files. */
export const chosenPathsIn: (offers: readonly Offer[]) => ReadonlySet<string> = memoize((offers) =>
  new Set(
    offers.flatMap(({ hardware }) => hardware?.paths ?? [])
      .filter(({ containerPath, target }) => containerPath !== target)
      .map(({ containerPath }) => containerPath),
  )
);

const occupiedBy = memoize((offers: readonly Offer[]): string[] => {
  // A device file that is called /dev/serial leaves no room for the directories below that name.
  const parents = Object.values(USUAL_DIRECTORIES).flat().map(dirname);
  const paths = [...chosenPathsIn(offers)];
  return [
    ...new Set(
      paths.flatMap((path) => parents.includes(path) ? path : linkDirectoryOf(path) ?? []),
    ),
  ];
});
