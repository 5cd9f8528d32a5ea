import { Changes } from "../../core/changes.ts";
import type { Clock } from "../../core/clock.ts";
import { join } from "../../core/paths.ts";
import { KUBELET_SOCKET } from "../../core/protocol.ts";
import type { Transport } from "../../core/transport.ts";
import { withDeadline } from "../../core/waiting.ts";
import { Kubelet } from "../kubelet.ts";
import type { KubeletEvent } from "../registration_server.ts";

/** Enough for a plugin that retries every 5 s and takes a moment to start. */
export const PATIENCE_MS = 8000;
/** For one call, or for a list that is due at once. */
export const CALL_MS = 3000;
/** Events kept from a plugin that floods the kubelet. */
const MAX_EVENTS = 1000;

/** A running copy of the plugin under test. */
export interface Run {
  /** Resolves to how it ended, such as "exit code 1", or to undefined if it ended well. */
  readonly ended: Promise<string | undefined>;
  /** Asks it to stop, as with SIGTERM. */
  terminate(): void;
  /** Ends it and all that it started, as with SIGKILL. */
  kill(): Promise<void>;
}

/** What a conformance run needs. */
export interface TrialOptions {
  readonly transport: Transport;
  readonly pluginDirectory: string;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  readonly launch: () => Run;
}

/** A kubelet and the plugin under test, with all that has passed between them. */
export class Harness {
  readonly kubelet: Kubelet;
  readonly clock: Clock;
  /** Since the kubelet or the plugin was last started. */
  events: KubeletEvent[] = [];
  /** The resources that the plugin registered at first. */
  resources: string[] = [];
  /** How the plugin ended, if it has. */
  exit: { readonly fault: string | undefined } | undefined;
  /** Figures and IDs that one check leaves for a later one. */
  readonly notes: { startMs?: number; recoveryMs?: number | undefined; ids?: string[] } = {};
  readonly #options: TrialOptions;
  readonly #changes = new Changes();
  readonly #foreign: ReadonlySet<string>;
  #run: Run | undefined;

  constructor(options: TrialOptions) {
    const { transport, pluginDirectory, clock } = this.#options = options;
    this.clock = clock;
    this.#foreign = new Set([KUBELET_SOCKET, ...transport.sockets(pluginDirectory)]);
    const onEvent = (event: KubeletEvent): void => {
      if (this.events.push(event) > MAX_EVENTS) this.events.splice(MAX_EVENTS / 2, 1);
      this.#changes.notify();
    };
    this.kubelet = new Kubelet({ transport, pluginDirectory, clock, onEvent });
  }

  /** The events of one type. */
  seen<Type extends KubeletEvent["type"]>(type: Type): Extract<KubeletEvent, { type: Type }>[] {
    return this.events.filter((e): e is Extract<KubeletEvent, { type: Type }> => e.type === type);
  }

  /** The sockets that have appeared in the plugin directory since the harness began. */
  sockets(): string[] {
    const { transport, pluginDirectory } = this.#options;
    return transport.sockets(pluginDirectory).filter((name) => !this.#foreign.has(name));
  }

  /** Starts the kubelet, which deletes the plugin's sockets but nobody else's. */
  async startKubelet(): Promise<void> {
    this.#removeSockets();
    this.events = [];
    await this.kubelet.start({ keepSockets: true });
  }

  /** Starts the plugin, after killing any copy that runs. */
  async startPlugin(): Promise<void> {
    await this.killPlugin();
    this.events = [];
    this.exit = undefined;
    const run = this.#run = this.#options.launch();
    void run.ended.then((fault) => {
      if (this.#run === run) this.exit = { fault };
      this.#changes.notify();
    });
  }

  terminatePlugin(): void {
    this.#run?.terminate();
  }

  async killPlugin(): Promise<void> {
    await this.#run?.kill();
    await this.until(() => !this.resources.some((r) => this.kubelet.view(r).connected), CALL_MS);
  }

  /** Whether every resource has a plugin connected that has sent a list. */
  connected(): boolean {
    return this.resources.every((resource) => this.kubelet.view(resource).connected);
  }

  /** Waits for the plugin to be connected, and returns what stands in the way if it is not. */
  async reconnection(): Promise<string | undefined> {
    await this.until(() => this.connected() || this.exit !== undefined, PATIENCE_MS);
    if (this.connected()) return undefined;
    if (this.exit) return `it exited (${this.exit.fault ?? "exit code 0"})`;
    return `it did not register again within ${PATIENCE_MS / 1000} s`;
  }

  /** Starts both afresh if an earlier check left them apart. Returns whether they are connected. */
  async mend(): Promise<boolean> {
    if (this.connected() && !this.exit) return true;
    await this.killPlugin();
    await this.kubelet.stop();
    await this.startKubelet();
    await this.startPlugin();
    return await this.reconnection() === undefined;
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
  within<T>(ms: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return withDeadline(work, { ...this.#options, what: "The plugin", ms });
  }

  async close(): Promise<void> {
    await this.#run?.kill();
    await this.kubelet.stop();
    this.#removeSockets();
  }

  #removeSockets(): void {
    const { transport, pluginDirectory } = this.#options;
    for (const name of this.sockets()) transport.remove(join(pluginDirectory, name));
  }
}
