import type { Part } from "../core/hardware.ts";
import type { HostTree } from "./host_tree.ts";
import { expand, leavesOf, nothingAt } from "./matches.ts";
import { toPart } from "./parts.ts";
import type { Miss, Scanner } from "./scan.ts";
import type { PathSource, PathSpec } from "./spec.ts";

/** Each match is one device, named by its path. */
export function pathScanner({ paths, count }: PathSource): Scanner {
  return ({ tree }) => {
    const misses: Miss[] = [];
    const parts = new Map<string, Part>();
    for (const spec of paths) {
      for (const part of findParts(tree, spec, misses)) {
        if (!parts.has(part.path)) parts.set(part.path, part);
      }
    }
    const hardware = [...parts.values()].map((part) => (
      { identity: part.path, count, parts: [part] }
    ));
    return { hardware, misses };
  };
}

/** What a glob matches that a container can be given. The rest goes to `misses`. */
export function findParts(tree: HostTree, spec: PathSpec, misses: Miss[]): Part[] {
  const matches = expand(tree, spec.pattern);
  if (matches.length === 0) misses.push({ subject: spec.pattern, reason: nothingAt(spec.pattern) });
  const parts = [];
  for (const { path, found } of matches) {
    const leaves = found ? leavesOf(tree, found) : [];
    if (found && leaves.length > 0) {
      parts.push(toPart({ path, target: found.path, leaves }, spec));
      continue;
    }
    const reason = found === undefined
      ? "it is a link that leads nowhere"
      : found.entry.type === "dir"
      ? `it holds no device nodes, and runtimes skip links in a directory; try ${path}/*`
      : "it is not a device node; list it under mounts instead";
    misses.push({ subject: path, reason });
  }
  return parts;
}
