import { isNode } from "../core/file_system.ts";
import { matchesGlob } from "../core/glob.ts";
import { type HostNode, nodeNumber } from "../core/host_node.ts";
import { concat } from "../core/values.ts";
import { expand, type Match } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { Scan } from "../model/scan.ts";
import type { PathSource, PathSpec } from "../model/spec.ts";
import { matchPath, mayCover, nodePath, numaOf } from "./device_path.ts";
import { scanGlob } from "./glob_scan.ts";
import type { Kind } from "./kind.ts";
import { findByPaths } from "./path_identity.ts";
import { EXCLUDED } from "./select.ts";

/** Each match is one device, named by its path. */
export const path: Kind<PathSource> = {
  scan(host, source) {
    const scans = source.paths.map((spec) => matchAll(host, spec, source)), [first] = scans;
    if (first && scans.length === 1 && !source.exclude) return first;
    const misses = concat(scans.map(({ misses }) => misses)), isExcluded = excluder(host, source);
    const byName = new Map<string, Hardware>();
    for (const hardware of concat(scans.map(({ hardware }) => hardware))) {
      if (isExcluded(hardware)) misses.push({ subject: hardware.name, reason: EXCLUDED });
      else if (!byName.has(hardware.name)) byName.set(hardware.name, hardware);
    }
    return { hardware: [...byName.values()], misses };
  },

  find(host, source, granted) {
    const { name } = granted, spec = source.paths.find(({ pattern }) => matchesGlob(pattern, name));
    const match = { path: name, found: host.tree.resolve(name) };
    const hardware = hardwareAt(host, match, spec ?? { pattern: name, permissions: "rw" }, source);
    const selected = spec !== undefined && !(hardware && excluder(host, source)(hardware));
    return findByPaths(host, granted, { hardware, wanted: [name], selected });
  },
};

type Manner = Pick<PathSource, "count" | "numa">;

/** A test for hardware that gives access to a node which one of `exclude` leads to, or is part of one. */
function excluder(host: Host, { exclude = [] }: PathSource): (hardware: Hardware) => boolean {
  const numbersOf = ({ nodes, covers = [] }: DevicePath): number[] => [
    ...nodes.map(({ entry }) => nodeNumber(entry)),
    ...covers,
  ];
  const paths = exclude.flatMap((glob) => expand(host.tree, glob))
    .map((match) => matchPath(host, match, { permissions: "" }));
  const numbers = new Set(paths.flatMap(numbersOf));
  return ({ paths }) => numbers.size > 0 && paths.flatMap(numbersOf).some((n) => numbers.has(n));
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
    ? `it holds no device nodes, and runtimes skip links in a directory; try ${path}/*`
    : "it is not a device node; list it under mounts instead";
}

function hardwareAt(
  host: Host,
  match: Match,
  spec: PathSpec,
  { count, numa }: Manner,
): Hardware | undefined {
  const { path: name, found } = match;
  // Most matches are plain nodes, which need no look at the host.
  const isPlain = found?.path === name && isNode(found.entry) && !mayCover(found as HostNode);
  const only = isPlain ? nodePath(found as HostNode, spec) : matchPath(host, match, spec);
  if (only.nodes.length === 0) return undefined;
  const paths = [only], node = numa && numaOf(host, paths);
  return node === undefined ? { name, count, paths } : { name, count, paths, numa: node };
}
