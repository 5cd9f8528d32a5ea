// Matches globs against the host's tree, one step of the path at a time. The scan that asks is
// woken when a path later comes to match, or stops matching.

import { isNode } from "../core/file_system.ts";
import { type GlobStep, parseGlob } from "../core/glob.ts";
import type { HostNode } from "../core/host_node.ts";
import { join } from "../core/paths.ts";
import { MAX_HARDWARE } from "../core/protocol.ts";
import type { Resolved } from "./directory.ts";
import type { HostTree } from "./tree.ts";

/**
 * When a whole directory such as /dev/snd is one device, how deep its device files are looked for.
 */
const MAX_DEPTH = 4;

/** A path that a glob matched, and where it leads. A dangling link leads nowhere. */
export interface Match {
  readonly path: string;
  readonly found: Resolved | undefined;
}

/** A directory that a glob has led to, and the names in it that the glob's next step may match. */
interface Candidates {
  /** Its path as it was matched, and with its links resolved. */
  readonly path: string;
  readonly target: string;
  readonly names: readonly string[];
  /** The match that one of the names is, if it is one. */
  match(name: string): Match | undefined;
}

/**
 * The paths that a normalized, absolute glob matches, sorted. It stops just past `MAX_HARDWARE`.
 */
export function expand(tree: HostTree, pattern: string): Match[] {
  const all = candidatesFor(tree, pattern);
  const matches = matchesAmong(all);
  return all.length > 1 ? matches.sort((a, b) => a.path < b.path ? -1 : 1) : matches;
}

/**
 * Follows a glob up to its last step, and leaves the names there for the caller to match, which it
 * may do in parts. It gives at most one name more than `MAX_HARDWARE`, so that an excess can be
 * reported.
 */
export function candidatesFor(tree: HostTree, pattern: string): Candidates[] {
  const match = (): Match => ({ path: "/", found: tree.resolve("/") });
  let all: Candidates[] = [{ path: "", target: "", names: [""], match }];
  for (const step of parseGlob(pattern)) {
    const directories = matchesAmong(all).filter(({ found }) => found?.entry.type === "dir");
    let room = MAX_HARDWARE + 1;
    all = directories.flatMap(({ path, found }) => {
      if (room <= 0) return [];
      const candidates = candidatesIn(tree, { path, target: (found as Resolved).path }, step);
      if (directories.length === 1 && candidates.names.length <= room) return candidates;
      // Only the names that match may use up the room.
      const matching = typeof step === "string" ? candidates.names : candidates.names.filter(step);
      const names = matching.slice(0, room);
      room -= names.length;
      return { ...candidates, names };
    });
  }
  return all;
}

function candidatesIn(
  tree: HostTree,
  { path, target }: Pick<Candidates, "path" | "target">,
  step: GlobStep,
): Candidates {
  const directory = tree.directory(target);
  const isPlain = typeof step === "string";
  return {
    path,
    target,
    names: isPlain ? [step] : directory.candidates(step),
    match(name) {
      const child = isPlain || step(name) ? directory.child(name) : undefined;
      return child && {
        path: path === target ? child.path : join(path, name),
        found: child.entry.type === "symlink" ? tree.resolve(child.entry.target, target) : child,
      };
    },
  };
}

function matchesAmong(all: readonly Candidates[]): Match[] {
  return all.flatMap(({ names, match }) => names.flatMap((name) => match(name) ?? []));
}

/** The device files that a container runtime makes of a path. It skips links inside a directory. */
export function nodesAt(tree: HostTree, found: Resolved, depth = 0): HostNode[] {
  if (isNode(found.entry)) return [found as HostNode];
  if (found.entry.type !== "dir" || depth === MAX_DEPTH) return [];
  return tree.directory(found.path).children(() => true)
    .flatMap((child) => nodesAt(tree, child, depth + 1));
}
