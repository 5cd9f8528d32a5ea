// Carries out `evictAfter`: deletes a pod whose device has been away for that long, so that its
// controller makes a new one where the device is. A deletion cannot be undone, so just before it
// the host is read again, and the pod is deleted only by the UID that is known to hold the device.
//
// A pod is left if the host cannot be read, since the device may be there. So is a static pod,
// whose copy on the API server has another UID, and a pod that holds the device only in a plain
// init container, which the kubelet's list leaves out. A PodDisruptionBudget is not asked, as with
// a taint.

import type { Clock } from "../../core/clock.ts";
import { messageOf } from "../../core/errors.ts";
import type { Logger } from "../../core/logger.ts";
import { Timers } from "../../core/timers.ts";
import { onAbort } from "../../core/waiting.ts";
import type { Inventory } from "../../inventory/inventory.ts";
import { Backoff } from "../../kube/api_backoff.ts";
import { ApiError } from "../../kube/api_client.ts";
import type { ClaimProblem } from "../../kube/resource_claims.ts";
import { KEPT_ALLOCATION, KeptAllocations } from "./kept_allocations.ts";
import {
  findPods,
  type Holding,
  type HoldingPod,
  type PodFinderOptions,
  podPath,
} from "./pod_finder.ts";

/**
 * The least wait for a device that this daemon has never seen. It may only be slow to appear after
 * a boot.
 */
const UNSEEN_MS = 120_000;
/**
 * How soon to look again while the device is away, for a pod that is new or could not be removed.
 */
const RETRY = { firstMs: 10_000, longestMs: 60_000 } as const;

/** A held device that is away. */
interface Absence {
  readonly resource: string;
  /** The device, for people. */
  readonly id: string;
  /** Whether this daemon saw it go. */
  readonly wasSeen: boolean;
  /** Reads the host again. It is false if the device is back, and also if that cannot be told. */
  isAway(): Promise<boolean>;
  holding(): Holding;
}

interface EvictorOptions extends PodFinderOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly inventory: Pick<Inventory, "snapshot">;
  /** The resource's `evictAfter`, if it has one and this instance serves it. */
  readonly delayOf: (resource: string) => number | undefined;
  readonly onEvicted: (pod: HoldingPod, message: string) => void;
  /** Is told once of each pod that is left because its replacement would get the same device. */
  readonly onSpared: (pod: HoldingPod, message: string) => void;
}

interface Pending {
  readonly absence: Absence;
  readonly since: number;
  readonly pauses: Backoff;
  delayMs?: number | undefined;
  /** The last reason that was logged for not removing its pods. */
  told?: string;
  /** The pods that were left at the last look. */
  spared: readonly Spared[];
}

/**
 * A pod that it is no use to remove, with the namespace and name of the claim that is the cause.
 */
interface Spared {
  readonly pod: HoldingPod;
  readonly claim: string;
}

/**
 * Removes the pods whose device has been away for too long, so that their controllers replace them.
 */
export class Evictor {
  /** How many pods have been removed, by resource. */
  readonly counts = new Map<string, number>();
  readonly #options: EvictorOptions;
  readonly #timers: Timers;
  readonly #pending = new Map<string, Pending>();
  readonly #kept = new KeptAllocations();

