import type { Clock } from "../core/clock.ts";
import { messageOf } from "../core/errors.ts";
import type { Transport } from "../core/transport.ts";
import { type AcceptedPlugins, PluginAcceptor } from "./accept.ts";
import type { ListedDevice, PluginClient, PluginOptions } from "./plugin_client.ts";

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
interface RegistrationServerOptions {
  readonly transport: Transport;
  readonly directory: string;
  readonly clock: Clock;
  /** Leaves plugins' sockets in place. A real kubelet deletes them all as it starts. */
  readonly keepSockets: boolean;
  readonly onEvent: (event: KubeletEvent) => void;
}

/** Accepts plugins for one run of a kubelet, follows their lists, and reports it all as events. */
export class RegistrationServer {
  readonly #plugins: AcceptedPlugins;
  readonly #onEvent: (event: KubeletEvent) => void;
  readonly #newest = new Map<string, PluginClient>();
  #stopped = false;

  private constructor({ onEvent, ...options }: RegistrationServerOptions) {
    this.#onEvent = onEvent;
    this.#plugins = new PluginAcceptor({
      ...options,
      onRefused: (resource, reason) => onEvent({ type: "refused", resource, reason }),
    });
  }

  /** Makes the directory, clears its sockets and listens. It never displaces a live kubelet. */
  static async start(options: RegistrationServerOptions): Promise<RegistrationServer> {
    const server = new RegistrationServer(options);
    await server.#plugins.ready;
    void server.#accept();
    return server;
  }

  /** Hangs up on every plugin, with no event, and stops listening. */
  stop(): Promise<void> {
    this.#stopped = true;
    this.#newest.clear();
    return this.#plugins.close();
  }

  async #accept(): Promise<void> {
    for await (const { resource, plugin, claimed } of this.#plugins) {
      if (this.#stopped) return;
      this.#newest.set(resource, plugin);
      void this.#follow(resource, plugin, claimed);
    }
  }

  async #follow(resource: string, plugin: PluginClient, claimed: PluginOptions): Promise<void> {
    const onEvent = this.#onEvent;
    let reason = "the plugin ended the stream";
    try {
      onEvent({ type: "registered", resource, plugin, claimed });
      for await (const devices of plugin.listAndWatch()) {
        onEvent({ type: "listed", resource, devices });
      }
    } catch (error) {
      reason = messageOf(error);
    }
    plugin.disconnect();
    // Like kubelets before 1.37, hang up on the newest plugin of this name, whichever stream ended.
    const newest = this.#newest.get(resource);
    if (newest === undefined) return;
    this.#newest.delete(resource);
    newest.disconnect();
    onEvent({ type: "disconnected", resource, reason });
  }
}
