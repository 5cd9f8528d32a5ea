import type { MessageInitShape } from "@bufbuild/protobuf";
import {
  type RegisterRequestSchema,
  Registration as KubeletService,
} from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import { join } from "../core/paths.ts";
import { KUBELET_SOCKET } from "../core/protocol.ts";
import { Client } from "../core/rpc.ts";
import { isServed, type Transport } from "../core/transport.ts";
import { prefixOf } from "./ownership.ts";

/** More calls at once are no quicker, and each holds memory until it is answered. */
const MAX_CALLS = 16;

interface Connection {
  /** Identifies the kubelet's socket that the connection was made to. */
  readonly stamp: string | undefined;
  readonly client: Client;
  /** Starts each of the calls that wait for their turn. */
  readonly queue: (() => void)[];
  /** How many calls are running or waiting. */
  calls: number;
}

const directories = new WeakMap<Transport, Map<string, PluginDirectory>>();

/**
 * A plugin directory and its kubelet, as all the resources on one transport share them. They have
 * one watch and one connection, so that each costs the same however many there are.
 */
export class PluginDirectory {
  readonly kubeletPath: string;
  /** How many events have named the kubelet's socket. */
  kubeletEvents = 0;
  readonly #transport: Transport;
  readonly #path: string;
  /** The listeners, by the prefix that the names of their resource's sockets have. */
  readonly #listeners = new Map<string, Set<() => void>>();
  #stopWatching: (() => void) | undefined;
  #probe: { readonly stamp: string | undefined; readonly answer: Promise<boolean> } | undefined;
  #connection: Connection | undefined;

  private constructor(transport: Transport, path: string) {
    this.#transport = transport;
    this.#path = path;
    this.kubeletPath = join(path, KUBELET_SOCKET);
  }

  static of(transport: Transport, path: string): PluginDirectory {
    const known = directories.get(transport) ?? new Map<string, PluginDirectory>();
    const directory = known.get(path) ?? new PluginDirectory(transport, path);
    directories.set(transport, known.set(path, directory));
    return directory;
  }

  /** Calls `listener` when the kubelet's socket or one with `prefix` may have changed. */
  watch(prefix: string, listener: () => void): () => void {
    this.#stopWatching ??= this.#transport.watch(this.#path, (name) => this.#changed(name));
    const listeners = this.#listeners.get(prefix) ?? new Set();
    this.#listeners.set(prefix, listeners.add(listener));
    return () => {
      listeners.delete(listener);
      if (listeners.size === 0) this.#listeners.delete(prefix);
      if (this.#listeners.size > 0) return;
      this.#stopWatching?.();
      this.#stopWatching = undefined;
    };
  }

  /**
   * Whether a kubelet accepts connections. Callers that ask about the same socket at the same time
   * share one attempt to connect.
   */
  kubeletAnswers(): Promise<boolean> {
    const stamp = this.#transport.stamp(this.kubeletPath);
    if (this.#probe === undefined || this.#probe.stamp !== stamp) {
      const answer = isServed(this.#transport, this.kubeletPath);
      this.#probe = { stamp, answer: answer.finally(() => this.#probe = undefined) };
    }
    return this.#probe.answer;
  }

  /**
   * Calls Register. Calls that overlap take turns on one connection, which closes after the last.
   *
   * @param onTurn Is told when the call is made.
   */
  async register(
    request: MessageInitShape<typeof RegisterRequestSchema>,
    signal: AbortSignal,
    onTurn: () => void,
  ): Promise<void> {
    const stamp = this.#transport.stamp(this.kubeletPath);
    if (this.#connection === undefined || this.#connection.stamp !== stamp) {
      const client = new Client(this.#transport.connect(this.kubeletPath));
      this.#connection = { stamp, client, queue: [], calls: 0 };
    }
    const connection = this.#connection;
    let failed = false;
    if (++connection.calls > MAX_CALLS) await new Promise<void>((go) => connection.queue.push(go));
    try {
      signal.throwIfAborted();
      onTurn();
      await connection.client.call(KubeletService.method.register, request, signal);
    } catch (error) {
      failed = true;
      throw error;
    } finally {
      connection.queue.shift()?.();
      const idle = --connection.calls === 0;
      if (idle) connection.client.close();
      // A gRPC channel that has failed refuses calls until its backoff is over, so the next call
      // gets a new one.
      if ((idle || failed) && this.#connection === connection) this.#connection = undefined;
    }
  }

  #changed(name: string | undefined): void {
    if (name === KUBELET_SOCKET) this.kubeletEvents++;
    const concerned = name === undefined || name === KUBELET_SOCKET
      ? this.#listeners.values()
      : [this.#listeners.get(prefixOf(name)) ?? []];
    for (const listeners of concerned) for (const listener of listeners) listener();
  }
}
