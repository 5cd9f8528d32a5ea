import type { Mount } from "../core/device.ts";

// What every config format is translated into. Hex IDs and addresses are in lower case, in full.

/** One resource, as plain data. The ledger stores it, so a change of shape needs a migration. */
export interface ResourceSpec {
  /** The full name, as `domain/name`. */
  readonly name: string;
  readonly policy: Policy;
  readonly source: Source;
  readonly mounts?: readonly Mount[];
  readonly env?: Readonly<Record<string, string>>;
  /** If set, the kubelet is advised to take one container's shares from many devices, or few. */
  readonly sharing?: "spread" | "pack" | undefined;
  readonly cdi?: CdiMode | undefined;
  readonly ownership?: Ownership | undefined;
}

/** What a config format decides for its resources, so that nothing later has to know the format. */
export interface Policy {
  /** The format's name, for people. */
  readonly format: string;
  /** Whether an ID is the hardware's name, or generic-device-plugin's hash of it. */
  readonly ids: "name" | "sha1";
  /** Whether the resource yields to earlier ones and to pods, and keeps held IDs on their hardware. */
  readonly guarded: boolean;
  /** Whether each container start is checked against the ledger. */
  readonly startCheck: boolean;
  /** Whether containers get the resource's own `NODEPLUG_` variable. */
  readonly ownVariable: boolean;
  /** Whether the resource also has generic-device-plugin's metrics. */
  readonly genericMetrics?: true;
}

/** Whether a CDI name replaces the device nodes in an Allocate response, or comes beside them. */
export type CdiMode = "only" | "also";

/** Who owns a node in the container, and its mode. What is not given is copied from the host. */
export interface Ownership {
  readonly uid?: number;
  readonly gid?: number;
  readonly mode?: number;
}

export type Source = PathSource | UsbSource | VfioSource | MdevSource | GroupsSource;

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
  readonly count: number;
}

/** The kinds of node of a USB device that can be given a container path. */
export const NODE_KINDS = ["bus", "tty", "video", "hidraw", "sound", "input", "block"] as const;
export type NodeKind = typeof NODE_KINDS[number];

export type UsbSelector = {
  readonly [Key in "vendor" | "product" | "serial" | "port"]?: string | undefined;
};

export interface UsbSource {
  readonly kind: "usb";
  readonly selectors: readonly UsbSelector[];
  readonly identity?: "serial" | "port" | undefined;
  readonly containerPaths: { readonly [Kind in NodeKind]?: string | undefined };
  readonly permissions: string;
  readonly count: number;
}

export type PciSelector = {
  readonly [Key in "vendor" | "device" | "class" | "address" | "physfn"]?: string | undefined;
};

export interface VfioSource {
  readonly kind: "vfio";
  readonly selectors: readonly PciSelector[];
  readonly identity: "address" | "group";
  readonly allowNoIommu: boolean;
  readonly permissions: string;
}

export interface MdevSource {
  readonly kind: "mdev";
  readonly types: readonly string[];
  readonly permissions: string;
}

/** generic-device-plugin's groups. */
export interface GroupsSource {
  readonly kind: "groups";
  readonly groups: readonly Group[];
}

export interface Group {
  readonly count: number;
  readonly paths: readonly GroupPath[];
  readonly usb: readonly UsbSelector[];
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
