import { matchesGlob } from "../core/glob.ts";
import type { Miss } from "../model/hardware.ts";
import type { PathSource } from "../model/spec.ts";
import { collisionIn } from "./device_path.ts";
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
    const [hardware] = bundle.scan(host, source).hardware;
    const paths = granted.paths.length > 0 ? granted.paths : hardware?.paths ?? [];
    const wanted = [...new Set(paths.map(({ path }) => path))];
    const selected = wanted.every((path) =>
      source.paths.some(({ pattern }) => matchesGlob(pattern, path))
    );
    return findByPaths(host, granted, { hardware, wanted, selected });
  },
};
