// The daemon, without its process: signals, the config file and the probes are in src/cli.
//
// Its inventory watches the host, and publishes a snapshot of what each resource offers and which
// hardware each pod was granted. The daemon keeps one device plugin for each resource in that
// snapshot, and passes each change on. What only some configs need it leaves to optional_parts.ts.

import { Changes } from "../core/changes.ts";
import { messageOf } from "../core/errors.ts";
import { safeName } from "../core/ids.ts";
import { linkTargets } from "../delivery/link_targets.ts";
import { prune } from "../delivery/prune.ts";
import type { View } from "../explain/explainer.ts";
import type { Outline } from "../explain/explanation.ts";
import type { Follower } from "../follow/follower.ts";
import { DevicePlugin } from "../frontends/device_plugin.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import type { Hooks } from "../frontends/hooks.ts";
import { Inventory } from "../inventory/inventory.ts";
import { holderSource } from "../kube/pod_resources.ts";
import { type Binding, changedBindings, staleIdsIn } from "../model/binding.ts";
import type { Rules, Unserved } from "../model/rules.ts";
import { EMPTY_SNAPSHOT, type Snapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { checkPluginDirectory, findOtherInstance, socketPrefix } from "../plugin/ownership.ts";
import type { Status } from "../plugin/plugin.ts";
import type { ClusterSide } from "./cluster_side.ts";
import { OptionalParts } from "./optional_parts.ts";
import { logUnserved, ResourceLog } from "./resource_log.ts";
import { StaleHolders } from "./stale_holders.ts";

const POD_RESOURCES_MS = 2000;

/** One resource that is being served. */
export interface Served {
  readonly plugin: DevicePlugin;
  readonly log: ResourceLog;
}

/**
 * Serves a list of resources that can be replaced while it runs. It serves nothing before the first
 * `configure`. A resource that is taken out of the list is served until its pods have gone.
 */
export class Daemon {
  readonly inventory: Inventory;
  readonly stale: StaleHolders;
  readonly #options: DaemonOptions;
  /** Undefined unless the daemon runs in a program that has called `run`. */
  readonly #hooks: Hooks | undefined;
  readonly #parts: OptionalParts;
  readonly #served = new Map<string, Served>();
  readonly #changes = new Changes();
  readonly #leaving = new Set<Promise<void>>();
  #snapshot = EMPTY_SNAPSHOT;
  #unserved: readonly Unserved[] = [];
  #configured = false;
  #cancelCheck: (() => void) | undefined;

  /** @throws If no socket could ever be made in the plugin directory. */
  constructor(options: DaemonOptions) {
    checkPluginDirectory(options.pluginDirectory);
    this.#options = options;
    const source = holderSource(options);
    const ids = () =>
      staleIdsIn(this.#snapshot.bindings).filter(({ resource }) => this.#owns(resource));
    this.stale = new StaleHolders({ ...options, ids, list: source.list });
    this.inventory = new Inventory({
      ...options,
      holderSource: source,
      linkTargets: (resource, name) => linkTargets(resource, name, options),
      listener: {
        bound: (bindings) => this.#parts.bound(bindings),
        published: (snapshot) => this.#apply(snapshot),
        nudge: () => this.#nudge(),
      },
    });
    this.#hooks = options.createHooks?.({
      ...options,
      inventory: this.inventory,
      owns: (resource) => this.#served.get(resource)?.plugin.isSettledOwner === true,
      deliver: (binding) => this.#deliver(binding),
      onFailure: (resource, hook) => {
        const failures = this.#served.get(resource)?.plugin.counts.hookFailures;
        if (failures) failures[hook]++;
      },
    });
    this.#parts = new OptionalParts({
      ...options,
      inventory: this.inventory,
      hooks: this.#hooks,
      plugin: (resource) => this.#served.get(resource)?.plugin,
      owns: (resource) => this.#owns(resource),
    });
  }

  /** Undefined unless a resource has `follow`. */
  get follower(): Follower | undefined {
    return this.#parts.follower;
  }

  /** Undefined until something needs the API server. */
  get cluster(): ClusterSide | undefined {
    return this.#parts.cluster;
  }

  /**
   * The resources that it reports on. One that is not in its config, and that another instance
   * serves for the pods that hold it, is left out.
   */
  get resources(): Served[] {
    return [...this.#served.values()]
      .filter(({ plugin }) => !plugin.snapshot.leftover || plugin.status?.state !== "standby");
  }

  /** Where a resource stands with the kubelet, through its device plugin or else its DRA driver. */
  statusOf(resource: string): Status | undefined {
    const { status, snapshot, isOwner } = this.#served.get(resource)?.plugin ?? {};
    const isDriven = isOwner && (snapshot?.spec.dra || !snapshot?.byPlugin);
    return isDriven ? this.cluster?.drivers.get(snapshot?.drivers[0] ?? "")?.status : status;
  }

  /** Its own view of the host. The code for that is loaded when it is first asked for. */
  async explain(about: Pick<View, "config" | "daemon">): Promise<Outline> {
    const { explainView } = await import("../explain/explainer.ts");
    return await explainView({
      ...about,
      inventory: this.inventory,
      obstacles: this.follower?.obstacles(),
      apiProblems: this.cluster?.api.problems.list() ?? [],
      claimProblems: [
        ...[...this.cluster?.drivers.values() ?? []].flatMap(({ stranded }) => stranded.list()),
        ...this.cluster?.evictor.problems() ?? [],
      ],
      statusOf: (resource) => this.statusOf(resource),
    }, this.#options);
  }

  /**
   * Why it is not ready: what is neither registered nor on standby, and any trouble with the API
   * server.
   */
  unready(): string[] {
    if (!this.#configured) return ["starting"];
    const isReady = ({ status, snapshot }: DevicePlugin): boolean =>
      status?.state === "standby" ||
      status?.state === (snapshot.byPlugin ? "registered" : "waiting");
    const resources = this.resources.map(({ plugin }) => plugin).filter((plugin) =>
      !isReady(plugin)
    )
      .map(({ snapshot, status }) => `${snapshot.spec.name}: ${status?.state ?? "starting"}`);
    return [...resources, ...this.#hooks?.unready() ?? [], ...this.cluster?.unready() ?? []];
  }

  /** Resolves once every resource has its first list and is looking for the kubelet. */
  started(signal: AbortSignal): Promise<void> {
    return this.#changes.until(() => this.resources.every(({ plugin }) => plugin.status), signal);
  }

  /**
   * Serves `specs`, and the resources that `rules` make of paths in /dev, from now on. A resource
   * that stays keeps its ListAndWatch stream. Files that no resource on the node needs are removed.
   *
   * @throws {InputError} If an edit would pass the limits on devices. Nothing has changed then.
   */
  async configure(specs: readonly ResourceSpec[], rules?: Rules): Promise<void> {
    await this.inventory.configure(specs, rules);
    this.#configured = true;
    this.#parts.joinForUnfinishedClaims();
    await Promise.all([...this.#leaving, this.#parts.loaded()]);
    const { transport, pluginDirectory: directory, logger } = this.#options;
    let ours: Set<string> | undefined, asOf: Snapshot["resources"] | undefined;
    const isOurs = (key: string): boolean => {
      if (asOf !== this.#snapshot.resources) ours = new Set([...this.#served.keys()].map(safeName));
      asOf = this.#snapshot.resources;
      return ours?.has(key) === true;
    };
    await prune(this.#options, async (key) => {
      if (isOurs(key)) return true;
      const other = await findOtherInstance(transport, { directory, prefix: socketPrefix(key) });
      other?.close();
      return other !== undefined || isOurs(key);
    }).catch((error) => logger.warn("Cannot remove old links", { reason: messageOf(error) }));
  }

  async close(): Promise<void> {
    // The sockets stay until the hooks have stopped, since the next instance starts its own at
    // once.
    if (this.#hooks) await this.#hooks.close();
    this.#cancelCheck?.();
    this.inventory.close();
    this.stale.close();
    await Promise.all([
      ...this.#leaving,
      ...[...this.#served.values()].map((s) => s.plugin.close()),
      this.#parts.close(),
    ]);
  }

  /**
   * Acts on a new snapshot. Links and CDI specs are written before the lists are sent, so that the
   * kubelet never hears of a device whose links lead elsewhere.
   */
  #apply(next: Snapshot): void {
    const environment = this.#options, inventory = this.inventory, { logger } = environment;
    const { resources: before, bindings } = this.#snapshot;
    const snapshot = next.resources;
    const grants = changedBindings(bindings, next.bindings);
    const changed = snapshot === before ? [] : [...snapshot.values()]
      .filter((resource) => resource !== before.get(resource.spec.name));
    const removed = snapshot === before
      ? []
      : [...this.#served].filter(([name]) => !snapshot.has(name));
    this.#snapshot = next;
    logUnserved(logger, this.#unserved, inventory.unserved);
    this.#unserved = inventory.unserved;
    for (const resource of changed.filter(({ spec }) => !this.#served.has(spec.name))) {
      const { name } = resource.spec;
      const plugin = new DevicePlugin(resource, {
        environment,
        inventory,
        hooks: this.#hooks,
        onStart: (ids) => this.#parts.starting(name, ids),
        onOwned: (isTakeover) => {
          this.#parts.owned(name, isTakeover);
          this.#hooks?.update();
        },
        onStatus: () => {
          this.#parts.statusChanged(name);
          this.stale.lookSoon();
          if (!plugin.isOwner) this.#hooks?.update();
          this.#changes.notify();
          if (plugin.status?.state === "registered") this.#checkPodResources();
          environment.onStatus?.();
        },
      });
      this.#served.set(name, { plugin, log: new ResourceLog(logger) });
    }
    // For a `release` hook, the record that a pod uses some hardware must be on disk before the CDI
    // spec that lets a claim's container open it.
    this.#hooks?.update();
    for (const held of grants) this.#deliver(held);
    for (const resource of changed) {
      const { plugin, log } = this.#served.get(resource.spec.name) as Served;
      plugin.update(resource);
      if (!resource.leftover || plugin.status?.state === "registered") log.record(resource);
    }
    for (const [name, { plugin }] of removed) {
      if (plugin.status?.state !== "standby") logger.info("Stopped serving", { resource: name });
      this.#served.delete(name);
      const closed: Promise<void> = plugin.close().finally(() => this.#leaving.delete(closed));
      this.#leaving.add(closed);
    }
    this.stale.update(grants);
    this.#parts.published(grants, changed.length + removed.length > 0 ? changed : undefined);
  }

  /**
   * Warns once if the kubelet's pod-resources socket is missing. A kubelet makes that socket a
   * moment after it begins to take plugins, so the check waits until a while after a registration.
   */
  #checkPodResources(): void {
    const { clock, transport, logger, podResourcesSocket: socket } = this.#options;
    this.#cancelCheck ??= clock.after(POD_RESOURCES_MS, () => {
      if (transport.stamp(socket) !== undefined) return;
      const reason = "hardware that an edit renames stays held back, and no holder can be named. " +
        "It is under the kubelet's --root-dir: set hostPaths.podResources, or --pod-resources-socket";
      logger.warn("There is no pod-resources socket", { socket, reason });
    });
  }

  #owns(resource: string): boolean {
    return this.#served.get(resource)?.plugin.isOwner === true;
  }

  /** Rewrites a grant's links and CDI spec. A resource in another plugin's format has none. */
  #deliver(held: Binding): void {
    const { name, policy } = held.entry.spec;
    if (policy.guarded) {
      this.#served.get(name)?.plugin.deliver(this.#hooks?.deliverable(held) ?? held);
    }
  }

  /**
   * Makes the kubelet rewrite its checkpoint file, and so drop the pods that have gone. It does
   * that whenever it gets a list, so the smallest one is sent again.
   */
  #nudge(): void {
    const size = ({ list }: DevicePlugin): number => list.encoded.value?.length ?? 0;
    const [smallest] = [...this.#served.values()].map(({ plugin }) => plugin)
      .filter(({ status }) => status?.state === "registered").sort((a, b) => size(a) - size(b));
    smallest?.list.resend();
  }
}
