import { Changes } from "../core/changes.ts";
import { type Clock, systemClock } from "../core/clock.ts";
import { messageOf, quote } from "../core/errors.ts";
import type { Listener, Transport } from "../core/transport.ts";
import { withDeadline } from "../core/waiting.ts";
import { allocate, type Allocation } from "./allocation.ts";
import type { PluginClient } from "./plugin_client.ts";
import { createPod, type Pod } from "./pod.ts";
import { servePodResources } from "./pod_resources.ts";
import { type KubeletEvent, RegistrationServer } from "./registration_server.ts";
import { Resources, type ResourceView } from "./resources.ts";

/** How long a kubelet that has just started lists no pods, as it has not heard from the API server. */
const SYNC_MS = 1000;

/** Options for a {@linkcode Kubelet}. */
export interface KubeletOptions {
  /** How plugins reach it. */
  readonly transport: Transport;
  /** Where it puts kubelet.sock. As it starts, it deletes every socket there. */
  readonly pluginDirectory: string;
  /** Where to serve the pod-resources API, if anywhere. */
  readonly podResourcesSocket?: string;
  /** Times the five-minute grace and the limits on dialling and PreStartContainer. */
  readonly clock?: Clock;
  /** Is told each registration, refusal, list and disconnection. */
  readonly onEvent?: (event: KubeletEvent) => void;
}

/** What to wait for: fields of the view with their values, or a test of it. */
export type Expectation = Partial<ResourceView> | ((view: ResourceView) => boolean);

/** The device manager of a kubelet, with the habits that catch real plugins out. */
export class Kubelet {
  /** Give this to the plugin under test. */
  readonly transport: Transport;
  /** Give this to the plugin under test. */
  readonly pluginDirectory: string;
  readonly #options: KubeletOptions;
  readonly #clock: Clock;
  readonly #resources: Resources;
  readonly #pods = new Set<Pod>();
  readonly #changes = new Changes();
  #server: RegistrationServer | undefined;
  #podResources: Listener | undefined;
  #admissions: Promise<unknown> = Promise.resolve();
  #admitted = 0;
  #podsKnownAt = 0;
  #lastTrouble = "";

  /** Makes a kubelet that is not running yet. */
  constructor(options: KubeletOptions) {
    this.transport = options.transport;
    this.pluginDirectory = options.pluginDirectory;
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
    this.#resources = new Resources(this.#clock);
  }

  /** Starts listening. It deletes the plugins' sockets first, unless told to keep them. */
  async start({ keepSockets = false }: { keepSockets?: boolean } = {}): Promise<void> {
    const { transport, pluginDirectory: directory, podResourcesSocket } = this.#options;
    const onEvent = (event: KubeletEvent): void => {
      if ("reason" in event) this.#lastTrouble = ` Last ${event.type}: ${event.reason}`;
      this.#resources.apply(event);
      this.#options.onEvent?.(event);
      this.#changes.notify();
    };
    const clock = this.#clock;
    if (!this.#server) this.#resources.reset(clock.now());
    this.#server = await RegistrationServer.start(
      { transport, directory, clock, keepSockets, onEvent },
    );
    if (podResourcesSocket !== undefined) {
      this.#podsKnownAt = clock.now() + SYNC_MS;
      const pods = (): Iterable<Pod> => clock.now() < this.#podsKnownAt ? [] : this.#pods;
      this.#podResources = await servePodResources(transport, podResourcesSocket, pods);
    }
  }

  /** Stops, and hangs up on every plugin. Pods keep their devices for the next start. */
  async stop(): Promise<void> {
    const stopped = [this.#server?.stop(), this.#podResources?.close()];
    this.#server = this.#podResources = undefined;
    this.#resources.reset(Infinity);
    await Promise.all(stopped);
  }

  /** Stops and starts. Every resource has no devices until its plugin registers again. */
  async restart(options: { keepSockets?: boolean } = {}): Promise<void> {
    await this.stop();
    await this.start(options);
  }

  /** Stops, at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  /** The names of the resources that it knows, sorted. */
  resources(): string[] {
    return this.#resources.names();
  }

  /** What it believes about a resource now. One that it does not know has no devices. */
  view(resource: string): ResourceView {
    return this.#resources.view(resource);
  }

  /**
   * Waits until a plugin is connected for `resource`, has sent a list and meets `expected`. To
   * wait for it to go, expect `{ connected: false }`. It gives up after 10 s of real time.
   */
  async waitFor(
    resource: string,
    expected: Expectation = {},
    { timeoutMs = 10_000 }: { timeoutMs?: number } = {},
  ): Promise<ResourceView> {
    let view = this.view(resource);
    const met = (): boolean => {
      view = this.view(resource);
      if (typeof expected === "function") return view.connected && expected(view);
      return Object.entries({ connected: true, ...expected }).every(([key, value]) =>
        JSON.stringify(view[key as keyof ResourceView]) === JSON.stringify(value)
      );
    };
    const deadline = { what: "The plugin", ms: timeoutMs };
    await withDeadline((signal) => this.#changes.until(met, signal), deadline).catch((cause) => {
      const { connected, allocatable, capacity } = view;
      throw new Error(
        `Gave up waiting for ${quote(resource)}: it is ${connected ? "" : "not "}connected, with ` +
          `${allocatable} of ${capacity} devices healthy.${this.#lastTrouble}`,
        { cause },
      );
    });
    return view;
  }

  /**
   * Admits a pod whose one container asks for `limits`, and tries to start it. A limit is a number
   * of devices or, unlike in a cluster, a list of IDs. Pods are admitted one at a time.
   *
   * @throws With the kubelet's message, where a real pod would fail for good.
   */
  async admit(
    limits: Readonly<Record<string, number | readonly string[]>>,
    { name = `pod-${++this.#admitted}` }: { name?: string } = {},
  ): Promise<Pod> {
    const admission = this.#admissions.then(async () => {
      this.#podsKnownAt = -Infinity; // A new pod comes in the same news as the old ones.
      const allocations: Allocation[] = [];
      for (const [resource, wanted] of Object.entries(limits)) {
        const taken = new Set([...this.#pods].flatMap(({ ids }) => ids[resource] ?? []));
        allocations.push(await allocate(this.#resources, { resource, wanted, taken }));
      }
      const release = (): void => void this.#pods.delete(pod);
      const resources = this.#resources, clock = this.#clock;
      const pod = createPod(allocations, { name, resources, clock, release });
      this.#pods.add(pod);
      return pod;
    });
    this.#admissions = admission.catch(() => {});
    const pod = await admission.catch((cause) => {
      throw new Error(`Allocate failed due to ${messageOf(cause)}`, { cause });
    });
    await pod.restartContainer().catch(() => {}); // The pod stands, and says why it is waiting.
    return pod;
  }

  /** Ends a plugin's stream and deletes nothing. Like the real kubelet, it never dials again. */
  async dropStream(resource: string): Promise<void> {
    const plugin = this.plugin(resource);
    plugin.disconnect();
    const dropped = (): boolean => {
      const endpoint = this.#resources.get(resource);
      return endpoint?.plugin !== plugin || endpoint.stoppedAt !== undefined;
    };
    await this.#changes.until(dropped, new AbortController().signal);
  }

  /** The connection to a resource's plugin, for calls that a kubelet would not make. */
  plugin(resource: string): PluginClient {
    const endpoint = this.#resources.get(resource);
    if (endpoint?.plugin && endpoint.stoppedAt === undefined) return endpoint.plugin;
    throw new Error(`No plugin is connected for ${quote(resource)}`);
  }
}
