import { attempt, Code, messageOf, quote, RpcError } from "../../core/errors.ts";
import { safeName } from "../../core/ids.ts";
import { delay, withDeadline } from "../../core/waiting.ts";
import { place } from "../../delivery/container_view.ts";
import { Layout } from "../../delivery/layout.ts";
import type { Wanted } from "../../inventory/claims.ts";
import type { Inventory } from "../../inventory/inventory.ts";
import { type ApiClient, ApiError } from "../../kube/api_client.ts";
import { type ClaimName, getClaim, type ResourceClaim } from "../../kube/resource_claims.ts";
import type { ClaimGrant } from "../../model/entry.ts";
import type { DevicePlugin } from "../device_plugin.ts";
import type { Environment } from "../environment.ts";
import { attributesOf, byDeviceName, deviceName, poolName } from "./devices.ts";
import { metadataFile } from "./metadata_file.ts";

/** The kubelet waits 45 s for a prepare, and after a failure over a minute before it tries again. */
const WAIT = { forMs: 30_000, everyMs: 250 } as const;
/** How long a claim that is recorded waits for the API server to confirm it. */
const CONFIRM_MS = 2000;
const POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name";

/** One device of a prepared claim, as the kubelet is told it. */
export interface PreparedDevice {
  readonly requestNames: string[];
  readonly poolName: string;
  readonly deviceName: string;
  readonly cdiDeviceIds: string[];
}

/** A claim that could not be prepared, because a device was not there. */
export interface Unprepared {
  readonly claim: ClaimName;
  readonly resource: string;
  /** The device's ID or, while no offer has it, its name in the pool. */
  readonly id: () => string;
}

/** Options for a {@linkcode Preparer}. */
export interface PreparerOptions {
  readonly driver: string;
  readonly api: ApiClient;
  readonly inventory: Inventory;
  readonly environment: Environment;
  readonly plugin: (resource: string) => DevicePlugin | undefined;
  /** Is told what a claim waits for, and undefined once it does not. */
  readonly onWaiting: (uid: string, waiting: Unprepared | undefined) => void;
}

/** Prepares and unprepares one driver's claims. Either may be repeated, by any instance. */
export class Preparer {
  readonly #options: PreparerOptions;

  constructor(options: PreparerOptions) {
    this.#options = options;
  }

  /** What the ledger has of this driver's claims, or of one. */
  recorded(uid?: string): ClaimGrant[] {
    const { inventory, driver } = this.#options;
    return inventory.claims.list(uid).filter(({ response }) => response.claim.driver === driver);
  }

