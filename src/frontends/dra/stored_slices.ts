// One driver's ResourceSlices on this node, as the API server has them. A list tells what is in
// each, and so does a write of this instance's own. A watch tells only that a slice has changed,
// since its devices can be 30 KB. What someone else has changed is therefore unknown, and will be
// written again.

import { equal } from "../../core/values.ts";
import type { Attributes } from "../../delivery/dra_device.ts";
import { type ApiClient, ApiError, ignoreNotFound, type Metadata } from "../../kube/api_client.ts";
import { RESOURCE_API } from "../../kube/resource_claims.ts";
import type { SliceDevice } from "./slice_layout.ts";

const SLICES = `${RESOURCE_API}/resourceslices`;
/**
 * The chart's admission policy knows nodeplug's slices by this annotation, and release 0.2.0 reads
 * it after a rollback.
 */
const GENERATION = "nodeplug.local/pool-generation";

/** What nodeplug puts in a slice, besides the names of the driver and the node. */
export interface SliceContent {
  readonly ownerReferences: readonly object[];
  readonly pool: {
    readonly name: string;
    readonly generation: number;
    readonly resourceSliceCount: number;
  };
  readonly devices: readonly SliceDevice[];
}

/** A slice on the server. */
export interface StoredSlice {
  readonly name: string;
  readonly uid: string;
  /** The object's own generation, which the server raises at each change. It is not the pool's. */
  readonly generation: number;
  /** Undefined if it is not known. */
  readonly content: SliceContent | undefined;
}

interface ListedSlice {
  readonly metadata: Metadata & Partial<Pick<SliceContent, "ownerReferences">>;
  /** The server gives null for the devices of an empty slice. */
  readonly spec: Pick<SliceContent, "pool"> & { readonly devices?: SliceContent["devices"] | null };
}

interface StoredSlicesOptions {
  readonly api: ApiClient;
  readonly driver: string;
  readonly node: string;
  readonly signal: AbortSignal;
  /** Is called after each list, and when the watch shows something that was not known. */
  readonly onChange: () => void;
}

/**
 * Follows the slices until the signal aborts, and writes them. Its caller makes one write at a
 * time.
 */
export class StoredSlices {
  readonly #options: StoredSlicesOptions;
  readonly #slices = new Map<string, StoredSlice>();
  /** The UIDs that have been deleted since the present write began. */
  readonly #deleted = new Set<string>();
  /** The attributes that the list which is on its way has had so far, by their JSON. */
  readonly #attributes = new Map<string, Attributes>();
  /** How many lists have come. */
  #lists = 0;

  constructor(options: StoredSlicesOptions) {
    const { api, driver, node, signal } = this.#options = options;
    const selector = encodeURIComponent(`spec.nodeName=${node},spec.driver=${driver}`);
    void api.follow<ListedSlice>(`${SLICES}?fieldSelector=${selector}`, {
      compact: (one) => this.#compact(one),
      listed: (all) => this.#listed(all),
      changed: (one, isDeleted) => this.#changed(one, isDeleted),
    }, signal);
  }

  /** Whether the first list has come. Until then nothing is known. */
  get isListed(): boolean {
    return this.#lists > 0;
  }

  all(): StoredSlice[] {
    return [...this.#slices.values()];
  }

  /**
   * Makes a slice have `content`. There is no request if it has that already. Returns whether there
   * was one.
   */
  async put(name: string, content: SliceContent): Promise<boolean> {
    const known = this.#slices.get(name), lists = this.#lists;
    this.#deleted.clear();
    if (known && equal(known.content, content)) {
      // This lets go of a listed copy. The caller's has the attributes that the snapshot holds
      // anyway.
      this.#slices.set(name, { ...known, content });
      return false;
    }
    const written = await this.#write(name, content);
    // A list that came meanwhile may be newer than the answer. If it is older, the watch tells of
    // the write.
    if (this.#lists !== lists) return true;
    // What was known before the write is older than the answer, even if a restore of etcd has
    // lowered the slice's generation since.
    if (this.#slices.get(name) === known) this.#slices.delete(name);
    this.#see(written, content);
    return true;
  }

  async delete(name: string): Promise<void> {
    const { api, signal } = this.#options, path = `${SLICES}/${encodeURIComponent(name)}`;
    await api.call("delete resourceslices", path, { signal }).catch(ignoreNotFound);
    this.#slices.delete(name);
  }

  /** This instance is the only writer, so it updates with no version and never meets a conflict. */
  async #write(name: string, { ownerReferences, pool, devices }: SliceContent): Promise<Metadata> {
    const { api, driver, node, signal } = this.#options;
    const body = {
      apiVersion: "resource.k8s.io/v1",
      kind: "ResourceSlice",
      metadata: { name, ownerReferences, annotations: { [GENERATION]: `${pool.generation}` } },
      spec: { driver, nodeName: node, pool, devices },
    };
    type Answer = { metadata: Metadata };
    const options = { signal, body, brief: true };
    const update = () => api.call<Answer>("update resourceslices", `${SLICES}/${name}`, options);
    const create = () =>
      api.call<Answer>("create resourceslices", SLICES, options).catch((error) => {
        if (error instanceof ApiError && error.status === 409) return update();
        throw error;
      });
    const updated = this.#slices.has(name) ? await update().catch(ignoreNotFound) : undefined;
    return (updated ?? await create()).metadata;
  }

  /**
   * A list repeats the attributes of a piece of hardware for each of its shares. This keeps one
   * copy.
   */
  #compact({ metadata, spec: { pool, devices } }: ListedSlice): ListedSlice {
    const compacted = devices?.map((device) => {
      const key = JSON.stringify(device.attributes);
      const attributes = this.#attributes.get(key) ?? device.attributes;
      this.#attributes.set(key, attributes);
      return { ...device, attributes };
    });
    return { metadata, spec: { pool, devices: compacted ?? null } };
  }

  /**
   * A list replaces all that was known, since a restore of etcd takes slices back to earlier
   * generations.
   */
  #listed(all: readonly ListedSlice[]): void {
    this.#slices.clear();
    this.#deleted.clear();
    this.#attributes.clear();
    for (const { metadata, spec: { pool, devices } } of all) {
      const { ownerReferences = [] } = metadata;
      this.#see(metadata, { ownerReferences, pool, devices: devices ?? [] });
    }
    this.#lists++;
    this.#options.onChange();
  }

  #changed(metadata: Metadata, isDeleted: boolean): void {
    const { name, uid } = metadata, before = this.#slices.get(name);
    if (isDeleted) {
      this.#deleted.add(uid);
      if (before?.uid === uid) this.#slices.delete(name);
    } else {
      this.#see(metadata, undefined);
    }
    if (this.#slices.get(name) !== before) this.#options.onChange();
  }

  /**
   * Notes a slice as the server has it, unless a newer state is known. Events and answers come in
   * any order.
   */
  #see({ name, uid, generation = 0 }: Metadata, content: SliceContent | undefined): void {
    const known = this.#slices.get(name);
    const isOld = known?.uid === uid &&
      (content ? generation < known.generation : generation <= known.generation);
    if (isOld || this.#deleted.has(uid)) return;
    this.#slices.set(name, { name, uid, generation, content });
  }
}
