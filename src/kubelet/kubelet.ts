import { Changes } from "../core/changes.ts";
import { type Clock, systemClock } from "../core/clock.ts";
import { attempt, quote } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { Listener, Transport } from "../core/transport.ts";
import { withDeadline } from "../core/waiting.ts";
import { Checkpoint } from "./checkpoint.ts";
import { type Expectation, meets, shortfall } from "./expectation.ts";
import type { PluginClient } from "./plugin_client.ts";
import type { Pod } from "./pod.ts";
import { servePodResources } from "./pod_resources.ts";
import { type AdmitOptions, containerSpecs, type Limits } from "./pod_spec.ts";
import { Pods } from "./pods.ts";
import { type KubeletEvent, RegistrationServer } from "./registration_server.ts";
import { Resources, type ResourceView } from "./resources.ts";

/** Options for a {@linkcode Kubelet}. */
export interface KubeletOptions {
  /** How plugins reach it. */
  readonly transport: Transport;
  /** Where it puts kubelet.sock. As it starts, it deletes every socket there. */
  readonly pluginDirectory: string;
  /**
   * Where to serve the pod-resources API, if anywhere. Like a real one, it lists no pods for a
   * second after each start, and leaves out init containers other than sidecars.
   */
  readonly podResourcesSocket?: string;
  /**
   * Times the five minutes for which a resource is remembered after its plugin has gone, the 10 s
   * of dialling a plugin, and the 30 s of PreStartContainer. A `ManualClock` passes them at once.
   */
  readonly clock?: Clock;
  /** Is told each registration, refusal, list and disconnection. */
  readonly onEvent?: (event: KubeletEvent) => void;
  /**
   * Where to write its checkpoint, if anywhere. The file goes in the plugin directory, and is
   * written when a real kubelet would: after each container's Allocates, and at each list of
   * devices. A deleted pod stays in it until an Allocate or a pod-resources call has purged the
   * pod, and the file has been written again.
   */
  readonly fs?: Pick<FileSystem, "write">;
}

/** Options for {@linkcode Kubelet.reboot}. */
export interface RebootOptions {
  /**
   * Runs when the kubelet listens again, and holds back its old pods until it settles. To play a
   * plugin that registers before the pods are admitted again, wait for that plugin here. Without
   * this, the pods always come first.
   */
  readonly beforePods?: () => unknown;
}

/**
 * The device manager of a kubelet, to test a device plugin against. It imitates kubelet 1.34 in
 * refused registrations, health, the 4 MiB limit on a list, disconnection, preferred allocation,
 * the merging of answers (the first wins), answers that are replayed at a restart,
 * PreStartContainer, restarts, reboots, init containers and a pod's device health.
 *
 * It differs from a real one in these ways:
 *
 * - A pod has one main container, beside any init containers and sidecars.
 * - It chooses free IDs in sorted order. A real one has no fixed order, and follows its topology
 *   policy.
 * - It merges the answers for several resources in the order of `limits`, and not at random.
 * - It fails a pod whose container is down only in `reboot()`, and in `restart()` with
 *   `beforePods`. A real one can do so at any start.
 * - It does not retry a refused start by itself. Call `restartContainer()`.
 * - It refuses a resource that it never knew with "cannot allocate unregistered device", where a
 *   real one says `OutOf…`.
 * - When an older stream of a resource ends, it cuts off the newest plugin, as 1.34 does. From
 *   about 1.37, a real one tracks each socket apart.
 * - It gives a plugin's error as the plugin's own text, without "rpc error: code = … desc =".
 * - It writes 0 as its checkpoint's checksum.
 * - Plugins register only through kubelet.sock, and not through plugins_registry.
 */
export class Kubelet {
  /** Give this to the plugin under test. */
  readonly transport: Transport;
  /** Give this to the plugin under test. */
  readonly pluginDirectory: string;
  readonly #options: KubeletOptions;
  readonly #clock: Clock;
  readonly #resources: Resources;
  readonly #checkpoint: Checkpoint | undefined;
  readonly #pods: Pods;
  readonly #changes = new Changes();
  #server: RegistrationServer | undefined;
  #podResources: Listener | undefined;
  #named = 0;
  #admitted = 0;
  #lastTrouble = "";

  /** Makes a kubelet that is not running yet. */
  constructor(options: KubeletOptions) {
    this.transport = options.transport;
    this.pluginDirectory = options.pluginDirectory;
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
    const resources = this.#resources = new Resources(this.#clock);
    const { fs, pluginDirectory } = options;
    this.#checkpoint = fs && new Checkpoint({ fs, pluginDirectory, resources });
    this.#pods = new Pods(resources, this.#clock, this.#checkpoint);
  }

