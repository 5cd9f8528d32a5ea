// Turns one piece of a resource's hardware into its offer, or into the reason that it has none.
//
// This goes in two steps, so that a grant costs the same however many devices there are. First all
// the hardware is judged as if there were no pods, which changes only with the scans. Then the few
// pieces that a grant or the host has a say in are judged again, as exceptions.

import { memoize } from "../core/memo.ts";
import { byName, equal } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import { listedIds } from "../model/held.ts";
import { shareIds, usualId } from "../model/ids.ts";
import type { Scanned } from "../model/scan.ts";
import { NO_NUMA, type Offer, unavailable } from "../model/snapshot.ts";
import { type Match, matchesOf } from "./overlaps.ts";
import { type Objection, objectionTo, type Situation } from "./withholding.ts";

/** What a resource would make of one piece of hardware if there were no pods. */
export interface Verdict extends Pick<Situation, "lost" | "common"> {
  readonly match: Match;
  /** Its offer, which is listed only if there is no objection. */
  readonly offer: Offer;
  readonly objection: Objection | undefined;
}

/** What is listed in place of a verdict, because of a grant or the host. */
export interface Exception {
  readonly verdict: Verdict;
  readonly offer: Offer | undefined;
  readonly objection: Objection | undefined;
}

const NOBODY: readonly Binding[] = [];

/**
 * The verdict on each piece of a resource's hardware, in order of name.
 *
 * @param losers Those of its matches that an earlier resource has, each with the reason.
 * @param common What stands in the way of all of them.
 */
export const verdictsOn: (
  resource: Scanned,
  losers: ReadonlyMap<Match, string> | undefined,
  common: Objection | undefined,
) => readonly Verdict[] = memoize((resource, losers, common) => {
  const topology = hasTopology(resource);
  return matchesOf(resource).offerable
    .map((match) => verdictOn(match, losers?.get(match), common, topology))
    .sort((a, b) => byName(a.offer, b.offer));
});

/**
 * Whether a resource's devices carry their NUMA nodes. Either all do or none, since the kubelet's
 * topology manager never picks a device that has none from among ones that have.
 */
export const hasTopology: (resource: Scanned) => boolean = memoize(({ scan }) =>
  scan.hardware.every(({ numa }) => numa !== undefined)
);

/** The offer of all of some hardware's shares. */
export function offerFor({ spec, hardware }: Match, topology: boolean): Offer {
  const { name, problem, numa: node } = hardware;
  const numa = topology && node !== undefined ? [node] : NO_NUMA;
  return { name, ids: shareIds(spec, hardware), healthy: !problem, numa, hardware, problem };
}

const verdictOn = memoize((
  match: Match,
  lost: string | undefined,
  common: Objection | undefined,
  topology: boolean,
): Verdict => {
  const { spec, hardware, numbers } = match;
  const objection = objectionTo({ spec, hardware, numbers, lost, common, others: NOBODY });
  return { match, lost, common, offer: offerFor(match, topology), objection };
});

/** Judges hardware again, given who has a say in it. Undefined if that changes nothing. */
export const exceptionTo: (
  verdict: Verdict,
  own: Situation["own"],
  namesake: Situation["namesake"],
  others: Situation["others"],
  hostUses: Situation["hostUses"],
  advice: string,
) => Exception | undefined = memoize((verdict, own, namesake, others, hostUses, advice) => {
  const { match, lost, common, offer: usual } = verdict;
  const found = objectionTo({ ...match, lost, common, own, namesake, others, hostUses, advice });
  if (own === undefined) {
    if (equal(found, verdict.objection)) return undefined;
    return { verdict, offer: found ? undefined : usual, objection: found };
  }
  // A held ID is always listed, or a kubelet that restarts would forget that the pod has it.
  if (found && !found.onlyIfFree) {
    const offer = unavailable(usual.name, listedIds(own), found.reason);
    return { verdict, offer, objection: found };
  }
  const offer = asHeld(found ? { ...usual, problemOnceFree: found.reason } : usual, own);
  const isUsual = offer === usual && verdict.objection === undefined;
  return isUsual ? undefined : { verdict, offer, objection: undefined };
});

/** Hardware that is offered under a held ID is neither offered nor missed under its usual one. */
export const renamed: (verdict: Verdict) => Exception = memoize((verdict) => (
  { verdict, offer: undefined, objection: undefined }
));

/**
 * The offer with each ID spelt as a pod holds it, or the kubelet would count that share as free.
 * Only smarter-device-manager's IDs have two spellings.
 */
function asHeld(offer: Offer, { spec, holders }: Binding): Offer {
  if (spec.policy.ids !== "number") return offer;
  const spellings = [...holders.keys()].map((id) => [usualId(spec, id), id] as const);
  const held = new Map(spellings.filter(([usual, id]) => usual !== id));
  return held.size > 0 ? { ...offer, ids: [...offer.ids].map((id) => held.get(id) ?? id) } : offer;
}
