// Tells which of the device files and cgroup rules that a container started with came from
// nodeplug, and from which grant. Following may replace only those. The container's OCI spec does
// not say where each came from, so this goes by the paths in the Allocate response, and by the
// resource's `NODEPLUG_` environment variable, which lists the paths that CDI gave at this start.
//
// Two things can be taken for nodeplug's by mistake:
//
// - A device file below a granted directory that came by another's CDI spec, or as a block volume.
//   It is removed if the host's directory lacks it. One that another device plugin named in its
//   Allocate response is recognised, and stays.
// - A rule that comes with no device file, as the runtime's own config can give, if the container
//   holds a device with the same major number. `orphansOf` says why.

import { matchesGlob } from "../core/glob.ts";
import { nodeNumber } from "../core/host_node.ts";
import { basename, normalize } from "../core/paths.ts";
import { groupBy, MultiMap } from "../core/values.ts";
import { claimVariable } from "../delivery/claim_edits.ts";
import { type RunningView, runningView } from "../delivery/running.ts";
import type { BoundId } from "../model/binding.ts";
import type { GrantedPath, LedgerEntry } from "../model/entry.ts";
import { ownVariable, type ResourceSpec } from "../model/spec.ts";
import type { Node } from "./kernel.ts";
import { devicesOf, type Rule } from "./rules.ts";
import type { Started } from "./started.ts";

/** The major number that many unrelated drivers share, such as FUSE and KVM. */
const MISC_MAJOR = 10;

/** What a container has from one Allocate response, or from one request of a claim. */
export interface Part {
  readonly spec: ResourceSpec;
  readonly held: readonly BoundId[];
  readonly view: RunningView;
  /** The device files that the container started with for these devices. */
  readonly own: readonly Node[];
  /** Those of `own` that came from `with`, as a device's link in /dev/serial/by-id can. */
  readonly links: readonly Node[];
  /** The files that it started with for the other paths in `with`, which following leaves alone. */
  readonly commonNodes: readonly Node[];
  /**
   * The rules that it started with for these devices and that have no device file. See `orphansOf`.
   */
  readonly orphans: readonly Rule[];
}

/**
 * Divides what a container started with among its grants.
 *
 * @param options.firstAt The device files that it started with, at or below each path.
 * @param options.common Gains the paths in `with` that it started with, that its grant did not
 *   have, and that do not lead to its own exclusive device. Following leaves those alone.
 */
export function partsOf(
  started: Started,
  shares: readonly BoundId[],
  { firstAt, common }: { firstAt: MultiMap<string, Node>; common: Set<string> },
): Part[] {
  const keyOf = ({ entry: { spec }, response: { claim } }: BoundId): string =>
    claim ? claimVariable(spec.name, claim) : spec.name;

  return [...groupBy(shares, keyOf)].map(([key, held]) => {
    const { entry, response } = held[0], { spec } = entry;
    const variable = started.named.has(key) ? key : ownVariable(spec.name);
    // With CDI a path can differ at each start, and the environment variable says which it was at
    // this one. If the response had only a CDI name, a granted path that the variable does not name
    // may be another device's by now.
    const named = started.named.get(variable) ?? [];
    const isAlone = variable === key ||
      !shares.some((share) => share.entry.spec.name === spec.name && !held.includes(share));
    const namesAll = response.cdi === "only" && named.length > 0 && isAlone &&
      !Object.hasOwn(spec.env ?? {}, variable);
    const startedWith = (path: string): boolean =>
      firstAt.get(path).length > 0 && (!namesAll || named.includes(path));
    const view = runningView(held, startedWith);
    // The variable also names what an edit has added to `with` since the response.
    const added = named.filter((path) =>
      !view.granted.includes(path) && !view.common.includes(path) && comesWith(spec, path)
    );
    for (const path of added) {
      if (!leadsToOwnDevice(path, { entry, view, named, firstAt })) common.add(path);
    }
    const isLeftAlone = (path: string): boolean => view.common.includes(path) || common.has(path);
    const paths = [...view.granted.filter(startedWith), ...named]
      .filter((path) => !isLeftAlone(path));
    // A runtime gives every device file below a granted directory, but another plugin may put one
    // there too.
    const others = new Set(
      [...started.pathsByResource].flatMap(([resource, paths]) =>
        resource === spec.name ? [] : paths.filter((path) => !isFurtherName(shares, resource, path))
      )
        .flatMap((path) => firstAt.get(normalize(path))),
    );
    const own = paths.flatMap((path) =>
      firstAt.get(path).filter((node) => node.path === path || !others.has(node))
    );
    // A camera that is granted as video0 and is video2 by now has both names, and the variable has
    // one. With `udev`, a device file also has names of any other shape.
    const aliasOf = (node: Node): string =>
      response.udev ? devicesOf(node) : `${devicesOf(node)} ${shapeOf(node.path)}`;
    const aliases = new Set(own.map(aliasOf));
    const isAlias = (node: Node): boolean =>
      aliases.has(aliasOf(node)) && !others.has(node) && !isLeftAlone(node.path);
    const all = new Set([...own, ...started.nodes.filter(isAlias)]);
    const links = [...view.links, ...added].flatMap((path) => firstAt.get(path))
      .filter((node) => all.has(node));
    const commonNodes = [...view.common, ...named.filter((path) => common.has(path))]
      .flatMap((path) => firstAt.get(path));
    const orphans = orphansOf(started, held, view);
    return { spec, held, view, own: [...all], links, commonNodes, orphans };
  });
}