  constructor(options: EvictorOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
    onAbort(options.signal, () => this.#timers.close());
  }

  /** Notes that what `key` stands for is away, or with undefined that it is not. */
  set(key: string, absence: Absence | undefined): void {
    if (absence === undefined) {
      this.#pending.delete(key);
      this.#timers.clear(key);
      this.#kept.forgetServed(this.#options.inventory.snapshot.bindings);
    } else if (!this.#pending.has(key)) {
      const since = this.#options.clock.now();
      const pending = { absence, since, pauses: new Backoff(RETRY), spared: [] };
      this.#pending.set(key, pending);
      this.#schedule(key, pending);
    }
  }

  /** Takes a change of the config, or of which resources this instance serves. */
  reschedule(): void {
    for (const [key, pending] of this.#pending) this.#schedule(key, pending);
  }

  /** The claims whose pods are overdue and are not removed. */
  problems(): ClaimProblem[] {
    const spared = [...this.#pending.values()].flatMap(({ spared }) => spared);
    const reason = `evictAfter leaves its pods, since it ${KEPT_ALLOCATION}`;
    return [...new Set(spared.map(({ claim }) => claim))].map((claim) => ({ claim, reason }));
  }

  #schedule(key: string, pending: Pending): void {
    const { absence: { resource, wasSeen }, since } = pending, { delayOf, clock } = this.#options;
    const delayMs = delayOf(resource);
    if (delayMs === pending.delayMs) return;
    pending.delayMs = delayMs;
    pending.spared = [];
    if (delayMs === undefined) return this.#timers.clear(key);
    const at = since + (wasSeen ? delayMs : Math.max(delayMs, UNSEEN_MS));
    this.#timers.set(key, Math.max(0, at - clock.now()), () => void this.#evict(key, pending));
  }

  async #evict(key: string, pending: Pending): Promise<void> {
    const { absence, delayMs } = pending,
      { resource, id } = absence,
      { logger, signal } = this.#options;
    const isDue = (): boolean => this.#pending.get(key) === pending && pending.delayMs === delayMs;
    try {
      if (!await absence.isAway()) {
        if (isDue()) throw new Error("the host cannot be read, so the device may be there");
        return;
      }
      const { pods, spared } = await this.#sortPods(absence.holding());
      if (isDue()) this.#noteSpared(spared, pending);
      // The device may come back while the API server is slow.
      for (const pod of pods) if (pod.isSure && isDue()) await this.#remove(pod, pending);
      if (pods.some(({ isSure }) => !isSure)) {
        throw new Error("it is a static pod, or the kubelet's checkpoint cannot be read");
      }
    } catch (error) {
      const reason = messageOf(error);
      if (!signal.aborted && pending.told !== reason) {
        logger.warn("Cannot remove a pod", { resource, id, reason });
      }
      pending.told = reason;
    }
    if (isDue()) this.#timers.set(key, pending.pauses.next(), () => void this.#evict(key, pending));
  }

  /** The holders that are to be removed, and those that are to be left. */
  async #sortPods(holding: Holding): Promise<{ pods: HoldingPod[]; spared: Spared[] }> {
    const all = await findPods({ ...holding, claims: [] }, this.#options);
    const spared: Spared[] = [];
    for (const [uid = "", claim] of new Map(holding.claims.map((one) => [one.uid, one]))) {
      const users = await findPods(
        { ...holding, picks: undefined, claims: [claim] },
        this.#options,
      );
      all.push(...users);
      for (const pod of this.#kept.latecomers(uid, users)) {
        spared.push({ pod, claim: `${claim.namespace}/${claim.name}` });
      }
    }
    const byUid = new Map(all.map((pod) => [pod.uid, pod]));
    for (const { pod } of spared) byUid.delete(pod.uid);
    return { pods: [...byUid.values()], spared };
  }

  #noteSpared(spared: readonly Spared[], pending: Pending): void {
    const { logger, onSpared } = this.#options;
    const { resource, id } = pending.absence;
    const told = new Set(pending.spared.map(({ pod }) => pod.uid));
    pending.spared = spared;
    for (const { pod, claim } of spared.filter(({ pod }) => !told.has(pod.uid))) {
      const reason = `the ResourceClaim ${claim} ${KEPT_ALLOCATION}`;
      logger.warn("Not removing a pod", {
        resource,
        id,
        pod: `${pod.namespace}/${pod.name}`,
        reason,
      });
      onSpared(pod, `The pod is not removed, though ${id} of ${resource} is away: ${reason}`);
    }
  }

  /**
   * Deletes a pod. It does not use the Eviction API, because an Eviction names no node, and so the
   * chart's admission policy could not hold it to this node's pods.
   */
  async #remove(
    pod: HoldingPod,
    { absence: { resource, id }, delayMs = 0 }: Pending,
  ): Promise<void> {
    const { api, signal, logger, onEvicted } = this.#options;
    const body = { apiVersion: "v1", kind: "DeleteOptions", preconditions: { uid: pod.uid } };
    try {
      await api.call("delete pods", podPath(pod), { signal, body });
    } catch (error) {
      // The pod has gone, or a newer one has its name.
      if (error instanceof ApiError && (error.status === 404 || error.status === 409)) return;
      throw error;
    }
    this.counts.set(resource, (this.counts.get(resource) ?? 0) + 1);
    const reason = `its device has been away for ${delayMs / 1000} s`;
    logger.warn("Removed a pod", { resource, id, pod: `${pod.namespace}/${pod.name}`, reason });
    onEvicted(
      pod,
      `The pod is removed, as ${id} of ${resource} has been away for ${delayMs / 1000} s`,
    );
  }
}
