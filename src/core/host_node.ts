// Device files on the host, and their major and minor numbers. "Node" in these names is Linux's
// device node, and not a Kubernetes node.

import type { NodeEntry } from "./file_system.ts";

/** A device file, with every link in its path resolved. */
export interface HostNode {
  readonly path: string;
  readonly entry: NodeEntry;
}

/**
 * Packs a device file's type, major and minor into one number. Two files open the same device
 * exactly when theirs are equal. A block device's is negative.
 */
export function nodeNumber(
  { type, major, minor }: Pick<NodeEntry, "type" | "major" | "minor">,
): number {
  const number = major * 2 ** 20 + minor;
  return type === "char" ? number : -1 - number;
}

/** Whether a number from {@linkcode nodeNumber} is a block device's. */
export function isBlock(number: number): boolean {
  return number < 0;
}

/**
 * Takes a `dev_t` apart. From the lowest bit up, it has 8 bits of the minor number, the 12 of the
 * major, and the other 12 of the minor.
 */
export function unpackDevice(device: number): Pick<NodeEntry, "major" | "minor"> {
  return { major: device >>> 8 & 0xfff, minor: device & 0xff | device >>> 12 & 0xfff00 };
}

/** The reverse of {@linkcode unpackDevice}. */
export function packDevice({ major, minor }: Pick<NodeEntry, "major" | "minor">): number {
  return ((minor & 0xfff00) << 12 | major << 8 | minor & 0xff) >>> 0;
}
