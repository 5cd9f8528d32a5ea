// The kind behind smarter-device-manager's format, in which each entry of /dev that a pattern
// matches is a resource of its own. As under that plugin, the entry need not be a device file.

import { basename, dirname } from "../core/paths.ts";
import type { Host } from "../host/host.ts";
import { isDeviceDirectory } from "../host/walk.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { EntrySource } from "../model/spec.ts";
import { atPath } from "./device_path.ts";
import type { Kind } from "./kind.ts";
import { findByPaths } from "./granted_paths.ts";

/** Whatever is at one path is the one device, even a plain file or a link that leads nowhere. */
export const entry: Kind<EntrySource> = {
  scan(host, { path, count }) {
    const hardware = count > 0 ? hardwareAt(host, path, count) : undefined;
    if (hardware) return { hardware: [hardware], misses: [] };
    const reason = count > 0 ? "it is gone" : "the last rule that matches it has no count";
    return { hardware: [], misses: [{ subject: path, reason }] };
  },

  find(host, { path, count }, granted) {
    const { name } = granted;
    const hardware = hardwareAt(host, name, count);
    return findByPaths(host, granted, { hardware, wanted: [name], selected: name === path });
  },
};

function hardwareAt(host: Host, path: string, count: number): Hardware | undefined {
  const { tree } = host;
  const parent = tree.resolve(dirname(path));
  if (parent?.entry.type !== "dir" || !tree.directory(parent.path).child(basename(path))) {
    return undefined;
  }
  return { name: path, count, paths: [devicePath(host, path)] };
}

/**
 * A directory such as /dev/shm, or one that a link leads out to, is too large to search for device
 * files.
 */
function devicePath(host: Host, path: string): DevicePath {
  const found = host.tree.resolve(path);
  if (found?.entry.type !== "dir" || isDeviceDirectory(found.path)) return atPath(host, path);
  return { path, target: found.path, nodes: [], containerPath: path, permissions: "rw" };
}
