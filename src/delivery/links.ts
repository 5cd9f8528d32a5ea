import type { FileSystem } from "../core/file_system.ts";
import type { Hardware } from "../model/hardware.ts";
import { join } from "../core/paths.ts";
import type { Layout } from "./layout.ts";

/**
 * Makes the resource's links lead to `hardware` and nowhere else. A runtime follows a link each
 * time it starts a container, so an old answer finds a replugged device, and waits for one that is
 * away.
 */
export function syncLinks(fs: FileSystem, layout: Layout, hardware: readonly Hardware[]): void {
  const wanted = new Map<string, string>();
  for (const { identity, parts } of hardware) {
    for (const { role, target } of parts) {
      if (role !== undefined) wanted.set(layout.linkName(identity, role), target);
    }
  }
  for (const name of fs.list(layout.links)) {
    if (!wanted.has(name)) fs.remove(join(layout.links, name));
  }
  for (const [name, target] of wanted) {
    const path = join(layout.links, name), entry = fs.entry(path);
    if (entry?.type !== "symlink" || entry.target !== target) fs.link(path, target);
  }
}
