// What an author gives to `watchDevices` and `watchHost`, and what comes back.

import type { Clock } from "../core/clock.ts";
import type { Device, DeviceNode, Mount } from "../core/device.ts";
import type { FileReader, NodeEntry } from "../core/file_system.ts";

/**
 * A selector: for each key a value, a glob or a list of them. Write hex IDs as text, as in
 * `"0403"`, since `0x0403` is only the number 1027.
 */
export type DeviceSelector = Readonly<
  Record<string, string | readonly string[] | Readonly<Record<string, string | readonly string[]>>>
>;

/** A glob of device files, or an object that has one as its `path`, with options for it. */
export type PathEntry = string | (DeviceNode & { readonly optional?: boolean });

/** One resource, written as in the daemon's config. It has exactly one of the first eight keys. */
export interface ResourceConfig {
  /** Each match is one device. */
  readonly path?: PathEntry | readonly PathEntry[];
  /** These paths together are one device. */
  readonly bundle?: PathEntry | readonly PathEntry[];
  /** Each matching USB device is one device. */
  readonly usb?: DeviceSelector | readonly DeviceSelector[];
  /** Each matching USB hub, with all that is behind it, is one device. */
  readonly hub?: DeviceSelector | readonly DeviceSelector[];
  /** Each matching PCI function on a host driver is one device. */
  readonly pci?: DeviceSelector | readonly DeviceSelector[];
  /** Each matching device of a bus or a class is one device. */
  readonly sysfs?: DeviceSelector | readonly DeviceSelector[];
  /** Each IOMMU group with a matching PCI function is one device. */
  readonly vfio?: DeviceSelector | readonly DeviceSelector[];
  /** Each matching mediated device is one device. */
  readonly mdev?: DeviceSelector | readonly DeviceSelector[];
  /** Selectors of the same kind, or globs for `path`, that are left out. */
  readonly exclude?: string | DeviceSelector | readonly (string | DeviceSelector)[];
  /** Which of a device's files to give, each by its kind, its role or a glob of its name. */
  readonly nodes?: string | readonly string[];
  /** Paths that come with each device. */
  readonly with?: PathEntry | readonly PathEntry[];
  /**
   * Where the container sees it: a path, or a path for each entry as in `nodes`. In a stream of
   * `watchDevices`, `{index}` counts within one device.
   */
  readonly containerPath?: string | Readonly<Record<string, string>>;
  /** How many IDs each device is listed under. Defaults to 1. */
  readonly count?: number;
  /** Letters from `rwm`. Defaults to `rw`. */
  readonly permissions?: string;
  /** What a USB device's ID is made from. */
  readonly identity?: "serial" | "port";
  /** Offers VFIO groups that no IOMMU confines. */
  readonly allowNoIommu?: boolean;
  /** Host files and directories that come with each device. */
  readonly mounts?: readonly (string | Mount)[];
  /** Variables that come with each device. */
  readonly env?: Readonly<Record<string, string>>;
}

/**
 * A device that a {@linkcode ResourceConfig} selects, ready for `serve`. It has the ID that the
 * daemon would give it.
 */
export interface DiscoveredDevice extends Device {
  /** False if it cannot be used, or has gone. */
  readonly healthy: boolean;
  /** Why it is not healthy. */
  readonly reason?: string;
  /** Its NUMA node, unless it or another device of the resource has none. */
  readonly numa: readonly number[];
  /** Its device files, by their present paths on the host. */
  readonly nodes: readonly Required<DeviceNode>[];
  /**
   * What is known of it. The keys depend on the kind of resource:
   *
   * - `path` and `bundle`: `path`
   * - `usb` and `hub`: `vendor`, `product`, `serial`, `port` and `name`
   * - `pci` and `vfio`: `address`, `vendor`, `device`, `class`, `driver` and `physfn`
   * - `sysfs`: `subsystem`, `name`, `driver`, `wwid` and `serial`
   * - `mdev`: `type` and `uuid`
   *
   * All kinds but `path` and `bundle` also have `sysfs`, which is the device's directory there.
   */
  readonly attributes: Readonly<Record<string, string>>;
}

/**
 * The host, as a scan reads it. Paths are the host's own, and links are followed inside the `root`
 * option. It can be used only until the scan returns.
 *
 * A change under /dev is seen at once. Sysfs gives no events, so what a scan has read there is read
 * again whenever a device file comes or goes, and every `pollMs`.
 */
export interface HostView {
  /**
   * The devices of one resource that are there now. It throws if the directory or bus that has them
   * cannot be read.
   *
   * Selectors are not polled every `pollMs`. A change that makes no device file, such as that of an
   * attribute, takes 30 s or more to show here. For health, `read` the attribute.
   */
  devices(resource: ResourceConfig): readonly DiscoveredDevice[];
  /** The paths that a glob with `*`, `?` and `[a-z]` matches, sorted. */
  glob(pattern: string): string[];
  /**
   * A file's text, trimmed. Undefined if it is missing or cannot be read, as during an unplug.
   *
   * It blocks the thread, and a stuck USB device never answers for its strings. So take a serial or
   * a name from the device's `attributes`.
   */
  read(path: string): string | undefined;
  /** The path with its links resolved, or undefined if it leads nowhere. */
  resolve(path: string): string | undefined;
  /** The device file that `path` leads to, if it leads to one. */
  node(path: string): NodeEntry | undefined;
  /**
   * The paths of the device files that belong to a directory in sysfs, or to anything below it.
   * There are none until all of them have appeared.
   */
  nodesBelow(directory: string): string[];
  /**
   * The NUMA node of a directory in sysfs or of a device file, as `[n]`, or `[]` if it has none.
   */
  numa(path: string): number[];
}

/** Something that was nearly matched or held back, or a scan that failed. */
export interface DiscoveryMiss {
  /** The device, path or selector. */
  readonly subject: string;
  /** Why it gives no device. */
  readonly reason: string;
}

/** Options for `watchDevices` and `watchHost`. */
export interface WatchOptions {
  /** What to read the host through, such as a `MemoryHost`. Defaults to the real file system. */
  readonly fs?: FileReader;
  /** Where the host's /dev and /sys are mounted. Defaults to "/". */
  readonly root?: string;
  /**
   * Errors the stream with its reason, and lets go of every watch. So does cancelling the stream.
   */
  readonly signal?: AbortSignal;
  /** How often to read again what a scan read in sysfs, apart from selectors. Defaults to 1 s. */
  readonly pollMs?: number;
  /**
   * Is told what was nearly matched or held back, and why. It is told once, and again only if the
   * miss ends and comes back.
   */
  readonly onMiss?: (miss: DiscoveryMiss) => void;
  /** Defaults to real time. */
  readonly clock?: Clock;
}
