import { type RegisterRequest, Registration } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import type { Clock } from "../core/clock.ts";
import { messageOf, quote } from "../core/errors.ts";
import { resourceNameProblem } from "../core/names.ts";
import { join, normalize } from "../core/paths.ts";
import { API_VERSION, KUBELET_SOCKET } from "../core/protocol.ts";
import { unaryRoute } from "../core/rpc.ts";
import { isServed, type Listener, type Transport } from "../core/transport.ts";
import { type ListedDevice, PluginClient, type PluginOptions } from "./plugin_client.ts";

/** Something that happened between the kubelet and a plugin. */
export type KubeletEvent =
  & { readonly resource: string }
  & (
    | {
      readonly type: "registered";
      readonly plugin: PluginClient;
      readonly claimed: PluginOptions;
    }
    | { readonly type: "refused"; readonly reason: string }
    | { readonly type: "listed"; readonly devices: readonly ListedDevice[] }
    | { readonly type: "disconnected"; readonly reason: string }
  );

/** Options for {@linkcode RegistrationServer.start}. */
export interface RegistrationServerOptions {
  readonly transport: Transport;
  readonly directory: string;
  readonly clock: Clock;
  /** Leaves plugins' sockets in place. A real kubelet deletes them all as it starts. */
  readonly keepSockets: boolean;
  readonly onEvent: (event: KubeletEvent) => void;
}

/** One run of a kubelet's Registration service, with a client for each plugin that it accepted. */
export class RegistrationServer {
  readonly #options: RegistrationServerOptions;
  readonly #clients = new Set<PluginClient>();
  readonly #newest = new Map<string, PluginClient>();
  #listener: Listener | undefined;

  private constructor(options: RegistrationServerOptions) {
    this.#options = options;
  }

  /** Makes the directory, clears its sockets and listens. It never displaces a live kubelet. */
  static async start(options: RegistrationServerOptions): Promise<RegistrationServer> {
    const { transport, directory, keepSockets } = options;
    const cannot = `Cannot start a kubelet in ${quote(directory)}`;
    if (!directory.startsWith("/")) throw new TypeError(`${cannot}: the path is not absolute`);
    const path = join(directory, KUBELET_SOCKET);
    if (await isServed(transport, path)) throw new Error(`${cannot}: a kubelet answers there`);
    transport.makeDirectory(directory);
    for (const name of keepSockets ? [KUBELET_SOCKET] : transport.sockets(directory)) {
      transport.remove(join(directory, name));
    }

    const server = new RegistrationServer(options);
    const routes = unaryRoute(Registration.method.register, async (request, signal) => {
      try {
        await server.#register(request, signal);
        return {};
      } catch (error) {
        const reason = messageOf(error);
        options.onEvent({ type: "refused", resource: request.resourceName, reason });
        throw error;
      }
    });
    server.#listener = await transport.serve(path, routes, { anyAuthority: true });
    return server;
  }

  /** Hangs up on every plugin, with no event, and stops listening. */
  async stop(): Promise<void> {
    this.#newest.clear();
    const closed = this.#listener?.close();
    this.#listener = undefined;
    for (const client of this.#clients) client.disconnect();
    await closed;
  }

  async #register(
    { version, resourceName, endpoint, options }: RegisterRequest,
    signal: AbortSignal,
  ): Promise<void> {
    const { transport, directory, clock, onEvent } = this.#options;
    if (version !== API_VERSION) {
      throw new Error(`requested API version ${quote(version)} is not supported by kubelet`);
    }
    if (resourceNameProblem(resourceName)) {
      throw new Error(`the ResourceName ${quote(resourceName)} is invalid`);
    }
    const path = normalize(join(directory, endpoint));
    const plugin = await PluginClient.connect(transport, path, { signal, clock });
    if (this.#listener === undefined) return plugin.disconnect();
    this.#clients.add(plugin);
    this.#newest.set(resourceName, plugin);
    // The kubelet ignores these, and goes by the answer to its own call.
    const claimed = {
      preStart: options?.preStartRequired ?? false,
      prefer: options?.getPreferredAllocationAvailable ?? false,
    };
    onEvent({ type: "registered", resource: resourceName, plugin, claimed });
    void this.#run(resourceName, plugin);
  }

  async #run(resource: string, plugin: PluginClient): Promise<void> {
    const { onEvent } = this.#options;
    let reason = "the plugin ended the stream";
    try {
      for await (const devices of plugin.listAndWatch()) {
        onEvent({ type: "listed", resource, devices });
      }
    } catch (error) {
      reason = messageOf(error);
    }
    plugin.disconnect();
    this.#clients.delete(plugin);
    // Like kubelets before 1.37, hang up on the newest plugin of this name, whichever stream ended.
    const newest = this.#newest.get(resource);
    if (newest === undefined) return;
    this.#newest.delete(resource);
    newest.disconnect();
    onEvent({ type: "disconnected", resource, reason });
  }
}
