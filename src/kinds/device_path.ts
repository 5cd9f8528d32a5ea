// Makes a `DevicePath` of what is at a path on the host: its device files, what those give access
// to, and where the config puts it in a container. Every kind builds its hardware from these.

import { attempt, quote } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { basename } from "../core/paths.ts";
import { type Match, nodesAt } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import type { DevicePath } from "../model/hardware.ts";
import type { PathSpec } from "../model/spec.ts";
import { withCovers } from "./reach.ts";

type Placing = Pick<PathSpec, "containerPath" | "permissions">;

/** Gives a device file its place in the container. */
export function nodePath(node: HostNode, placing: Placing): DevicePath {
  return placed({ path: node.path, target: node.path, nodes: [node] }, placing);
}

/**
 * Gives what a glob matched its place in the container. It has no device files if it is no device.
 */
export function matchPath(host: Host, { path, found }: Match, placing: Placing): DevicePath {
  const nodes = found ? nodesAt(host.tree, found) : [];
  return withCovers(host, placed({ path, target: found?.path ?? path, nodes }, placing));
}

/** Whatever is at one host path now, in the same place in the container. */
export function atPath(host: Host, path: string, permissions = "rw"): DevicePath {
  return matchPath(host, { path, found: host.tree.resolve(path) }, { permissions });
}

/**
 * Fills in the config's `containerPath`. A slash at its end stands for `/{name}`. `{index}` is left
 * for when the container's other devices are known.
 */
function placed(
  { path, target, nodes }: Pick<DevicePath, "path" | "target" | "nodes">,
  { containerPath: template, permissions }: Placing,
): DevicePath {
  if (template === undefined) return { path, target, nodes, containerPath: path, permissions };
  const containerPath = template.replace(
    /\{name\}|\{target\}|(?<=\/)$/g,
    (found) => found === "{target}" ? target : basename(path),
  );
  const indexed = template.includes("{index}");
  return { path, target, nodes, containerPath, indexed, permissions };
}

/** Sysfs is read once for each device file, however often its resource is scanned. */
const numaNodes = new WeakMap<HostNode, number | undefined>();

/** The NUMA node of the hardware behind some paths, if those that tell one agree. */
export function numaOf({ sys }: Host, paths: readonly DevicePath[]): number | undefined {
  let found: number | undefined;
  for (const node of paths.flatMap(({ nodes }) => nodes)) {
    if (!numaNodes.has(node)) {
      const directory = attempt(() => sys.deviceOf(node.entry));
      numaNodes.set(node, directory ? attempt(() => sys.numa(directory)) : undefined);
    }
    const numa = numaNodes.get(node);
    if (numa === undefined) continue;
    if (found !== undefined && found !== numa) return undefined;
    found = numa;
  }
  return found;
}

/** Says which two paths would meet at one container path, if any would. */
export function collisionIn(paths: readonly DevicePath[]): string | undefined {
  const taken = new Map<string, string>();
  for (const { path, containerPath, indexed } of paths) {
    const other = taken.get(containerPath) ?? path;
    if (other !== path && !indexed) {
      return `both ${other} and ${path} would be at ${quote(containerPath)}; put {index} in ` +
        "containerPath";
    }
    taken.set(containerPath, path);
  }
  return undefined;
}
