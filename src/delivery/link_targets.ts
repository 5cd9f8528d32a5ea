// Reads a grant's links back. They are a second record of where its hardware is, which is needed
// only when the ledger's own record has been damaged.

import { attempt } from "../core/errors.ts";
import type { FileReader } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import { Layout, type Places } from "./layout.ts";

/** The host paths that the links of a resource's hardware lead to. */
export function linkTargets(
  resource: string,
  hardware: string,
  options: Places & { readonly fs: FileReader },
): string[] {
  const { fs } = options;
  const layout = Layout.of(resource, options);
  const links = attempt(() => fs.list(layout.links)) ?? [];
  return links.map((name) => join(layout.links, name))
    .filter((path) => path.startsWith(layout.link(hardware, "")))
    .flatMap((path) => {
      const entry = attempt(() => fs.entry(path));
      // The link of a device file that has gone with its driver leads to a folder beside it.
      return entry?.type === "symlink" && entry.target.startsWith("/") ? entry.target : [];
    });
}
