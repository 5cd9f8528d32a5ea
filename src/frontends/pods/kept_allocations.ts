// Keeps `evictAfter` from removing one pod after another in vain.
//
// Kubernetes takes a ResourceClaim's devices back only when no pod uses the claim. A claim that is
// made from a template goes with its pod, so the replacement gets a new one. A claim that pods name
// is freed too if there is a gap between them, as with a StatefulSet or a pod that has no
// controller. But a Deployment makes the replacement while the old pod is still ending. It joins
// the claim, and is sent to the same node and the same missing device.
//
// Any controller may do either, and one that cannot place the replacement beside the old pod leaves
// a gap after all. So the first removal is always tried, and a pod that has joined the claim since
// then is left.

import type { Binding } from "../../model/binding.ts";
import type { HoldingPod } from "./pod_finder.ts";

/**
 * Nothing tells of a claim that was freed, so the oldest are forgotten. That costs one more removal
 * at worst.
 */
const MAX_CLAIMS = 1000;

/** Why a pod is left, and the fix. It follows the claim's name in a sentence. */
export const KEPT_ALLOCATION =
  "kept its device when the last pod was removed, as the next pod had joined it by then. Removing " +
  "that one would not help either. Use a ResourceClaimTemplate, so that each pod has a claim of its " +
  "own. To free this claim now, scale its pods to 0 and back";

/** The claims whose pods have been removed, until their devices are back. */
export class KeptAllocations {
  /** The UIDs of the pods that each claim had at the first removal, by the claim's UID. */
  readonly #firstPods = new Map<string, ReadonlySet<string>>();

  /**
   * Takes the pods of a claim whose device is overdue, and returns those that it is no use to
   * remove.
   */
  latecomers(claimUid: string, pods: readonly HoldingPod[]): HoldingPod[] {
    const first = this.#firstPods.get(claimUid);
    if (first) return pods.filter(({ uid }) => !first.has(uid));
    if (pods.length > 0) this.#firstPods.set(claimUid, new Set(pods.map(({ uid }) => uid)));
    const [oldest = ""] = this.#firstPods.keys();
    if (this.#firstPods.size > MAX_CLAIMS) this.#firstPods.delete(oldest);
    return [];
  }

  /** Forgets each claim that has all its hardware again, so that its next absence is a new case. */
  forgetServed(bindings: readonly Binding[]): void {
    if (this.#firstPods.size === 0) return;
    const claimsOf = ({ entry }: Binding) => entry.claims?.map(({ claim }) => claim.uid) ?? [];
    const lacking = new Set(bindings.filter(({ hardware }) => !hardware).flatMap(claimsOf));
    for (const uid of bindings.flatMap(claimsOf)) {
      if (!lacking.has(uid)) this.#firstPods.delete(uid);
    }
  }
}
