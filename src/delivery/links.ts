// The links that an Allocate response names in place of device files. The kubelet replays the
// response at every restart, and the runtime follows each link anew. So when a stick comes back as
// ttyUSB1, pointing its link there is enough for the container to get it.

import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import type { Binding } from "../model/binding.ts";
import { responsesOf } from "../model/entry.ts";
import { makeDirectory, setLink } from "./files.ts";
import type { Layout } from "./layout.ts";

/**
 * Where a link leads while its device is there and only an optional file has gone, as when libusb
 * detaches a driver. A runtime gives a container every device file in a directory, so an empty one
 * gives nothing.
 */
const NOTHING = "../empty";

/**
 * The links of a grant by their paths, each with where it should lead. That is undefined for a link
 * that should be absent, so that the container's start fails until its device is back.
 */
export function linksOf(
  { entry, hardware }: Binding,
  layout: Layout,
): Map<string, string | undefined> {
  const links = new Map<string, string | undefined>();
  for (const { cdi, paths } of responsesOf(entry)) {
    for (const { path, role, link = role, required, optional } of cdi === "only" ? [] : paths) {
      if (optional) {
        // While all the hardware is away, the start check refuses. The link is kept then, because
        // release 0.2.0 would not make it again after a rollback.
        const isLeftOut = hardware?.paths.every((now) => now.path !== path);
        links.set(layout.optionalLink(entry.name, path), isLeftOut ? NOTHING : path);
      }
      if (link === undefined) continue;
      const target = hardware?.paths.find((path) => path.role === role)?.target;
      links.set(
        layout.link(entry.name, link),
        target ?? (hardware && !required ? NOTHING : undefined),
      );
    }
  }
  return links;
}

/** Makes a link lead to `target`, unless it does already. */
export function pointLink(fs: FileSystem, path: string, target: string, layout: Layout): void {
  if (target === NOTHING) makeDirectory(fs, join(layout.directory, "empty"));
  setLink(fs, path, target);
}
