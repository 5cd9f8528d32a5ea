// Puts a node together from its parts in memory: the host and its hardware, the kubelet, the API
// server with a scheduler, and the instances of an author's program. types.ts says what each method
// promises.

import type { ManualClock } from "../adapters/memory/clock.ts";
import { MemoryHost } from "../adapters/memory/host.ts";
import { createMemoryTransport } from "../adapters/memory/transport.ts";
import type { Device } from "../core/device.ts";
import type { LogFields, Logger } from "../core/logger.ts";
import type { DaemonConfig } from "../hooks/types.ts";
import { Kubelet } from "../kubelet/kubelet.ts";
import type { Limits } from "../kubelet/pod_spec.ts";
import { MemoryApiServer } from "./api_server.ts";
import { Claims } from "./claims.ts";
import { Drivers } from "./drivers.ts";
import { awaitImports, type Image, imageOf, Instance, PLACES } from "./instance.ts";
import { Machine } from "./machine.ts";
import { PodWorker } from "./pod_worker.ts";
import { Scheduler } from "./scheduler.ts";
import { Time } from "./time.ts";
import type * as Kit from "./types.ts";

/** How long a plugin is given to become ready, after its own start or the kubelet's. */
const READY_MS = 10_000;
/** The last lines of the log that an error shows. */
const LINES_SHOWN = 5;

/** The node that `startNode` gives. */
export class MemoryNode implements Kit.TestNode {
  readonly host: MemoryHost;
  readonly clock: ManualClock;
  readonly kubelet: Kubelet;
  readonly log: Kit.LogLine[] = [];
  readonly #options: Kit.NodeOptions;
  readonly #time: Time;
  readonly #machine: Machine;
  readonly #api: MemoryApiServer;
  readonly #drivers: Drivers;
  readonly #claims: Claims;
  readonly #scheduler: Scheduler;
  readonly #workers = new Set<PodWorker>();
  #instances: Instance[] = [];
  /** The program that was last started. */
  #image: Image;
  #stopRegistering = (): void => {};
  /** Resolves once the kubelet is running and has admitted its pods again. */
  #kubeletUp: Promise<void> = Promise.resolve();

