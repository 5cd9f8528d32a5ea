// Asks the kubelet which containers hold which device IDs, and sorts out those holders whose
// devices no resource offers now.

import { messageOf } from "../core/errors.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import type { Inventory } from "../inventory/inventory.ts";
import { holderSource } from "../kube/pod_resources.ts";
import { claimsIn } from "../model/binding.ts";
import type { Holder } from "../model/holder.ts";
import { offerOf, type ResourceSnapshot, UNOFFERED } from "../model/snapshot.ts";
import type { Explanation } from "./explanation.ts";

/** What the kubelet says of the node's containers. */
interface Holders extends Pick<Explanation, "holdersUnknown"> {
  /** The holders of IDs, and those of claims under the IDs that the claims have. */
  readonly holders: readonly Holder[];
  /** Those among them whose claim has `adminAccess`, and so takes no share. */
  readonly monitors: ReadonlySet<Holder>;
}

/** It never rejects. If the kubelet does not answer, `holdersUnknown` says why. */
export async function findHolders(inventory: Inventory, options: DaemonOptions): Promise<Holders> {
  const source = holderSource(options), { socket } = source;
  const claims = claimsIn(inventory.snapshot.bindings), monitors = new Set<Holder>();
  if (source.run() === undefined) {
    return { holders: [], monitors, holdersUnknown: `no kubelet is to be seen at ${socket}` };
  }
  try {
    const listed = await source.list(), users = claims.length > 0 ? await source.claimUsers() : [];
    const claimed = claims.flatMap(({ entry: { spec }, response: { claim, ids } }) => {
      const holders = users
        .filter((user) => user.namespace === claim.namespace && user.claim === claim.name)
        .flatMap(({ namespace, pod, container }) =>
          ids.map((id) => ({ resource: spec.name, id, namespace, pod, container }))
        );
      if (claim.adminAccess) holders.forEach((holder) => monitors.add(holder));
      return holders;
    });
    return { holders: [...listed, ...claimed], monitors, holdersUnknown: undefined };
  } catch (error) {
    const holdersUnknown = `${socket} did not answer: ${messageOf(error)}`;
    return { holders: [], monitors, holdersUnknown };
  }
}

/** Sorts the holders whose devices the config's resources do not show. */
export function sortHolders(
  holders: readonly Holder[],
  resources: readonly ResourceSnapshot[],
  inventory: Inventory,
): Pick<Explanation, "stranded" | "away" | "others"> {
  const names = resources.map(({ spec }) => spec.name);
  const parts = new Set(names.flatMap((name) => name.split(/(?=\/)/)));
  const sorted = { stranded: [] as Holder[], away: [] as Holder[], others: [] as Holder[] };
  for (const holder of holders) {
    const { resource, id } = holder;
    const offer = names.includes(resource) ? offerOf(inventory.snapshot, resource, id) : undefined;
    if (offer?.hardware) continue;
    // A resource with the same domain or the same short name may be this one, renamed.
    const isOurs = resource.split(/(?=\/)/).some((part) => parts.has(part));
    const isAway = offer !== undefined && offer.problem !== UNOFFERED;
    sorted[isAway ? "away" : isOurs ? "stranded" : "others"].push(holder);
  }
  return sorted;
}
