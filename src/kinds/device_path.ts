import { attempt, quote } from "../core/errors.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { basename, dirname } from "../core/paths.ts";
import { type Match, nodesAt } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import type { DevicePath } from "../model/hardware.ts";
import type { PathSpec } from "../model/spec.ts";

const USB_BUS_MAJOR = 189;

type Placing = Pick<PathSpec, "containerPath" | "permissions">;

/** Gives a node its place in the container. */
export function nodePath(node: HostNode, placing: Placing): DevicePath {
  return placed({ path: node.path, target: node.path, nodes: [node] }, placing);
}

/** Gives what a glob matched its place in the container. It has no nodes if it is no device. */
export function matchPath(host: Host, { path, found }: Match, placing: Placing): DevicePath {
  const nodes = found ? nodesAt(host.tree, found) : [];
  const result = placed({ path, target: found?.path ?? path, nodes }, placing);
  const covers = nodes.filter(mayCover).flatMap((node) => coveredBy(host, node));
  return covers.length > 0 ? { ...result, covers } : result;
}

/** Whatever is at one host path now, in the same place in the container. */
export function atPath(host: Host, path: string, permissions = "rw"): DevicePath {
  return matchPath(host, { path, found: host.tree.resolve(path) }, { permissions });
}

/** `{index}` is left for when the container's other devices are known. */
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

/** Whether a node may give access to others: a disk to its partitions, a USB bus node to all. */
export function mayCover({ entry }: HostNode): boolean {
  return entry.type === "block" || entry.major === USB_BUS_MAJOR;
}

/** The numbers of the other nodes that a node which {@linkcode mayCover} gives access to. */
export function coveredBy({ sys, tree, usb }: Host, { path, entry }: HostNode): number[] {
  if (entry.type === "char") {
    const number = nodeNumber(entry);
    return usb.devices(({ busNode }) => !!busNode && nodeNumber(busNode.entry) === number)
      .flatMap(({ nodes }) => nodes.flatMap(({ node }) => node ? nodeNumber(node.entry) : []));
  }
  const directory = sys.deviceOf(entry);
  if (directory === undefined) return [];
  // Partitions are named after their disk. Looking at their nodes is how to hear of new ones.
  const prefix = basename(directory);
  const isPart = Object.assign((name: string) => name.startsWith(prefix), { prefix });
  const beside = tree.directory(dirname(path));
  const shown = new Set(beside.children(isPart).map(({ path }) => basename(path)));
  const parts = sys.list(directory).filter(isPart);
  // Sysfs outlives a partition's node, and any new node may then have been given its number.
  if (parts.some((name) => !shown.has(name))) beside.candidates(() => true);
  return parts.flatMap((name) => {
    const [major, minor] = attempt(() => sys.read(`${directory}/${name}/dev`))?.split(":") ?? [];
    return major && minor ? nodeNumber({ type: "block", major: +major, minor: +minor }) : [];
  });
}

const numaNodes = new WeakMap<HostNode, number | undefined>();

/** The NUMA node of the hardware behind some paths, if those that tell one agree. */
export function numaOf({ sys }: Host, paths: readonly DevicePath[]): number | undefined {
  let found: number | undefined;
  for (const node of paths.flatMap(({ nodes }) => nodes)) {
    if (!numaNodes.has(node)) {
      const directory = attempt(() => sys.deviceOf(node.entry));
      numaNodes.set(node, directory ? attempt(() => sys.numa(directory)) : undefined);
    }
    const numa = numaNodes.get(node) ?? found;
    if ((found ??= numa) !== numa) return undefined;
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