  private constructor(image: Image, options: Kit.NodeOptions) {
    const { host = new MemoryHost(), cdi = true, realWaitMs = 2000 } = this.#options = options;
    const time = this.#time = new Time(realWaitMs), clock = this.clock = time.clock;
    const transport = createMemoryTransport();
    this.host = host;
    this.#image = image;
    this.#machine = new Machine(host);
    if (cdi) host.plug(PLACES.cdiDirectory, { type: "dir" });
    const kubelet = this.kubelet = new Kubelet({ ...PLACES, transport, clock, fs: host });
    const api = this.#api = new MemoryApiServer(clock);
    api.onDeletePod = (name) => void this.pods.find((pod) => pod.name === name)?.delete();
    const drivers = this.#drivers = new Drivers(transport);
    const claims = this.#claims = new Claims({ api, drivers, clock });
    this.#scheduler = new Scheduler({
      ...{ api, claims, kubelet, time },
      specs: () => this.#image.config.resources,
      heldIds: (resource) => this.pods.flatMap((pod) => pod.idsOf(resource)),
    });
  }

  static async start<D extends Device>(
    config: DaemonConfig<D>,
    options: Kit.NodeOptions,
  ): Promise<MemoryNode> {
    const node = new MemoryNode(imageOf(config, options.domain), options);
    await awaitImports();
    await node.kubelet.start();
    node.#stopRegistering = node.#drivers.watch();
    await node.startPlugin();
    return node;
  }

  get plugin(): Instance {
    const instances = this.#instances;
    return instances.find(({ state }) => state !== "ended") ?? instances.at(-1) as Instance;
  }

  get pods(): PodWorker[] {
    return [...this.#workers];
  }

  get events(): Kit.NodeEvent[] {
    return this.#api.events.map(({ type, reason, message, involvedObject: { kind, name } }) => (
      { type, reason, message, object: `${kind}/${name}` }
    ));
  }

  plugUsb(device: Kit.UsbOptions): Kit.Hardware {
    return this.#machine.plugUsb(device);
  }

  plugPci(device: Kit.PciOptions): Kit.Hardware {
    return this.#machine.plugPci(device);
  }

  async admit(limits: Limits, options: Kit.PodOptions = {}): Promise<Kit.NodePod> {
    const { kubelet, host } = this;
    const worker: PodWorker = new PodWorker(await this.#scheduler.place(limits, options), {
      ...{ kubelet, host, machine: this.#machine, time: this.#time },
      kubeletUp: () => this.#kubeletUp,
      onGone: () => this.#workers.delete(worker),
    });
    this.#workers.add(worker);
    await this.#time.during(worker.admit());
    return worker;
  }

  free(resource: string): string[] {
    return this.#scheduler.free(resource);
  }

  published(): Kit.PublishedDevice[] {
    return this.#claims.published().map(({ resource, id, attributes }) => {
      const values = Object.entries(attributes).map((
        [key, { string, int }],
      ) => [key, string ?? int]);
      return { resource, id, attributes: Object.fromEntries(values) };
    });
  }

  async explain(resource: string): Promise<Kit.ResourceExplanation> {
    const { name } = this.#scheduler.specOf(resource), { plugin } = this;
    if (plugin.state === "ended") throw new Error("Cannot explain: the plugin is not running");
    await this.clock.advance(0);
    const { resources } = await this.#time.during(plugin.explain(), awaitImports);
    return resources.find((one) => one.name === name) ?? { devices: [], misses: [] };
  }

  async until<T>(
    condition: () => T | Promise<T>,
    { withinMs = 120_000 }: { withinMs?: number } = {},
  ): Promise<Exclude<T, false | undefined>> {
    let value: T | undefined;
    if (await this.#time.until(async () => value = await condition(), withinMs)) {
      return value as Exclude<T, false | undefined>;
    }
    const lines = this.log.filter(({ level }) => level !== "debug").slice(-LINES_SHOWN)
      .map(({ message, fields }) => `\n  ${message} ${JSON.stringify(fields)}`).join("");
    throw new Error(`Gave up after ${withinMs} ms on ${condition}. The log ends with:${lines}`);
  }

  async startPlugin<D extends Device>(config?: DaemonConfig<D>): Promise<Instance> {
    if (config) this.#image = imageOf(config, this.#options.domain);
    const instance = await this.#launch();
    await this.#time.until(() => instance.state !== "unready", READY_MS);
    return instance;
  }

  restartKubelet(): Promise<void> {
    return this.#whileKubeletIsDown((beforePods) => this.kubelet.restart({ beforePods }));
  }

  async reboot(whileOff?: () => void): Promise<void> {
    for (const instance of this.#instances) instance.crash();
    await this.#whileKubeletIsDown(async (beforePods) => {
      for (const worker of this.#workers) worker.halt();
      for (const claim of this.#claims.allocated) claim.isPrepared = false;
      await this.kubelet.stop();
      whileOff?.();
      this.#machine.reboot();
      await this.#launch();
      await this.kubelet.reboot({ beforePods });
    });
  }

  async stop(): Promise<void> {
    for (const worker of this.#workers) worker.close();
    for (const instance of this.#instances.toReversed()) await instance.stop();
    this.#stopRegistering();
    await this.kubelet.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  async #launch(): Promise<Instance> {
    const at = (level: Kit.LogLine["level"]) => (message: string, fields: LogFields = {}): void =>
      void this.log.push({ level, message, fields });
    const logger: Logger = {
      debug: at("debug"),
      info: at("info"),
      warn: at("warn"),
      error: at("error"),
    };
    const { host: fs, clock, kubelet: { transport } } = this;
    const instance = new Instance(this.#image, {
      ports: { fs, transport, clock, logger, api: this.#api.port },
      time: this.#time,
      events: this.#options.events ?? true,
    });
    this.#instances = [...this.#instances.filter(({ state }) => state !== "ended"), instance];
    await this.#time.during(instance.start(), awaitImports);
    return instance;
  }

  /**
   * @param restart Restarts the device manager, with a function that waits for the plugin to
   * register.
   */
  async #whileKubeletIsDown(
    restart: (beforePods: () => Promise<void>) => Promise<void>,
  ): Promise<void> {
    let onUp = (): void => {};
    this.#kubeletUp = new Promise((resolve) => onUp = resolve);
    try {
      await this.#time.during(Promise.all(this.pods.map(({ idle }) => idle)));
      this.#stopRegistering();
      const beforePods = async (): Promise<void> => {
        // A kubelet that starts deletes its node's slices, and each driver has to write them again.
        this.#api.slices.delete();
        this.#stopRegistering = this.#drivers.watch();
        await this.#time.until(() => this.plugin.state !== "unready", READY_MS);
      };
      await this.#time.during(restart(beforePods));
      for (const worker of this.#workers) worker.review();
    } finally {
      onUp();
    }
    await this.clock.advance(0);
  }
}
