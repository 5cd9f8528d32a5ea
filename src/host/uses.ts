// What the host itself is using, so that it is not also given to a pod: disks that have swap or a
// mounted file system, and USB devices that usbip exports.
//
// The daemon may run in a container that has only the host's /dev and /sys, so the host's mount
// table is out of sight. /sys/fs has a directory for each mounted file system of most types,
// whoever mounted it. Other types, such as vfat, NTFS and ZFS, are not seen.

import type { Clock } from "../core/clock.ts";
import { attempt } from "../core/errors.ts";
import { nodeNumber } from "../core/host_node.ts";
import { basename } from "../core/paths.ts";
import { Timers } from "../core/timers.ts";
import type { Host } from "./host.ts";
import { USB_NAME, UUID } from "./names.ts";
import type { Sysfs } from "./sysfs.ts";

/**
 * No event tells of a mount, so the host is polled. This bounds only how long the kubelet's list is
 * out of date, since Allocate looks again before it grants a device.
 */
const POLL_MS = 10_000;

/**
 * These name a mount's directory after its block device. The ext4 driver serves ext2 and ext3 too.
 */
const ON_ONE_DEVICE = ["ext4", "xfs", "f2fs", "erofs", "nilfs2"];
/** The driver that takes a USB device when it is exported. */
const USBIP = "/sys/bus/usb/drivers/usbip-host";
const SWAPS = "/proc/swaps";

/** The number of a device file, as `nodeNumber` gives it, with the cause and the fix. */
type Use = [number: number, reason: string];

/**
 * The device files that the host is using.
 *
 * It reads nothing and sets no timer until {@linkcode get} or {@linkcode refresh} is first called.
 * A look costs a few reads, and one more for each btrfs or bcachefs mount and each exported device,
 * however many devices the host has. No method throws: what cannot be read counts as not in use.
 */
export class HostUses {
  readonly #host: Host;
  readonly #timers: Timers;
  readonly #onChange: (() => void) | undefined;
  #uses: ReadonlyMap<number, string> | undefined;

  /**
   * @param onChange Is told when `get` would give another map than before. Without it, nothing
   *   polls.
   */
  constructor(host: Host, clock: Clock, onChange: (() => void) | undefined) {
    this.#host = host;
    this.#timers = new Timers(clock);
    this.#onChange = onChange;
  }

  /** Why each device file is in use, by its number. It is the same map until that changes. */
  get(): ReadonlyMap<number, string> {
    if (this.#onChange && !this.#timers.has("poll")) this.#pollLater();
    return this.#uses ??= readUses(this.#host);
  }

  /** Looks again now. */
  refresh(): void {
    const before = this.#uses;
    const now = readUses(this.#host);
    if (before && isSame(before, now)) return;
    this.#uses = now;
    if (before) this.#onChange?.();
  }

  close(): void {
    this.#timers.close();
  }

  #pollLater(): void {
    this.#timers.set("poll", POLL_MS, () => {
      this.#pollLater();
      this.refresh();
    });
  }
}

function readUses(host: Host): Map<number, string> {
  const { sys } = host;
  const mounts = (type: string, devices: () => string[]): Use[] => {
    const article = /^[efx]/.test(type) ? "an" : "a";
    return blockUses(
      host,
      attempt(devices) ?? [],
      (path) => `the host has ${article} ${type} file system mounted on ${path}; unmount it`,
    );
  };
  return new Map([
    ...ON_ONE_DEVICE.flatMap((type) => mounts(type, () => sys.list(`/sys/fs/${type}`))),
    ...mounts("btrfs", () => btrfsDevices(sys)),
    ...mounts("bcachefs", () => bcachefsDevices(sys)),
    ...blockUses(
      host,
      attempt(() => swapDevices(host)) ?? [],
      (path) => `the host has swap on ${path}; turn it off with swapoff`,
    ),
    ...attempt(() => exportedDevices(sys)) ?? [],
  ]);
}

/**
 * @param names The kernel's names of block devices. Any other, such as "features", is passed over.
 */
function blockUses(host: Host, names: readonly string[], why: (path: string) => string): Use[] {
  return names.flatMap((name): Use[] => {
    // Sysfs writes "cciss/c0d0" as "cciss!c0d0".
    const path = `/dev/${name.replaceAll("!", "/")}`;
    // The tree has /dev in memory, so hundreds of mounted volumes cost no more reads than one.
    const entry = attempt(() => host.tree.resolve(path))?.entry;
    return entry?.type === "block" ? [[nodeNumber(entry), why(path)]] : [];
  });
}

function btrfsDevices(sys: Sysfs): string[] {
  return mountsByUuid(sys, "btrfs").flatMap((mount) => sys.list(`${mount}/devices`));
}

function bcachefsDevices(sys: Sysfs): string[] {
  return mountsByUuid(sys, "bcachefs")
    .flatMap((mount) => sys.subdirectories(mount, (name) => name.startsWith("dev-")))
    .flatMap((member) => sys.linkName(member, "block") ?? []);
}

function mountsByUuid(sys: Sysfs, type: string): string[] {
  return sys.subdirectories(`/sys/fs/${type}`, (name) => UUID.test(name));
}

/** A swap file is left out, since the file system that it is on counts already. */
function swapDevices({ sys, tree }: Host): string[] {
  // Swap belongs to no namespace, so the daemon's own /proc serves where the host's is not mounted.
  const table = attempt(() => sys.read(SWAPS)) ?? tree.readOwn(SWAPS) ?? "";
  return table.split("\n").flatMap((line) => {
    const [path = "", type] = line.split(/\s+/);
    if (type !== "partition") return [];
    // Seen from another mount namespace, "/dev/sda2" may read "/sda2".
    return path.startsWith("/dev/") ? path.slice("/dev/".length) : basename(path);
  });
}

/**
 * The files in /dev/bus/usb of the USB devices that usbip exports, whether or not a client has
 * attached them.
 */
function exportedDevices(sys: Sysfs): Use[] {
  return sys.list(USBIP).filter((name) => USB_NAME.test(name)).flatMap((name): Use[] => {
    const [major, minor] = attempt(() => sys.read(`${USBIP}/${name}/dev`))?.split(":") ?? [];
    if (major === undefined || minor === undefined) return [];
    const number = nodeNumber({ type: "char", major: Number(major), minor: Number(minor) });
    return [[number, `the host exports USB ${name} with usbip; run usbip unbind -b ${name}`]];
  });
}

function isSame(a: ReadonlyMap<number, string>, b: ReadonlyMap<number, string>): boolean {
  return a.size === b.size && [...a].every(([number, reason]) => b.get(number) === reason);
}
