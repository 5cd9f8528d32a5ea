// Prepares a ResourceClaim, which the kubelet asks for once before the first container of its pod,
// and unprepares it after the last. A prepare reads the claim from the API server, records its
// devices in the ledger, and answers with the names of CDI devices. The kubelet does not call again
// when a container restarts, so from then on it is the CDI spec that must stay true.
//
// Kubernetes does not stop a claim and a pod with `limits` from being given one device, as after
// `dra` is turned on or off. The ledger does, and the prepare waits until the other pod has gone.
//
// If the runtime has CDI off, the pod starts without its device, and nothing here can tell.

import { attempt, Code, RpcError } from "../../core/errors.ts";
import { delay, withDeadline } from "../../core/waiting.ts";
import { assertNoClash } from "../../delivery/clashes.ts";
import { place } from "../../delivery/container_view.ts";
import { deviceName } from "../../delivery/dra_device.ts";
import { Layout } from "../../delivery/layout.ts";
import type { Inventory } from "../../inventory/inventory.ts";
import { Backoff } from "../../kube/api_backoff.ts";
import { type ApiClient, ApiError } from "../../kube/api_client.ts";
import { type ClaimName, getClaim, type ResourceClaim } from "../../kube/resource_claims.ts";
import { claimsIn } from "../../model/binding.ts";
import type { ClaimGrant } from "../../model/entry.ts";
import type { HolderSource } from "../../model/holder.ts";
import type { DevicePlugin } from "../device_plugin.ts";
import type { Environment } from "../environment.ts";
import type { Hooks } from "../hooks.ts";
import {
  allocatedTo,
  assertNoParameters,
  type Listed,
  lookUp,
  partsOf,
  type Placed,
  wantedOf,
  withResource,
} from "./allocation.ts";
import { withHooks } from "./claim_hooks.ts";
import type { Pools } from "./pools.ts";
import { assertNoUntracedClaim, UntracedClaimError } from "./untraced_claims.ts";

/**
 * How long a prepare waits for a device. The kubelet allows the call 45 s, and after a failure
 * waits over a minute before the next, so a late device is better waited for here.
 */
const WAIT = { forMs: 30_000, everyMs: 250 } as const;
/** The pauses of that wait while each try costs a request to the API server. */
const API_RETRY = { firstMs: 500, longestMs: 8000 } as const;
/** How long a claim that is recorded waits for the API server to confirm it. */
const CONFIRM_MS = 2000;
const POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name";

/** One device of a prepared claim, as the kubelet is told it. */
interface PreparedDevice {
  readonly requestNames: string[];
  readonly poolName: string;
  readonly deviceName: string;
  readonly cdiDeviceIds: string[];
}

/** A claim that could not be prepared, because a device was not there. */
export interface Unprepared {
  readonly claim: ClaimName;
  readonly resource: string;
  /**
   * The device's ID. While that is not listed, or stands for other hardware, it is its name in the
   * pool.
   */
  readonly id: () => string;
}

/** Options for a {@linkcode Preparer}. */
export interface PreparerOptions {
  readonly driver: string;
  readonly api: ApiClient;
  readonly inventory: Inventory;
  readonly holders: HolderSource;
  readonly hooks: Hooks | undefined;
  readonly environment: Environment;
  readonly plugin: (resource: string) => DevicePlugin | undefined;
  /** Is told what a claim waits for, and undefined once it does not. */
  readonly onWaiting: (uid: string, waiting: Unprepared | undefined) => void;
}

/**
 * Prepares and unprepares one driver's claims. It keeps no state outside the ledger, so either call
 * may be repeated, and by another instance. A prepare records all of a claim's devices or none.
 */
export class Preparer {
  readonly #options: PreparerOptions;
  readonly #pools: Pools;

  constructor(options: PreparerOptions, pools: Pools) {
    this.#options = options;
    this.#pools = pools;
  }

