// One pod's use of a ResourceClaim. Several pods can share a claim, so the kubelet prepares it for
// the first of them and unprepares it after the last.

import { WorkQueue } from "../kubelet/work_queue.ts";
import type { Claim } from "./claim.ts";

/** What all the pods of one claim share. */
interface Shared {
  /** The pods that the kubelet has begun to prepare the claim for. */
  readonly pods: Set<PodClaim>;
  /** The kubelet's calls about the claim, which never overlap. */
  readonly calls: WorkQueue;
}

const sharedByClaim = new WeakMap<Claim, Shared>();

/** What a pod's worker does with its claim. */
export class PodClaim {
  readonly #claim: Claim;
  /** The requests that each container names. */
  readonly #requests: ReadonlyMap<string, readonly string[]>;
  readonly #shared: Shared;

  constructor(claim: Claim, requests: ReadonlyMap<string, readonly string[]>) {
    this.#claim = claim;
    this.#requests = requests;
    this.#shared = sharedByClaim.get(claim) ?? { pods: new Set(), calls: new WorkQueue() };
    sharedByClaim.set(claim, this.#shared);
  }

  get isPrepared(): boolean {
    return this.#claim.isPrepared;
  }

  /** What the pod-resources list shows for a container. */
  listedFor(container: string): { name: string; driver: string }[] {
    const { name, driver, cdi } = this.#claim;
    const isListed = cdi.length > 0 && this.#shared.pods.has(this);
    return isListed && this.#requests.get(container)?.length ? [{ name, driver }] : [];
  }

  cdiFor(container: string): string[] {
    return this.#claim.cdiFor(this.#requests.get(container) ?? []);
  }

  prepare(): Promise<void> {
    return this.#shared.calls.run(async () => {
      this.#shared.pods.add(this);
      if (!this.#claim.isPrepared) await this.#claim.prepare();
    });
  }

  /** The kubelet unprepares a claim whose prepare has failed, too. */
  unprepare(): Promise<void> {
    const { pods } = this.#shared;
    return this.#shared.calls.run(async () => {
      if (pods.has(this) && pods.size === 1) {
        await this.#claim.unprepare();
        this.#claim.isPrepared = false;
      }
      pods.delete(this);
    });
  }
}
