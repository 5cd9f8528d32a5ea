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
