// Two resources may match the same device, as `path: /dev/ttyUSB*` and a `usb` selector do. This
// gives each device file to the resource that is written first, and says why the others lose it. It
// looks only at the scans. What pods hold is taken into account later. Two resources that both have
// a `count` above 1 share the file, and neither loses.

import { nodeNumber } from "../core/host_node.ts";
import { memoize } from "../core/memo.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import { exclude, ownNodes, reach } from "../model/reach.ts";
import type { Scanned } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { NumberIndex } from "./number_index.ts";

/** Hardware that a resource's scan found. It is one object for as long as the hardware is. */
export interface Match {
  readonly spec: ResourceSpec;
  readonly hardware: Hardware;
  /** The numbers of all the device files that it gives access to. */
  readonly numbers: readonly number[];
}

/** A resource's scan as matches. Of these lists, only `offerable` can become offers. */
interface Matches {
  /** The paths in `with`, each as shared hardware of its own. */
  readonly shared: readonly Match[];
  readonly offerable: readonly Match[];
  /** Hardware that is not ready, but that no later resource may take meanwhile. */
  readonly reserved: readonly Match[];
  /** Those of `shared` and `offerable` that are directories, into which new devices can come. */
  readonly directories: readonly Match[];
}

/** Which resource has each device file. */
export interface Overlaps {
  /** Every match, whether it has won or lost. */
  readonly matches: NumberIndex<Match>;
  /** Why each match that has lost did, by its resource's name. */
  readonly losers: ReadonlyMap<string, ReadonlyMap<Match, string>>;
  /** Each resource's place in the config. */
  readonly order: ReadonlyMap<string, number>;
}

/** Settles the overlaps between resources, which are given in the config's order. */
export const overlapsOf: (resources: readonly Scanned[]) => Overlaps = memoize((resources) => {
  const matches = new NumberIndex<Match>();
  const losers = new Map<string, Map<Match, string>>();
  const hasWon = (match: Match): boolean => !losers.get(match.spec.name)?.has(match);
  for (const resource of resources) {
    const { name, policy } = resource.spec;
    const { shared, offerable, reserved } = matchesOf(resource);
    for (const match of shared.concat(offerable, reserved)) {
      // Other plugins offer a device under any number of names, and so do their formats here.
      const earlier = policy.guarded ? matches.at(match.numbers) : [];
      const reason = earlier.length > 0 &&
        whyTaken(
          match,
          earlier.filter((other) => hasWon(other) && !comesWith(other, match, shared)),
        );
      if (reason) losers.set(name, (losers.get(name) ?? new Map()).set(match, reason));
      matches.add(match, match.numbers);
    }
  }
  return { matches, losers, order: new Map(resources.map(({ spec }, i) => [spec.name, i])) };
});

/**
 * Whether `other` is a path in `with` that is one more name for the shared device that it comes
 * with.
 */
function comesWith(other: Match, match: Match, shared: readonly Match[]): boolean {
  const { name, count } = match.hardware;
  return shared.includes(other) && !shared.includes(match) && count > 1 &&
    name !== other.hardware.name;
}

/** A resource's scan as matches. */
export const matchesOf: (resource: Scanned) => Matches = memoize(({ spec, scan }) => {
  const asMatches = (all: readonly Hardware[] = []): Match[] =>
    all.map((hardware) => matchOf(hardware, spec));
  const shared = asMatches(scan.shared);
  const offerable = asMatches(scan.hardware);
  const directories = shared.concat(offerable).filter(({ hardware }) =>
    hardware.paths.some(isDirectory)
  );
  return { shared, offerable, reserved: asMatches(scan.reserved), directories };
});

/** Some hardware as a match of a resource. */
export const matchOf: (hardware: Hardware, spec: ResourceSpec) => Match = memoize(
  (hardware, spec) => ({ spec, hardware, numbers: reach(hardware) }),
);

/** Whether a path is a directory of device files, such as /dev/snd. */
export function isDirectory({ target, nodes, shared }: DevicePath): boolean {
  return !shared && nodes.length > 0 && nodes[0]?.path !== target;
}

/** The matches that have some of `numbers` for a resource which is written before `resource`. */
export function earlierOwners(
  { matches, losers, order }: Overlaps,
  resource: string,
  numbers: readonly number[],
): readonly Match[] {
  const place = order.get(resource);
  if (place === undefined) return [];
  return matches.at(numbers).filter((match) => {
    const { name } = match.spec;
    return (order.get(name) as number) < place && !losers.get(name)?.has(match);
  });
}

/** Why a match cannot have its device files, if one of `owners` keeps any of them from it. */
export function whyTaken(match: Match, owners: readonly Match[]): string | undefined {
  const { cause, advice } = conflictOf(match, owners) ?? {};
  return advice ? `${cause}; ${advice}` : cause;
}

/** Like {@linkcode whyTaken}, with the advice on how to share the device kept apart. */
export function conflictOf(
  match: Match,
  owners: readonly Match[],
): { cause: string; advice?: string } | undefined {
  const { spec, hardware, numbers } = match;
  for (const number of numbers) {
    // A resource never offers one device file twice, even if it shares its devices.
    const owner = owners.find((other) =>
      other.numbers.includes(number) &&
      (other.spec.name === spec.name || exclude(other.hardware, hardware))
    );
    if (owner === undefined) continue;
    const nodes = ownNodes([...hardware.paths, ...owner.hardware.paths]);
    const path = nodes.find(({ entry }) => nodeNumber(entry) === number)?.path ?? "it";
    if (owner.spec.name === spec.name) {
      return { cause: `${path} is offered as ${owner.hardware.name} already` };
    }
    const whom = hardware.count > 1 ? "that" : owner.hardware.count > 1 ? "this" : "both";
    return {
      cause: `${path} belongs to ${owner.spec.name}, which is written first`,
      advice: `exclude it there, or to share it give ${whom} a count above 1`,
    };
  }
  return undefined;
}
