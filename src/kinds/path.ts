import { isNode } from "../core/file_system.ts";
import { matchesGlob } from "../core/glob.ts";
import type { HostNode } from "../core/host_node.ts";
import { expand, type Match } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import type { PathSource, PathSpec } from "../model/spec.ts";
import { matchPath, mayCover, nodePath } from "./device_path.ts";
import { type Kind, memo } from "./kind.ts";
import { findByPaths } from "./path_identity.ts";

/** Each match is one device, named by its path. */
export const path: Kind<PathSource> = {
  scan(host, { paths, count }) {
    const misses: Miss[] = [];
    const [first = [], ...rest] = paths.map((spec) => matchAll(host, spec, count, misses));
    if (rest.length === 0) return { hardware: first, misses };
    const byName = new Map<string, Hardware>();
    for (const hardware of first.concat(...rest)) {
      if (!byName.has(hardware.name)) byName.set(hardware.name, hardware);
    }
    return { hardware: [...byName.values()], misses };
  },

  find(host, { paths, count }, granted) {
    const { name } = granted, spec = paths.find(({ pattern }) => matchesGlob(pattern, name));
    const match = { path: name, found: host.tree.resolve(name) };
    const hardware = builder(host, spec ?? { pattern: name, permissions: "rw" }, count)(match);
    return findByPaths(host, granted, { hardware, wanted: [name], selected: spec !== undefined });
  },
};

/** One device for each match of a glob that a container can be given. The rest goes to `misses`. */
export function matchAll(host: Host, spec: PathSpec, count: number, misses: Miss[]): Hardware[] {
  const matches = expand(host.tree, spec.pattern), build = builder(host, spec, count);
  if (matches.length === 0) misses.push(nothingAt(spec.pattern));
  const all = [];
  for (const match of matches) {
    const hardware = build(match), { path, found } = match;
    if (hardware) all.push(hardware);
    else {
      const reason = found === undefined
        ? "it is a link that leads nowhere"
        : found.entry.type === "dir"
        ? `it holds no device nodes, and runtimes skip links in a directory; try ${path}/*`
        : "it is not a device node; list it under mounts instead";
      misses.push({ subject: path, reason });
    }
  }
  return all;
}

/** The miss of a glob that matches nothing. */
export function nothingAt(pattern: string): Miss {
  const reason = /[*?[]/.test(pattern) ? "nothing matches this pattern" : "it does not exist";
  return { subject: pattern, reason };
}

function builder(
  host: Host,
  spec: PathSpec,
  count: number,
): (match: Match) => Hardware | undefined {
  const ofNode = memo(
    spec,
    (node: HostNode): Hardware => ({ name: node.path, count, paths: [nodePath(node, spec)] }),
  );
  return (match) => {
    const { path, found } = match;
    if (found?.path === path && isNode(found.entry) && !mayCover(found as HostNode)) {
      return ofNode(found as HostNode);
    }
    const only = matchPath(host, match, spec);
    return only.nodes.length > 0 ? { name: path, count, paths: [only] } : undefined;
  };
}
