// A spec is what the config asks of one resource. Every config format is translated into these
// types. Hex IDs and addresses are in lower case, and in full.

import type { Mount } from "../core/device.ts";

/** One resource, as plain data. The ledger stores it, so a change of shape needs a migration. */
export interface ResourceSpec {
  /** The full name, as `domain/name`. */
  readonly name: string;
  readonly policy: Policy;
  readonly source: Source;
  /** Paths that come with each device, and that all of them share. */
  readonly with?: readonly PathSpec[] | undefined;
  readonly mounts?: readonly Mount[];
  readonly env?: Readonly<Record<string, string>>;
  /** If set, the kubelet is advised to take one container's shares from many devices, or few. */
  readonly sharing?: "spread" | "pack" | undefined;
  readonly cdi?: CdiMode | undefined;
  readonly ownership?: Ownership | undefined;
  /** Whether a replug is carried into running containers. */
  readonly follow?: true | undefined;
  /** Whether new pods also get udev's names, links and data for its devices. */
  readonly udev?: true | undefined;
  /** The DRA driver that serves it, in place of a device plugin. */
  readonly dra?: string | undefined;
  /**
   * Set for a resource that goes through CDI alone, if it has only device files such as /dev/fuse,
   * whose paths cannot come to mean other hardware.
   */
  readonly fixed?: true | undefined;
  /**
   * Set if it goes through CDI alone by default, as on CRI-O, and not because the config asks. Its
   * device files then stay at the container paths that they were granted at.
   */
  readonly keepsPaths?: true | undefined;
  /** How long a pod's device may be away before the pod is removed. */
  readonly evictAfterMs?: number | undefined;
  /** Set if a program has code for it. */
  readonly hooks?: HookSpec | undefined;
}

/** What an instance has to know of a resource's hooks, even one that lacks the program's code. */
export interface HookSpec {
  /** The resource's key in the program's config, which `--domain` does not change. */
  readonly key: string;
  readonly release?: true | undefined;
}

/** What a config format decides for its resources, so that nothing later has to know the format. */
export interface Policy {
  /** The format's name, for people. */
  readonly format: string;
  /**
   * Whether an ID is made from the hardware's name, is generic-device-plugin's hash of that, is a
   * share's number, or is the very name that a program has given its device.
   */
  readonly ids: "name" | "sha1" | "number" | "given";
  /**
   * Whether nodeplug's promises hold for it, as they do in its own format and not in another
   * plugin's. A guarded resource yields a device to earlier resources and to the pods that have it,
   * and a held ID stays with its hardware through a replug.
   */
  readonly guarded: boolean;
  /**
   * Whether the kubelet calls PreStartContainer, so that each start is checked against the ledger.
   */
  readonly startCheck: boolean;
  /** Whether containers get the resource's own `NODEPLUG_` variable. */
  readonly ownVariable: boolean;
  /** Whether the resource also has generic-device-plugin's metrics. */
  readonly genericMetrics?: true;
}

/** Whether a CDI name replaces the device files in an Allocate response, or comes beside them. */
export type CdiMode = "only" | "also";

/**
 * Who owns a device file in the container, and its mode. What is not given is copied from the host.
 */
export interface Ownership {
  readonly uid?: number;
  readonly gid?: number;
  readonly mode?: number;
}

export type Source =
  | PathSource
  | UsbSource
  | HubSource
  | PciSource
  | SysfsSource
  | VfioSource
  | MdevSource
  | GroupsSource
  | EntrySource
  | DevicesSource;

/** The devices that a program lists itself. */
export interface DevicesSource {
  readonly kind: "devices";
  /** Which of the program's lists it is. */
  readonly list: string;
}

/**
 * Whatever is at one path that one of smarter-device-manager's patterns has matched. A count of 0
 * offers nothing.
 */
export interface EntrySource {
  readonly kind: "entry";
  readonly path: string;
  readonly count: number;
}

/** A glob, and how what it matches is delivered. */
export interface PathSpec {
  readonly pattern: string;
  /** May hold `{name}`, `{target}` and `{index}`, or end in a slash. */
  readonly containerPath?: string | undefined;
  readonly permissions: string;
  readonly optional?: boolean | undefined;
}

export interface PathSource {
  readonly kind: "path" | "bundle";
  readonly paths: readonly PathSpec[];
  /** Globs for what is left out, with whatever they lead to. */
  readonly exclude?: readonly string[] | undefined;
  readonly count: number;
  /** Whether its devices carry their NUMA node. */
  readonly numa?: true;
}

/** Globs by key. A device matches if, for every key, one of its values meets one of the globs. */
export type Selector<Key extends string> = { readonly [K in Key]?: readonly string[] | undefined };

export type UsbKey = "vendor" | "product" | "serial" | "port" | "interface" | "name";
export type PciKey = "vendor" | "device" | "class" | "address" | "physfn" | "driver" | "netdev";
export type SysfsKey = "subsystem" | "name" | "driver" | `attributes/${string}`;
export type MdevKey = "type" | "uuid";

/** The devices that match any of `selectors` and none of `exclude`. */
export interface Selection<Key extends string> {
  readonly selectors: readonly Selector<Key>[];
  readonly exclude?: readonly Selector<Key>[] | undefined;
}

/** Which of a device's files a container gets, and where. Each goes by its kind, role or name. */
export interface NodeChoice {
  /** Undefined stands for all of them. */
  readonly nodes?: readonly string[] | undefined;
  readonly containerPaths: Readonly<Record<string, string>>;
  readonly permissions: string;
  readonly count: number;
}

export interface UsbSource extends Selection<UsbKey>, NodeChoice {
  readonly kind: "usb";
  readonly identity?: "serial" | "port" | undefined;
}

export interface HubSource extends Omit<UsbSource, "kind"> {
  readonly kind: "hub";
}

export interface PciSource extends Selection<PciKey>, NodeChoice {
  readonly kind: "pci";
}

export interface SysfsSource extends Selection<SysfsKey>, NodeChoice {
  readonly kind: "sysfs";
}

/** How a container reaches a VFIO device. */
export interface VfioChoice {
  /** Undefined stands for the group's device file, or for iommufd if the group has none. */
  readonly nodes?: readonly ("group" | "iommufd")[] | undefined;
  readonly permissions: string;
}

export interface VfioSource extends Selection<PciKey>, VfioChoice {
  readonly kind: "vfio";
  readonly identity: "address" | "group";
  readonly allowNoIommu: boolean;
}

export interface MdevSource extends Selection<MdevKey>, VfioChoice {
  readonly kind: "mdev";
}

/** generic-device-plugin's groups. */
export interface GroupsSource {
  readonly kind: "groups";
  readonly groups: readonly Group[];
}

export interface Group {
  readonly count: number;
  readonly paths: readonly GroupPath[];
  readonly usb: readonly Selector<UsbKey>[];
}

export interface GroupPath {
  readonly pattern: string;
  readonly mountPath: string;
  /** "none" stands for a type that generic-device-plugin counts but does not attach. */
  readonly type: "device" | "mount" | "none";
  readonly permissions: string;
  readonly readOnly: boolean;
  readonly limit: number;
  readonly optional: boolean;
}

/** The name of the environment variable that tells a container about its devices of a resource. */
export function ownVariable(resource: string): string {
  return `NODEPLUG_${resource.toUpperCase().replace(/\W/g, "_")}`;
}
