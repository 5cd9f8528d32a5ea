// One resource as the kubelet sees it through the device plugin API: its list, Allocate, and the
// check before each container start. The inventory decides each answer. container_calls.ts carries
// the calls to it. This file holds the socket, and keeps the resource's links and CDI specs through
// a Delivery.
//
// Whichever instance has the resource's socket *owns* it, and only the owner writes its grants and
// files. Any other stands by, as a new pod of the DaemonSet does during a rolling update.

import type { Device } from "../core/device.ts";
import { delay } from "../core/waiting.ts";
import { Delivery } from "../delivery/delivery.ts";
import type { Inventory } from "../inventory/inventory.ts";
import type { Binding } from "../model/binding.ts";
import { type Offer, offerOf, type ResourceSnapshot } from "../model/snapshot.ts";
import { DeviceList } from "../plugin/device_list.ts";
import type { Preference, Status } from "../plugin/plugin.ts";
import { serveCatalog } from "../plugin/serve.ts";
import type { Hooks as Calls } from "../plugin/service.ts";
import { holdSocket } from "../plugin/socket_claim.ts";
import { allocate, type CallContext, checkStart } from "./container_calls.ts";
import type { Environment } from "./environment.ts";
import { GIVE_WAY_MS, Handover } from "./handover.ts";
import type { Hooks } from "./hooks.ts";
import { preferredIds } from "./prefer.ts";

interface DevicePluginOptions {
  readonly environment: Environment;
  readonly inventory: Inventory;
  readonly hooks: Hooks | undefined;
  readonly onStatus: () => void;
  /**
   * Is told when this instance has begun to own the resource, and whether another did just before.
   */
  readonly onOwned: (isTakeover: boolean) => void;
  /**
   * Is told the IDs of a container that has passed its start check. It may still refuse the start.
   */
  readonly onStart: (ids: readonly string[]) => Promise<void>;
}

/**
 * Serves one resource of the snapshot to the kubelet, and keeps its files while no other instance
 * does. A resource that only DRA needs has its socket all the same, since that says which instance
 * owns it.
 *
 * It serves from its construction until `close`. The daemon calls `deliver` for each grant that has
 * changed and then `update`, so that the kubelet never hears of a device whose files are outdated.
 */
export class DevicePlugin {
  /** Undefined until it has first looked for the kubelet. */
  status: Status | undefined;
  snapshot: ResourceSnapshot;
  readonly counts = {
    registrations: 0,
    allocations: 0,
    failures: { allocate: 0, prefer: 0, preStart: 0, delivery: 0 },
    /** The failures of the hooks that no call of the kubelet's waits for. */
    hookFailures: { health: 0, release: 0 },
  };
  readonly list: DeviceList;
  readonly #options: DevicePluginOptions;
  readonly #delivery: Delivery;
  #serving: { stop: AbortController; done: Promise<void> };
  /** Set while this instance owns the resource. It resolves once its files are in order. */
  #owning: Promise<void> | undefined;
  /** Whether another instance owned it just before, so that the ledger may have changed unseen. */
  #stoodBy = false;
  /**
   * Set while another instance has the resource's DRA driver. This one then leaves the socket to
   * it.
   */
  #yielding = false;
  /** Whether this instance has the resource's DRA driver. */
  #hasDriver = false;
  /** It is made at first need, since most resources never meet another instance. */
  #handover: Handover | undefined;

