import { matchesGlob } from "../core/glob.ts";
import type { Host } from "../host/host.ts";
import type { GrantedPath } from "../model/entry.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { PathSource, PathSpec } from "../model/spec.ts";
import { atPath, collisionIn, numaOf } from "./device_path.ts";
import type { Kind } from "./kind.ts";
import { matchAll } from "./path.ts";
import { findByPaths } from "./path_identity.ts";

/** A resource has one bundle, so this name survives any edit of its paths. */
export const BUNDLE = "bundle";

/** All the paths together are one device. */
export const bundle: Kind<PathSource> = {
  scan(host, { paths: specs, count, numa }) {
    const { paths, misses, lacking } = matchTogether(host, specs, "the bundle");
    const collision = collisionIn(paths);
    if (collision) misses.push({ subject: BUNDLE, reason: collision });
    const all = [{ name: BUNDLE, count, paths, numa: numa && numaOf(host, paths) }];
    if (lacking.length === 0 && paths.length > 0 && !collision) return { hardware: all, misses };
    return { hardware: [], reserved: all, misses };
  },

  find(host, source, granted) {
    const { hardware: [whole], reserved: [part] = [] } = bundle.scan(host, source);
    const byPath = new Map(granted.paths.map((path) => [path.path, path]));
    const dropped = droppedFrom(source.paths, [...byPath.values()]);
    // A shared bundle goes on being offered, while its older shares keep what an edit has dropped.
    const retains = source.count > 1 && dropped.length > 0;
    const retained = retains ? retainedPaths(host, dropped) : [];
    const base = whole ?? part as Hardware, paths = [...base.paths, ...retained];
    // A pod does not wait for a path that was added after its grant.
    const suffices = whole !== undefined ||
      (byPath.size > 0 && [...byPath.keys()].every((path) => paths.some((p) => p.path === path)));
    return findByPaths(host, granted, {
      hardware: suffices ? { ...base, paths } : undefined,
      wanted: byPath.size > 0 ? [...byPath.keys()] : whole?.paths.map(({ path }) => path) ?? [],
      selected: whole !== undefined && (retains || dropped.length === 0),
    });
  },
};

/** What a list of globs matches. */
export interface Together {
  readonly paths: readonly DevicePath[];
  readonly misses: Miss[];
  /** The globs that are required and match nothing. */
  readonly lacking: readonly PathSpec[];
}

/** Matches globs that go into a container together. `who` is what a miss says waits for them. */
export function matchTogether(host: Host, specs: readonly PathSpec[], who: string): Together {
  const misses: Miss[] = [], lacking: PathSpec[] = [];
  const paths = specs.flatMap((spec) => {
    const { hardware, misses: own } = matchAll(host, spec, { count: 1 });
    const found = hardware.flatMap(({ paths }) => paths);
    const blocking = found.length === 0 && !spec.optional;
    const effect = `${who} ${blocking ? "waits for" : "does without"} it`;
    for (const { subject, reason } of own) {
      misses.push({ subject, reason: `${reason} (${effect})` });
    }
    if (blocking) lacking.push(spec);
    return found;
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
