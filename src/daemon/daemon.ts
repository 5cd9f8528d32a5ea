import { Changes } from "../core/changes.ts";
import { messageOf } from "../core/errors.ts";
import type { Holder } from "../model/hardware.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { KUBELET_SOCKET } from "../core/protocol.ts";
import { prune } from "../delivery/prune.ts";
import { Inventory } from "../inventory/inventory.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { ResourceSnapshot } from "../inventory/snapshot.ts";
import { listHolders } from "../kube/pod_resources.ts";
import { checkPluginDirectory, findOtherInstance, socketPrefix } from "../plugin/ownership.ts";
import { type Environment, Resource } from "../frontends/device_plugin.ts";

/** Options for a {@linkcode Daemon}. */
export interface DaemonOptions extends Environment {
  readonly podResourcesSocket: string;
}

/** Serves a list of resources that can be replaced while it runs. */
export class Daemon {
  readonly #options: DaemonOptions;
  readonly #inventory: Inventory;
  readonly #resources = new Map<string, Resource>();
  readonly #changes = new Changes();
  #leaving: Promise<unknown>[] = [];
  #scans: [resource: string, failed: boolean][] = [];
  #configured = false;
  #seenPodResources = false;

  /** @throws If no socket could ever be made in the plugin directory. */
  constructor(options: DaemonOptions) {
    checkPluginDirectory(options.pluginDirectory);
    this.#options = options;
    this.#inventory = new Inventory({
      ...options,
      root: options.hostRoot,
      listHolders: () => this.#listHolders(),
      onSurveys: (surveys) => this.#apply(surveys),
      onScan: (resource, failed) => this.#scans.push([resource, failed]),
    });
  }

  get resources(): Resource[] {
    return [...this.#resources.values()];
  }

  /** Why it is not ready: one line for each resource that is neither registered nor on standby. */
  unready(): string[] {
    if (!this.#configured) return ["starting"];
    return this.resources
      .filter(({ status }) => status?.state !== "registered" && status?.state !== "standby")
      .map(({ survey, status }) => `${survey.spec.name}: ${status?.state ?? "starting"}`);
  }

  /** Resolves once every resource has its first list and is looking for the kubelet. */
  started(signal: AbortSignal): Promise<void> {
    return this.#changes.until(() => this.resources.every(({ status }) => status), signal);
  }

  /** Serves `specs` from now on. A resource that stays keeps its stream. */
  async configure(specs: readonly ResourceSpec[]): Promise<void> {
    await this.#inventory.configure(specs);
    this.#configured = true;
    await Promise.all(this.#leaving.splice(0));
    const { fs, transport, pluginDirectory: directory, logger } = this.#options;
    const ours = new Set(specs.map(({ name }) => safeName(name)));
    await prune(fs, this.#options, async (key) => {
      if (ours.has(key)) return true;
      const other = await findOtherInstance(transport, { directory, prefix: socketPrefix(key) });
      other?.close();
      return other !== undefined;
    }).catch((error) => logger.warn("Cannot remove old links", { reason: messageOf(error) }));
  }

  async close(): Promise<void> {
    await this.#inventory.close();
    await Promise.all([...this.#leaving, ...this.resources.map((resource) => resource.close())]);
  }

  #apply(surveys: readonly ResourceSnapshot[]): void {
    const names = new Set(surveys.map(({ spec }) => spec.name));
    for (const [name, resource] of this.#resources) {
      if (names.has(name)) continue;
      this.#resources.delete(name);
      this.#leaving.push(resource.close());
      this.#options.logger.info("Stopped serving", { resource: name });
    }
    const onStatus = (): void => this.#changes.notify();
    for (const survey of surveys) {
      const resource = this.#resources.get(survey.spec.name) ??
        new Resource(survey, this.#options, this.#inventory, onStatus);
      this.#resources.set(survey.spec.name, resource);
      resource.update(survey);
    }
    for (const [name, failed] of this.#scans.splice(0)) {
      const scans = this.#resources.get(name)?.counts.scans;
      if (scans) scans[failed ? "failed" : "ok"]++;
    }
  }

  async #listHolders(): Promise<Holder[] | undefined> {
    const { transport, podResourcesSocket: socket, pluginDirectory, logger } = this.#options;
    this.#seenPodResources ||= transport.stamp(socket) !== undefined;
    const holders = await listHolders(transport, socket);
    if (holders !== undefined || !this.#configured) return holders;
    // A kubelet takes its sockets with it when it stops, and its pods keep their devices.
    if (this.#seenPodResources || !transport.stamp(join(pluginDirectory, KUBELET_SOCKET))) {
      throw new Error("The kubelet is away");
    }
    logger.warn("Cannot ask which pods hold the devices that an edit affects", { socket });
    return undefined;
  }
}
