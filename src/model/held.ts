// The ledger's record of some granted hardware, together with its holders, which are the containers
// that the kubelet says have its IDs. Hardware with a `count` of n has n IDs, called its shares.
// The functions here tell which of them pods may have, and whom to name in a message.

import { memoize } from "../core/memo.ts";
import { claimsWithShares, type LedgerEntry, ownIds } from "./entry.ts";
import type { Holder } from "./holder.ts";
import { shareId, shareIds, shareOf, usualId, withoutShare } from "./ids.ts";
import type { ResourceSpec } from "./spec.ts";

/**
 * The ledger's file for shared hardware does not say which shares were given out. So after a
 * restart this key stands among the holders for all of them, until the kubelet has been asked.
 */
export const ANY_SHARE = "";

/** Up to this `count`, all the shares are listed while it is not known which of them are held. */
const MAX_PRESUMED = 1000;

/** An entry, with what this process has learnt of the pods behind it. It is immutable. */
export interface HeldEntry {
  /** The name of its file in the ledger, which stays the same through every edit. */
  readonly key: string;
  readonly entry: LedgerEntry;
  /**
   * The IDs that a pod may hold through the device plugin, each with its holder once the kubelet
   * has named one. It is empty if the grant has ended, or if only claims have the hardware.
   */
  readonly holders: ReadonlyMap<string, Holder | undefined>;
}

/**
 * What tells a resource's entries apart. After a change of config format, pods may hold the same
 * hardware under two spellings of ID, and each spelling has its own entry.
 */
export function nameInResource({ policy }: ResourceSpec, hardware: string): string {
  return policy.ids === "name" ? hardware : `${policy.ids} ${hardware}`;
}

/**
 * The entry that an ID is a share of, among one resource's entries by {@linkcode nameInResource}.
 */
export function findById<T extends HeldEntry>(
  entries: ReadonlyMap<string, T> | undefined,
  id: string,
): T | undefined {
  // Most IDs are their hardware's name, which spares a look at every entry.
  const likely = entries?.get(withoutShare(id));
  if (likely && (likely.holders.has(id) || isShareOf(likely.entry, id))) return likely;
  const all = [...entries?.values() ?? []];
  return all.find(({ holders }) => holders.has(id)) ??
    all.find(({ entry }) => isShareOf(entry, id)) ??
    all.find(({ entry }) => entry.claims?.some((claimed) => ownIds(claimed).includes(id)));
}

/** The IDs that a pod may hold through the device plugin. */
export function pluginIds({ entry, holders }: HeldEntry): string[] {
  return holders.has(ANY_SHARE) ? [...shareIds(entry.spec, entry)] : [...holders.keys()];
}

/** The IDs that a pod may hold, through the device plugin or a claim. */
export function heldIds(held: HeldEntry): string[] {
  return withClaimedIds(held.entry, pluginIds(held));
}

/** The held IDs to list. Thousands of shares that only may be held could overflow the list. */
export function listedIds(held: HeldEntry): string[] {
  const { entry, holders } = held;
  if (entry.count <= MAX_PRESUMED || !holders.has(ANY_SHARE)) return heldIds(held);
  const known = [...holders.keys()].map((id) => id === ANY_SHARE ? shareId(entry.spec, entry) : id);
  return withClaimedIds(entry, [...new Set(known)]);
}

/**
 * The IDs that Kubernetes would take for free although they are held. After `dra` is turned on, for
 * example, the scheduler knows nothing of the pods that the device plugin admitted.
 *
 * @param driver The DRA driver that hands the resource out now, or undefined for the device plugin.
 */
export function uncountedIds(held: HeldEntry, driver: string | undefined): string[] {
  const claimed = claimsWithShares(held.entry).flatMap(({ ids, claim }) =>
    claim.driver === driver ? [] : ids
  );
  return driver ? [...new Set([...pluginIds(held), ...claimed])] : claimed;
}

/** Whether a pod may hold more than hardware with only `count` shares allows. */
export function holdsBeyond(held: HeldEntry, count: number): boolean {
  if (count >= held.entry.count) return false;
  // Exclusive hardware has no room for a claim with `adminAccess` beside its one user.
  const hasMonitor = held.entry.claims?.some(({ claim }) => claim.adminAccess) === true;
  return (count === 1 && hasMonitor) || heldIds(held).some((id) => shareOf(id) >= count);
}

/** Says who has the hardware, as in "pod default/a still holds it as example.com/stick". */
export function describeHolder({ entry, holders }: HeldEntry): string {
  const holder = [...holders.values()].findLast((holder) => holder !== undefined);
  const claim = (claimsWithShares(entry).at(-1) ?? entry.claims?.at(-1))?.claim;
  const resource = entry.spec.name;
  if (holder) return `pod ${holder.namespace}/${holder.pod} still holds it as ${resource}`;
  if (claim === undefined) return `a pod may still hold it as ${resource}`;
  return `the ResourceClaim ${claim.namespace}/${claim.name} still holds it as ${resource}`;
}

function isShareOf(entry: LedgerEntry, id: string): boolean {
  const { spec, count } = entry;
  if (spec.policy.ids === "sha1") return hashedIds(entry).has(id);
  if (spec.policy.ids === "given") return id === entry.name;
  if (spec.policy.ids === "name") {
    return shareOf(id) < count && shareId(spec, entry, shareOf(id)) === id;
  }
  const number = usualId(spec, id);
  return /^(0|[1-9]\d*)$/.test(number) && Number(number) < count;
}

/** A hash does not tell which share it is, so each share's has to be worked out. */
const hashedIds = memoize((entry: LedgerEntry) => new Set(shareIds(entry.spec, entry)));

function withClaimedIds({ claims }: LedgerEntry, ids: string[]): string[] {
  return claims ? [...new Set([...ids, ...claims.flatMap(({ ids }) => ids)])] : ids;
}
