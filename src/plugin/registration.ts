import { Changes } from "../core/changes.ts";
import { messageOf } from "../core/errors.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { API_VERSION } from "../core/protocol.ts";
import type { Listener } from "../core/transport.ts";
import { backoff, onAbort } from "../core/waiting.ts";
import { PluginDirectory } from "./directory.ts";
import {
  findOtherInstance,
  freshSocketName,
  type OtherInstance,
  socketPrefix,
} from "./ownership.ts";
import type { Context, Status } from "./plugin.ts";
import type { Service } from "./service.ts";

/** How often to look in case an event was lost. It is also the longest pause between attempts. */
const POLL_MS = 5000;
/** While registered, the end of the stream tells of all that matters. */
const REGISTERED_POLL_MS = 60_000;
/** The kubelet may spend 10 s dialling back before it answers. */
const REGISTER_TIMEOUT_MS = 15_000;
/** A stream that ends sooner than this counts as a failure. */
const YOUNG_MS = 1000;
/** Failures in a row that are retried with no pause. */
const FREE_RETRIES = 2;
/** The pause after one socket has hung up on a standby twice. */
const HUNG_UP_MS = 50;

const MESSAGES = {
  blocked: "Waiting for the plugin directory",
  standby: "Standing by while another instance serves",
  waiting: "Waiting for the kubelet",
  registered: "Registered with the kubelet",
} as const;

interface Socket {
  readonly name: string;
  readonly listener: Listener;
  /** Whether a kubelet has been told its name. */
  used?: true;
}

/**
 * Keeps one resource registered. Events only wake it: every decision comes from looking at the
 * sockets as they are, so the order and the loss of events do not matter.
 */
export class Registration {
  readonly #service: Service;
  readonly #context: Context;
  readonly #prefix: string;
  readonly #directory: PluginDirectory;
  readonly #changes = new Changes();
  #socket: Socket | undefined;
  #onStream: (signal: AbortSignal) => void = () => {};
  #lastOther = "";
  #logged = "";

  constructor(service: Service, context: Context) {
    this.#service = service;
    this.#context = context;
    this.#prefix = socketPrefix(safeName(context.resource));
    this.#directory = PluginDirectory.of(context.transport, context.pluginDirectory);
  }

