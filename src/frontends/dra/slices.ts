import { Changes } from "../../core/changes.ts";
import type { Clock } from "../../core/clock.ts";
import { Timers } from "../../core/timers.ts";
import { backoff, delay, onAbort } from "../../core/waiting.ts";
import { type ApiClient, ApiError, ignoreNotFound, type Metadata } from "../../kube/api_client.ts";
import { RESOURCE_API } from "../../kube/resource_claims.ts";
import type { ResourceSnapshot } from "../../model/snapshot.ts";
import { deviceName, poolName } from "./devices.ts";
import { type Layout, layOut, type SliceDevice } from "./pool.ts";

const SLICES = `${RESOURCE_API}/resourceslices`;
/** The pool's generation is here too, since only metadata is listed. */
const GENERATION = "nodeplug.local/pool-generation";
const LONGEST_PAUSE_MS = 15_000;
/** A new owner of the driver has its resources a moment later, and their slices must stay until then. */
const TAKEOVER_MS = 1000;
/** A slice that is spoilt again this soon after its repair waits, and longer each time. */
const REST_MS = 1000;

interface Pool {
  snapshot: ResourceSnapshot;
  /** Whether this instance owns the resource. Only then is it published. */
  isOwned: boolean;
  /** The snapshot that `layout` was made from. */
  laidOut?: ResourceSnapshot;
  layout: Layout;
  /** Undefined until it is first written. */
  generation?: number;
  names?: Names;
}

interface Names {
  readonly pool: string;
  /** How its slices' names begin. */
  readonly prefix: string;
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
  readonly signal: AbortSignal;
}

/** The node that the slices are for, and what has them deleted with it. */
interface Home {
  readonly node: string;
  readonly ownerReferences: readonly object[];
}

/**
 * Keeps one driver's ResourceSlices on this node equal to the snapshot, until the signal aborts. It
 * watches them, as a kubelet that starts deletes them all. Nothing ever waits for it.
 */
export class Slices {
  readonly #options: SlicesOptions;
  readonly #changes = new Changes();
  readonly #timers: Timers;
  #pools = new Map<string, Pool>();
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
  update(resources: readonly Pick<Pool, "snapshot" | "isOwned">[]): void {
    const before = this.#pools;
    const isSame = resources.length === before.size && resources.every(({ snapshot, isOwned }) => {
      const known = before.get(snapshot.spec.name);
      return known?.snapshot === snapshot && known.isOwned === isOwned;
    });
    if (isSame) return;
    this.#pools = new Map(resources.map((now) => {
      const { name } = now.snapshot.spec;
      return [name, Object.assign(before.get(name) ?? { layout: [] }, now)];
    }));
    this.#touch();
  }

  #touch(): void {
    this.#isDirty = true;
    this.#changes.notify();
  }

  async #run(): Promise<never> {
    const { clock, driver, signal } = this.#options;
    let home: Home | undefined;
    for (let tries = 0; !(home = await this.#findHome().catch(() => undefined)); tries++) {
      await delay(backoff(tries, 100, LONGEST_PAUSE_MS), signal, clock);
    }
    this.#watch(home.node);
    for (let failures = 0;;) {
      await this.#changes.until(() => this.#isDirty && this.#isListed, signal);
      this.#isDirty = false;
      // A Node that is made anew has another UID, and slices that name the old one are collected.
      if ([...this.#written.keys()].some((name) => !this.#onServer.has(name))) {
        home = await this.#findHome().catch(() => undefined) ?? home;
      }
      const errors: unknown[] = [], { node } = home;
      const pools = [...this.#pools.values()].map((pool) => {
        if (pool.laidOut !== pool.snapshot) {
          pool.layout = layOut(pool.laidOut = pool.snapshot, pool.layout);
        }
        return Object.assign(pool, { names: pool.names ?? namesOf(node, pool.snapshot, driver) });
      });
      // Hardware that has moved to another resource leaves its old pool first.
      await this.#deleteOthers(pools).catch((error) => errors.push(error));
      // One pool that is refused must not keep the others back.
      for (const pool of pools.filter(({ isOwned }) => isOwned)) {
        await this.#publish(pool, home).catch((error) => errors.push(error));
      }
      const retry = (): void => this.#touch();
      if (errors.length === 0) failures = 0;
      else this.#timers.set("retry", backoff(failures++, 100, LONGEST_PAUSE_MS), retry);
    }
  }

  async #findHome(): Promise<Home> {
    const { api, signal } = this.#options, { node, nodeUid, isKubelet } = api.identity();
    const path = `/api/v1/nodes/${encodeURIComponent(node)}`;
    const uid = nodeUid ?? (isKubelet &&
      (await api.call<{ metadata: Metadata }>("get nodes", path, { signal, brief: true })).metadata
        .uid);
    const owner = { apiVersion: "v1", kind: "Node", name: node, uid, controller: true };
    return { node, ownerReferences: uid ? [owner] : [] };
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

  /** An event can come before or after the answer to the write that caused it. */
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

  async #publish(pool: Pool & { names: Names }, { node, ownerReferences }: Home): Promise<void> {
    const { driver } = this.#options, { layout, names: { pool: name, prefix } } = pool;
    const resourceSliceCount = layout.length;
    const generation = pool.generation = this.#generationFor(pool, prefix);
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

  /** Whatever undoes each repair must not draw writes as fast as the server takes them. */
  #rest(slice: string): void {
    const repairs = this.#repairs.get(slice) ?? 0;
    this.#repairs.set(slice, repairs + 1);
    this.#timers.set(`rest ${slice}`, backoff(repairs, REST_MS, LONGEST_PAUSE_MS), () => {
      if (this.#isInPlace(slice) || !this.#written.has(slice)) this.#repairs.delete(slice);
      else this.#touch();
    });
  }

  /** A change that takes several writes has a new generation, so that nobody acts on half of it. */
  #generationFor({ generation, layout }: Pool, prefix: string): number {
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

  async #deleteOthers(pools: readonly (Pool & { names: Names })[]): Promise<void> {
    const { api, signal } = this.#options, isTakingOver = this.#timers.has("takeover");
    const wanted = new Set(pools.flatMap(({ isOwned, layout, names: { prefix } }) => {
      if (isOwned) return layout.map((_, i) => prefix + i);
      return isTakingOver
        ? [...this.#onServer.keys()].filter((name) => name.startsWith(prefix))
        : [];
    }));
    for (const name of this.#written.keys()) if (!wanted.has(name)) this.#written.delete(name);
    for (const name of [...this.#onServer.keys()].filter((name) => !wanted.has(name))) {
      const path = `${SLICES}/${encodeURIComponent(name)}`;
      await api.call("delete resourceslices", path, { signal }).catch(ignoreNotFound);
      this.#onServer.delete(name);
    }
  }
}

/** A slice's name is made from its pool and driver, so that a new instance finds the last one's. */
function namesOf(node: string, { spec }: ResourceSnapshot, driver: string): Names {
  const pool = poolName(node, spec.name);
  return { pool, prefix: `${deviceName(`${pool} ${driver}`)}-` };
}