  /** What the ledger has of this driver's claims, or of one. */
  recorded(uid?: string): ClaimGrant[] {
    const { inventory, driver } = this.#options;
    return claimsIn(inventory.snapshot.bindings, uid).filter(({ response }) =>
      response.claim.driver === driver
    );
  }

  /** Whether a claim's allocation has all that the ledger records for it. */
  isAsRecorded(now: ResourceClaim): boolean {
    const allocated = allocatedTo(now, this.#options.driver);
    const given = new Set(allocated.map((one) => `${one.request} ${one.pool} ${one.device}`));
    return this.recorded(now.metadata.uid).every(({ response: { ids, claim } }) =>
      ids.every((id) => given.has(`${claim.request} ${claim.pool} ${deviceName(id)}`))
    );
  }

  /**
   * Records a claim and writes its files. It waits for a device that is late or still someone
   * else's. A claim that is recorded needs no API server.
   *
   * @param options.isInUse Says that containers run with it already, and its record has been lost.
   */
  async prepare(
    name: ClaimName,
    signal: AbortSignal,
    { isInUse = false } = {},
  ): Promise<PreparedDevice[]> {
    const { clock } = this.#options.environment, until = clock.now() + WAIT.forMs;
    const pauses = new Backoff(API_RETRY);
    let claim = await this.#confirm(name, signal);
    while (true) {
      try {
        // A claim keeps its UID when it is allocated anew, and its unprepare may have been lost.
        if (claim && !this.isAsRecorded(claim)) await this.unprepare(claim.metadata.uid);
        if (!this.#isRecorded(name.uid ?? claim?.metadata.uid ?? "")) {
          claim ??= await this.#get(name, signal);
          await this.#record(claim, { namespace: name.namespace, isInUse, signal });
        }
        return await this.#deliver(name.uid ?? claim?.metadata.uid ?? "", { isInUse, signal });
      } catch (error) {
        // An RpcError says that a device is not to be had yet. Any other error of ours will not go
        // away.
        const mayPass = error instanceof RpcError ||
          (error instanceof ApiError && ((error.status ?? 500) >= 500 || error.status === 429));
        if (!mayPass || clock.now() >= until) throw error;
        const asksApi = error instanceof ApiError || error instanceof UntracedClaimError;
        const pauseMs = asksApi ? pauses.next() : WAIT.everyMs;
        await delay(Math.min(pauseMs, until - clock.now()), signal, clock);
      }
    }
  }

  /**
   * Releases a claim's devices and removes its files. It does nothing for a claim that has no
   * record.
   */
  async unprepare(uid: string): Promise<void> {
    const { inventory, environment, driver, onWaiting } = this.#options,
      grants = this.recorded(uid);
    onWaiting(uid, undefined);
    for (const { entry } of grants) await this.#owner(entry.spec.name);
    // If this call's answer is lost in a crash, the kubelet takes the claim for prepared, and
    // starts its next pod from whatever CDI spec is left. So the specs go before the record does.
    for (const { entry, response } of grants) {
      const layout = this.#layout(entry.spec.name);
      for (const set of response.sets) {
        attempt(() => environment.fs.remove(layout.cdiSpecOf(set)));
      }
    }
    await inventory.grants.unprepare(uid, driver);
    for (const { entry, response } of grants) {
      attempt(() => environment.fs.remove(this.#layout(entry.spec.name).claimFile(response.claim)));
    }
  }

  /** Whether the ledger has all of a claim. A crash or a damaged file can leave only a part. */
  #isRecorded(uid: string): boolean {
    const responses = this.recorded(uid).map(({ response }) => response);
    return responses.flatMap(({ ids }) => ids).length === responses[0]?.claim.size;
  }

  /**
   * Reads a claim that is recorded already, in case it has been allocated anew. Returns undefined
   * if it is not recorded, or if the API server is slow or away: the record is then trusted.
   */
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

  async #record(
    claim: ResourceClaim,
    { namespace, isInUse, signal }: { namespace: string; isInUse: boolean; signal: AbortSignal },
  ): Promise<void> {
    const { api, driver, inventory, onWaiting } = this.#options;
    const { name, uid, annotations } = claim.metadata, allocated = allocatedTo(claim, driver);
    // A claim whose containers may be running is recorded as it is. Refusing it would only free its
    // devices.
    const isNew = !isInUse && this.recorded(uid).length === 0;
    if (isNew) assertNoParameters(claim, driver);
    const [user, ...otherUsers] = claim.status?.reservedFor ?? [];
    const pod = user?.resource === "pods" && otherUsers.length === 0 ? user : undefined;
    const podClaimName = annotations?.[POD_CLAIM_NAME];
    const about = {
      driver,
      namespace,
      name,
      uid,
      podClaimName,
      podUid: pod?.uid,
      podName: pod?.name,
    };
    const catalog = { node: api.identity().node, inventory, pools: this.#pools };
    const placed = allocated.map((one) => withResource(one, catalog));
    for (const { resource } of placed) await this.#owner(resource);
    signal.throwIfAborted();

    const find = (one: Placed): Listed => {
      const found = lookUp(one, catalog);
      if (found instanceof RpcError || !found.hardware) {
        const id = (): string => {
          const now = lookUp(one, catalog);
          return now instanceof RpcError ? one.device : now.id;
        };
        onWaiting(uid, { claim: about, resource: one.resource, id });
      }
      if (found instanceof RpcError) throw found;
      return found;
    };
    if (isNew) {
      const resources = placed.map(({ resource }) => resource);
      await assertNoUntracedClaim({ uid, resources }, this.#options, signal);
    }
    const wanted = wantedOf(placed.map(find), about);
    // Recording waits for the kubelet, and a device can be swapped meanwhile. This runs at the last
    // moment.
    await inventory.grants.prepare(wanted, () => {
      const parts = partsOf(placed.map(find));
      if (isNew) assertNoClash(parts);
      else for (const { hardware } of parts) place(hardware);
    });
    onWaiting(uid, undefined);
    for (const { resource } of wanted) (await this.#owner(resource)).counts.allocations++;
  }

  /**
   * Checks a recorded claim's hardware and its files, which a reboot removes from the CDI
   * directory.
   */
  async #deliver(
    uid: string,
    { isInUse, signal }: { isInUse: boolean; signal: AbortSignal },
  ): Promise<PreparedDevice[]> {
    for (const { entry } of this.recorded(uid)) await this.#owner(entry.spec.name);
    const check = () => this.#options.inventory.startCheck.claim(uid, signal);
    await withHooks(check, {
      ...this.#options,
      recorded: () => this.recorded(uid),
      isInUse,
      signal,
    });
    const prepared: PreparedDevice[] = [];
    for (const { entry: { spec, name }, response } of this.recorded(uid)) {
      const { claim, ids, tag, sets: [set = []], extra } = response;
      const names = [this.#layout(spec.name).cdiName(set), ...extra?.cdi ?? []];
      (await this.#owner(spec.name)).repair([name]);
      // One CDI device stands for a whole set, so only the first device of the set names it.
      prepared.push(...ids.map((id, i) => ({
        requestNames: [claim.request],
        poolName: claim.pool,
        deviceName: deviceName(id),
        cdiDeviceIds: tag === set[0] && i === 0 ? names : [],
      })));
    }
    return prepared;
  }

  /** Only the instance that owns a resource writes its grants. */
  async #owner(resource: string): Promise<DevicePlugin> {
    const plugin = this.#options.plugin(resource);
    await plugin?.ready();
    if (plugin?.isOwner) return plugin;
    throw new RpcError(Code.Unavailable, `Another instance of nodeplug serves ${resource}`);
  }

  #layout(resource: string): Layout {
    return Layout.of(resource, this.#options.environment);
  }
}
