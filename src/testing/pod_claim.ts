// One pod's use of a ResourceClaim. Several pods can share a claim, so the kubelet prepares it for the first
// of them and unprepares it after the last.

import type { Claim } from "./claim.ts";

/** The pods that the kubelet has begun to prepare each claim for, and its last call for that claim. */
const users = new WeakMap<Claim, { readonly pods: Set<PodClaim>; call: Promise<unknown> }>();

/** What a pod's worker does with its claim. */
export class PodClaim {
  readonly #claim: Claim;
  /** The requests that each container names. */
  readonly #requests: ReadonlyMap<string, readonly string[]>;
  readonly #shared: { readonly pods: Set<PodClaim>; call: Promise<unknown> };

  constructor(claim: Claim, requests: ReadonlyMap<string, readonly string[]>) {
    this.#claim = claim;
    this.#requests = requests;
    this.#shared = users.get(claim) ?? { pods: new Set(), call: Promise.resolve() };
    users.set(claim, this.#shared);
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
    return this.#inTurn(async () => {
      this.#shared.pods.add(this);
      if (!this.#claim.isPrepared) await this.#claim.prepare();
    });
  }

  /** The kubelet unprepares a claim whose prepare has failed, too. */
  unprepare(): Promise<void> {
    const { pods } = this.#shared;
    return this.#inTurn(async () => {
      if (pods.has(this) && pods.size === 1) {
        await this.#claim.unprepare();
        this.#claim.isPrepared = false;
      }
      pods.delete(this);
    });
  }

  #inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#shared.call.then(work);
    this.#shared.call = done.catch(() => {});
    return done;
  }
}
