// The last step of deciding. It puts every resource's offers, and the whereabouts of all granted
// hardware, into one snapshot. The only thing in it that depends on the past is that a vanished
// device stays listed for a while, so it is given the last decision and the time.

import { keepIfSame, memoize } from "../core/memo.ts";
import { type Binding, byResource } from "../model/binding.ts";
import type { Conditions } from "../model/condition.ts";
import { NO_SCAN, type Scanned } from "../model/scan.ts";
import { EMPTY_SNAPSHOT, type ResourceSnapshot, type Snapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { withConditions } from "./conditions.ts";
import { type Inputs, type Interests, interestsIn } from "./interests.ts";
import { amountOf } from "./limits.ts";
import { expiryOf, lingeringIds, type Listing, withLingering } from "./lingering.ts";
import { type Offered, offersOf } from "./offers.ts";

/** A snapshot, and what the inventory needs to know to keep it true. */
export interface Decision {
  readonly snapshot: Snapshot;
  /** How much depends on hearing from the kubelet that a pod has gone. */
  readonly need: Offered["need"];
  /** When a vanished device is due to leave its list. Infinity if none is listed. */
  readonly expiresAt: number;
  /** Each resource's list, by its name. The next decision learns from these what has vanished. */
  readonly listings: ReadonlyMap<string, Listing>;
}

/** What comes before the first decision. */
export const NO_DECISION: Decision = {
  snapshot: EMPTY_SNAPSHOT,
  need: undefined,
  expiresAt: Infinity,
  listings: new Map(),
};

/** Past this many grants the kubelet is asked which have ended, so that they do not pile up. */
const MANY_GRANTS = 256;

/**
 * Works out the snapshot. Each part of it that has not changed is the same object as in `before`.
 */
export function decideOffers(
  inputs: Inputs & { readonly conditions?: Conditions },
  before: Decision,
  now: number,
): Decision {
  const { resources, overlaps, bindings, hostUses, advice } = inputs;
  const needs = new Set<Offered["need"]>();
  const listings = new Map<string, Listing>();
  const otherIds = (name: string): number => {
    const others = [...new Map([...before.listings, ...listings])].filter(([key]) => key !== name);
    return resources.reduce((sum, { scan }) => sum + amountOf(scan).ids, 0) +
      others.reduce((sum, [, listing]) => sum + lingeringIds(listing), 0);
  };
  for (const offered of allOffers(resources, overlaps, bindings, hostUses, advice)) {
    const { name } = offered.snapshot.spec;
    const conditions = inputs.conditions?.get(name);
    const { snapshot, need } = conditions
      ? withConditions(offered, conditions, [...byResource(bindings).get(name)?.values() ?? []])
      : offered;
    const listing = withLingering(snapshot, { before: before.listings.get(name), now, otherIds });
    listings.set(name, listing);
    needs.add(need);
  }

  if (bindings.some(waitsForAnotherPod)) needs.add("urgent");
  if (bindings.length > MANY_GRANTS) needs.add("idle");
  const all = [...listings.values()];
  return {
    snapshot: { resources: byName(all.map(({ snapshot }) => snapshot), before.snapshot), bindings },
    need: (["urgent", "idle"] as const).find((need) => needs.has(need)),
    expiresAt: Math.min(...all.map(expiryOf)),
    listings,
  };
}

/**
 * Each resource's present offers. It is memoized because this also runs for each call from the
 * kubelet, which mostly finds that nothing has changed.
 */
const allOffers = memoize((
  resources: Inputs["resources"],
  overlaps: Inputs["overlaps"],
  bindings: Inputs["bindings"],
  hostUses: Inputs["hostUses"],
  advice: string,
): Offered[] => {
  const interests = interestsIn({ resources, overlaps, bindings, hostUses, advice });
  return resources.concat(leftovers(interests)).map((resource) => offersOf(resource, interests));
});

/** The resources that the config lacks, and that are served only because pods still hold them. */
function leftovers({ grants, overlaps }: Interests): Scanned[] {
  return [...grants].flatMap(([name, own]) => {
    if (overlaps.order.has(name)) return [];
    const binding = [...own.values()].find(({ entry }) => entry.spec.policy.guarded);
    return binding ? unscanned(binding.entry.spec) : [];
  });
}

const unscanned = memoize((spec: ResourceSpec): Scanned => ({ spec, scan: NO_SCAN }));

/** Whether a grant's hardware is there, but is another pod's or an earlier resource's. */
function waitsForAnotherPod({ finding, offered }: Binding): boolean {
  return finding.hardware !== undefined && offered === undefined;
}

/** The resources by their names. It is the map of `before` if none has changed, nor their order. */
function byName(all: readonly ResourceSnapshot[], before: Snapshot): Snapshot["resources"] {
  const old = [...before.resources.values()];
  if (keepIfSame(old, all) === old) return before.resources;
  return new Map(all.map((resource) => [resource.spec.name, resource]));
}
