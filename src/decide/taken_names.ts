// A container gets a renamed device file under its present name too (see model/renamed.ts). But if it has
// two cameras from two resources, and they swap numbers, each present name is the path at which it has
// the other camera. The runtime would then swap the cameras. So a present name is left out if another
// grant has that container path, unless the two grants are known to be in different pods.

import { memoize } from "../core/memo.ts";
import { intersects, MultiMap } from "../core/values.ts";
import type { Located } from "../model/binding.ts";
import { responsesOf } from "../model/entry.ts";
import { needsPresentName } from "../model/renamed.ts";

const NONE: readonly string[] = [];

/** Returns a function that gives the present names which a grant must do without. */
export function takenNamesIn(all: readonly Located[]): (located: Located) => readonly string[] {
  if (all.every((located) => newNamesOf(located).length === 0)) return () => NONE;
  const byContainerPath = new MultiMap<string, Located>();
  for (const located of all) {
    for (const { paths } of responsesOf(located.entry)) {
      for (const { containerPath } of paths) byContainerPath.add(containerPath, located);
    }
  }
  return (located) =>
    newNamesOf(located).filter((name) =>
      [name, name.replace(/\d+$/, "{index}")]
        .flatMap((containerPath) => byContainerPath.get(containerPath))
        .some((other) => other !== located && mayBeInOneContainer(located, other))
    );
}

/** The present names of a grant's device files, where they are not the names that were granted. */
const newNamesOf = memoize(({ entry, finding }: Located): readonly string[] =>
  responsesOf(entry).flatMap((response) =>
    (finding.hardware?.paths ?? [])
      .filter((now) => needsPresentName(response, now))
      .map(({ path }) => path)
      .filter((name) => !response.paths.some(({ path }) => path === name))
  )
);

function mayBeInOneContainer(a: Located, b: Located): boolean {
  // What a container has of one resource through the device plugin is laid out together, with no clash.
  const hasClaims = (a.entry.claims ?? b.entry.claims) !== undefined;
  if (a.entry.spec.name === b.entry.spec.name && !hasClaims) return false;

  const holders = [...a.holders.values(), ...b.holders.values()];
  if (holders.includes(undefined)) return true;
  // A claim does not say which pods use it, only that they are in its namespace.
  return hasClaims
    ? intersects(namespacesOf(a), namespacesOf(b))
    : intersects(podsOf(a), podsOf(b));
}

function podsOf({ holders }: Located): string[] {
  return [...holders.values()].map((holder) => `${holder?.namespace}/${holder?.pod}`);
}

function namespacesOf({ entry: { claims = [] }, holders }: Located): (string | undefined)[] {
  return [...holders.values(), ...claims.map(({ claim }) => claim)].map((one) => one?.namespace);
}
