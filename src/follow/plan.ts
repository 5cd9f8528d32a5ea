// Works out what one running container should have: the rules of its device cgroup, and the device
// files in its /dev. The rules are its whole list, which is the runtime's defaults, those in its
// OCI spec that did not come from nodeplug, and the present numbers of those that did. This file
// changes nothing, and followed.ts applies the result.
//
// - A device that has left loses its rule and its file.
// - A device that is back gets the paths that a restart would give it.
// - If the container also holds a resource without `follow`, it loses that device's numbers once
//   they are no longer the device's, and gains none.
// - The paths in a resource's `with` stay as they started. The exception is one that leads to the
//   container's own exclusive device, which counts as one of that device's files, and stays even
//   if the host loses that path while the device is still there.
// - A new file has the `owner` and `mode` of the config, or else those of a like file that the
//   container started with, or else the host's.

import type { NodeEntry } from "../core/file_system.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { MultiMap } from "../core/values.ts";
import type { ContainerNode } from "../delivery/container_view.ts";
import { Rank } from "../delivery/running.ts";
import { udevDevicesOf } from "../delivery/udev.ts";
import type { BoundId } from "../model/binding.ts";
import type { Ownership } from "../model/spec.ts";
import type { UdevDevice } from "../model/udev.ts";
import type { Node, Revocation } from "./kernel.ts";
import { byPlace, type Part, partsOf, shapeOf } from "./parts.ts";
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
  /** What udev knows of the device files whose events the container is to be sent. */
  readonly devices: readonly UdevDevice[];
  /**
   * What to do in place of rules and device files, for a container from which nodeplug can only
   * take.
   */
  readonly revocation: Revocation;
  /**
   * Whether some device file has the owner and mode of the host's, because the container started
   * with none like it.
   */
  readonly copiesHost: boolean;
  /** The numbers that following has given it, such as "c 188:0", by their container paths. */
  readonly followed: ReadonlyMap<string, string>;
  /**
   * The device files that it started with and that came from nodeplug. A grant's end does not
   * change that.
   */
  readonly ours: ReadonlySet<Node>;
  /**
   * The devices that its first rules allow and that came from nodeplug, with or without a device
   * file.
   */
  readonly ourDevices: ReadonlySet<string>;
  /** The paths of the device files that it started with and that are not in `ours`. */
  readonly kept: ReadonlySet<string>;
  /** The paths from `with` that are left alone, and that it got only at a restart. */
  readonly common: ReadonlySet<string>;
  /** The numbers that it can open by the paths in `with` that are left alone, by the resource. */
  readonly commonNumbers: MultiMap<string, number>;
  /** The paths at which it has had followed files, without their numbers, as in /dev/ttyUSB#. */
  readonly shapes: ReadonlySet<string>;
}

/** What a plan needs of the host besides its shares. */
export interface HostView {
  /** The device files to make ahead of time for an ID's missing hardware. They get no rule. */
  expected(share: BoundId): readonly ContainerNode[];
  /** A device file as it is now. No event tells that udev has changed its owner or mode. */
  reread(node: HostNode): NodeEntry;
}

/**
 * Works out a container's rules and device files: those that it started with, less those that came
 * from nodeplug, plus those that its devices have now. A resource that does not follow can only
 * lose some.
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
  const firstAt = byPlace(started.nodes), common = new Set(options.before?.common);
  const commonNumbers = new MultiMap<string, number>();
  const isPlaced = ({ containerPath, node }: ContainerNode): boolean =>
    options.before?.followed.get(containerPath) === devicesOf(node.entry);
  const followed = new Map<string, string>();
  const devices = new Map<string, UdevDevice>();
  let copiesHost = false;

  for (const part of partsOf(started, shares, { firstAt, common })) {
    const { spec, held, view, own, orphans } = part;
    for (const node of part.commonNodes) commonNumbers.add(spec.name, nodeNumber(node));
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
    for (const node of follow ? lastingLinks(part, options.before) : []) {
      ranked.push({ rank: Rank.Granted, node });
      lasting.add(devicesOf(node));
    }
    // After an edit turns follow off, a container keeps what it was given for as long as that
    // lasts.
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
      // A new file on the host belongs to root until udev has seen it. So the owner and mode are
      // better copied from a file that the container started with.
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
  // The runtime gives every container its defaults, such as /dev/null, whether they are granted or
  // not.
  const revoked = joinRules(withoutDevices(dropped, DEFAULT_RULES));
  return {
    rules: joinRules([...DEFAULT_RULES, ...withoutDevices(started.rules, dropped), ...given]),
    revocation: { revoked, valid: withoutDevices(ourRules, dropped) },
    nodes: [...nodes.values()],
    // A program that hears of a device opens the kernel's name, so the container must have it
    // there.
    devices: [...devices.values()].filter(({ node }) => {
      const named = nodes.get(node.path);
      return named !== undefined && devicesOf(named) === devicesOf(node.entry);
    }),
    copiesHost,
    followed,
    ours,
    ourDevices,
    common,
    commonNumbers,
    kept: new Set(others.map(({ path }) => path)),
    shapes,
  };
}

/**
 * Whether a device file that is in the container and not in the plan should go. It goes by the path
 * without its numbers, since an earlier run of the daemon may have made device files that this one
 * never knew.
 */
export function isStale(path: string, { shapes, kept }: Plan): boolean {
  return shapes.has(shapeOf(path)) && !kept.has(path);
}

/**
 * The container's files for links that the host has lost, and whose numbers are still those of the
 * same device. A disk's label goes in that way when its pod formats it. A file that has once been
 * removed does not come back, since its numbers may now be those of another part of the device.
 */
function lastingLinks({ view, links }: Part, before: Plan | undefined): Node[] {
  return links.filter(({ path }) => !view.nodes.some(({ containerPath }) => containerPath === path))
    .flatMap((first) => before ? before.nodes.filter(({ path }) => path === first.path) : first)
    .filter((node) => view.reachAt(node.path).includes(nodeNumber(node)));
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
