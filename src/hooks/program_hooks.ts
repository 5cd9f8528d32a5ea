// A program's hooks as the daemon calls them. This file puts the parts together, and decides
// whether a container may start. container_hooks.ts runs the hooks that the kubelet waits for.
// health.ts, releases.ts and own_devices.ts do what no call of the kubelet's asks for.

import { Changes } from "../core/changes.ts";
import type { FullGrant } from "../core/device.ts";
import { Code, quote, RpcError } from "../core/errors.ts";
import { equal } from "../core/values.ts";
import { withDeadline } from "../core/waiting.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import type { HeldId, Hooks, HookSite } from "../frontends/hooks.ts";
import { holderSource } from "../kube/pod_resources.ts";
import type { Binding } from "../model/binding.ts";
import {
  type Condition,
  type Conditions,
  plugOf,
  type ResourceConditions,
} from "../model/condition.ts";
import type { Hardware } from "../model/hardware.ts";
import type { Scanned } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { Calls, reasonOf } from "./calls.ts";
import { conditionsOf } from "./conditions.ts";
import { ContainerHooks } from "./container_hooks.ts";
import { HealthChecks } from "./health.ts";
import { OwnDevices } from "./own_devices.ts";
import type { Program } from "./program.ts";
import { Records } from "./records.ts";
import { Releases } from "./releases.ts";
import { Wipes } from "./wipes.ts";

/**
 * How long a start waits for a release. The kubelet allows the call 30 s, and after a refusal tries
 * again some ten seconds later. So a short wipe costs a pod nothing more, and a long one shows in
 * its Events.
 */
const WAIT_MS = 20_000;
/** How long the daemon waits at its end for a hook that has been told to stop. */
const STOP_MS = 2000;

/** Makes the hooks of a program, for the daemon's option `createHooks`. */
export function hooksFor(program: Program): (site: HookSite & DaemonOptions) => Hooks {
  return (site) => new ProgramHooks(program, site);
}

class ProgramHooks implements Hooks {
  readonly #site: HookSite & DaemonOptions;
  readonly #health: HealthChecks;
  readonly #wipes: Wipes;
  readonly #records: Records;
  readonly #releases: Releases;
  readonly #devices: OwnDevices;
  readonly #container: ContainerHooks;
  readonly #closed = new AbortController();
  /** Is notified after each update. */
  readonly #updates = new Changes();
  #conditions: Conditions = new Map();
  #scanned: readonly Scanned[] = [];
  /** The resources that this instance served, and did not stand by for, at the last update. */
  #owned: readonly string[] = [];

