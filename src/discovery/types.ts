import type { Clock } from "../core/clock.ts";
import type { Device, DeviceNode, Mount } from "../core/device.ts";
import type { FileReader, NodeEntry } from "../core/file_system.ts";

/** A selector: for each key a value, a glob or a list of them. Hex IDs are text, as in `"0403"`. */
export type DeviceSelector = Readonly<
  Record<string, string | readonly string[] | Readonly<Record<string, string | readonly string[]>>>
>;

/** A glob, or a mapping that has one. */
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
  /** Which of a device's nodes to give, each by kind, role or a glob of its name. */
  readonly nodes?: string | readonly string[];
  /** Paths that come with each device. */
  readonly with?: PathEntry | readonly PathEntry[];
  /** Where the container sees it: a path, or a path for each entry as in `nodes`. */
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

/** A device that a {@linkcode ResourceConfig} selects, ready for `serve`. */
export interface DiscoveredDevice extends Device {
  /** False if it cannot be used, or has gone. */
  readonly healthy: boolean;
  /** Why it is not healthy. */
  readonly reason?: string;
  /** Its NUMA node, unless it or another device of the resource has none. */
  readonly numa: readonly number[];
  /** Its nodes, by their present paths on the host. */
  readonly nodes: readonly Required<DeviceNode>[];
  /**
   * Its values for its kind's selector keys, such as `vendor` and `serial`, or `path` for a path.
   * `sysfs` is its directory there.
   */
  readonly attributes: Readonly<Record<string, string>>;
}

/** The host, as a scan reads it. Paths are the host's own, and links are followed inside the root. */
export interface HostView {
  /** The devices of one resource that are there now. It throws if their place cannot be read. */
  devices(resource: ResourceConfig): readonly DiscoveredDevice[];
  /** The paths that a glob with `*`, `?` and `[a-z]` matches, sorted. */
  glob(pattern: string): string[];
  /** A file's text, trimmed. Undefined if it is missing or cannot be read, as during an unplug. */
  read(path: string): string | undefined;
  /** The path with its links resolved, or undefined if it leads nowhere. */
  resolve(path: string): string | undefined;
  /** The device node that `path` leads to, if it leads to one. */
  node(path: string): NodeEntry | undefined;
  /** The paths of the nodes at or below a device in sysfs. There are none until all have appeared. */
  nodesBelow(directory: string): string[];
  /** The NUMA node of a device in sysfs or of a node, as `Device.numa` takes it. */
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
  /** Defaults to the real file system. */
  readonly fs?: FileReader;
  /** Where the host's /dev and /sys are mounted. Defaults to "/". */
  readonly root?: string;
  /** Errors the stream with its reason, and lets go of every watch. So does cancelling the stream. */
  readonly signal?: AbortSignal;
  /** How often to read again what a scan read in sysfs, apart from selectors. Defaults to 1 s. */
  readonly pollMs?: number;
  /** Is told each miss once, for as long as it lasts. */
  readonly onMiss?: (miss: DiscoveryMiss) => void;
  /** Defaults to real time. */
  readonly clock?: Clock;
}
