import type { NodeEntry } from "./file_system.ts";

/** A real device node, with every link in its path resolved. */
export interface HostNode {
  readonly path: string;
  readonly entry: NodeEntry;
}

/** A number that is equal for two nodes when they lead to one device. */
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

/** Reads a `dev_t`, which has 12 bits of major number with the 20 of minor on either side of them. */
export function unpackDevice(device: number): Pick<NodeEntry, "major" | "minor"> {
  return { major: device >>> 8 & 0xfff, minor: device & 0xff | device >>> 12 & 0xfff00 };
}

/** The reverse of {@linkcode unpackDevice}. */
export function packDevice({ major, minor }: Pick<NodeEntry, "major" | "minor">): number {
  return ((minor & 0xfff00) << 12 | major << 8 | minor & 0xff) >>> 0;
}
