// Publishes a driver's devices to the scheduler, as ResourceSlices on the API server. pools.ts says
// which pool each device is in, slice_plan.ts what that pool's slices should be, and
// stored_slices.ts writes those that differ. This file decides when: at once, unless a resource's
// writes have failed or never stop.
//
// Only a slice that differs from the server's is written. So a restart or a rollout writes none, a
// plug or an unplug is usually one write, and at rest the only request is a watch.

import { Changes } from "../../core/changes.ts";
import type { Clock } from "../../core/clock.ts";
import { Timers } from "../../core/timers.ts";
import { equal, groupBy } from "../../core/values.ts";
import { delay, onAbort } from "../../core/waiting.ts";
import { Backoff, Pace } from "../../kube/api_backoff.ts";
import type { ApiClient } from "../../kube/api_client.ts";
import type { ResourceSnapshot } from "../../model/snapshot.ts";
import { findHome, type Home } from "./home.ts";
import { prefixOfSlice, slicePrefix } from "./names.ts";
import type { ClaimedPools, Pools } from "./pools.ts";
import { devicesOf } from "./slice_layout.ts";
import { planPool, type Pool, withoutAdditions } from "./slice_plan.ts";
import { type StoredSlice, StoredSlices } from "./stored_slices.ts";

/** The waits between two tries, while the API server fails or refuses. */
const PAUSES = { firstMs: 500, longestMs: 30_000 } as const;
/**
 * How often one resource's slices may change. The API server has to check each write against the
 * watch of every node, so a device with a loose cable must not write as fast as it flaps. Nor must
 * a slice that something keeps deleting.
 */
const PACE = { burst: 20, everyMs: 10_000 } as const;
/**
 * An instance that takes over the driver owns the resources a moment later. No slice is deleted
 * meanwhile.
 */
const TAKEOVER_MS = 1000;

/** One of the driver's resources. */
interface Published {
  readonly snapshot: ResourceSnapshot;
  /** Whether this instance owns the resource. Only then is it published. */
  readonly isOwned: boolean;
  readonly claimed: ClaimedPools;
}

interface Resource extends Published {
  /** Undefined until they have been worked out, after each change. */
  pools: readonly Pool[] | undefined;
  readonly pace: Pace;
}

interface SlicesOptions {
  readonly api: ApiClient;
  readonly clock: Clock;
  readonly driver: string;
  readonly pools: Pools;
  readonly signal: AbortSignal;
}

/**
 * Keeps one driver's ResourceSlices on this node equal to the snapshot, until the signal aborts. It
 * watches them, as a kubelet that starts deletes them all. Nothing ever waits for it.
 */
export class Slices {
  readonly #options: SlicesOptions;
  readonly #changes = new Changes();
  readonly #timers: Timers;
  /** The back-off of each task whose last try failed. */
  readonly #failing = new Map<string, Backoff>();
  #resources = new Map<string, Resource>();
  #home: Home | undefined;
  #isDirty = true;

