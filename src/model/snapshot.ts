// The result of deciding: what each resource offers, and where each grant's hardware is. Lists,
// links, CDI specs, ResourceSlices, Events and the changes that `follow` makes to running
// containers are all made from this, and nothing else.

import type { IdList } from "../core/ids.ts";
import { memoize } from "../core/memo.ts";
import type { Binding } from "./binding.ts";
import type { Condition } from "./condition.ts";
import type { Hardware, Miss } from "./hardware.ts";
import { NumberedIds, withoutShare } from "./ids.ts";
import type { ResourceSpec } from "./spec.ts";

/** All offers and bindings at one moment. What has not changed is the same object as before. */
export interface Snapshot {
  /** The config's resources in its order, and then those that only pods still hold. */
  readonly resources: ReadonlyMap<string, ResourceSnapshot>;
  /** One for each grant on the node that has not ended, whichever instance made it. */
  readonly bindings: readonly Binding[];
}

/** The snapshot of a daemon that has no config yet. */
export const EMPTY_SNAPSHOT: Snapshot = { resources: new Map(), bindings: [] };

/**
 * A resource's devices after overlaps and grants are settled, with a reason for each one left out.
 */
export interface ResourceSnapshot {
  readonly spec: ResourceSpec;
  /** In order of name. */
  readonly offers: readonly Offer[];
  readonly misses: readonly Miss[];
  /** How many pieces of hardware it matches, whether or not they can be offered. */
  readonly matched: number;
  /** Whether the resource, or a pod from before an edit, needs PreStartContainer to be called. */
  readonly startCheck: boolean;
  /** Whether the config lacks the resource, so that it is served only for the pods that hold it. */
  readonly leftover: boolean;
  /** Whether the config, or a pod from before an edit, needs it served as a device plugin. */
  readonly byPlugin: boolean;
  /** The DRA drivers that the config, or a claim from before an edit, needs for it. */
  readonly drivers: readonly string[];
}

/** The device IDs of one piece of hardware. */
export interface Offer {
  readonly name: string;
  readonly ids: IdList;
  readonly healthy: boolean;
  readonly numa: readonly number[];
  /** Undefined if the hardware has gone, or is listed only because a pod holds it. */
  readonly hardware: Hardware | undefined;
  /** The hardware as it last was, while its IDs stay listed after it has gone. */
  readonly was?: Hardware | undefined;
  /** Why it is not healthy. */
  readonly problem: string | undefined;
  /** Why it would not be healthy if no pod held it. The next pod to get it has to wait for that. */
  readonly problemOnceFree?: string | undefined;
  /** What a program's hooks say of it. An ID that a pod holds is healthy in spite of that. */
  readonly condition?: Condition | undefined;
}

/** The offer that has an ID. */
export function offerOf({ resources }: Snapshot, resource: string, id: string): Offer | undefined {
  const offers = resources.get(resource)?.offers;
  const index = offers && byId(offers);
  const offer = index?.get(id) ?? index?.get(withoutShare(id));
  if (offer?.ids instanceof NumberedIds) return offer.ids.includes(id) ? offer : undefined;
  return index?.get(id);
}

/** IDs that differ only in their suffix are filed under the first of them. */
const byId = memoize((offers: readonly Offer[]) => {
  const index = new Map<string, Offer>();
  for (const offer of offers) {
    if (offer.ids instanceof NumberedIds) index.set(offer.ids.first, offer);
    else for (const id of offer.ids) index.set(id, offer);
  }
  return index;
});

/** The NUMA nodes of a device that has none. */
export const NO_NUMA: readonly number[] = [];

/** The problem of a held ID that an edit has left out. */
export const UNOFFERED =
  "the config no longer offers it, and it is listed only for the pod that holds it";

/** The problem of free hardware that has gone, while its IDs are still listed. */
export const VANISHED = "it is gone";

/** An offer of IDs whose hardware is not to be had. */
export function unavailable(name: string, ids: IdList, problem: string): Offer {
  return { name, ids, healthy: false, numa: NO_NUMA, hardware: undefined, problem };
}
