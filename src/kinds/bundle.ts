// The `bundle` kind: all the paths that some globs match go into a container together, as one
// device. The paths in any resource's `with` are matched in the same way.

import { matchesGlob } from "../core/glob.ts";
import type { Host } from "../host/host.ts";
import type { GrantedPath } from "../model/entry.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { PathSource, PathSpec } from "../model/spec.ts";
import { atPath, collisionIn, numaOf } from "./device_path.ts";
import type { Kind } from "./kind.ts";
import { matchAll } from "./path.ts";
import { behindLostLink, findByPaths } from "./granted_paths.ts";

/** A resource has one bundle, so this name survives any edit of its paths. */
export const BUNDLE = "bundle";

/** All the paths together are one device. */
export const bundle: Kind<PathSource> = {
  scan(host, { paths: specs, count, numa }) {
    const { paths, misses, lacking } = matchTogether(host, specs, "the bundle");
    const collision = collisionIn(paths);
    if (collision) misses.push({ subject: BUNDLE, reason: collision });
    const all = [{ name: BUNDLE, count, paths, numa: numa && numaOf(host, paths) }];
    const isWhole = lacking.length === 0 && paths.length > 0 && !collision;
    return isWhole ? { hardware: all, misses } : { hardware: [], reserved: all, misses };
  },

  find(host, source, granted) {
    const { hardware: [whole], reserved: [part] = [] } = bundle.scan(host, source);
    const present = whole ?? part as Hardware;
    // Each share of the bundle has its own record of the paths.
    const given = [...new Map(granted.paths.map((path) => [path.path, path])).values()];
    const dropped = droppedFrom(source.paths, given);
    // A shared bundle goes on being offered, while its older shares keep what an edit has dropped.
    const retains = source.count > 1 && dropped.length > 0;
    const paths = [...present.paths, ...retains ? retainedPaths(host, dropped) : []];

    const lost = given.filter(({ path }) =>
      !paths.some((now) => now.path === path) && !isOptional(source.paths, path)
    );
    const standIns = lost.flatMap(({ path }) => behindLostLink(host, granted, path) ?? []);
    paths.push(...standIns);
    // A pod waits neither for an optional path nor for one that was added after its grant.
    const suffices = whole !== undefined ||
      (given.length > 0 && paths.length > 0 && standIns.length === lost.length);
    return findByPaths(host, granted, {
      hardware: suffices ? { ...present, paths } : undefined,
      wanted: (given.length > 0 ? given : whole?.paths ?? []).map(({ path }) => path),
      selected: whole !== undefined && standIns.length === 0 && (retains || dropped.length === 0),
    });
  },
};

/** Whether the config says that a bundle can do without a path. */
function isOptional(specs: readonly PathSpec[], path: string): boolean {
  const matching = specs.filter(({ pattern }) => matchesGlob(pattern, path));
  return matching.length > 0 && matching.every(({ optional }) => optional);
}

/** What a list of globs matches. */
interface Together {
  readonly paths: readonly DevicePath[];
  readonly misses: Miss[];
  /** The globs that are required and match nothing. */
  readonly lacking: readonly PathSpec[];
}

/** Matches globs that go into a container together. `who` is what a miss says waits for them. */
export function matchTogether(host: Host, specs: readonly PathSpec[], who: string): Together {
  const misses: Miss[] = [];
  const lacking: PathSpec[] = [];
  const paths = specs.flatMap((spec) => {
    const { hardware, misses: own } = matchAll(host, spec, { count: 1 });
    const found = hardware.flatMap(({ paths }) => paths);
    const blocking = found.length === 0 && !spec.optional;
    const effect = `${who} ${blocking ? "waits for" : "does without"} it`;
    for (const { subject, reason } of own) {
      misses.push({ subject, reason: `${reason} (${effect})` });
    }
    if (blocking) lacking.push(spec);
    return spec.optional ? found.map((path) => ({ ...path, optional: true })) : found;
  });
  return { paths, misses, lacking };
}

/** The granted paths that none of the globs matches. */
export function droppedFrom(
  specs: readonly PathSpec[],
  granted: readonly GrantedPath[],
): GrantedPath[] {
  return granted.filter(({ path }) => !specs.some(({ pattern }) => matchesGlob(pattern, path)));
}

/** What is now at the paths that an edit has dropped, for the pods that were granted them. */
export function retainedPaths(host: Host, dropped: readonly GrantedPath[]): DevicePath[] {
  return dropped.map(({ path, permissions, containerPath, indexed = false }) => (
    { ...atPath(host, path, permissions), containerPath, indexed, retained: true }
  )).filter(({ nodes }) => nodes.length > 0);
}
