import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { HostTree } from "../host/tree.ts";
import { expand, leavesOf, nothingAt } from "../host/glob.ts";
import { toPart } from "./device_path.ts";
import type { Miss, Scanner } from "./kind.ts";
import type { PathSource, PathSpec } from "../model/spec.ts";

/** Each match is one device, named by its path. */
export function pathScanner({ paths, count }: PathSource): Scanner {
  let known = new Map<string, Hardware>();
  return ({ tree }) => {
    const misses: Miss[] = [], found = new Map<string, Hardware>();
    for (const spec of paths) {
      for (const part of findParts(tree, spec, misses)) {
        if (found.has(part.path)) continue;
        // What has not changed stays the same object, which spares every later step its work.
        const before = known.get(part.path);
        const kept = before?.parts[0] && sameNodes(before.parts[0], part);
        found.set(part.path, kept ? before : { identity: part.path, count, parts: [part] });
      }
    }
    known = found;
    return { hardware: [...found.values()], misses };
  };
}

function sameNodes(a: DevicePath, b: DevicePath): boolean {
  return a.target === b.target && a.leaves.length === b.leaves.length &&
    a.leaves.every(({ entry }, i) => entry === b.leaves[i]?.entry);
}

/** What a glob matches that a container can be given. The rest goes to `misses`. */
export function findParts(tree: HostTree, spec: PathSpec, misses: Miss[]): DevicePath[] {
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
