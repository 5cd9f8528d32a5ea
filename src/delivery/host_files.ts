// Reads a device file straight from the host, and not from the inventory's snapshot. udev sets a
// new file's owner and mode a moment after the kernel has made it, and no event need tell of that,
// so the snapshot may still have the old ones.

import { attempt } from "../core/errors.ts";
import { type FileReader, isNode } from "../core/file_system.ts";
import type { HostNode } from "../core/host_node.ts";
import { asPrefix } from "../core/paths.ts";

/** Where the host's files are read. */
export interface HostFiles {
  readonly fs: FileReader;
  readonly hostRoot: string;
}

/** A device file as it is now, or undefined if it has been removed or made anew. */
export function reread(
  { path, entry }: HostNode,
  { fs, hostRoot }: HostFiles,
): HostNode | undefined {
  const now = attempt(() => fs.entry(asPrefix(hostRoot) + path));
  return isNode(now) && now.stamp === entry.stamp ? { path, entry: now } : undefined;
}
