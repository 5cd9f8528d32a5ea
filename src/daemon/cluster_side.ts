// The part of the daemon that needs the API server: DRA drivers, evictions and Events. It is loaded
// only when a config or a flag asks for one of those.
//
// A grant is the record that a pod was given some hardware. An instance is one nodeplug process.
// When two on a node have the same resource, as in a rolling update, one owns it and the other
// stands by.

import type { ApiServer } from "../core/api_server.ts";
import { deviceId } from "../core/ids.ts";
import { Timers } from "../core/timers.ts";
import { equal } from "../core/values.ts";
import type { DevicePlugin } from "../frontends/device_plugin.ts";
import { Driver } from "../frontends/dra/driver.ts";
import type { Unprepared } from "../frontends/dra/preparer.ts";
import { driversWithUnfinishedClaims } from "../frontends/dra/unfinished_claims.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import type { Hooks } from "../frontends/hooks.ts";
import { ConditionEvents } from "../frontends/pods/condition_events.ts";
import { Events, type Notice } from "../frontends/pods/events.ts";
import { Evictor } from "../frontends/pods/evictor.ts";
import type { Holding, HoldingPod } from "../frontends/pods/pod_finder.ts";
import type { Inventory } from "../inventory/inventory.ts";
import { ApiClient } from "../kube/api_client.ts";
import type { Right } from "../kube/api_problems.ts";
import { awaitRights, rightsFor } from "../kube/api_rights.ts";
import { holderSource } from "../kube/pod_resources.ts";
import { type Binding, boundId } from "../model/binding.ts";
import { offerOf, type Snapshot } from "../model/snapshot.ts";

/**
 * How long a DRA driver keeps running after its last resource has left the config. The scheduler
 * may have allocated one of its devices just before, and the kubelet will then call the driver.
 */
const LINGER_MS = 60_000;

/** What a {@linkcode ClusterSide} has of the daemon. */
interface ClusterSideOptions extends DaemonOptions {
  readonly server: ApiServer;
  readonly inventory: Inventory;
  readonly hooks: Hooks | undefined;
  readonly plugin: (resource: string) => DevicePlugin | undefined;
  /** Whether this instance serves a resource, and does not stand by for another that does. */
  readonly owns: (resource: string) => boolean;
  /** Is told the IDs of each claim that has been prepared. */
  readonly onStart: (resource: string, ids: readonly string[]) => void;
}

/** Keeps the drivers, the evictor and the Events in line with the inventory's snapshot. */
export class ClusterSide {
  readonly api: ApiClient;
  readonly drivers = new Map<string, Driver>();
  readonly evictor: Evictor;
  readonly #options: ClusterSideOptions;
  readonly #events: Events | undefined;
  readonly #conditionEvents: ConditionEvents | undefined;
  readonly #closed = new AbortController();
  readonly #timers: Timers;
  readonly #closing = new Set<Promise<void>>();
  /**
   * The keys of the grants whose hardware has been present at some time since this daemon started.
   */
  readonly #seen = new Set<string>();
  /** The claims that could not be prepared, by their UIDs. */
  readonly #waiting = new Map<string, Unprepared>();
  #rights: readonly Right[] = [];
  #reviewing = new AbortController();
  /** Whether the API server has ever confirmed all the rights that the config needed. */
  #hadRights = false;
  #resources: Snapshot["resources"] | undefined;

