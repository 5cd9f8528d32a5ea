// A grant is the record that pods were given some hardware. Most grants are for hardware that the
// resource's scan offers anyway, under the same IDs, and need no offer of their own. A grant is
// displaced when that is not so: its stick has moved to another port, it is unplugged, or an edit
// has taken it out of the config. Its IDs must stay listed all the same, since the kubelet fails a
// pod whose ID it no longer knows.

import { memoize } from "../core/memo.ts";
import { equal, intersects } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import { holdsBeyond, listedIds, uncountedIds } from "../model/held.ts";
import { shareOf } from "../model/ids.ts";
import { directReach } from "../model/reach.ts";
import { type Offer, unavailable, UNOFFERED } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { type Match, whyTaken } from "./overlaps.ts";
import { offerFor, type Verdict } from "./verdicts.ts";
import { type Objection, objectionTo, type Situation, waitFor } from "./withholding.ts";

/** What is listed for a displaced grant. */
export interface Displaced {
  readonly offers: readonly Offer[];
  /** Whether some of it is kept from new pods only because a pod may hold it. */
  readonly awaitsPod: boolean;
}

/**
 * Whether a grant is for hardware that its resource offers anyway, just as it was granted.
 *
 * @param usual The verdict on the resource's hardware that has the grant's name, if any does.
 */
export const isInPlace: (binding: Binding, usual: Verdict | undefined) => boolean = memoize(
  (binding, usual) => {
    const { entry, spec, offered } = binding;
    // Another plugin's format lists what is there, whatever its pods hold.
    if (!entry.spec.policy.guarded) return true;
    if (!usual || usual.lost || spec !== usual.match.spec) return false;
    // A claim keeps its driver running after an edit, even one that has no share to keep back.
    if (entry.claims?.some(({ claim }) => claim.driver !== spec.dra)) return false;
    return entry.count === offered?.count && equal(offered, usual.match.hardware) &&
      uncountedIds(binding, spec.dra).length === 0;
  },
);

/** Whether the resource, as the config has it now, would offer a displaced grant's hardware. */
export function isStillOffered(binding: Binding, spec: ResourceSpec | undefined): boolean {
  const { offered, finding } = binding;
  return !!offered && !!finding.hardware && finding.selected && binding.spec === spec;
}

/** The offer of a grant whose hardware is missing, or is no longer in the config. */
export const onlyForItsPod: (binding: Binding) => Displaced = memoize((binding) => {
  const offer = unavailable(binding.entry.name, listedIds(binding), binding.problem ?? UNOFFERED);
  return { offers: [offer], awaitsPod: false };
});

/**
 * The offers of a grant that {@linkcode isStillOffered}, under the name that it was granted by.
 *
 * @param match The grant's hardware.
 * @param earlier The matches of earlier resources that have any of its device files.
 */
export const underHeldName: (
  own: Binding,
  match: Match,
  earlier: readonly Match[],
  common: Situation["common"],
  others: Situation["others"],
  hostUses: Situation["hostUses"],
  advice: string,
  topology: boolean,
) => Displaced = memoize((own, match, earlier, common, others, hostUses, advice, topology) => {
  const { name, count, problem } = match.hardware;
  // The pod's hardware yields to an earlier resource only if they have a device file in common. One
  // that overlaps it merely through a drive's volumes waits until no pod has it.
  const isDirect = ({ hardware }: Match): boolean => intersects(directReach(hardware), own.direct);
  const lost = whyTaken(match, earlier.filter(isDirect));
  const found = objectionTo({ ...match, lost, common, own, others, hostUses, advice });
  // These are the held shares that a lowered `count` has no room for. The counts are compared
  // first, since an ID that a program has chosen may end in "#1" without being a share.
  const spare = own.entry.count > count ? listedIds(own).filter((id) => shareOf(id) >= count) : [];
  let objection: Objection | undefined = found?.onlyIfFree ? undefined : found;
  if (problem) objection = { reason: problem };
  if (count === 1 && (spare.length > 0 || holdsBeyond(own, count))) {
    objection ??= waitFor(own, "count is lowered, and ", advice);
  }

  const offer = { ...offerFor(match, topology), problemOnceFree: found?.reason };
  const listed = objection
    ? {
      offers: [{ ...offer, healthy: false, problem: objection.reason }],
      awaitsPod: objection.awaitsPod === true,
    }
    : withoutUncounted(offer, own, advice);
  const spareOffers = spare.length > 0 ? [unavailable(name, spare, UNOFFERED)] : [];
  return { ...listed, offers: [...listed.offers, ...spareOffers] };
});

/**
 * After `dra` is turned on or off, Kubernetes does not count the IDs that pods were given the other
 * way. They are listed as unhealthy, so that they are not given out twice.
 */
function withoutUncounted(offer: Offer, binding: Binding, advice: string): Displaced {
  const { dra } = binding.spec;
  const uncounted = new Set(uncountedIds(binding, dra));
  const held = uncounted.size > 0 ? [...offer.ids].filter((id) => uncounted.has(id)) : [];
  if (held.length === 0) return { offers: [offer], awaitsPod: false };
  const preface = `it was granted ${dra ? "before dra was set" : "with dra"}, and `;
  const { reason } = waitFor(binding, preface, advice);
  const kept = { ...offer, ids: held, healthy: false, problem: reason };
  const free = [...offer.ids].filter((id) => !uncounted.has(id));
  return { offers: free.length > 0 ? [{ ...offer, ids: free }, kept] : [kept], awaitsPod: true };
}
