import { isNode } from "../core/file_system.ts";
import { parseGlob } from "../core/glob.ts";
import type { HostNode } from "../model/hardware.ts";
import { join } from "../core/paths.ts";
import type { HostTree, Resolved } from "./tree.ts";

/** How far below a directory device its nodes are looked for. */
const MAX_DEPTH = 4;

/** A path that a glob matched, and where it leads. A dangling link leads nowhere. */
export interface Match {
  readonly path: string;
  readonly found: Resolved | undefined;
}

/** The paths that a normalized, absolute glob matches, sorted. */
export function expand(tree: HostTree, pattern: string): Match[] {
  let matches: Match[] = [{ path: "/", found: tree.resolve("/") }];
  for (const step of parseGlob(pattern)) {
    const parents = matches;
    matches = [];
    for (const { path, found } of parents) {
      if (found?.entry.type !== "dir") continue;
      for (const name of typeof step === "string" ? [step] : tree.names(found.path).filter(step)) {
        const child = tree.child(found.path, name);
        if (child === undefined) continue;
        matches.push({
          path: path === found.path ? child.path : join(path, name),
          found: child.entry.type === "symlink" ? tree.resolve(name, found.path) : child,
        });
      }
    }
  }
  return matches.sort((a, b) => a.path < b.path ? -1 : 1);
}

/** The nodes that a container runtime makes of a path. It skips links inside a directory. */
export function leavesOf(tree: HostTree, found: Resolved, depth = 0): HostNode[] {
  if (isNode(found.entry)) return [found as HostNode];
  if (found.entry.type !== "dir" || depth === MAX_DEPTH) return [];
  return tree.names(found.path).flatMap((name) => {
    const child = tree.child(found.path, name);
    return child ? leavesOf(tree, child, depth + 1) : [];
  });
}

/** The miss's reason when a glob matches nothing. */
export function nothingAt(pattern: string): string {
  return /[*?[]/.test(pattern) ? "nothing matches this pattern" : "it does not exist";
}
