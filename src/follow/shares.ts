// Tracks which of a running container's IDs are still its own, since a container can outlive its
// grant. When a pod is deleted by force, the kubelet frees its IDs at once, and its containers run
// on through their grace period. The same ID then stands for the next pod's device, which the old
// container must not follow. So it loses the device once another pod is given the ID. Until then it
// keeps the numbers that it has, even if the device leaves.

import { type Binding, type BoundId, boundId } from "../model/binding.ts";
import type { HeldId, HoldingContainer } from "./holding_containers.ts";

/** One of a container's IDs, with what it stands for now. */
export interface Share {
  readonly held: HeldId;
  readonly bound: BoundId;
  /** Whether another pod has been given the ID since. The container then loses the device. */
  readonly isAnothers: boolean;
}

/** Which of the IDs that a running container started with are still its own. */
export class Shares {
  readonly #container: HoldingContainer;
  /**
   * The IDs that no pod seems to hold. The kubelet may only have forgotten them for a while, so the
   * container is left as it is.
   */
  readonly #inDoubt = new Set<HeldId>();
  readonly #anothers = new Set<HeldId>();

  constructor(container: HoldingContainer) {
    this.#container = container;
  }

  /**
   * Its IDs that stand for something, except those in doubt. One that stands for nothing falls into
   * doubt.
   */
  in(bindings: readonly Binding[]): Share[] {
    return this.#container.allocations.flatMap((held) => {
      const bound = boundId(bindings, held.resource, held.id);
      // An Allocate for the next pod makes a new binding before the kubelet writes its checkpoint.
      if (bound === undefined && held.claimUid === undefined) this.#inDoubt.add(held);
      if (bound === undefined) return [];
      const isAnothers = this.#anothers.has(held) || bound.response.claim?.uid !== held.claimUid;
      return this.#inDoubt.has(held) && !isAnothers ? [] : { held, bound, isAnothers };
    });
  }

  /** Takes what the kubelet's checkpoint says now, and returns whether that is news. */
  check(podUidsOf: (held: HeldId) => readonly string[]): boolean {
    let isNews = false;
    for (const held of this.#container.allocations) {
      // The checkpoint does not have claims.
      if (held.claimUid !== undefined || this.#anothers.has(held)) continue;
      const podUids = podUidsOf(held);
      if (podUids.length === 0) this.#inDoubt.add(held);
      else if (podUids.includes(this.#container.podUid)) {
        isNews = this.#inDoubt.delete(held) || isNews;
      } else {
        this.#anothers.add(held);
        isNews = true;
      }
    }
    return isNews;
  }
}
