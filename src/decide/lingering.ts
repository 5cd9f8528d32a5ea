// A device that vanishes stays in the list for a while as Unhealthy. If it simply left the list,
// its pod's status would not show the loss, and the node's capacity would hide that it was ever
// there.

import { listedSize, MAX_IDS, MAX_MESSAGE_BYTES } from "../core/protocol.ts";
import { byName, difference, equal } from "../core/values.ts";
import {
  NO_NUMA,
  type Offer,
  type ResourceSnapshot,
  unavailable,
  VANISHED,
} from "../model/snapshot.ts";
import { SURELY_FITTING_IDS } from "./limits.ts";

/** How long vanished hardware stays listed: long enough for someone to be paged, and to look. */
export const LINGER_MS = 60 * 60_000;
/** How many vanished devices a resource lists, since each one adds to the cost of every update. */
export const MAX_LINGERING = 1000;

/** One resource's list, with what is needed to work out the next. */
export interface Listing {
  /** Its offers for what is there or held. */
  readonly present: ResourceSnapshot;
  /** What has lately vanished, oldest first. */
  readonly gone: readonly Gone[];
  /** Both together, as the front ends get it. */
  readonly snapshot: ResourceSnapshot;
}

/** An offer whose hardware has vanished, and when it did. */
interface Gone {
  readonly offer: Offer;
  readonly since: number;
}

/** Options for {@linkcode withLingering}. */
interface LingeringOptions {
  readonly before: Listing | undefined;
  readonly now: number;
  /** How many IDs are listed on the whole node, apart from one resource's vanished ones. */
  readonly otherIds: (resource: string) => number;
}

/** Adds to a resource's present offers those that have lately gone. */
export function withLingering(present: ResourceSnapshot, options: LingeringOptions): Listing {
  const { before, now, otherIds } = options;
  if (before?.present === present && expiryOf(before) > now) return before;
  const candidates = before && !isEdited(before.present, present)
    ? vanished(before, present, now)
    : [];
  const gone = candidates.length > 0
    ? fitting(candidates, present.offers, otherIds(present.spec.name))
    : [];
  if (gone.length === 0) return { present, gone, snapshot: present };
  const offers = present.offers.concat(gone.map(({ offer }) => offer)).sort(byName);
  return { present, gone, snapshot: { ...present, offers } };
}

/** When the next vanished ID is due to leave a list. Infinity if there is none. */
export function expiryOf({ gone }: Listing): number {
  return (gone[0]?.since ?? Infinity) + LINGER_MS;
}

/** How many vanished IDs a list has. */
export function lingeringIds({ gone }: Pick<Listing, "gone">): number {
  return gone.reduce((sum, { offer }) => sum + offer.ids.length, 0);
}

/** What an edit removes goes at once, since nobody needs to be told of it. */
function isEdited({ spec: old }: ResourceSnapshot, { spec, leftover }: ResourceSnapshot): boolean {
  return leftover || old.policy.ids !== spec.policy.ids || !equal(old.source, spec.source);
}

/** The IDs that have gone and not come back, each with the latest reason. */
function vanished(before: Listing, present: ResourceSnapshot, now: number): Gone[] {
  const { removed, added } = difference(before.present.offers, present.offers);
  const lost = removed.filter(({ hardware }) => hardware).map((offer) => ({ offer, since: now }));
  const recent = [...before.gone, ...lost].filter(({ since }) => now - since < LINGER_MS);
  if (recent.length === 0) return [];

  const back = new Set(added.flatMap(({ ids }) => [...ids]));
  const reasons = new Map(present.misses.map((miss) => [miss.name ?? miss.subject, miss.reason]));
  const topology = present.offers.every(({ hardware, numa }) => !hardware || numa.length > 0);
  return recent.flatMap(({ offer, since }) => {
    const left = back.size > 0 ? [...offer.ids].filter((id) => !back.has(id)) : offer.ids;
    if (left.length === 0) return [];
    const ids = left.length < offer.ids.length ? left : offer.ids;
    const problem = reasons.get(offer.name) ?? VANISHED;
    const next = {
      ...unavailable(offer.name, ids, problem),
      was: offer.was ?? offer.hardware,
      numa: topology ? offer.numa : NO_NUMA,
    };
    return { offer: equal(offer, next) ? offer : next, since };
  }).slice(-MAX_LINGERING);
}

/** Those that fit in the limits on IDs and on a list's size. The newest are given room first. */
function fitting(gone: Gone[], present: readonly Offer[], otherIds: number): Gone[] {
  if (otherIds + lingeringIds({ gone }) < SURELY_FITTING_IDS) return gone;
  let ids = otherIds;
  let bytes = present.reduce((sum, offer) => sum + bytesOf(offer), 0);
  return gone.toReversed().filter(({ offer }) => {
    const size = bytesOf(offer);
    if (ids + offer.ids.length > MAX_IDS || bytes + size > MAX_MESSAGE_BYTES) return false;
    ids += offer.ids.length;
    bytes += size;
    return true;
  }).reverse();
}

function bytesOf({ ids }: Offer): number {
  return ids.length * listedSize([...ids].at(-1)?.length ?? 0, 1);
}
