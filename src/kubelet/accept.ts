// The kubelet's Registration service: it serves kubelet.sock, checks each Register call as a
// kubelet does, dials the plugin back, and hands over the connection.

import { type RegisterRequest, Registration } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import { type Clock, systemClock } from "../core/clock.ts";
import { messageOf, quote } from "../core/errors.ts";
import { resourceNameProblem } from "../core/names.ts";
import { join, normalize } from "../core/paths.ts";
import { API_VERSION, KUBELET_SOCKET } from "../core/protocol.ts";
import { unaryRoute } from "../core/rpc.ts";
import { isServed, type Listener, type Transport } from "../core/transport.ts";
import { onAbort } from "../core/waiting.ts";
import { Inbox } from "./inbox.ts";
import { PluginClient, type PluginOptions } from "./plugin_client.ts";

/** A plugin that has registered, and answered the call back. */
export interface RegisteredPlugin {
  /** The resource that it offers. */
  readonly resource: string;
  /** The connection to it. Nothing has called ListAndWatch yet. */
  readonly plugin: PluginClient;
  /** The options in its request. A kubelet ignores these, and goes by `plugin.options`. */
  readonly claimed: PluginOptions;
}

/**
 * The plugins that register. Leaving the loop, `close()`, the end of an `await using` block and the
 * signal all remove kubelet.sock and hang up on every plugin, whether or not it has been read. A
 * plugin whose stream has ended keeps its connection until then, so `disconnect()` it.
 */
export interface AcceptedPlugins extends AsyncIterable<RegisteredPlugin>, AsyncDisposable {
  /** Resolves once kubelet.sock is served. If it cannot be, this and every read reject. */
  readonly ready: Promise<void>;
  /** Stops listening and hangs up, as a `break` does. A pending read ends. */
  close(): Promise<void>;
}

/** Options for `acceptPlugins`. */
export interface AcceptOptions {
  /**
   * Where to put kubelet.sock, as an absolute path. It is made if it is missing, and the sockets in
   * it are deleted.
   */
  readonly directory: string;
  /** Stops listening and hangs up. Reads then reject with its reason. */
  readonly signal?: AbortSignal;
  /**
   * Deletes only a dead kubelet.sock. Plugins that watch their own sockets then miss their cue to
   * register again.
   */
  readonly keepSockets?: boolean;
  /** Is told of each registration that fails, with the words that the plugin got. */
  readonly onRefused?: (resource: string, reason: string) => void;
  /** Defaults to unix sockets. */
  readonly transport?: Transport;
  /** Times the 10 s for which a plugin is dialled. */
  readonly clock?: Clock;
}

type Options = AcceptOptions & { readonly transport: Transport };

/**
 * One run of a kubelet's Registration service. It listens from the start, not from the first read,
 * and keeps each plugin until it is read.
 */
export class PluginAcceptor implements AcceptedPlugins {
  readonly ready: Promise<void>;
  readonly #options: Options;
  readonly #inbox = new Inbox<RegisteredPlugin>();
  readonly #clients = new Set<PluginClient>();
  #detach = (): void => {};
  #listener: Listener | undefined;
  #stopped: Promise<void> | undefined;

  constructor(options: Options) {
    const { signal } = this.#options = options;
    this.ready = this.#listen();
    this.ready.catch((error) => this.#fail(error));
    this.#detach = onAbort(signal, () => this.#fail(signal?.reason));
  }

  [Symbol.asyncIterator](): AsyncIterator<RegisteredPlugin> {
    return {
      next: () => this.#inbox.next(),
      return: () => this.close().then(() => ({ done: true, value: undefined })),
    };
  }

  close(): Promise<void> {
    this.#inbox.close(() => Promise.resolve({ done: true, value: undefined }));
    return this.#stopped ??= this.#stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #fail(error: unknown): void {
    if (this.#inbox.closed) return;
    // A loop that ends by a throw does not call `return`, so the throw waits for the socket to go.
    const stopped = (this.#stopped = this.#stop()).catch(() => {});
    this.#inbox.close(() => stopped.then(() => Promise.reject(error)));
  }

  async #stop(): Promise<void> {
    this.#detach();
    const closed = this.#listener?.close() ??
      this.ready.then(() => this.#listener?.close(), () => {});
    for (const client of this.#clients) client.disconnect();
    await closed;
  }

  async #listen(): Promise<void> {
    const { transport, directory, keepSockets, signal, onRefused } = this.#options;
    const cannot = `Cannot start a kubelet in ${quote(directory)}`;
    if (!directory.startsWith("/")) throw new TypeError(`${cannot}: the path is not absolute`);
    const path = join(directory, KUBELET_SOCKET), stamp = transport.stamp(path);
    // A socket that was made during the probe belongs to a kubelet that started with this one.
    if (await isServed(transport, path) || (transport.stamp(path) ?? stamp) !== stamp) {
      throw new Error(`${cannot}: a kubelet answers there`);
    }
    signal?.throwIfAborted();
    if (this.#inbox.closed) throw new Error(`${cannot}: it was closed first`);
    transport.makeDirectory(directory);
    for (const name of keepSockets ? [KUBELET_SOCKET] : transport.sockets(directory)) {
      transport.remove(join(directory, name));
    }

    const routes = unaryRoute(Registration.method.register, async (request, signal) => {
      try {
        await this.#register(request, signal);
        return {};
      } catch (error) {
        if (!this.#inbox.closed) onRefused?.(request.resourceName, messageOf(error));
        throw error;
      }
    });
    this.#listener = await transport.serve(path, routes, { anyAuthority: true });
  }

  async #register(
    { version, resourceName: resource, endpoint, options }: RegisterRequest,
    signal: AbortSignal,
  ): Promise<void> {
    const { transport, directory, clock = systemClock } = this.#options;
    if (version !== API_VERSION) {
      throw new Error(`requested API version ${quote(version)} is not supported by kubelet`);
    }
    if (resourceNameProblem(resource)) {
      throw new Error(`the ResourceName ${quote(resource)} is invalid`);
    }
    const path = normalize(join(directory, endpoint));
    const plugin = await PluginClient.connect(transport, path, { signal, clock });
    if (this.#inbox.closed) return plugin.disconnect();
    this.#clients.add(plugin);
    onAbort(plugin.disconnected, () => this.#clients.delete(plugin));
    const claimed = {
      preStart: options?.preStartRequired ?? false,
      prefer: options?.getPreferredAllocationAvailable ?? false,
    };
    this.#inbox.put({ resource, plugin, claimed });
  }
}