  constructor(options: ClusterSideOptions) {
    const { inventory, owns } = this.#options = options, { signal } = this.#closed;
    const api = this.api = new ApiClient(options);
    this.#timers = new Timers(options.clock);
    const shared = { ...options, api, holders: holderSource(options), signal };
    const holdingOf = (held: Binding): Holding => this.#holdingOf(held);
    const events = this.#events = options.events ? new Events({ ...shared, holdingOf }) : undefined;
    this.#conditionEvents = events && options.hooks &&
      new ConditionEvents(events, { ...shared, holdingOf });
    const warn = (reason: Notice["reason"]) => (pod: HoldingPod, message: string): void =>
      void events?.post(pod, { type: "Warning", reason, message }).catch(() => {});
    this.evictor = new Evictor({
      ...shared,
      delayOf: (resource) => {
        const { spec, leftover } = inventory.snapshot.resources.get(resource) ?? {};
        return owns(resource) && !leftover ? spec?.evictAfterMs : undefined;
      },
      onSpared: warn("DeviceEvictionSkipped"),
      onEvicted: warn("DeviceEviction"),
    });
    this.update(inventory.snapshot.bindings);
  }

  /** Takes the grants that have changed, and the inventory's snapshot. */
  update(grants: readonly Binding[]): void {
    for (const held of grants.filter(({ entry }) => entry.spec.policy.guarded)) this.#follow(held);
    const { snapshot } = this.#options.inventory, { resources } = snapshot;
    if (resources !== this.#resources || grants.length > 0) this.#conditionEvents?.update(snapshot);
    if (resources === this.#resources && !grants.some(({ entry }) => entry.claims)) return;
    this.#resources = resources;
    for (const [uid, waiting] of this.#waiting) this.#noteWaiting(uid, waiting);
    this.#refresh();
    const specs = [...resources.values()].flatMap(({ spec, leftover }) => leftover ? [] : spec);
    const rights = rightsFor(specs, this.#options.events === true);
    if (equal(rights, this.#rights)) return;
    for (const right of this.#rights) if (!rights.includes(right)) this.api.problems.clear(right);
    this.#rights = rights;
    this.#review(rights);
  }

  /** Notes that this instance has gained or lost a resource or a driver. */
  refreshSoon(): void {
    if (!this.#timers.has("refresh")) this.#timers.set("refresh", 0, () => this.#refresh());
  }

  /** Brings the drivers in line with the snapshot, and with which resources this instance owns. */
  #refresh(): void {
    const { inventory, plugin } = this.#options,
      resources = [...inventory.snapshot.resources.values()];
    const needed = resources.flatMap(({ drivers }) => drivers);
    for (const name of new Set([...needed, ...driversWithUnfinishedClaims(this.#options)])) {
      if (!this.drivers.has(name)) this.drivers.set(name, this.#start(name));
    }
    for (const [name, driver] of this.drivers) {
      const own = resources.filter(({ drivers }) => drivers.includes(name)),
        timer = `driver ${name}`;
      driver.update(own);
      if (own.length > 0) this.#timers.clear(timer);
      else if (!this.#timers.has(timer)) {
        const leave = (): void => driver.failed.size > 0 ? this.#refresh() : this.#stop(name);
        this.#timers.set(timer, LINGER_MS, leave);
      }
    }
    for (const { spec, drivers } of resources) {
      // While a driver's name changes, the one in the config decides.
      plugin(spec.name)?.setDriver(this.drivers.get(drivers[0] ?? "")?.status?.state);
    }
    this.evictor.reschedule();
  }

  /**
   * Why the readiness probe fails, if it does.
   *
   * Trouble with the API server hits every node at once, and a DaemonSet replaces all its unready
   * pods together. So that trouble counts only until the ResourceSlices have first been published.
   * An instance that stands by publishes nothing. It is ready once the API server has confirmed its
   * rights, so that a rollout never puts it in place of one that works unless it can work too.
   */
  unready(): string[] {
    const drivers = [...this.drivers].filter(([, { isConfigured }]) => isConfigured)
      .map(([name, { status }]) => ({ name, state: status?.state ?? "starting" }));
    const waiting = drivers.filter(({ state }) => state !== "registered" && state !== "standby");
    const hasStarted = drivers.every(({ name, state }) =>
      this.api.published.has(name) || (state === "standby" && this.#hadRights)
    );
    const reasons = waiting.map(({ name, state }) => `driver ${name}: ${state}`);
    if (hasStarted) return reasons;
    // A problem's own reason is left out, since it may name a pod and anyone can read the probe.
    for (const { cause, right } of this.api.problems.list()) {
      reasons.push(right ? `API server: ${cause}: ${right}` : `API server: ${cause}`);
    }
    // A request that a firewall drops shows as a problem only at its deadline. Until then the probe
    // must fail all the same, or a rollout would go on.
    return reasons.length > 0 ? reasons : ["API server: waiting"];
  }

  async close(): Promise<void> {
    this.#closed.abort();
    this.#reviewing.abort();
    this.#timers.close();
    for (const name of this.drivers.keys()) this.#stop(name);
    await Promise.all(this.#closing);
    this.api.close();
  }

  #start(driver: string): Driver {
    const options = this.#options;
    return new Driver({
      ...options,
      driver,
      api: this.api,
      environment: options,
      holders: holderSource(options),
      onStatus: () => this.refreshSoon(),
      onWaiting: (uid, waiting) => this.#noteWaiting(uid, waiting),
    });
  }

  #stop(name: string): void {
    const closed = this.drivers.get(name)?.close().finally(() =>
      this.#closing.delete(closed as Promise<void>)
    );
    if (closed) this.#closing.add(closed);
    this.drivers.delete(name);
  }

  /** Tells the Events and the evictor whether a grant's hardware is away. */
  #follow(held: Binding): void {
    const { entry: { spec: { name: resource }, name, ended }, away } = held;
    const key = `${resource} ${name}`, id = deviceId(name), { inventory } = this.#options;
    if (ended) this.#seen.delete(key);
    else if (held.hardware) this.#seen.add(key);
    this.#events?.update(key, held);
    this.evictor.set(
      key,
      !away || ended ? undefined : {
        resource,
        id,
        wasSeen: this.#seen.has(key),
        isAway: () => inventory.isAway(resource, id),
        holding: () =>
          this.#holdingOf({
            ...held,
            entry: boundId(inventory.snapshot.bindings, resource, id)?.entry ?? held.entry,
          }),
      },
    );
  }

  /**
   * Tells the evictor of a claim that could not be prepared. A device can be unplugged after the
   * scheduler has chosen it and before the kubelet asks for it. Its pod then waits with no grant,
   * and `evictAfter` must apply to it too.
   */
  #noteWaiting(uid: string, waiting: Unprepared | undefined): void {
    const { inventory } = this.#options;
    if (waiting) this.#waiting.set(uid, waiting);
    else this.#waiting.delete(uid);
    // The kubelet tries again only after a minute, and the device may come and go meanwhile.
    const isAway = waiting &&
      !offerOf(inventory.snapshot, waiting.resource, waiting.id())?.hardware;
    this.evictor.set(
      `claim ${uid}`,
      !isAway ? undefined : {
        resource: waiting.resource,
        id: waiting.id(),
        wasSeen: false,
        isAway: () => inventory.isAway(waiting.resource, waiting.id()),
        holding: () => ({ resource: waiting.resource, picks: undefined, claims: [waiting.claim] }),
      },
    );
  }

  /** What is needed to find the pods that hold a grant: a test for its IDs, and its claims. */
  #holdingOf({ entry: { spec, name, claims = [], onlyClaimed } }: Binding): Holding {
    const picks = (id: string): boolean =>
      boundId(this.#options.inventory.snapshot.bindings, spec.name, id)?.entry.name === name;
    return {
      resource: spec.name,
      picks: onlyClaimed ? undefined : picks,
      claims: claims.map(({ claim }) => claim),
    };
  }

  /** Asks the API server until it confirms these rights, in place of any earlier such review. */
  #review(rights: readonly Right[]): void {
    if (this.#closed.signal.aborted) return;
    this.#reviewing.abort();
    const { signal } = this.#reviewing = new AbortController(), { clock } = this.#options;
    awaitRights(this.api, rights, { signal, clock }).then(() => this.#hadRights = true, () => {});
  }
}