  constructor(program: Program, site: HookSite & DaemonOptions) {
    const { inventory, onFailure } = this.#site = site;
    const { host } = inventory;
    const onChange = (): void => inventory.refresh();
    const calls = new Calls({ ...site, program, host });
    const common = { ...site, calls, signal: this.#closed.signal, onChange };
    const health = this.#health = new HealthChecks({
      ...common,
      reads: host.usb.reads,
      isResting: (spec, hardware) => this.#isResting(spec, hardware),
      onFailure: (resource) => onFailure(resource, "health"),
    });
    const wipes = this.#wipes = new Wipes({
      ...common,
      health,
      onFailure: (resource) => onFailure(resource, "release"),
    });
    const records = this.#records = new Records({
      ...site,
      matched: (resource) =>
        this.#scanned.find(({ spec }) => spec.name === resource)?.scan.hardware ?? [],
      onStale: onChange,
    });
    this.#releases = new Releases({
      ...site,
      kubelet: holderSource(site),
      records,
      wipes,
      isBeingPrepared: (listing) => this.#container.isBeingPrepared(listing),
      onStale: onChange,
    });
    this.#devices = new OwnDevices({ ...common, host });
    this.#container = new ContainerHooks({
      calls,
      isConfigured: ({ name }) => this.#scanned.some(({ spec }) => spec.name === name),
      onPrepared: ({ hooks }) => hooks?.release && this.update(),
    });
    inventory.examine = (scanned) => this.#examine(scanned);
  }

  update(): void {
    const { inventory, owns } = this.#site;
    if (this.#closed.signal.aborted) return;
    const owned = this.#scanned.map(({ spec }) => spec.name).filter(owns);
    if (!equal(owned, this.#owned)) {
      if (!this.#owned.every(owns)) this.#records.uses.abandon();
      this.#records.distrust();
    }
    this.#owned = owned;
    const wereBarred = this.#records.barred;
    this.#releases.update();
    for (const binding of inventory.snapshot.bindings) {
      const { key } = binding;
      if (wereBarred.has(key) !== this.#records.barred.has(key)) this.#site.deliver(binding);
    }
    // A release that has begun or ended changes what is listed.
    const before = this.#conditions;
    if (this.#conditionsNow() !== before) inventory.refresh();
    this.#updates.notify();
  }

  deliverable(binding: Binding): Binding {
    return this.#records.barred.has(binding.key) ? { ...binding, hardware: undefined } : binding;
  }

  prefer(...args: Parameters<Hooks["prefer"]>): ReturnType<Hooks["prefer"]> {
    return this.#container.prefer(...args);
  }

  isUsed(spec: ResourceSpec, hardware: Hardware): boolean {
    return spec.hooks?.release === true && hardware.count === 1 &&
      this.#records.whereabouts.placed.some(({ at }) =>
        at?.spec.name === spec.name && plugOf(at.hardware) === plugOf(hardware)
      );
  }

  async allocate(ids: readonly HeldId[], signal: AbortSignal): Promise<FullGrant | undefined> {
    for (const held of ids) if (!held.bound.response.claim) this.#records.reallocated(held);
    return await this.#container.allocate(ids, signal);
  }

  async awaitReady(ids: () => readonly HeldId[], signal: AbortSignal): Promise<void> {
    if (!ids().some(({ bound }) => bound.spec.hooks)) return;
    this.#records.distrust();
    this.update();
    await this.#releases.confirmCompany(ids());
    const isReady = (): boolean => !ids().some((held) => this.#obstacleFor(held)?.isPassing);
    if (isReady()) return;
    await withDeadline(
      (signal) => this.#updates.until(isReady, signal),
      { what: "The release", ms: WAIT_MS, signal, clock: this.#site.clock },
    ).catch(() => {});
  }

  enter(ids: readonly HeldId[], { isInUse = false } = {}): void {
    const released = ids.filter(({ bound }) => bound.spec.hooks?.release);
    this.#closed.signal.throwIfAborted();
    for (const held of released) {
      const obstacle = isInUse ? undefined : this.#obstacleFor(held);
      if (obstacle) throw refusal(held, obstacle.reason);
    }
    for (const held of released) {
      try {
        // A claim that is in use cannot be refused. But if its hardware awaits a release, its CDI
        // spec has been withheld, and so its containers are waiting and not running.
        const isBarred = isInUse && this.#records.barred.has(held.bound.key);
        if (isBarred) this.#records.recordWaiting(held);
        else this.#records.record(held);
      } catch (error) {
        throw refusal(held, reasonOf(error));
      }
    }
    if (released.length > 0) this.update();
  }

  preStart(ids: readonly HeldId[], signal: AbortSignal): Promise<void> {
    return this.#container.preStart(ids, signal);
  }

  unready(): string[] {
    // The source's own words are left out, since anyone can read the probe.
    return this.#scanned.filter(({ spec }) => this.#devices.whyUnlisted(spec))
      .map(({ spec }) => `${spec.name}: its source has given no list yet`);
  }

  async close(): Promise<void> {
    this.#closed.abort(new Error("The daemon is stopping"));
    this.#health.close();
    this.#releases.close();
    this.#records.close();
    // The next instance releases the hardware again, and should not find this one still at work on
    // it.
    const stopping = () => Promise.all([this.#wipes.close(), this.#devices.close()]);
    await withDeadline(stopping, { what: "A hook", ms: STOP_MS, clock: this.#site.clock }).catch(
      () => {},
    );
  }

  #examine(scanned: readonly Scanned[]): Conditions {
    if (this.#closed.signal.aborted) return this.#conditions;
    if (scanned !== this.#scanned) scanned.forEach(({ spec }) => this.#devices.open(spec));
    this.#scanned = scanned;
    this.#health.update(scanned);
    return this.#conditionsNow();
  }

  /** It is the same object for as long as it says the same, as is each resource's part of it. */
  #conditionsNow(): Conditions {
    const parts = {
      health: this.#health,
      wipes: this.#wipes,
      records: this.#records,
      devices: this.#devices,
    };
    const before = this.#conditions;
    const next = new Map<string, ResourceConditions>();
    for (const resource of this.#scanned.filter(({ spec }) => spec.hooks)) {
      const conditions = conditionsOf(resource, parts, before.get(resource.spec.name));
      if (conditions) next.set(resource.spec.name, conditions);
    }
    const isSame = next.size === before.size &&
      [...next].every(([name, one]) => before.get(name) === one);
    return this.#conditions = isSame ? before : next;
  }

  /**
   * What keeps a container from starting on its hardware. Nothing does if its pod has started there
   * before, since a running pod's containers must be able to restart.
   */
  #obstacleFor(held: HeldId): Condition | undefined {
    const { spec, entry, present } = held.bound;
    const obstacle = spec.hooks?.release ? this.#releases.obstacleFor(held) : undefined;
    const hasStarted = spec.hooks?.release ? obstacle === "started" : !entry.provisional;
    if (hasStarted || obstacle === "started") return undefined;
    return obstacle ??
      (present && this.#conditionsNow().get(spec.name)?.byPlug.get(plugOf(present)));
  }

  /** Whether some hardware is waiting for its release, or is having it. */
  #isResting(spec: ResourceSpec, hardware: Hardware): boolean {
    const uses = spec.hooks?.release ? this.#records.whereabouts.usesOf(spec, hardware) : [];
    return uses.length > 0 && uses.every(({ users }) => users.length === 0);
  }
}

function refusal({ id }: HeldId, reason: string): RpcError {
  const message = `The device ${
    quote(id)
  } is not ready: ${reason}. The container starts once it is`;
  return new RpcError(Code.FailedPrecondition, message);
}
