import { collisionIn } from "./device_path.ts";
import { findParts } from "./path.ts";
import type { Miss, Scanner } from "./kind.ts";
import type { PathSource } from "../model/spec.ts";

/** All the paths together are one device. */
export function bundleScanner({ paths, count }: PathSource): Scanner {
  // A resource has one bundle, so this name survives any edit of its paths.
  const identity = "bundle";
  return ({ tree }) => {
    const misses: Miss[] = [];
    let complete = true;
    const parts = paths.flatMap((spec) => {
      const own: Miss[] = [];
      const found = findParts(tree, spec, own);
      const blocking = found.length === 0 && !spec.optional;
      const effect = blocking ? "the bundle waits for it" : "the bundle does without it";
      misses.push(
        ...own.map(({ subject, reason }) => ({ subject, reason: `${reason} (${effect})` })),
      );
      complete &&= !blocking;
      return found;
    });
    const collision = collisionIn(parts);
    if (collision) misses.push({ subject: identity, reason: collision });
    const bundle = [{ identity, count, parts }];
    if (complete && parts.length > 0 && !collision) return { hardware: bundle, misses };
    // A pod may still hold the part that is left.
    return { hardware: [], reserved: bundle, misses };
  };
}
