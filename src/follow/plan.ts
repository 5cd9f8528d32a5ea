import { MultiMap } from "../core/values.ts";
import { type ContainerNode, ownVariable } from "../delivery/container_view.ts";
import { runningView } from "../delivery/running.ts";
import type { HeldShare } from "../model/grant.ts";
import type { Ownership } from "../model/spec.ts";
import type { Node } from "./kernel.ts";
import { accessOf, DEFAULT_RULES, devicesOf, joinRules, type Rule } from "./rules.ts";
import type { Started } from "./started.ts";

/** What one running container should have. */
export interface Plan {
  readonly rules: readonly Rule[];
  readonly nodes: readonly Node[];
  /** The nodes that it started with and that came from nodeplug. A grant's end does not change that. */
  readonly ours: ReadonlySet<Node>;
  /** The paths of the nodes that it started with and that are not followed. */
  readonly kept: ReadonlySet<string>;
  /** The shapes of the paths at which it has had followed nodes. */
  readonly shapes: ReadonlySet<string>;
}

/**
 * Works out a container's rules and nodes: those that it started with, less those that came from
 * nodeplug, plus those that its devices have now. A resource that does not follow can only lose some.
 *
 * @param options.expected The nodes to make ahead for a share's missing hardware. They get no rule.
 */
export function planFor(
  started: Started,
  shares: readonly HeldShare[],
  options: { before: Plan | undefined; expected: (share: HeldShare) => readonly ContainerNode[] },
): Plan {
  const ours = new Set(options.before?.ours), shapes = new Set(options.before?.shapes);
  const nodes = new Map<string, Node>(), given: Rule[] = [], lasting = new Set<string>();
  const followed = new Set<Node>(), byResource = new MultiMap<string, HeldShare>();
  for (const share of shares) byResource.add(share.entry.spec.name, share);

  for (const resource of new Set(shares.map(({ entry }) => entry.spec.name))) {
    const held = byResource.get(resource),
      { follow, ownership } = (held[0] as HeldShare).entry.spec;
    const view = runningView(held, (path) => started.nodes.some((node) => isAt(node, path)));
    // With CDI a path can differ at each start, and the variable says which it was.
    const paths = [...view.granted, ...started.named.get(ownVariable(resource)) ?? []]
      .filter((path) => !view.shared.includes(path));
    const own = started.nodes.filter((node) => paths.some((path) => isAt(node, path)));
    for (const node of own) ours.add(node);
    if (!follow) {
      for (const { node } of view.nodes) lasting.add(devicesOf(node.entry));
      continue;
    }
    for (const node of own) followed.add(node);
    for (const { node: { entry: { type, major, minor } }, permissions } of view.nodes) {
      given.push({ type, major, minor, access: accessOf(permissions) });
    }
    const ahead = held.flatMap(options.expected).filter(({ containerPath }) =>
      !nodes.has(containerPath) && !started.nodes.some(({ path }) => path === containerPath)
    );
    for (const one of [...ahead, ...view.nodes]) {
      nodes.set(one.containerPath, nodeFor(one, own, ownership));
    }
    for (const path of [...view.granted, ...own.map(({ path }) => path)]) shapes.add(shapeOf(path));
  }

  const others = started.nodes.filter((node) => !ours.has(node));
  for (const node of others) {
    lasting.add(devicesOf(node));
    nodes.delete(node.path);
  }
  for (const path of nodes.keys()) shapes.add(shapeOf(path));
  const dropped = new Set([...ours].map(devicesOf).filter((devices) => !lasting.has(devices)));
  const remaining = started.rules.filter((rule) => !dropped.has(devicesOf(rule)));
  const rules = joinRules([...DEFAULT_RULES, ...remaining, ...given]);
  const kept = started.nodes.filter((node) => !dropped.has(devicesOf(node)) && !followed.has(node));
  return {
    rules,
    nodes: [...nodes.values()],
    ours,
    kept: new Set(kept.map((n) => n.path)),
    shapes,
  };
}

/**
 * Whether a node that is in the container and not in the plan should go. It goes by the shape of the
 * path, since an earlier run of the daemon may have made nodes that this one never knew.
 */
export function isStale(path: string, { shapes, kept }: Plan): boolean {
  return shapes.has(shapeOf(path)) && !kept.has(path);
}

/** A new node belongs to root until udev has seen it, so the container's first one is the better model. */
function nodeFor(
  { containerPath: path, node: { entry } }: ContainerNode,
  started: readonly Node[],
  ownership: Ownership | undefined,
): Node {
  const { type, major, minor } = entry;
  const alike = started.filter((node) => node.type === type && node.major === major);
  const { uid, gid, mode } = started.find((node) => node.path === path) ?? alike[0] ?? entry;
  return { path, type, major, minor, uid, gid, mode, ...ownership };
}

function isAt({ path }: Node, place: string): boolean {
  return path === place || path.startsWith(`${place}/`);
}

function shapeOf(path: string): string {
  return path.replace(/\d+/g, "#");
}
