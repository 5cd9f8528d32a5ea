// Registers one resource with the kubelet, and keeps it registered. It serves a socket with a new
// name, calls Register, and starts over when the kubelet's stream ends, the socket is deleted or
// kubelet.sock is replaced. Registrations that keep ending within a second are retried with a
// backoff.

import { messageOf } from "../core/errors.ts";
import { API_VERSION } from "../core/protocol.ts";
import { backoff, onAbort } from "../core/waiting.ts";
import { PluginDirectory } from "./directory.ts";
import type { Context, Status } from "./plugin.ts";
import type { Service } from "./service.ts";
import { POLL_MS, QUIET_POLL_MS, SocketClaim } from "./socket_claim.ts";

/** The kubelet may spend 10 s dialling back before it answers. */
const REGISTER_TIMEOUT_MS = 15_000;
/** A ListAndWatch stream that ends sooner than this counts as a failed registration. */
const YOUNG_MS = 1000;
/** Failures in a row that are retried with no pause. */
const FREE_RETRIES = 2;

const MESSAGES = {
  blocked: "Waiting for the plugin directory",
  standby: "Standing by while another instance serves",
  waiting: "Waiting for the kubelet",
  registered: "Registered with the kubelet",
} as const;

/**
 * The registration of one resource. Events only wake it: every decision comes from looking at the
 * sockets as they are, so the order of events does not matter, and a slow timer covers any that are
 * lost.
 */
export class Registration {
  readonly #service: Service;
  readonly #context: Context;
  readonly #directory: PluginDirectory;
  readonly #socket: SocketClaim;
  /** Whether a kubelet has been told the socket's name. Each registration needs a new name. */
  #used = false;
  #onStream: (signal: AbortSignal) => void = () => {};
  #logged = "";

  constructor(service: Service, context: Context) {
    this.#service = service;
    this.#context = context;
    this.#socket = new SocketClaim(context);
    this.#directory = PluginDirectory.of(context.transport, context.pluginDirectory);
  }

  /** Runs until the context's signal aborts, then throws its reason. */
  async run(): Promise<never> {
    const { signal } = this.#context;
    const stopWatching = this.#socket.watch();
    try {
      for (let failures = 0;;) {
        const kubeletChanged = this.#noteKubelet();
        const lasted = await this.#round().catch(async (error) => {
          signal.throwIfAborted();
          await this.#socket.release();
          this.#report({ state: "blocked", reason: messageOf(error) });
          return false;
        });
        if (!lasted && ++failures > FREE_RETRIES) {
          await this.#socket.until(
            kubeletChanged,
            backoff(failures - FREE_RETRIES - 1, 50, POLL_MS),
          );
        }
        if (lasted || kubeletChanged()) failures = 0;
      }
    } finally {
      stopWatching();
      await this.#socket.release();
    }
  }

  /**
   * Waits for a kubelet, registers, and returns when that is over. The result says whether the
   * kubelet listened for at least `YOUNG_MS`.
   */
  async #round(): Promise<boolean> {
    for (let attempt = 0;; attempt++) {
      const kubeletChanged = this.#noteKubelet();
      // While the kubelet is away the old socket stays open, even though its name cannot be
      // registered again. That keeps a standby from taking the resource over.
      if (this.#socket.lost) await this.#claim();
      if (await this.#directory.kubeletAnswers()) break;
      this.#report({
        state: "waiting",
        reason: `nothing answers at ${this.#directory.kubeletPath}`,
      });
      // The first pauses are short, since a new socket exists a moment before it accepts.
      await this.#socket.until(
        () => kubeletChanged() || this.#socket.lost,
        backoff(attempt, 2, POLL_MS),
      );
      if (kubeletChanged()) attempt = -1;
    }
    if (this.#used || this.#socket.lost) await this.#claim();
    return await this.#register();
  }

  async #claim(): Promise<void> {
    const routes = () => this.#service.routes((signal) => this.#onStream(signal));
    await this.#socket.claim(routes, () => this.#report({ state: "standby" }));
    this.#used = false;
    this.#context.onStatus({ state: "waiting" });
  }

  /** Registers, and returns when that has failed or no longer holds. */
  async #register(): Promise<boolean> {
    const { resource, clock } = this.#context;
    const kubelet = this.#kubeletStamp();
    let called = false, accepted = false, streaming = false;
    let ended: string | undefined;
    const update = (change: () => void): void => {
      change();
      this.#socket.changes.notify();
    };
    const over = (): boolean => {
      if (this.#socket.lost) ended ??= "the plugin's socket was deleted";
      if ((this.#kubeletStamp() ?? kubelet) !== kubelet) ended ??= "it restarted";
      return ended !== undefined;
    };
    // The first stream is the kubelet's. A later one is from a tool such as grpcurl, and its end
    // means nothing.
    this.#onStream = (signal) => {
      if (streaming) return;
      update(() => streaming = true);
      onAbort(signal, () => update(() => ended ??= "it closed the stream"));
    };

    this.#used = true;
    let call: AbortController | undefined = new AbortController();
    const request = {
      version: API_VERSION,
      endpoint: this.#socket.name ?? "",
      resourceName: resource,
      options: this.#service.options,
    };
    this.#directory.register(request, call.signal, () => update(() => called = true)).then(
      () => update(() => accepted = true),
      (error) => update(() => ended ??= `registration failed: ${messageOf(error)}`),
    );
    try {
      // Only so many Register calls are made at once. With hundreds of resources on a slow node,
      // the wait for a turn can be long, so the kubelet's time begins only once the call is made.
      while (!called && !await this.#socket.until(() => called || over(), QUIET_POLL_MS));
      if (!await this.#socket.until(() => over() || (accepted && streaming), REGISTER_TIMEOUT_MS)) {
        ended = accepted ? "it opened no stream" : "it did not answer the registration";
      }
    } finally {
      if (!accepted) call.abort(); // An abort costs a stack trace.
      // This method runs for as long as the kubelet listens, and would keep the controller alive
      // all that time. That is a kilobyte for each resource.
      call = undefined;
    }

    const since = clock.now();
    if (ended === undefined) this.#report({ state: "registered" });
    while (!await this.#socket.until(over, QUIET_POLL_MS));
    this.#report({ state: "waiting", reason: String(ended) });
    return clock.now() - since >= YOUNG_MS;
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