/**
 * Whether a path from `with`, which the container got at a restart, leads to its own exclusive
 * device. While the device is there, the path is then among those that the container should have.
 * While it is away, the only sign is that the path started with the numbers of one of its files.
 *
 * @param options.named The paths that the container started with for this resource.
 */
function leadsToOwnDevice(
  path: string,
  { entry: { spec, count }, view, named, firstAt }: {
    entry: LedgerEntry;
    view: RunningView;
    named: readonly string[];
    firstAt: MultiMap<string, Node>;
  },
): boolean {
  if (view.nodes.some(({ containerPath }) => containerPath === path)) return true;
  const numbersAt = (path: string): string[] => firstAt.get(path).map(devicesOf);
  const own = named.filter((other) => !comesWith(spec, other)).flatMap(numbersAt);
  return count === 1 && numbersAt(path).some((numbers) => own.includes(numbers));
}

/**
 * Whether a resource's response lists a path only as one of the names that `udev` adds. A device of
 * another resource may have taken over such a name, so only the numbers tell whose device file is
 * there.
 */
function isFurtherName(shares: readonly BoundId[], resource: string, path: string): boolean {
  const responses = shares.filter(({ entry }) => entry.spec.name === resource)
    .map(({ response }) => response);
  const isGranted = ({ containerPath, indexed }: GrantedPath): boolean =>
    indexed ? matchesGlob(containerPath.replaceAll("{index}", "*"), path) : containerPath === path;
  return responses.length > 0 &&
    responses.every(({ udev, paths }) => udev && !paths.some(isGranted));
}

/**
 * A path without its numbers, as /dev/ttyUSB# for /dev/ttyUSB0. That is the same for the names that
 * one device has over time.
 */
export function shapeOf(path: string): string {
  return path.replace(/\d+/g, "#");
}

/**
 * When two CDI specs put a device file at one path, the runtime keeps the later file and both
 * rules. The rule that is left over must go when its device does. So a rule for a single device
 * that has no file is taken for a grant's, if the grant has a device with the same major number.
 * For the major number that unrelated drivers share, the minor must match too.
 */
function orphansOf(started: Started, held: readonly BoundId[], view: RunningView): Rule[] {
  const withNodes = new Set(started.nodes.map(devicesOf));
  const numbers = [
    ...view.nodes.map(({ node }) => nodeNumber(node.entry)),
    ...held.flatMap(({ entry }) => entry.nodes.flatMap(({ number }) => number ?? [])),
  ];
  // The low 20 bits of a `nodeNumber` are the minor number, and the rest stand for the driver.
  const driverOf = (number: number): number => Math.floor(number / 2 ** 20);
  return started.rules.filter(({ type, major, minor }) => {
    if (major === undefined || minor === undefined) return false;
    if (withNodes.has(devicesOf({ type, major, minor }))) return false;
    const own = nodeNumber({ type, major, minor }),
      isMisc = type === "char" && major === MISC_MAJOR;
    return numbers.some((number) => isMisc ? number === own : driverOf(number) === driverOf(own));
  });
}

/** The device files at or below each path. A granted path may be a directory. */
export function byPlace(nodes: readonly Node[]): MultiMap<string, Node> {
  const places = new MultiMap<string, Node>();
  for (const node of nodes) {
    for (let at = node.path; at.length > "/dev".length; at = at.slice(0, at.lastIndexOf("/"))) {
      places.add(at, node);
    }
  }
  return places;
}

/**
 * Whether a resource's `with` could put a device file at a container path. The host may lack it by
 * now.
 */
function comesWith(spec: ResourceSpec, path: string): boolean {
  return (spec.with ?? []).some(({ pattern, containerPath }) => {
    const parts = { "{target}": pattern, "{index}": "*" } as Readonly<Record<string, string>>;
    const glob = containerPath?.replace(
      /\{(name|target|index)\}|(?<=\/)$/g,
      (found) => parts[found] ?? basename(pattern),
    );
    return matchesGlob(glob ?? pattern, path);
  });
}
