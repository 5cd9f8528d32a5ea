// Publishes a driver's devices to the scheduler, as ResourceSlices on the API server. pools.ts says which
// pool each device is in, and slice_layout.ts which slice. This file compares that with what the server
// has, and writes the difference.

import { Changes } from "../../core/changes.ts";
import type { Clock } from "../../core/clock.ts";
import { Timers } from "../../core/timers.ts";
import { equal } from "../../core/values.ts";
import { backoff, delay, onAbort } from "../../core/waiting.ts";
import { deviceName } from "../../delivery/dra_device.ts";
import { type ApiClient, ApiError, ignoreNotFound, type Metadata } from "../../kube/api_client.ts";
import { RESOURCE_API } from "../../kube/resource_claims.ts";
import type { ResourceSnapshot } from "../../model/snapshot.ts";
import { findHome, type Home } from "./home.ts";
import type { ClaimedPools, Pools } from "./pools.ts";
import { type Layout, layOut, type SliceDevice } from "./slice_layout.ts";

const SLICES = `${RESOURCE_API}/resourceslices`;
/** An annotation that repeats the pool's generation. Only metadata is listed, to keep the answer small. */
const GENERATION = "nodeplug.local/pool-generation";
/** The longest wait between two tries, while the API server fails or refuses. */
const LONGEST_PAUSE_MS = 15_000;
/** An instance that takes over the driver owns the resources a moment later. No slice is deleted meanwhile. */
const TAKEOVER_MS = 1000;
/** If someone changes or deletes a slice this soon after its repair, the next repair waits, longer each time. */
const REST_MS = 1000;

/** One of the driver's resources. */
export interface Published {
  readonly snapshot: ResourceSnapshot;
  /** Whether this instance owns the resource. Only then is it published. */
  readonly isOwned: boolean;
  readonly claimed: ClaimedPools;
}

interface Resource extends Published {
  /** Whether `pools` have been worked out since the last change. */
  isLaidOut: boolean;
  pools: readonly Pool[];
}

interface Pool {
  readonly name: string;
  /** How its slices' names begin. */
  readonly prefix: string;
  readonly layout: Layout;
  /** Undefined until it is first written. */
  generation?: number | undefined;
}

/** What this instance last wrote to a slice, and what the server made of it. */
interface Written {
  readonly devices: readonly SliceDevice[];
  readonly pool: { readonly generation: number; readonly resourceSliceCount: number };
  readonly metadata: Metadata;
}