  constructor(snapshot: ResourceSnapshot, options: DevicePluginOptions) {
    const { environment, inventory } = options, { name } = snapshot.spec;
    this.snapshot = snapshot;
    this.#options = options;
    this.#delivery = new Delivery(name, environment, ({ reason }) => {
      this.counts.failures.delivery++;
      environment.logger.error("Cannot keep a grant's links and CDI spec", {
        resource: name,
        reason,
      });
    });
    this.list = new DeviceList(
      environment.clock,
      (id) => offerOf(inventory.snapshot, name, id) !== undefined,
    );
    this.list.replace(listed(snapshot));
    this.#serving = this.#serve(Promise.resolve(), 0);
  }

  /** Whether this instance serves the resource, and no other does. */
  get isOwner(): boolean {
    return this.#owning !== undefined;
  }

  /** Whether it owns the resource, and has read what the last owner left on disk. */
  get isSettledOwner(): boolean {
    return this.#delivery.isActive;
  }

  /** Takes the resource's new snapshot, and sends the kubelet its list if that has changed. */
  update(snapshot: ResourceSnapshot): void {
    const before = this.snapshot;
    this.snapshot = snapshot;
    const isMoved = snapshot.byPlugin !== before.byPlugin;
    if (snapshot.offers !== before.offers || snapshot.spec !== before.spec || isMoved) {
      this.list.replace(listed(snapshot));
    }
    // The kubelet asks which hooks there are only when a plugin registers.
    const hooks = ({ startCheck, spec }: ResourceSnapshot): string =>
      `${startCheck} ${!spec.sharing}`;
    if (isMoved || hooks(snapshot) !== hooks(before)) {
      this.#restart(0);
    } else if (snapshot.leftover !== before.leftover) this.#negotiate();
  }

  /** Takes the state of the resource's DRA driver. The instance that has that must own it too. */
  setDriver(state: Status["state"] | undefined): void {
    const yielding = state === "standby", hadDriver = this.#hasDriver;
    this.#hasDriver = state === "waiting" || state === "registered";
    if (hadDriver !== this.#hasDriver && !yielding) this.#negotiate();
    if (yielding === this.#yielding) return;
    this.#yielding = yielding;
    if (yielding) this.#delivery.withdrawClaims();
    this.#restart(0);
    if (yielding) this.#setStatus({ state: "standby" });
  }

  /** Resolves once its files are in order, if this instance owns it. */
  ready(): Promise<void> | undefined {
    return this.#owning;
  }

  /**
   * Puts back whatever is amiss with some hardware's files.
   *
   * @throws {RpcError} If a file that a container needs cannot be put right.
   */
  repair(names: readonly string[]): void {
    this.#delivery.ensure(names);
  }

  /** Brings the files of a grant in line with it. */
  deliver(held: Binding): void {
    this.#delivery.update(held);
  }

  /**
   * Stops serving. The files of the device plugin's pods stay, for the instance that comes next.
   */
  async close(): Promise<void> {
    this.#delivery.withdrawClaims();
    this.#disown();
    this.#serving.stop.abort();
    await this.#serving.done;
    this.list.close();
  }

  #restart(pauseMs: number): void {
    this.#serving.stop.abort();
    this.#serving = this.#serve(this.#serving.done, pauseMs);
  }

  #serve(after: Promise<void>, pauseMs: number): { stop: AbortController; done: Promise<void> } {
    const { spec, startCheck, byPlugin } = this.snapshot, { environment } = this.#options;
    const calls: Calls<Device> = {
      resource: spec.name,
      allocate: async (devices, signal) =>
        await allocate(devices.map(({ id }) => id), await this.#contextFor(signal)),
      ...spec.sharing && { prefer: (question, signal) => this.#prefer(question, signal) },
      ...startCheck && { preStart: (devices, signal) => this.#checkStart(devices, signal) },
    };
    // Every ID is let through to the inventory, which can say why it refuses one. A restarting
    // container may also hold an ID that is no longer listed.
    const catalog = { list: this.list, get: (id: string) => ({ id }), isHealthy: () => true };
    const stop = new AbortController(), { signal } = stop;
    const done = after.then(async () => {
      if (pauseMs > 0) await delay(pauseMs, signal, environment.clock).catch(() => {});
      if (this.#yielding || signal.aborted) return;
      const onStatus = (status: Status): unknown => signal.aborted || this.#setStatus(status);
      const context = { ...environment, signal, onStatus };
      if (!byPlugin) return await holdSocket({}, { ...context, resource: spec.name });
      await serveCatalog(calls, catalog, {
        ...context,
        // Each of a program's hooks has a deadline of its own.
        ...this.#options.hooks && { hookTimeoutMs: Infinity },
        onCall: (call, error) => {
          if (error) this.counts.failures[call]++;
          else if (call === "allocate") this.counts.allocations++;
        },
      });
    });
    return { stop, done };
  }

  /** What a call needs, once this instance has the resource's files in order. */
  async #contextFor(signal: AbortSignal): Promise<CallContext> {
    await this.#owning;
    const { inventory, hooks } = this.#options;
    return { resource: () => this.snapshot, inventory, delivery: this.#delivery, hooks, signal };
  }

  #prefer(question: Preference, signal: AbortSignal): Promise<readonly Device[]> {
    const { inventory: { snapshot }, hooks } = this.#options;
    return preferredIds(question, { spec: this.snapshot.spec, snapshot, hooks, signal });
  }

  async #checkStart(devices: readonly Device[], signal: AbortSignal): Promise<void> {
    const ids = devices.map(({ id }) => id);
    await checkStart(ids, await this.#contextFor(signal));
    await this.#options.onStart(ids);
  }

  #setStatus(status: Status): void {
    this.status = status;
    if (status.state === "registered") this.counts.registrations++;
    if (status.state === "standby" || status.state === "blocked") this.#disown();
    else this.#owning ??= this.#own(this.#stoodBy);
    this.#negotiate();
    this.#stoodBy = status.state === "standby";
    this.#options.onStatus();
  }

  #own(takeover: boolean): Promise<void> {
    // Owning can change the snapshot, and even end this resource, so it starts once the caller is
    // done.
    const owning: Promise<void> = Promise.resolve().then(async () => {
      if (this.#owning === owning) {
        await this.#options.inventory.own(this.snapshot.spec.name, takeover);
      }
      if (this.#owning !== owning) return;
      this.#delivery.setActive(true);
      this.#options.onOwned(takeover);
    });
    return owning;
  }

  #disown(): void {
    this.#handover?.stop();
    if (this.#owning === undefined) return;
    this.#owning = undefined;
    this.#delivery.setActive(false);
    this.#options.inventory.disown(this.snapshot.spec.name);
  }

  /**
   * Asks the owner for the resource while on standby for it. Or, if this instance has it only
   * because pods still hold it, gives it up to one whose config has it. See handover.ts.
   */
  #negotiate(): void {
    // While this instance has the driver it keeps the resource too. The installation that asks for
    // the resource may be unable to serve the driver, and the claims need both in one instance.
    const { spec } = this.snapshot, leftover = this.snapshot.leftover && !this.#hasDriver;
    this.#handover?.stop();
    if (!leftover && this.#owning && !this.#stoodBy) return;
    const isStandingBy = this.status?.state === "standby";
    this.#handover ??= new Handover(spec.name, this.#options.environment);
    this.#handover.negotiate({ isOwner: this.isOwner, isStandingBy, isWanted: !leftover }, () => {
      this.#disown();
      this.status = { state: "standby" };
      this.#stoodBy = true;
      this.#restart(GIVE_WAY_MS);
    });
  }
}

/**
 * What the kubelet is sent. After `dra` is turned on, the list stays for the pods from before, so
 * that they can restart. Every device in it is unhealthy then, so that no new pod takes one.
 */
function listed({ spec, offers, byPlugin }: ResourceSnapshot): readonly Offer[] {
  if (!byPlugin) return [];
  return spec.dra ? offers.map((offer) => ({ ...offer, healthy: false })) : offers;
}
