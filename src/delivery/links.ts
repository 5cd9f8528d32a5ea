import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import type { Binding } from "../model/binding.ts";
import { responsesOf } from "../model/entry.ts";
import type { Layout } from "./layout.ts";

/** A link to an empty directory delivers nothing, and does not fail the container's start. */
const NOTHING = "../empty";

/**
 * The links of a grant, each with where it should lead or undefined if it should be absent. A runtime
 * follows a link at each start, so an old response finds a replugged device and waits for a missing one.
 */
export function linksOf(
  { entry, hardware }: Binding,
  layout: Layout,
): Map<string, string | undefined> {
  const links = new Map<string, string | undefined>();
  for (const { cdi, paths } of responsesOf(entry)) {
    for (const { role, link = role, required } of cdi === "only" ? [] : paths) {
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
export function setLink(fs: FileSystem, path: string, target: string, layout: Layout): void {
  const empty = join(layout.directory, "empty");
  if (target === NOTHING && fs.entry(empty) === undefined) {
    fs.link(join(empty, "x"), "x"); // The port makes a directory only as a parent.
    fs.remove(join(empty, "x"));
  }
  const entry = fs.entry(path);
  if (entry?.type !== "symlink" || entry.target !== target) fs.link(path, target);
}
