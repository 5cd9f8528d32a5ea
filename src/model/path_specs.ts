// Finds which of a resource's paths a device was matched by. A resource may list a thousand paths,
// and this is asked at each Allocate and start check, so the plain ones are looked up by name.

import { isGlob, matchesGlob } from "../core/glob.ts";
import { memoize } from "../core/memo.ts";
import type { PathSource, PathSpec } from "./spec.ts";

/** The first of the source's paths that matches `path`. */
export function pathSpecOf({ paths }: PathSource, path: string): PathSpec | undefined {
  const { plain, globs } = placesOf(paths);
  const exact = plain.get(path) ?? Infinity;
  const glob = globs.find((at) => at < exact && matchesGlob(paths[at]?.pattern ?? "", path));
  return paths[glob ?? exact];
}

/** The place in the list of each plain path, and those of the globs. */
const placesOf = memoize((paths: readonly PathSpec[]) => {
  const plain = new Map<string, number>();
  const globs: number[] = [];
  for (const [at, { pattern }] of paths.entries()) {
    if (isGlob(pattern)) globs.push(at);
    else if (!plain.has(pattern)) plain.set(pattern, at);
  }
  return { plain, globs };
});