  /** Starts listening. It deletes the plugins' sockets first, unless told to keep them. */
  async start({ keepSockets = false }: { keepSockets?: boolean } = {}): Promise<void> {
    const { transport, pluginDirectory: directory, podResourcesSocket } = this.#options;
    const onEvent = (event: KubeletEvent): void => {
      if ("reason" in event) this.#lastTrouble = ` Last ${event.type}: ${event.reason}`;
      this.#resources.apply(event);
      // A kubelet only logs that it cannot write the file for a list.
      if (event.type === "listed") attempt(() => this.#checkpoint?.write());
      this.#options.onEvent?.(event);
      this.#changes.notify();
    };
    const clock = this.#clock;
    if (!this.#server) this.#resources.reset(clock.now());
    this.#server = await RegistrationServer.start(
      { transport, directory, clock, keepSockets, onEvent },
    );
    if (podResourcesSocket !== undefined) {
      this.#pods.forget();
      const pods = () => this.#pods.list();
      this.#podResources = await servePodResources(transport, podResourcesSocket, pods).catch(
        async (error) => {
          await this.stop(); // The caller of startKubelet gets nothing to stop.
          throw error;
        },
      );
    }
  }

  /** Stops, and hangs up on every plugin. Pods keep their devices for the next start. */
  async stop(): Promise<void> {
    const stopped = [this.#server?.stop(), this.#podResources?.close()];
    this.#server = this.#podResources = undefined;
    this.#resources.reset(Infinity);
    this.#checkpoint?.reload();
    await Promise.all(stopped);
  }

  /**
   * Stops and starts. Running containers keep their devices, and every resource has none to give
   * until its plugin registers again. With `beforePods`, each pod whose main container is not
   * running is then admitted again, as in `reboot`.
   */
  async restart(options: RebootOptions & { keepSockets?: boolean } = {}): Promise<void> {
    await this.stop();
    if (options.beforePods === undefined) return await this.start(options);
    this.#pods.haltWaiting();
    try {
      await this.start(options);
      await options.beforePods();
    } finally {
      await this.#pods.readmit();
    }
  }

  /**
   * Restarts with every container ended, and admits each pod again with no Allocate. A pod whose
   * IDs are all healthy by then starts with its old answers. Any other gets a `failure`.
   */
  async reboot({ beforePods }: RebootOptions = {}): Promise<void> {
    await this.stop();
    this.#pods.halt();
    try {
      // In memory a plugin is back within a few ticks, so the pods go first to be sure of winning.
      if (beforePods === undefined) await this.#pods.readmit();
      await this.start();
      await beforePods?.();
    } finally {
      await this.#pods.readmit();
    }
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
   * Waits until a plugin is connected for `resource`, has sent a list and meets `expected`. To wait
   * for it to go, expect `{ connected: false }`.
   *
   * @throws With the expected and the actual values, after `timeoutMs` of real time. That defaults
   * to 10 s.
   */
  async waitFor(
    resource: string,
    expected: Expectation = {},
    { timeoutMs = 10_000 }: { timeoutMs?: number } = {},
  ): Promise<ResourceView> {
    let view = this.view(resource);
    const met = (): boolean => meets(view = this.view(resource), expected);
    const deadline = { what: "The plugin", ms: timeoutMs };
    await withDeadline((signal) => this.#changes.until(met, signal), deadline).catch((cause) => {
      const { connected, allocatable, capacity } = view;
      throw new Error(
        `Gave up waiting for ${quote(resource)}: it is ${connected ? "" : "not "}connected, with ` +
          `${allocatable} of ${capacity} devices healthy. ${shortfall(view, expected)}` +
          this.#lastTrouble,
        { cause },
      );
    });
    return view;
  }

  /**
   * Admits a pod whose main container asks for `limits`, and tries to start it. Pods are admitted
   * one at a time. If a start is refused, the pod is still returned, and its `waiting` says why.
   *
   * @throws With the kubelet's message, where a real pod would fail for good.
   * @throws {RangeError} If a limit is negative or a fraction.
   */
  async admit(limits: Limits, options: AdmitOptions = {}): Promise<Pod> {
    const specs = containerSpecs(limits, options.initContainers ?? []);
    const { name = `pod-${++this.#named}`, uid = `uid-${++this.#admitted}`, runtime } = options;
    return await this.#pods.admit({ name, uid, runtime }, specs);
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
