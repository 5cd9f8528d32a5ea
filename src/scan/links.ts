// Finds udev's links by looking in /dev. udev's own data would name them too, but the chart's pod
// has none of it until a config asks for it, and scan runs before there is a config.

import { attempt } from "../core/errors.ts";
import { expand } from "../host/glob.ts";
import type { Host } from "../host/host.ts";

/** For each device file, the links that match some globs and lead to it, in the globs' order. */
export function linksByNode({ tree }: Host, globs: readonly string[]): Map<string, string[]> {
  const links = new Map<string, string[]>();
  for (const { path, found } of globs.flatMap((glob) => attempt(() => expand(tree, glob)) ?? [])) {
    if (found) links.set(found.path, [...links.get(found.path) ?? [], path]);
  }
  return links;
}
