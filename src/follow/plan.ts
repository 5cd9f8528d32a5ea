import type { NodeEntry } from "../core/file_system.ts";
import type { HostNode } from "../core/host_node.ts";
import type { ContainerNode } from "../delivery/container_view.ts";
import { Rank } from "../delivery/running.ts";
import { udevDevicesOf } from "../delivery/udev.ts";
import type { BoundId } from "../model/binding.ts";
import type { Ownership } from "../model/spec.ts";
import type { UdevDevice } from "../model/udev.ts";
import type { Node, Revocation } from "./kernel.ts";
import { byPlace, partsOf, shapeOf } from "./parts.ts";
import {
  accessOf,
  DEFAULT_RULES,
  devicesOf,
  joinRules,
  type Rule,
  withoutDevices,
} from "./rules.ts";
import type { Started } from "./started.ts";

/** What one running container should have. */
export interface Plan {
  readonly rules: readonly Rule[];
  readonly nodes: readonly Node[];
  /** What udev knows of those of the nodes whose events the container is to be sent. */
  readonly devices: readonly UdevDevice[];
  /** What to do in place of rules and nodes, for a container from which nodeplug can only take. */
  readonly revocation: Revocation;
  /** Whether some node has the owner and mode of the host's, for want of a first one like it. */
  readonly copiesHost: boolean;
  /** The devices that following has given it, by their paths. */
  readonly followed: ReadonlyMap<string, string>;
  /** The nodes that it started with and that came from nodeplug. A grant's end does not change that. */
  readonly ours: ReadonlySet<Node>;
  /** The devices that its first rules allow and that came from nodeplug, with or without a node. */
  readonly ourDevices: ReadonlySet<string>;
  /** The paths of the nodes that it started with and that are not in `ours`. */
  readonly kept: ReadonlySet<string>;
  /** The paths that it started with for a `with` that is newer than its grant. */
  readonly shared: ReadonlySet<string>;
  /** The shapes of the paths at which it has had followed nodes. */
  readonly shapes: ReadonlySet<string>;
}

/** What a plan needs of the host besides its shares. */
export interface HostView {
  /** The nodes to make ahead for a share's missing hardware. They get no rule. */
  expected(share: BoundId): readonly ContainerNode[];
  /** A node as it is now. No event tells that udev has changed its owner or mode. */
  reread(node: HostNode): NodeEntry;
}

/**
 * Works out a container's rules and nodes: those that it started with, less those that came from
 * nodeplug, plus those that its devices have now. A resource that does not follow can only lose some.
 */
export function planFor(
  started: Started,
  shares: readonly BoundId[],
  options: { before: Plan | undefined; host: HostView },
): Plan {
  const ours = new Set(options.before?.ours), shapes = new Set(options.before?.shapes);
  const ourDevices = new Set(options.before?.ourDevices);
  const ranked: { rank: number; node: Node }[] = [];
  const given: Rule[] = [], lasting = new Set<string>();
  const firstAt = byPlace(started.nodes), shared = new Set(options.before?.shared);
  const isPlaced = ({ containerPath, node }: ContainerNode): boolean =>
    options.before?.followed.get(containerPath) === devicesOf(node.entry);
  const followed = new Map<string, string>();
  const devices = new Map<string, UdevDevice>();
  let copiesHost = false;

  for (const { spec, held, view, own, orphans } of partsOf(started, shares, { firstAt, shared })) {
    const { ownership } = spec, follow = spec.follow && started.obstacle?.allows !== "revoking";
    for (const node of own) ours.add(node);
    for (const one of [...own, ...orphans]) ourDevices.add(devicesOf(one));
    for (const path of [...view.granted, ...own.map(({ path }) => path)]) shapes.add(shapeOf(path));
    if (!follow) {
      const present = new Set(view.nodes.map(({ node }) => devicesOf(node.entry)));
      for (const devices of present) lasting.add(devices);
      for (const node of own) {
        const isLasting = present.has(devicesOf(node)) && node.path.startsWith("/dev/");
        if (isLasting) ranked.push({ rank: Rank.Granted, node });
      }
    }
    // After an edit turns follow off, a container keeps what it was given for as long as that lasts.
    const wanted = follow ? view.nodes : view.nodes.filter(isPlaced);
    for (const { node: { entry: { type, major, minor } }, permissions } of wanted) {
      given.push({ type, major, minor, access: accessOf(permissions) });
    }
    for (const { containerPath, node } of wanted) {
      followed.set(containerPath, devicesOf(node.entry));
    }
    for (const device of follow ? held.flatMap(announcedOf) : []) {
      if (wanted.some(({ node }) => node.path === device.node.path)) {
        devices.set(device.node.path, device);
      }
    }
    const ahead = (follow ? held.flatMap(options.host.expected) : [])
      .filter(({ containerPath }) => firstAt.get(containerPath).length === 0)
      .map((node) => ({ ...node, rank: 0 }));
    const alike = ({ node: { entry } }: ContainerNode): Node | undefined =>
      own.find(({ type, major }) => type === entry.type && major === entry.major);
    for (const one of [...ahead, ...wanted]) {
      // A new node belongs to root until udev has seen it, so a first one is the better model.
      const first = firstAt.get(one.containerPath)[0] ?? alike(one);
      copiesHost ||= first === undefined;
      const model = first ?? options.host.reread(one.node);
      ranked.push({ rank: one.rank, node: nodeFor(one, model, ownership) });
    }
  }

  // Of two resources that want one path, the one that the runtime put there keeps it.
  const isFirst = (node: Node): boolean =>
    firstAt.get(node.path).some((first) => devicesOf(first) === devicesOf(node));
  ranked.sort((a, b) => a.rank - b.rank || Number(isFirst(a.node)) - Number(isFirst(b.node)));
  const nodes = new Map(ranked.map(({ node }) => [node.path, node]));
  const others = started.nodes.filter((node) => !ours.has(node));
  for (const node of others) {
    lasting.add(devicesOf(node));
    nodes.delete(node.path);
  }
  for (const path of nodes.keys()) shapes.add(shapeOf(path));
  const ourRules = started.rules.filter((rule) => ourDevices.has(devicesOf(rule)));
  const dropped = ourRules.filter((rule) => !lasting.has(devicesOf(rule)));
  // The runtime gives every container its defaults, such as /dev/null, whether they are granted or not.
  const revoked = joinRules(withoutDevices(dropped, DEFAULT_RULES));
  return {
    rules: joinRules([...DEFAULT_RULES, ...withoutDevices(started.rules, dropped), ...given]),
    revocation: { revoked, valid: withoutDevices(ourRules, dropped) },
    nodes: [...nodes.values()],
    // A program that hears of a device opens the kernel's name, so the container must have it there.
    devices: [...devices.values()].filter(({ node }) => {
      const named = nodes.get(node.path);
      return named !== undefined && devicesOf(named) === devicesOf(node.entry);
    }),
    copiesHost,
    followed,
    ours,
    ourDevices,
    shared,
    kept: new Set(others.map(({ path }) => path)),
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

function announcedOf({ response, present }: BoundId): UdevDevice[] {
  return response.udev ? present?.paths.flatMap(udevDevicesOf) ?? [] : [];
}

function nodeFor(
  { containerPath: path, node: { entry } }: ContainerNode,
  { uid, gid, mode }: Node | NodeEntry,
  ownership: Ownership | undefined,
): Node {
  const { type, major, minor } = entry;
  return { path, type, major, minor, uid, gid, mode, ...ownership };
}
