import { Changes } from "../../core/changes.ts";
import type { Clock } from "../../core/clock.ts";
import type { Entry } from "../../core/file_system.ts";
import { join } from "../../core/paths.ts";
import { KUBELET_SOCKET } from "../../core/protocol.ts";
import type { Transport } from "../../core/transport.ts";
import { withDeadline } from "../../core/waiting.ts";
import { Kubelet } from "../kubelet.ts";
import type { KubeletEvent } from "../registration_server.ts";
import { PROMPT_MS } from "./limits.ts";
import { type Launch, PluginProcess } from "./plugin_process.ts";

/**
 * The most events that are kept, in case a plugin floods the kubelet. The first and the latest
 * stay.
 */
const MAX_EVENTS = 4000;

/** What a conformance run needs. */
export interface TrialOptions {
  readonly transport: Transport;
  readonly pluginDirectory: string;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  readonly launch: Launch;
  /** What a granted path leads to on the host, after links. It throws if that cannot be seen. */
  readonly lookUp: (path: string) => Entry["type"] | undefined;
}

/** A kubelet and the plugin under test, with all that has passed between them. */
export class Harness {
  readonly kubelet: Kubelet;
  readonly plugin: PluginProcess;
  readonly clock: Clock;
  readonly lookUp: TrialOptions["lookUp"];
  /** What the kubelet has seen since it or the plugin was last started. */
  events: KubeletEvent[] = [];
  /** The resources that the plugin registered at first. */
  resources: string[] = [];
  /** What one check or the first launch has learnt, for later checks. */
  readonly notes: { startMs?: number; listMs?: number; ids?: string[]; stranded?: true } = {};
  readonly #options: TrialOptions;
  readonly #changes = new Changes();
  /**
   * The stamps of the sockets that were in the directory before the run, by name. They are never
   * deleted.
   */
  readonly #foreign: ReadonlyMap<string, string | undefined>;

  constructor(options: TrialOptions) {
    const { transport, pluginDirectory, clock } = this.#options = options;
    this.clock = clock;
    this.lookUp = options.lookUp;
    this.#foreign = new Map(
      transport.sockets(pluginDirectory).map((name) => [name, this.#stamp(name)]),
    );
    const onEvent = (event: KubeletEvent): void => {
      if (this.events.push(event) > MAX_EVENTS) this.events.splice(MAX_EVENTS / 2, 1);
      this.#changes.notify();
    };
    this.kubelet = new Kubelet({ transport, pluginDirectory, clock, onEvent });
    this.plugin = new PluginProcess(options.launch, () => this.#changes.notify());
  }

  /** The events of one type. */
  seen<Type extends KubeletEvent["type"]>(type: Type): Extract<KubeletEvent, { type: Type }>[] {
    return this.events.filter((e): e is Extract<KubeletEvent, { type: Type }> => e.type === type);
  }

  /** The resources that have no plugin connected, or none that has sent a list. */
  absent(): string[] {
    return this.resources.filter((resource) => !this.kubelet.view(resource).connected);
  }

  /** Whether the plugin runs, and has sent a list of every resource on a stream that is open. */
  connected(): boolean {
    return this.plugin.running && this.absent().length === 0;
  }

  /** Each device that is listed now, or only each healthy one, as its resource and its ID. */
  ids(only?: "healthy"): string[] {
    return this.resources.flatMap((name) => {
      const { healthy, unhealthy } = this.kubelet.view(name);
      return [...healthy, ...only ? [] : unhealthy].map((id) => `${name} ${id}`);
    });
  }

  /** The sockets that have been made in the plugin directory since the harness began. */
  sockets(): string[] {
    const { transport, pluginDirectory } = this.#options;
    return transport.sockets(pluginDirectory)
      .filter((name) => name !== KUBELET_SOCKET && this.#foreign.get(name) !== this.#stamp(name));
  }

  /** Deletes the plugin's sockets, but nobody else's. */
  removeSockets(): void {
    const { transport, pluginDirectory } = this.#options;
    for (const name of this.sockets()) transport.remove(join(pluginDirectory, name));
  }

  /** Starts the kubelet, which listens `gapMs` after it has deleted the plugin's sockets. */
  async startKubelet(gapMs = 0): Promise<void> {
    this.removeSockets();
    if (gapMs > 0) await this.watch(gapMs);
    this.events = [];
    await this.kubelet.start({ keepSockets: true });
  }

  /** Starts the plugin, after killing any copy that runs. */
  async startPlugin(): Promise<void> {
    await this.plugin.kill();
    await this.hangUp();
    this.events = [];
    this.plugin.start();
  }

  /** Waits for the kubelet to notice that the plugin has gone. */
  async hangUp(): Promise<void> {
    await this.until(() => this.absent().length === this.resources.length, PROMPT_MS);
  }

  /** Ends the plugin as a pod's deletion would, then the kubelet, and clears the directory. */
  async stopBoth(): Promise<void> {
    if (this.plugin.running) this.plugin.terminate();
    await this.until(() => !this.plugin.running, PROMPT_MS);
    await this.close();
  }

  /** Waits for `condition`, but no longer than `ms`. Returns whether it holds. */
  async until(condition: () => boolean, ms: number): Promise<boolean> {
    await this.within(ms, (signal) => this.#changes.until(condition, signal))
      .catch(() => this.#options.signal.throwIfAborted());
    return condition();
  }

  /** Lets time pass. */
  async watch(ms: number): Promise<void> {
    await this.until(() => false, ms);
  }

  /** Runs `work` with a deadline. */
  within<T>(ms: number, work: (signal: AbortSignal) => Promise<T>, what = "It"): Promise<T> {
    return withDeadline(work, { ...this.#options, what, ms });
  }

  async close(): Promise<void> {
    await this.plugin.kill();
    await this.kubelet.stop();
    this.removeSockets();
  }

  #stamp(name: string): string | undefined {
    return this.#options.transport.stamp(join(this.#options.pluginDirectory, name));
  }
}
