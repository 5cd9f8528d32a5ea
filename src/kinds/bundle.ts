import { matchesGlob } from "../core/glob.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { PathSource } from "../model/spec.ts";
import { atPath, collisionIn } from "./device_path.ts";
import type { Kind } from "./kind.ts";
import { matchAll } from "./path.ts";
import { findByPaths } from "./path_identity.ts";

/** A resource has one bundle, so this name survives any edit of its paths. */
export const BUNDLE = "bundle";

/** All the paths together are one device. */
export const bundle: Kind<PathSource> = {
  scan(host, { paths: specs, count }) {
    const misses: Miss[] = [];
    let complete = true;
    const paths = specs.flatMap((spec) => {
      const own: Miss[] = [];
      const found = matchAll(host, spec, count, own).flatMap(({ paths }) => paths);
      const blocking = found.length === 0 && !spec.optional;
      const effect = blocking ? "the bundle waits for it" : "the bundle does without it";
      for (const { subject, reason } of own) {
        misses.push({ subject, reason: `${reason} (${effect})` });
      }
      complete &&= !blocking;
      return found;
    });
    const collision = collisionIn(paths);
    if (collision) misses.push({ subject: BUNDLE, reason: collision });
    const all = [{ name: BUNDLE, count, paths }];
    if (complete && paths.length > 0 && !collision) return { hardware: all, misses };
    return { hardware: [], reserved: all, misses };
  },

  find(host, source, granted) {
    const { hardware: [whole], reserved: [part] = [] } = bundle.scan(host, source);
    const byPath = new Map(granted.paths.map((path) => [path.path, path]));
    const dropped = [...byPath.values()].filter(({ path }) =>
      !source.paths.some(({ pattern }) => matchesGlob(pattern, path))
    );
    // A shared bundle goes on being offered, while its older shares keep what an edit has dropped.
    const retains = source.count > 1 && dropped.length > 0;
    const retained = (retains ? dropped : []).map((path): DevicePath => ({
      ...atPath(host, path.path, path.permissions),
      containerPath: path.containerPath,
      indexed: path.indexed ?? false,
      retained: true,
    })).filter(({ nodes }) => nodes.length > 0);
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