  /** Whether a claim's allocation has all that the ledger records for it. */
  isAsRecorded({ metadata, status }: ResourceClaim): boolean {
    const results = status?.allocation?.devices?.results
      ?.filter(({ driver }) => driver === this.#options.driver) ?? [];
    const given = new Set(results.map((r) => `${r.request.split("/")[0]} ${r.pool} ${r.device}`));
    return this.recorded(metadata.uid).every(({ response: { ids, claim } }) =>
      ids.every((id) => given.has(`${claim.request} ${claim.pool} ${deviceName(id)}`))
    );
  }

  /**
   * Records a claim and writes its files. It waits for a device that is late or still someone else's.
   * A claim that is recorded needs no API server.
   */
  async prepare(name: ClaimName, signal: AbortSignal): Promise<PreparedDevice[]> {
    const { clock } = this.#options.environment, until = clock.now() + WAIT.forMs;
    let claim = await this.#confirm(name, signal);
    while (true) {
      try {
        // A claim keeps its UID when it is allocated anew, and its unprepare may have been lost.
        if (claim && !this.isAsRecorded(claim)) await this.unprepare(claim.metadata.uid);
        if (!this.#isRecorded(name.uid ?? claim?.metadata.uid ?? "")) {
          await this.#record(claim ??= await this.#get(name, signal), name.namespace, signal);
        }
        return await this.#deliver(name.uid ?? claim?.metadata.uid ?? "", signal);
      } catch (error) {
        const mayPass = error instanceof RpcError ||
          (error instanceof ApiError && ((error.status ?? 500) >= 500 || error.status === 429));
        if (!mayPass || clock.now() >= until) throw error;
      }
      await delay(WAIT.everyMs, signal, clock);
    }
  }

  async unprepare(uid: string): Promise<void> {
    const { inventory, environment, driver, onWaiting } = this.#options,
      grants = this.recorded(uid);
    onWaiting(uid, undefined);
    for (const { entry } of grants) await this.#owner(entry.spec.name);
    await inventory.claims.release(uid, driver);
    for (const { entry, response } of grants) {
      attempt(() => environment.fs.remove(this.#layout(entry.spec.name).claimFile(response.claim)));
    }
  }

  #isRecorded(uid: string): boolean {
    const responses = this.recorded(uid).map(({ response }) => response);
    return responses.flatMap(({ ids }) => ids).length === responses[0]?.claim.size;
  }

  /** A recorded claim as it is now, if the API server can say so at once. */
  async #confirm(name: ClaimName, signal: AbortSignal): Promise<ResourceClaim | undefined> {
    const { api, environment: { clock } } = this.#options;
    const isDown = api.problems.list().some(({ right }) => right === undefined);
    if (isDown || !name.uid || this.recorded(name.uid).length === 0) return undefined;
    const deadline = { what: "The API server", ms: CONFIRM_MS, signal, clock };
    return await withDeadline((signal) => this.#get(name, signal), deadline).catch(() => undefined);
  }

  async #get(name: ClaimName, signal: AbortSignal): Promise<ResourceClaim> {
    const claim = await getClaim(this.#options.api, name, signal);
    if (claim?.status?.allocation) return claim;
    throw new Error(
      `The claim is ${claim ? "not allocated" : "gone, or a newer one has its name"}`,
    );
  }

  async #record(claim: ResourceClaim, namespace: string, signal: AbortSignal): Promise<void> {
    const { api, driver, inventory, onWaiting } = this.#options,
      { node } = api.identity(),
      { name, uid, annotations } = claim.metadata;
    const results =
      claim.status?.allocation?.devices?.results?.filter((r) => r.driver === driver) ?? [];
    if (results.some(({ adminAccess }) => adminAccess)) {
      throw new Error("adminAccess is refused, as it would put an exclusive device in two pods");
    }
    const about = { driver, namespace, name, uid, podClaimName: annotations?.[POD_CLAIM_NAME] };
    const wanted = new Map<string, Wanted>();
    for (const { request: full, pool, device } of results) {
      // A pod with a nodeName can name a claim that was allocated on another node.
      const resource = [...inventory.snapshot.keys()].find((name) => poolName(node, name) === pool);
      if (resource === undefined) {
        throw new Error(
          `No resource in this node's config has the pool ${quote(pool)}. Delete the pod`,
        );
      }
      await this.#owner(resource);
      const id = this.#idOf(resource, device), [request = ""] = full.split("/");
      if (!id || !inventory.offer(resource, id)?.hardware) {
        onWaiting(uid, {
          claim: about,
          resource,
          id: () => this.#idOf(resource, device) ?? device,
        });
      }
      if (!id) {
        const message = `The device ${quote(device)} is absent. The pod starts once it is back`;
        throw new RpcError(Code.NotFound, message);
      }
      const key = `${request} ${pool}`, ids = [...wanted.get(key)?.ids ?? [], id];
      wanted.set(key, { resource, ids, claim: { ...about, request, pool, size: results.length } });
    }
    signal.throwIfAborted();
    await inventory.claims.record([...wanted.values()], place);
    onWaiting(uid, undefined);
    for (const { resource } of wanted.values()) (await this.#owner(resource)).counts.allocations++;
  }

  /** Writes the files afresh, since a reboot empties the CDI directory. */
  async #deliver(uid: string, signal: AbortSignal): Promise<PreparedDevice[]> {
    const { inventory, environment: { fs } } = this.#options;
    for (const { entry } of this.recorded(uid)) await this.#owner(entry.spec.name);
    await inventory.claims.check(uid, signal);
    const grants = this.recorded(uid), prepared: PreparedDevice[] = [];
    for (
      const { entry: { spec, name }, response: { claim, ids, tag, sets: [set = []] } } of grants
    ) {
      const layout = this.#layout(spec.name), isFirst = tag === set[0];
      if (isFirst) {
        const together = grants.filter((other) =>
          other.entry.spec.name === spec.name && set.includes(other.response.tag)
        );
        const text = metadataFile(claim, together.flatMap((grant) => this.#describe(grant)));
        try {
          if (fs.read(layout.claimFile(claim)) !== text) fs.write(layout.claimFile(claim), text);
        } catch (cause) {
          throw new Error(`Its files cannot be kept: ${messageOf(cause)}`, { cause });
        }
      }
      (await this.#owner(spec.name)).repair([name]);
      // One CDI device stands for the whole request, so that `{index}` counts across its devices.
      prepared.push(...ids.map((id, i) => ({
        requestNames: [claim.request],
        poolName: claim.pool,
        deviceName: deviceName(id),
        cdiDeviceIds: isFirst && i === 0 ? [layout.cdiName(set)] : [],
      })));
    }
    return prepared;
  }

  #describe({ entry: { spec }, response: { ids } }: ClaimGrant) {
    return ids.map((id) => {
      const hardware = this.#options.inventory.share(spec.name, id)?.present;
      return { name: deviceName(id), attributes: hardware ? attributesOf(spec, hardware) : {} };
    });
  }

  #idOf(resource: string, device: string): string | undefined {
    for (const { ids } of this.#options.inventory.snapshot.get(resource)?.offers ?? []) {
      const id = byDeviceName(ids).get(device);
      if (id) return id;
    }
    return undefined;
  }

  /** Only the instance that owns a resource writes its grants. */
  async #owner(resource: string): Promise<DevicePlugin> {
    const plugin = this.#options.plugin(resource);
    await plugin?.ready();
    if (plugin?.isOwner) return plugin;
    throw new RpcError(Code.Unavailable, `Another instance of nodeplug serves ${resource}`);
  }

  #layout(resource: string): Layout {
    return new Layout(safeName(resource), this.#options.environment);
  }
}
