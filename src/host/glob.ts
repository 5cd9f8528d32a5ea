import { isNode } from "../core/file_system.ts";
import { parseGlob } from "../core/glob.ts";
import type { HostNode } from "../core/host_node.ts";
import { basename, join } from "../core/paths.ts";
import { MAX_HARDWARE } from "../core/protocol.ts";
import type { Resolved } from "./directory.ts";
import type { HostTree } from "./tree.ts";

/** How far below a directory device its nodes are looked for. */
const MAX_DEPTH = 4;

/** A path that a glob matched, and where it leads. A dangling link leads nowhere. */
export interface Match {
  readonly path: string;
  readonly found: Resolved | undefined;
}

/** The paths that a normalized, absolute glob matches, sorted. It stops just past the limit. */
export function expand(tree: HostTree, pattern: string): Match[] {
  let matches: Match[] = [{ path: "/", found: tree.resolve("/") }], sorted = true;
  for (const step of parseGlob(pattern)) {
    const parents = matches;
    sorted &&= parents.length === 1;
    matches = [];
    for (const { path, found } of parents) {
      const room = MAX_HARDWARE + 1 - matches.length;
      if (found?.entry.type !== "dir" || room <= 0) continue;
      const directory = tree.directory(found.path), direct = path === found.path;
      const children = typeof step === "string"
        ? [directory.child(step)]
        : directory.children(step, room);
      for (const child of children) {
        if (child === undefined) continue;
        const { entry } = child;
        matches.push({
          path: direct ? child.path : join(path, basename(child.path)),
          found: entry.type === "symlink" ? tree.resolve(entry.target, found.path) : child,
        });
      }
    }
  }
  return sorted ? matches : matches.sort((a, b) => a.path < b.path ? -1 : 1);
}

/** The nodes that a container runtime makes of a path. It skips links inside a directory. */
export function nodesAt(tree: HostTree, found: Resolved, depth = 0): HostNode[] {
  if (isNode(found.entry)) return [found as HostNode];
  if (found.entry.type !== "dir" || depth === MAX_DEPTH) return [];
  return tree.directory(found.path).children(() => true)
    .flatMap((child) => nodesAt(tree, child, depth + 1));
}