  constructor(options: SlicesOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
    this.#timers.set("takeover", TAKEOVER_MS, () => this.#touch());
    onAbort(options.signal, () => this.#timers.close());
    this.#run().catch(() => {}); // It ends only by the signal.
  }

  /** Takes the driver's resources. */
  update(resources: readonly Published[]): void {
    const before = this.#resources;
    this.#resources = new Map(resources.map((now) => {
      const { name } = now.snapshot.spec, known = before.get(name);
      const isSame = known?.snapshot === now.snapshot && known.isOwned === now.isOwned &&
        equal([...known.claimed], [...now.claimed]);
      const pace = known?.pace ?? new Pace(PACE);
      return [name, isSame ? known : { ...now, pools: undefined, pace }];
    }));
    const isChanged = [...this.#resources].some(([name, now]) => now !== before.get(name));
    if (isChanged || before.size !== this.#resources.size) this.#touch();
  }

  #touch(): void {
    this.#isDirty = true;
    this.#changes.notify();
  }

  async #run(): Promise<never> {
    const { api, clock, driver, signal } = this.#options, pauses = new Backoff(PAUSES);
    while (!(this.#home = await findHome(api, signal).catch(() => undefined))) {
      await delay(pauses.next(), signal, clock);
    }
    const { node } = this.#home;
    const stored = new StoredSlices({ api, driver, node, signal, onChange: () => this.#touch() });
    while (true) {
      await this.#changes.until(() => this.#isDirty && stored.isListed, signal);
      this.#isDirty = false;
      await this.#publishAll(stored, node);
    }
  }

  async #publishAll(stored: StoredSlices, node: string): Promise<void> {
    const { api, driver } = this.#options;
    const resources = [...this.#resources].map(([name, resource]) => (
      { ...resource, name, pools: this.#poolsOf(resource, node) }
    ));
    // Which pools a resource has is known only once it is owned, so until then no slice is sure to
    // be a leftover.
    const isOwningSoon = this.#timers.has("takeover") && resources.some(({ isOwned }) => !isOwned);
    // Hardware that has moved to another resource leaves its old pool first.
    if (!isOwningSoon) {
      const pools = resources.flatMap(({ pools }) => pools);
      await this.#attempt("leftovers", () => deleteOtherPools(stored, pools));
    }
    const byPrefix = groupBy(stored.all(), ({ name }) => prefixOfSlice(name));
    for (const resource of resources) {
      await this.#attempt(resource.name, () => this.#publish(resource, { stored, byPrefix }));
    }
    if (!isOwningSoon && !resources.some(({ name }) => this.#failing.has(name))) {
      api.published.add(driver);
    }
  }

  /**
   * Runs a task, unless it is backing off from a failure. Changes that come meanwhile wait for the
   * retry.
   */
  async #attempt(task: string, work: () => Promise<void>): Promise<void> {
    if (this.#timers.has(`retry ${task}`)) return;
    try {
      await work();
      this.#failing.delete(task);
    } catch {
      const pauses = this.#failing.get(task) ?? new Backoff(PAUSES);
      this.#failing.set(task, pauses);
      this.#timers.set(`retry ${task}`, pauses.next(), () => this.#touch());
    }
  }

  /** The pools that this instance publishes for a resource. */
  #poolsOf(resource: Resource, node: string): readonly Pool[] {
    const { driver, pools } = this.#options, { snapshot, isOwned, claimed } = resource;
    if (!isOwned) return [];
    return resource.pools ??= [...pools.publish(node, snapshot, claimed)].map(([name, offers]) => (
      { name, prefix: slicePrefix(name, driver), devices: devicesOf(snapshot.spec, offers) }
    ));
  }

  /**
   * Writes one resource's pools. While it has to wait for its turn, a device that has gone is still
   * taken out at once, since a pod that was given it would be stuck. That cannot go on for ever, as
   * none is added.
   */
  async #publish(
    { name, pools, pace }: { name: string; pools: readonly Pool[]; pace: Pace },
    { stored, byPrefix }: { stored: StoredSlices; byPrefix: Map<string, StoredSlice[]> },
  ): Promise<void> {
    const { clock } = this.#options, waitMs = pace.waitMs(clock.now());
    if (waitMs > 0) this.#timers.set(`turn ${name}`, waitMs, () => this.#touch());
    const errors: unknown[] = [];
    let hasWritten = false;
    for (const wanted of pools) {
      const slices = byPrefix.get(wanted.prefix) ?? [];
      const pool = waitMs > 0 ? withoutAdditions(wanted, slices) : wanted;
      try {
        if (pool && await this.#write(pool, slices, stored)) hasWritten = true;
      } catch (error) {
        errors.push(error); // One pool that is refused must not keep the others back.
      }
    }
    if (hasWritten && waitMs === 0) pace.take(clock.now());
    if (errors.length > 0) throw errors[0];
  }

  /** Brings one pool's slices in line. Returns whether any had to be written. */
  async #write(pool: Pool, slices: readonly StoredSlice[], stored: StoredSlices): Promise<boolean> {
    const { api, driver, signal } = this.#options, plan = planPool(pool, slices);
    // A Node that is made anew has another UID, and slices that name the old one are collected.
    if (slices.length === 0 && api.published.has(driver)) this.#home = await findHome(api, signal);
    const ownerReferences = this.#home?.ownerReferences ?? [];
    let hasWritten = false;
    for (const [name, content] of plan) {
      if (await stored.put(name, { ...content, ownerReferences })) hasWritten = true;
    }
    // These go last, so that the pool is never without slices. The new generation has hidden them
    // already.
    for (const { name } of slices) if (!plan.has(name)) await stored.delete(name);
    return hasWritten;
  }
}

/** Deletes this node's slices of the driver that belong to none of `pools`. */
async function deleteOtherPools(stored: StoredSlices, pools: readonly Pool[]): Promise<void> {
  const prefixes = new Set(pools.map(({ prefix }) => prefix));
  for (const { name } of stored.all()) {
    if (!prefixes.has(prefixOfSlice(name))) await stored.delete(name);
  }
}
