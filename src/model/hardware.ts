import type { Mount } from "../core/device.ts";
import type { HostNode } from "../core/host_node.ts";

// What the kinds find and delivery hands over. Paths are the host's, without the host root.

/** One path of a piece of hardware: a node, a link to one or a directory of them. */
export interface DevicePath {
  /** The path as it was matched. */
  readonly path: string;
  /** The path with its links resolved. */
  readonly target: string;
  /** The nodes at or under `target`. */
  readonly nodes: readonly HostNode[];
  /** The numbers of other nodes that these give access to, such as a disk's partitions. */
  readonly covers?: readonly number[];
  readonly containerPath: string;
  /** Whether `{index}` in the container path is to be counted up within a container. */
  readonly indexed?: boolean;
  readonly permissions: string;
  /** What sort of node it is, such as "tty". */
  readonly kind?: string;
  /** Its place in the hardware, such as "if0-tty0". If set, it is delivered through a link. */
  readonly role?: string;
  /** Whether the config names this role, so that a container must not start without it. */
  readonly required?: boolean;
  /** Whether programs look for it by the host's present path, as libusb does for a bus node. */
  readonly moves?: boolean;
  /** Whether the config has dropped it, so that it is only for the shares that were granted it. */
  readonly retained?: boolean;
  /** Whether it comes with every device of the resource, and so is not this one's own. */
  readonly shared?: boolean;
}

/** One piece of hardware, which may be shared under several device IDs. */
export interface Hardware {
  /** What its IDs, links and CDI names are made from. Unique within a resource. */
  readonly name: string;
  /** How many containers may hold it at once. */
  readonly count: number;
  /** Set if its shares carry on from another's, in place of being numbered from 0. */
  readonly continues?: { readonly name: string; readonly share: number } | undefined;
  readonly paths: readonly DevicePath[];
  /** Numbers that stand for what it gives access to beyond its paths, such as a whole PCI function. */
  readonly covers?: readonly number[] | undefined;
  readonly mounts?: readonly Mount[];
  /** Why it is unhealthy. */
  readonly problem?: string | undefined;
  readonly numa?: number | undefined;
  /** A name for people. */
  readonly label?: string;
  /** What it can be known by, as far as finding it has shown. */
  readonly keys?: Keys;
  /** What the resource's own variable tells a container about it. */
  readonly attributes?: Readonly<Record<string, string | readonly string[] | undefined>>;
  readonly traits?: Traits;
  /** A node that goes at an unplug and does not come back at a replug, such as a USB bus node. */
  readonly witness?: string;
  /** Values for the variables that other software reads, by prefix, such as `PCI_RESOURCE`. */
  readonly variables?: Readonly<Record<string, string>>;
}

/** A device's values for its kind's selector keys, and as `sysfs` its directory there. */
export type Traits = Readonly<Record<string, string | undefined>>;

/** The ways to know one physical device again after a replug or a reboot. */
export interface Keys {
  /** The host path that it was granted by. */
  readonly path?: string | undefined;
  readonly serial?: string | undefined;
  readonly wwid?: string | undefined;
  /** Its vendor and product IDs, or a disk's model. */
  readonly model?: string | undefined;
  /** Its USB port. */
  readonly port?: string | undefined;
  /** Its PCI address, or a mediated device's UUID. */
  readonly address?: string | undefined;
  /** Where it is in sysfs, or below its USB device, without the numbers that can change. */
  readonly place?: string | undefined;
  /** How many siblings there are at each numbered step of its place. */
  readonly siblings?: string | undefined;
  /** Where to look for it: "hub", a subsystem, or its node's type and major number, as "char/226". */
  readonly family?: string | undefined;
  /** Whether the config takes whatever matches in the port for this device. */
  readonly byPort?: true | undefined;
  /** Whether a second device has shown the same serial. */
  readonly cloned?: true | undefined;
}

/** Something that a resource nearly matched, or matched and held back. */
export interface Miss {
  readonly subject: string;
  readonly reason: string;
  /** The name that it would have as hardware, if that is known and is not the subject. */
  readonly name?: string | undefined;
  /** Whether it is only a hint, or will pass in a moment, so that the log can do without it. */
  readonly minor?: boolean | undefined;
  /** Whether it could not be read, and so may be any device. */
  readonly unsure?: true;
}
