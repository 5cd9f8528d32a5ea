// The `path` kind: each device file, link or directory that a glob matches is one device. A pod is
// given the path itself, with its links unresolved, so before each start `find` checks that it
// still leads to the pod's device.

import { isNode } from "../core/file_system.ts";
import type { HostNode } from "../core/host_node.ts";
import { expand, type Match, nodesAt } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import type { Hardware } from "../model/hardware.ts";
import { pathSpecOf } from "../model/path_specs.ts";
import type { Scan } from "../model/scan.ts";
import type { PathSource, PathSpec } from "../model/spec.ts";
import { matchPath, nodePath, numaOf } from "./device_path.ts";
import { merged, scanGlob } from "./glob_scan.ts";
import { type Kind, reuse } from "./kind.ts";
import { behindLostLink, findByPaths } from "./granted_paths.ts";
import { mayCover, overlapsExcluded } from "./reach.ts";
import { EXCLUDED } from "./select.ts";

/** Each match is one device, named by its path. */
export const path: Kind<PathSource> = {
  scan(host, source) {
    const scans = matchEach(host, source);
    // A lone glob's scan is passed on as it is, which spares a pass over thousands of matches.
    if (source.paths.length === 1 && !source.exclude) return scans[0] as Scan;
    const { hardware: matches, misses } = merged(scans);
    const isExcluded = exclusionTest(host, source);
    const byName = new Map<string, Hardware>();
    for (const hardware of matches) {
      if (isExcluded(hardware)) misses.push({ subject: hardware.name, reason: EXCLUDED });
      else if (!byName.has(hardware.name)) byName.set(hardware.name, hardware);
    }
    return { hardware: [...byName.values()], misses };
  },

  find(host, source, granted) {
    const { name } = granted;
    const wanted = [name];
    const standIn = behindLostLink(host, granted, name);
    if (standIn) {
      // The pod keeps its device, but the glob no longer matches it for the next pod.
      const hardware = { name, count: source.count, paths: [standIn] };
      return findByPaths(host, granted, { hardware, wanted, selected: false });
    }
    const spec = pathSpecOf(source, name);
    const match = { path: name, found: host.tree.resolve(name) };
    const hardware = hardwareAt(host, match, spec ?? { pattern: name, permissions: "rw" }, source);
    const selected = spec !== undefined && !(hardware && exclusionTest(host, source)(hardware));
    return findByPaths(host, granted, { hardware, wanted, selected });
  },
};

/** The part of a resource's config that applies to each of its matches. */
type Manner = Pick<PathSource, "count" | "numa">;

/** A test for hardware that overlaps whatever the globs in `exclude` lead to. */
function exclusionTest(host: Host, { exclude = [] }: PathSource): (hardware: Hardware) => boolean {
  const nodes = exclude.flatMap((glob) => expand(host.tree, glob))
    .flatMap(({ found }) => found ? nodesAt(host.tree, found) : []);
  return overlapsExcluded(host, { nodes });
}

/**
 * The matches of all a source's paths, in order. It may list a thousand, so they are read in parts.
 */
function matchEach(host: Host, source: PathSource): Scan[] {
  const { paths, count, numa } = source;
  const readPart = (places: readonly string[], replaced: readonly Scan[]): Scan => {
    const scans = places.map((at) => matchAll(host, paths[Number(at)] as PathSpec, source));
    const { hardware, misses } = merged(scans);
    return { hardware: reuse(merged(replaced).hardware, hardware), misses };
  };
  // A path may be listed twice, so each goes by its place in the list.
  return host.inParts(Object.keys(paths), () => JSON.stringify([paths, count, numa]), readPart);
}

/** One device for each match of a glob that a container can be given. */
export function matchAll(host: Host, spec: PathSpec, manner: Manner): Scan {
  return scanGlob(host, spec.pattern, {
    manner: [spec, manner.count, manner.numa],
    build(match, misses) {
      const hardware = hardwareAt(host, match, spec, manner);
      if (!hardware) misses.push({ subject: match.path, reason: whyNoDevice(match) });
      return hardware;
    },
  });
}

function whyNoDevice({ path, found }: Match): string {
  if (found === undefined) return "it is a link that leads nowhere";
  return found.entry.type === "dir"
    ? `it holds no device files, and runtimes skip links in a directory; try ${path}/*`
    : "it is not a device file; list it under mounts instead";
}

function hardwareAt(
  host: Host,
  match: Match,
  spec: PathSpec,
  { count, numa }: Manner,
): Hardware | undefined {
  const { path: name, found } = match;
  // Most matches are plain device files, which need no look at the host.
  const isPlain = found?.path === name && isNode(found.entry) && !mayCover(found as HostNode);
  const only = isPlain ? nodePath(found as HostNode, spec) : matchPath(host, match, spec);
  if (only.nodes.length === 0) return undefined;
  const paths = [only];
  const node = numa && numaOf(host, paths);
  return node === undefined ? { name, count, paths } : { name, count, paths, numa: node };
}