/** Options for {@linkcode Slices}. */
export interface SlicesOptions {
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
  #resources = new Map<string, Resource>();
  /** The slices on the server by name, as of the latest list, event or write. */
  #onServer = new Map<string, Metadata>();
  readonly #written = new Map<string, Written>();
  /** The UIDs that have been deleted since the present write began. */
  readonly #deleted = new Set<string>();
  /** How many times in a row each slice has had to be put right. */
  readonly #repairs = new Map<string, number>();
  #isListed = false;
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
      return [name, isSame ? known : { ...now, isLaidOut: false, pools: known?.pools ?? [] }];
    }));
    const isChanged = [...this.#resources].some(([name, now]) => now !== before.get(name));
    if (isChanged || before.size !== this.#resources.size) this.#touch();
  }

  #touch(): void {
    this.#isDirty = true;
    this.#changes.notify();
  }

  async #run(): Promise<never> {
    const { api, clock, signal } = this.#options;
    let home: Home | undefined;
    for (let tries = 0; !(home = await findHome(api, signal).catch(() => undefined)); tries++) {
      await delay(backoff(tries, 100, LONGEST_PAUSE_MS), signal, clock);
    }
    this.#watch(home.node);
    for (let failures = 0;;) {
      await this.#changes.until(() => this.#isDirty && this.#isListed, signal);
      this.#isDirty = false;
      // A Node that is made anew has another UID, and slices that name the old one are collected.
      if ([...this.#written.keys()].some((name) => !this.#onServer.has(name))) {
        home = await findHome(api, signal).catch(() => undefined) ?? home;
      }
      const errors: unknown[] = [], { node } = home;
      const pools = [...this.#resources.values()].flatMap((one) => this.#poolsOf(one, node));
      // Hardware that has moved to another resource leaves its old pool first.
      await this.#deleteOthers(pools).catch((error) => errors.push(error));
      // One pool that is refused must not keep the others back.
      for (const pool of pools) {
        await this.#publish(pool, home).catch((error) => errors.push(error));
      }
      const retry = (): void => this.#touch();
      if (errors.length === 0) failures = 0;
      else this.#timers.set("retry", backoff(failures++, 100, LONGEST_PAUSE_MS), retry);
    }
  }

  /** The pools that this instance publishes for a resource. They are laid out again only after a change. */
  #poolsOf(resource: Resource, node: string): readonly Pool[] {
    const { driver, pools } = this.#options,
      { snapshot, isOwned, claimed, pools: before } = resource;
    if (!isOwned) return [];
    if (resource.isLaidOut) return before;
    resource.isLaidOut = true;
    return resource.pools = [...pools.publish(node, snapshot, claimed)].map(([name, offers]) => {
      const { prefix = prefixOf(name, driver), layout = [], generation } = before.find((pool) =>
        pool.name === name
      ) ?? {};
      return { name, prefix, generation, layout: layOut(snapshot.spec, offers, layout) };
    });
  }

  #watch(node: string): void {
    const { api, driver, signal } = this.#options;
    const selector = encodeURIComponent(`spec.nodeName=${node},spec.driver=${driver}`);
    void api.follow(`${SLICES}?fieldSelector=${selector}`, {
      listed: (all) => {
        this.#onServer = new Map();
        for (const one of all) this.#see(one);
        this.#isListed = true;
        this.#touch();
      },
      changed: (one, isDeleted) => {
        const { name, uid } = one;
        if (!isDeleted) this.#see(one);
        else if (this.#deleted.add(uid) && this.#onServer.get(name)?.uid === uid) {
          this.#onServer.delete(name);
        }
        if (!this.#isInPlace(name)) this.#touch();
      },
    }, signal);
  }

  /** Notes a slice as the server has it, unless a newer state is known. Events and answers come in any order. */
  #see({ name, uid, generation = 0, annotations }: Metadata): void {
    const known = this.#onServer.get(name);
    if (this.#deleted.has(uid) || (known?.uid === uid && generation < (known.generation ?? 0))) {
      return;
    }
    const poolGeneration = annotations?.[GENERATION] ?? "";
    this.#onServer.set(name, {
      name,
      uid,
      generation,
      annotations: { [GENERATION]: poolGeneration },
    });
  }

  /** Whether the server has a slice as this instance last wrote it. */
  #isInPlace(name: string): boolean {
    const now = this.#onServer.get(name), { metadata } = this.#written.get(name) ?? {};
    return now !== undefined && now.uid === metadata?.uid &&
      (now.generation ?? 0) <= (metadata.generation ?? 0);
  }

  async #publish(pool: Pool, { node, ownerReferences }: Home): Promise<void> {
    const { driver } = this.#options, { layout, name, prefix } = pool;
    const resourceSliceCount = layout.length;
    const generation = pool.generation = this.#generationFor(pool);
    for (const [i, devices] of layout.entries()) {
      const slice = prefix + i, written = this.#written.get(slice);
      const isCurrent = written?.devices === devices && written.pool.generation === generation;
      if (isCurrent && (this.#isInPlace(slice) || this.#timers.has(`rest ${slice}`))) continue;
      const about = { name, generation, resourceSliceCount };
      const metadata = await this.#write(slice, {
        apiVersion: "resource.k8s.io/v1",
        kind: "ResourceSlice",
        metadata: { name: slice, ownerReferences, annotations: { [GENERATION]: `${generation}` } },
        spec: { driver, nodeName: node, pool: about, devices },
      });
      this.#see({ ...metadata, annotations: { [GENERATION]: `${generation}` } });
      this.#written.set(slice, { devices, pool: about, metadata });
      if (isCurrent) this.#rest(slice);
    }
  }

  /** Pauses the repairs of a slice. If something undid each at once, the two would flood the server. */
  #rest(slice: string): void {
    const repairs = this.#repairs.get(slice) ?? 0;
    this.#repairs.set(slice, repairs + 1);
    this.#timers.set(`rest ${slice}`, backoff(repairs, REST_MS, LONGEST_PAUSE_MS), () => {
      if (this.#isInPlace(slice) || !this.#written.has(slice)) this.#repairs.delete(slice);
      else this.#touch();
    });
  }

  /**
   * The generation to write a pool with. A change that takes several writes gets a new one, since the
   * scheduler ignores a generation until all its slices are there, and so never acts on half a change.
   */
  #generationFor({ generation, layout, prefix }: Pool): number {
    if (generation === undefined) {
      const earlier = [...this.#onServer.values()].filter(({ name }) => name.startsWith(prefix));
      return Math.max(
        0,
        ...earlier.map(({ annotations }) => Number(annotations?.[GENERATION]) || 0),
      ) + 1;
    }
    const current = layout.flatMap((devices, i) => {
      const written = this.#written.get(prefix + i);
      return written?.pool.generation === generation ? { written, devices } : [];
    });
    const changed = current.filter(({ written, devices }) => written.devices !== devices);
    const isResized = current.some(({ written }) =>
      written.pool.resourceSliceCount !== layout.length
    );
    return changed.length > 1 || isResized ? generation + 1 : generation;
  }

  /** This instance is the only writer, so it updates with no version and never meets a conflict. */
  async #write(name: string, body: object): Promise<Metadata> {
    const { api, signal } = this.#options, options = { signal, body, brief: true };
    type Answer = { metadata: Metadata };
    const update = () => api.call<Answer>("update resourceslices", `${SLICES}/${name}`, options);
    const create = () =>
      api.call<Answer>("create resourceslices", SLICES, options).catch((error) => {
        if (error instanceof ApiError && error.status === 409) return update();
        throw error;
      });
    this.#deleted.clear();
    const updated = this.#onServer.has(name) ? await update().catch(ignoreNotFound) : undefined;
    const { uid, generation = 0 } = (updated ?? await create()).metadata;
    return { name, uid, generation };
  }

  /** Deletes this node's slices of the driver that none of `pools` has. */
  async #deleteOthers(pools: readonly Pool[]): Promise<void> {
    const { api, signal } = this.#options;
    const wanted = new Set(pools.flatMap(({ layout, prefix }) => layout.map((_, i) => prefix + i)));
    // Which pools a resource has is known only once it is owned, so until then no slice is sure to be a leftover.
    const isOwningSoon = this.#timers.has("takeover") &&
      [...this.#resources.values()].some(({ isOwned }) => !isOwned);
    if (isOwningSoon) return;
    for (const name of this.#written.keys()) if (!wanted.has(name)) this.#written.delete(name);
    for (const name of [...this.#onServer.keys()].filter((name) => !wanted.has(name))) {
      const path = `${SLICES}/${encodeURIComponent(name)}`;
      await api.call("delete resourceslices", path, { signal }).catch(ignoreNotFound);
      this.#onServer.delete(name);
    }
  }
}

/** A slice's name is made from its pool and driver, so that a new instance finds the last one's. */
function prefixOf(pool: string, driver: string): string {
  return `${deviceName(`${pool} ${driver}`)}-`;
}
