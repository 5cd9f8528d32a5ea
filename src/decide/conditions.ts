// Applies to a resource's offers what a program's hooks say of the hardware, such as that it is ill
// or is being wiped. That is for new pods only. An ID that a pod holds stays healthy, since a
// kubelet that starts fails every pod which is down and has an unhealthy one.

import { memoize } from "../core/memo.ts";
import type { Binding } from "../model/binding.ts";
import { type Condition, plugOf, type ResourceConditions } from "../model/condition.ts";
import { listedIds, nameInResource } from "../model/held.ts";
import type { Offer } from "../model/snapshot.ts";
import type { Offered } from "./offers.ts";

/** @param grants The resource's own grants. */
export const withConditions: (
  offered: Offered,
  conditions: ResourceConditions,
  grants: readonly Binding[],
) => Offered = memoize(({ snapshot, need }, { byPlug, misses }, grants) => {
  const { spec } = snapshot;
  // Nothing admits a claim's pod a second time, so with DRA no ID has to stay healthy.
  const held = spec.dra ? [] : grants;
  const byName = new Map(held.map((one) => [nameInResource(spec, one.entry.name), one]));
  const offers = snapshot.offers.flatMap((offer) => {
    const condition = offer.healthy && offer.hardware && byPlug.get(plugOf(offer.hardware));
    return condition
      ? inCondition(offer, condition, byName.get(nameInResource(spec, offer.name)))
      : offer;
  });
  // The sooner the end of its pod is known, the sooner the scheduler stops counting on it.
  const awaitsPod = offers.some(({ healthy, condition }) => healthy && condition?.withholds);
  return {
    snapshot: { ...snapshot, offers, misses: [...snapshot.misses, ...misses] },
    need: awaitsPod ? "urgent" : need,
  };
});

const inCondition = memoize(
  (offer: Offer, condition: Condition, grant: Binding | undefined): Offer[] => {
    const noted = { ...offer, condition };
    if (!condition.withholds) return [noted];
    const ill = { ...noted, healthy: false, problem: condition.reason };
    if (grant === undefined) return [ill];
    const held = new Set(listedIds(grant));
    return [
      { ...noted, ids: [...offer.ids].filter((id) => held.has(id)) },
      { ...ill, ids: [...offer.ids].filter((id) => !held.has(id)) },
    ].filter(({ ids }) => ids.length > 0);
  },
);
