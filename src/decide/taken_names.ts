// If a camera was granted as /dev/video0 and is video2 after a replug, its container gets it under
// the present name too, since some programs take that name from sysfs. But if it has two cameras
// from two resources, and they swap numbers, each present name is the path at which it has the
// other camera. The runtime would then swap the cameras. So a present name is left out if another
// grant has that container path, unless the two grants are known to be in different pods, or the
// other moves to a new name itself.

import { memoize } from "../core/memo.ts";
import { MultiMap } from "../core/values.ts";
import type { Located } from "../model/binding.ts";
import { responsesOf } from "../model/entry.ts";
import { conflict } from "../model/evidence.ts";
import { namesLeftBy, newNamesFor } from "../model/renamed.ts";

const NONE: readonly string[] = [];

/**
 * Returns a function that gives the host paths of the device files that must do without new names.
 */
export function takenNamesIn(all: readonly Located[]): (located: Located) => readonly string[] {
  if (all.every((located) => newNamesOf(located).length === 0)) return () => NONE;
  const byContainerPath = new MultiMap<string, Located>();
  for (const located of all) {
    for (const { paths } of responsesOf(located.entry)) {
      for (const { containerPath } of paths) byContainerPath.add(containerPath, located);
    }
  }
  /** The grants that cannot have some new name, and so must keep all their old ones. */
  const stuck = new Set<Located>();
  const takenOf = (located: Located): string[] => {
    const keeps = (other: Located, name: string): boolean =>
      stuck.has(other) || !namesLeftOf(other).includes(name);
    return newNamesOf(located).filter(({ name }) =>
      [name, name.replace(/\d+$/, "{index}")]
        .flatMap((containerPath) => byContainerPath.get(containerPath))
        .some((other) =>
          other !== located && mayBeInOneContainer(located, other) && keeps(other, name)
        )
    ).map(({ path }) => path);
  };
  // One that is stuck can leave another stuck in its turn.
  const moving = all.filter((located) => namesLeftOf(located).length > 0);
  const nextStuck = () => moving.find((one) => !stuck.has(one) && takenOf(one).length > 0);
  for (let one = nextStuck(); one !== undefined; one = nextStuck()) stuck.add(one);
  return takenOf;
}

/** The new names of a grant's device files, each with the file's path on the host. */
const newNamesOf = memoize(({ entry, finding }: Located) =>
  responsesOf(entry).flatMap((response) =>
    (finding.hardware?.paths ?? [])
      .flatMap((now) => newNamesFor(response, now).map((name) => ({ name, path: now.path })))
  )
);

/** The container paths that all of a grant's containers have left. */
const namesLeftOf = memoize(({ entry, finding }: Located): readonly string[] => {
  const responses = responsesOf(entry);
  const left = responses.map((response) =>
    namesLeftBy(entry.spec, response, finding.hardware?.paths ?? [])
  );
  return left.flat().filter((name) => left.every((names) => names.includes(name)));
});

function mayBeInOneContainer(a: Located, b: Located): boolean {
  // What a container has of one resource through the device plugin is laid out together, with no
  // clash.
  const hasClaims = (a.entry.claims ?? b.entry.claims) !== undefined;
  if (a.entry.spec.name === b.entry.spec.name && !hasClaims) return false;

  const [ofA, ofB] = [podsOf(a), podsOf(b)];
  return [...ofA, ...ofB].includes(undefined) ||
    ofA.some((one) =>
      ofB.some((other) => one?.namespace === other?.namespace && !conflict(one?.pod, other?.pod))
    );
}

/**
 * The pods that have a grant, with undefined for one that is not known. A claim that was made from
 * a template is one pod's. Any pod of its namespace may come to use another claim, so that has no
 * `pod`.
 */
function podsOf(
  { entry: { claims = [] }, holders }: Located,
): ({ namespace: string; pod: string | undefined } | undefined)[] {
  const ofClaims = claims.map(({ claim: { namespace, podClaimName, podName } }) => (
    { namespace, pod: podClaimName === undefined ? undefined : podName }
  ));
  return [...holders.values(), ...ofClaims];
}