  /** Runs until the context's signal aborts, then throws its reason. */
  async run(): Promise<never> {
    const { signal } = this.#context;
    const stopWatching = this.#directory.watch(this.#prefix, () => this.#changes.notify());
    try {
      for (let failures = 0;;) {
        const kubeletChanged = this.#noteKubelet();
        const lasted = await this.#round().catch(async (error) => {
          signal.throwIfAborted();
          await this.#hold(undefined);
          this.#report({ state: "blocked", reason: messageOf(error) });
          return false;
        });
        if (!lasted && ++failures > FREE_RETRIES) {
          await this.#until(kubeletChanged, backoff(failures - FREE_RETRIES - 1, 50, POLL_MS));
        }
        if (lasted || kubeletChanged()) failures = 0;
      }
    } finally {
      stopWatching();
      await this.#hold(undefined);
    }
  }

  /** One registration's life. Returns whether the kubelet listened for a fair while. */
  async #round(): Promise<boolean> {
    for (let attempt = 0;; attempt++) {
      const kubeletChanged = this.#noteKubelet();
      // A used socket keeps the resource ours while the kubelet is away.
      if (this.#socketLost()) await this.#claim();
      if (await this.#directory.kubeletAnswers()) break;
      this.#report({
        state: "waiting",
        reason: `nothing answers at ${this.#directory.kubeletPath}`,
      });
      // The first pauses are short, since a new socket exists a moment before it accepts.
      await this.#until(() => kubeletChanged() || this.#socketLost(), backoff(attempt, 2, POLL_MS));
      if (kubeletChanged()) attempt = -1;
    }
    if (this.#socket?.used || this.#socketLost()) await this.#claim();
    return await this.#register();
  }

  /** Returns once this instance serves on a fresh socket and no other serves the resource. */
  async #claim(): Promise<void> {
    const { transport, pluginDirectory: directory } = this.#context;
    const look = () =>
      findOtherInstance(transport, { directory, prefix: this.#prefix, except: this.#socket?.name });
    while (true) {
      let other = this.#socket ? undefined : await look();
      if (other === undefined) {
        // The old socket closes second, so that a standby never finds the resource free.
        const name = freshSocketName(this.#prefix);
        const routes = this.#service.routes((signal) => this.#onStream(signal));
        await this.#hold({ name, listener: await transport.serve(join(directory, name), routes) });
        // Of two that start together, at least one sees the other now. The higher name yields.
        while ((other = await look()) && other.name > name) await this.#standBy(other);
        if (other === undefined) return this.#context.onStatus({ state: "waiting" });
        await this.#hold(undefined);
      }
      await this.#standBy(other);
    }
  }

  async #standBy(other: OtherInstance): Promise<void> {
    const { transport, pluginDirectory } = this.#context;
    let gone = false;
    void other.closed.then(() => {
      gone = true;
      this.#changes.notify();
    });
    try {
      this.#report({ state: "standby" });
      // An owner that is frozen never hangs up, but a new kubelet deletes its socket.
      const deleted = (): boolean => !transport.stamp(join(pluginDirectory, other.name));
      while (!await this.#until(() => gone || deleted(), POLL_MS));
      // One that is out of descriptors hangs up on everyone, and stays.
      if (this.#lastOther === other.name) await this.#until(deleted, HUNG_UP_MS);
      this.#lastOther = other.name;
    } finally {
      other.close();
    }
  }

  /** Registers, and returns when that has failed or no longer holds. */
  async #register(): Promise<boolean> {
    const { resource, clock } = this.#context;
    const kubelet = this.#kubeletStamp();
    let accepted = false, streaming = false;
    let ended: string | undefined;
    const update = (change: () => void): void => {
      change();
      this.#changes.notify();
    };
    const over = (): boolean => {
      if (this.#socketLost()) ended ??= "the plugin's socket was deleted";
      if ((this.#kubeletStamp() ?? kubelet) !== kubelet) ended ??= "it restarted";
      return ended !== undefined;
    };
    // The first stream is the kubelet's. A later one is a person looking in.
    this.#onStream = (signal) => {
      if (streaming) return;
      update(() => streaming = true);
      onAbort(signal, () => update(() => ended ??= "it closed the stream"));
    };

    if (this.#socket) this.#socket.used = true;
    const call = new AbortController();
    const request = {
      version: API_VERSION,
      endpoint: this.#socket?.name ?? "",
      resourceName: resource,
      options: this.#service.options,
    };
    this.#directory.register(request, call.signal).then(
      () => update(() => accepted = true),
      (error) => update(() => ended ??= `registration failed: ${messageOf(error)}`),
    );
    try {
      if (!await this.#until(() => over() || (accepted && streaming), REGISTER_TIMEOUT_MS)) {
        ended = accepted ? "it opened no stream" : "it did not answer the registration";
      }
    } finally {
      if (!accepted) call.abort(); // An abort costs a stack trace.
    }

    const since = clock.now();
    if (ended === undefined) this.#report({ state: "registered" });
    while (!await this.#until(over, REGISTERED_POLL_MS));
    this.#report({ state: "waiting", reason: String(ended) });
    return clock.now() - since >= YOUNG_MS;
  }

  /** Makes `socket` the one that is served, and closes the one before it. */
  async #hold(socket: Socket | undefined): Promise<void> {
    const previous = this.#socket;
    this.#socket = socket;
    await previous?.listener.close();
  }

  #socketLost(): boolean {
    const { transport, pluginDirectory } = this.#context;
    return transport.stamp(join(pluginDirectory, this.#socket?.name ?? "")) === undefined;
  }

  #kubeletStamp(): string | undefined {
    return this.#context.transport.stamp(this.#directory.kubeletPath);
  }

  /** Returns a test of whether kubelet.sock has been touched since now. */
  #noteKubelet(): () => boolean {
    const look = () => `${this.#directory.kubeletEvents} ${this.#kubeletStamp()}`;
    const before = look();
    return () => look() !== before;
  }

  /** Waits for `condition`, but no longer than `ms`. Returns whether it held. */
  async #until(condition: () => boolean, ms: number): Promise<boolean> {
    let expired = false, held = false;
    const cancel = this.#context.clock.after(ms, () => {
      expired = true;
      this.#changes.notify();
    });
    try {
      await this.#changes.until(() => (held = condition()) || expired, this.#context.signal);
      return held;
    } finally {
      cancel();
    }
  }

  #report(status: Status): void {
    const { resource, logger, onStatus, pluginDirectory: directory } = this.#context;
    onStatus(status);
    // Retries differ only in the name of their socket, and are logged once.
    const reason = status.reason?.replace(/np-\w{12}-\w{8}\.sock/g, "np-*.sock");
    if (this.#logged === `${status.state} ${reason}`) return;
    this.#logged = `${status.state} ${reason}`;
    logger[reason ? "warn" : "info"](MESSAGES[status.state], { resource, directory, reason });
  }
}
