// Elects one instance to serve a name, by sockets alone. The instance that has a live socket with
// the name's prefix owns the name. Any other connects to that socket, and stands by until the
// connection closes, which it also does if the owner is killed.

import { Changes } from "../core/changes.ts";
import { messageOf } from "../core/errors.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import type { Listener, Routes } from "../core/transport.ts";
import { backoff } from "../core/waiting.ts";
import { PluginDirectory } from "./directory.ts";
import {
  findOtherInstance,
  freshSocketName,
  type OtherInstance,
  socketPrefix,
} from "./ownership.ts";
import type { Context, Status } from "./plugin.ts";

/** How often to look in case an event was lost. It is also the longest pause between attempts. */
export const POLL_MS = 5000;
/** How often to look while the socket is served and nothing is awaited. */
export const QUIET_POLL_MS = 60_000;
/** How long a standby pauses when the same socket has hung up on it twice, so as not to spin. */
const HUNG_UP_MS = 50;

/**
 * What a {@linkcode SocketClaim} needs. `resource` is the name that only one instance may serve.
 */
export type ClaimContext = Pick<
  Context,
  "resource" | "pluginDirectory" | "transport" | "clock" | "signal"
>;

/** The socket by which one instance serves a name. Any other stands by until it closes. */
export class SocketClaim {
  /** Is notified whenever the directory may have changed. */
  readonly changes = new Changes();
  readonly #context: ClaimContext;
  readonly #prefix: string;
  #socket: { readonly name: string; readonly listener: Listener } | undefined;
  #lastOther = "";

  constructor(context: ClaimContext) {
    this.#context = context;
    this.#prefix = socketPrefix(safeName(context.resource));
  }

  /** The name of the socket that is served, if one is. */
  get name(): string | undefined {
    return this.#socket?.name;
  }

  /** Whether there is no socket, as after a kubelet has deleted it. */
  get lost(): boolean {
    const { transport, pluginDirectory } = this.#context;
    return transport.stamp(join(pluginDirectory, this.name ?? "")) === undefined;
  }

  /** Starts watching the directory. Returns how to stop. */
  watch(): () => void {
    const { transport, pluginDirectory } = this.#context;
    return PluginDirectory.of(transport, pluginDirectory)
      .watch(this.#prefix, () => this.changes.notify());
  }

  /** Returns once this instance serves on a fresh socket and no other serves the name. */
  async claim(routes: () => Routes, onStandby: () => void): Promise<void> {
    const { transport, pluginDirectory: directory } = this.#context;
    const look = () =>
      findOtherInstance(transport, { directory, prefix: this.#prefix, except: this.name });
    while (true) {
      let other = this.#socket ? undefined : await look();
      if (other === undefined) {
        // The old socket closes second, so that a standby never finds the name free.
        const name = freshSocketName(this.#prefix), previous = this.#socket;
        this.#socket = { name, listener: await transport.serve(join(directory, name), routes()) };
        await previous?.listener.close();
        // Two instances that start together may both have found nobody. Each has made its socket
        // before it looks again, so at least one of them now sees the other. The one whose socket
        // has the higher name gives way.
        while ((other = await look()) && other.name > name) await this.#standBy(other, onStandby);
        if (other === undefined) return;
        await this.release();
      }
      await this.#standBy(other, onStandby);
    }
  }

  async release(): Promise<void> {
    const previous = this.#socket;
    this.#socket = undefined;
    await previous?.listener.close();
  }

  /** Waits for `condition`, but no longer than `ms`. Returns whether it held. */
  async until(condition: () => boolean, ms: number): Promise<boolean> {
    let expired = false, held = false;
    const cancel = this.#context.clock.after(ms, () => {
      expired = true;
      this.changes.notify();
    });
    try {
      await this.changes.until(() => (held = condition()) || expired, this.#context.signal);
      return held;
    } finally {
      cancel();
    }
  }

  async #standBy(other: OtherInstance, onStandby: () => void): Promise<void> {
    const { transport, pluginDirectory } = this.#context;
    let gone = false;
    void other.closed.then(() => {
      gone = true;
      this.changes.notify();
    });
    try {
      onStandby();
      // An owner that is frozen never hangs up, but a new kubelet deletes its socket.
      const deleted = (): boolean => !transport.stamp(join(pluginDirectory, other.name));
      while (!await this.until(() => gone || deleted(), POLL_MS));
      // An owner that is out of file descriptors hangs up on every connection, but keeps its
      // socket.
      if (this.#lastOther === other.name) await this.until(deleted, HUNG_UP_MS);
      this.#lastOther = other.name;
    } finally {
      other.close();
    }
  }
}

/**
 * Keeps a name's socket served until the signal aborts, and never calls Register. It is for names
 * that need one owner but are not device plugins, such as a DRA driver's.
 */
export async function holdSocket(
  routes: Routes,
  context: ClaimContext & { readonly onStatus: (status: Status) => void },
): Promise<void> {
  const { signal, onStatus } = context, socket = new SocketClaim(context);
  const stopWatching = socket.watch();
  for (let failures = 0; !signal.aborted;) {
    try {
      await socket.claim(() => routes, () => onStatus({ state: "standby" }));
      signal.throwIfAborted();
      failures = 0;
      onStatus({ state: "waiting" });
      while (!await socket.until(() => socket.lost, QUIET_POLL_MS));
    } catch (error) {
      await socket.release();
      if (!signal.aborted) onStatus({ state: "blocked", reason: messageOf(error) });
      await socket.until(() => false, backoff(failures++, 50, POLL_MS)).catch(() => {});
    }
  }
  stopWatching();
  await socket.release();
}
