// Before hardware is offered, nodeplug has to know who else has a say in it: the grants whose pods
// hold it or may come to, and the host, which may have mounted it. A match is one piece of hardware
// that a resource's scan found. This starts from the grants and looks up the hardware, so its cost
// follows the pods and not the devices.

import { memoize } from "../core/memo.ts";
import { type Binding, byResource } from "../model/binding.ts";
import type { Scanned } from "../model/scan.ts";
import { NumberIndex } from "./number_index.ts";
import { type Match, matchesOf, type Overlaps } from "./overlaps.ts";
import { missingPaths, type Situation } from "./withholding.ts";

/** All that the offers are worked out from. */
export interface Inputs {
  /** The config's resources, in its order. */
  readonly resources: readonly Scanned[];
  readonly overlaps: Overlaps;
  readonly bindings: readonly Binding[];
  /** What the host itself does with device files, by their numbers. */
  readonly hostUses: ReadonlyMap<number, string>;
  /** How to let nodeplug ask the kubelet about its pods, or "" if it can. */
  readonly advice: string;
}

/** The inputs, arranged for working out the offers. */
export interface Interests extends Pick<Inputs, "overlaps" | "advice"> {
  /** Each resource's own grants, by `nameInResource`. */
  readonly grants: ReadonlyMap<string, ReadonlyMap<string, Binding>>;
  /** Each resource's matches that some grant or the host has a say in. They may repeat. */
  readonly concerned: ReadonlyMap<string, readonly Match[]>;
  /** The grants, other than `own`, that have a say in a match. */
  othersIn(match: Match, own: Binding | undefined): readonly Binding[];
  /** The host's uses, if any of them concerns a match. */
  hostUsesOf(match: Match): Situation["hostUses"];
}

/** Finds who has a say in which hardware. */
export function interestsIn(inputs: Inputs): Interests {
  const { resources, overlaps, bindings, hostUses, advice } = inputs;
  const holders = new NumberIndex<Binding>();
  const sharers = new NumberIndex<Binding>();
  const numbers = [...hostUses.keys()];
  for (const binding of bindings) {
    const { holds, suspects, exposes, companions } = binding;
    const own = holds.concat(suspects, exposes);
    holders.add(binding, own);
    sharers.add(binding, companions);
    numbers.push(...own, ...companions);
  }
  // A missing device has no number, so a directory that it will return to is not found by one.
  const directories = new Set(resources.flatMap((resource) => matchesOf(resource).directories));
  const incomplete = directories.size > 0 ? bindings.filter((b) => missingPaths(b).length > 0) : [];

  const concerned = new Map<string, Match[]>();
  for (const match of [...overlaps.matches.at(numbers), ...directories]) {
    const { name } = match.spec;
    const matches = concerned.get(name) ?? [];
    matches.push(match);
    concerned.set(name, matches);
  }

  const othersIn = (match: Match, own: Binding | undefined): readonly Binding[] => {
    let others = holders.at(match.numbers, own);
    if (match.hardware.count === 1) others = others.concat(sharers.at(match.numbers, own));
    if (directories.has(match)) others = others.concat(incomplete.filter((b) => b !== own));
    return match.spec.policy.guarded ? others : others.filter((b) => !isOfferedAlike(b, inputs));
  };
  const hostUsesOf = ({ numbers }: Match): Situation["hostUses"] =>
    numbers.some((number) => hostUses.has(number)) ? hostUses : undefined;
  return { overlaps, advice, grants: byResource(bindings), concerned, othersIn, hostUsesOf };
}

/**
 * Whether a grant is in another plugin's format, and the config still offers it just so. Such a
 * config may offer one device under several names on purpose, as that plugin lets it. Any other
 * grant is from before an edit, or from another installation, and keeps its device from them all.
 */
function isOfferedAlike({ entry: { spec, name } }: Binding, inputs: Inputs): boolean {
  const resource = inputs.resources[inputs.overlaps.order.get(spec.name) ?? -1];
  return !spec.policy.guarded && resource?.spec.policy.ids === spec.policy.ids &&
    namesIn(resource).has(name);
}

const namesIn = memoize(({ scan }: Scanned) => new Set(scan.hardware.map(({ name }) => name)));
