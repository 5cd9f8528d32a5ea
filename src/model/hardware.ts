import type { Mount } from "../core/device.ts";
import type { NodeEntry } from "../core/file_system.ts";

// What discovery finds and delivery hands over. Paths are the host's, without the host root.

/** A real device node, with every link resolved. */
export interface HostNode {
  readonly path: string;
  readonly entry: NodeEntry;
}

/** One path of a piece of hardware: a node, a link to one or a directory of them. */
export interface DevicePath {
  /** The path as it was matched. */
  readonly path: string;
  /** The path with its links resolved. */
  readonly target: string;
  /** The nodes at or under `target`. */
  readonly leaves: readonly HostNode[];
  readonly containerPath: string;
  /** Whether `{index}` in the container path is to be counted up within a container. */
  readonly indexed?: boolean;
  readonly permissions: string;
  /** Its place in the hardware, such as "if0-tty0". If set, it is delivered through a link. */
  readonly role?: string;
}

/** One piece of hardware, which may be shared under several device IDs. */
export interface Hardware {
  /** What names it, before escaping and cutting. Unique within a resource. */
  readonly identity: string;
  /** How many containers may hold it at once. */
  readonly count: number;
  /** Set if its shares carry on from another's, in place of being numbered from 0. */
  readonly continues?: { readonly identity: string; readonly slot: number };
  readonly parts: readonly DevicePath[];
  readonly mounts?: readonly Mount[];
  /** Why it is unhealthy. */
  readonly problem?: string;
  readonly numa?: number;
  /** A name for people. */
  readonly label?: string;
  /** What the resource's own variable tells a container about it. */
  readonly attributes?: Readonly<Record<string, string | readonly string[]>>;
  /** Values for the variables that other software reads, by prefix, such as `PCI_RESOURCE`. */
  readonly variables?: Readonly<Record<string, string>>;
}

/** Hardware under one of its device IDs. */
export interface Share {
  readonly id: string;
  readonly hardware: Hardware;
}

/** A container that the kubelet has given a device. */
export interface Holder {
  readonly resource: string;
  readonly id: string;
  readonly namespace: string;
  readonly pod: string;
  readonly container: string;
}
