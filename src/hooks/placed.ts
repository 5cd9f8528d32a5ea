// Finds used hardware among what is plugged in now, and tells whether it can be released there. A
// *use* is the record that some hardware has been used and not yet released, and its *users* are
// the pods and claims that may still have it.

import { memoize } from "../core/memo.ts";
import { intersects } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import { plugOf } from "../model/condition.ts";
import type { Hardware } from "../model/hardware.ts";
import { reach } from "../model/reach.ts";
import type { Offer, Snapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { UsedHardware } from "./used_hardware.ts";
import { hasUnrecordedUser } from "./users.ts";
import type { Use } from "./uses.ts";

/** Where a resource that has the `release` hook lists some hardware. */
export interface Listing {
  readonly spec: ResourceSpec;
  readonly offer: Offer;
  readonly hardware: Hardware;
}

/** A use, with the listing of its hardware. It has none while that is away. */
export interface Placed {
  readonly use: Use;
  readonly at: Listing | undefined;
}

/** Finds a use's hardware among the offers, and first among those of its own resource. */
export function place(use: Use, snapshot: Snapshot, used: UsedHardware): Placed {
  const resources = [...snapshot.resources.values()]
    .filter(({ spec, leftover }) => spec.hooks?.release && !leftover)
    .sort((a, b) => Number(b.spec.name === use.resource) - Number(a.spec.name === use.resource));
  for (const { spec, offers } of resources) {
    const isSame = ({ hardware }: Offer): boolean =>
      hardware !== undefined && used.likeness(use, spec, hardware) === "same";
    const likely = offerAtPlug(use, offers);
    const offer = likely && isSame(likely) ? likely : offers.find(isSame);
    if (offer?.hardware) return { use, at: { spec, offer, hardware: offer.hardware } };
  }
  return { use, at: undefined };
}

/** The resource that is to release a use. Only the instance that serves it may change that use. */
export function resourceOf({ use, at }: Placed): string {
  return at?.spec.name ?? use.resource;
}

/** What {@linkcode isClear} goes by. */
interface Surroundings {
  readonly bindings: readonly Binding[];
  /** The other uses that have a user, or whose release is running. */
  readonly busy: readonly Placed[];
  readonly owns: (resource: string) => boolean;
}

/**
 * Whether some hardware may be released now, in that nothing else may have it open, through this
 * resource's device files or through another's.
 */
export function isClear(listing: Listing, surroundings: Surroundings): boolean {
  const { offer } = listing;
  // The daemon itself holds the hardware back, and not a hook. For example, the host has mounted
  // it, or a pod has it through another resource.
  if ((!offer.healthy && !offer.condition) || offer.problemOnceFree) return false;
  const overlaps = overlapping(listing);
  return unrecordedGrants(listing, surroundings).length === 0 &&
    !surroundings.busy.some(({ at }) => at && overlaps(at.spec, at.hardware));
}

/**
 * The grants by which a container may have some hardware open without being among its users. For
 * example, the hardware is shared with a resource that has no `release` hook.
 */
export function unrecordedGrants(
  listing: Listing,
  { bindings, owns }: Omit<Surroundings, "busy">,
): Binding[] {
  const overlaps = overlapping(listing);
  return bindings.filter((binding) =>
    (hasUnrecordedUser(binding) || !owns(binding.spec.name)) &&
    overlaps(binding.spec, binding.present)
  );
}

/** Makes a test of whether some hardware is the listed one, or reaches one of its devices. */
function overlapping(
  { spec, hardware }: Listing,
): (theirs: ResourceSpec, other: Hardware | undefined) => boolean {
  const numbers = reach(hardware);
  return (theirs, other) => {
    if (other === undefined) return false;
    // Hardware with no device file goes by its name, and two resources' own lists may each have a
    // device "0".
    const namesAgree = theirs.name === spec.name ||
      (theirs.source.kind !== "devices" && spec.source.kind !== "devices");
    return (namesAgree && plugOf(other) === plugOf(hardware)) || intersects(reach(other), numbers);
  };
}

const lastFound = new WeakMap<Use, { offers: readonly Offer[]; offer: Offer | undefined }>();

/**
 * The offer whose hardware has not been replugged since a use was recorded, if there is one. When
 * some other device is plugged in, the list of offers is new but this offer is the same object.
 * Looking for that object is far quicker than indexing the list again.
 */
function offerAtPlug(use: Use, offers: readonly Offer[]): Offer | undefined {
  const last = lastFound.get(use);
  if (last?.offers === offers) return last.offer;
  const offer = last?.offer && offers.includes(last.offer)
    ? last.offer
    : byPlug(offers).get(use.plug);
  lastFound.set(use, { offers, offer });
  return offer;
}

const byPlug = memoize((offers: readonly Offer[]) =>
  new Map(
    offers.flatMap((offer) => offer.hardware ? [[plugOf(offer.hardware), offer] as const] : []),
  )
);
