import { type Clock, systemClock } from "../core/clock.ts";
import { quote } from "../core/errors.ts";
import type { Transport } from "../core/transport.ts";
import { onAbort } from "../core/waiting.ts";
import { PluginClient } from "./plugin_client.ts";

/** Options for `connectPlugin`. */
export interface ConnectOptions {
  /** Gives up dialling or, later, hangs up. Open calls reject with its reason. */
  readonly signal?: AbortSignal;
  /** Defaults to unix sockets. */
  readonly transport?: Transport;
  /** Times the 10 s for which the plugin is dialled. */
  readonly clock?: Clock;
}

/** Connects to the plugin at `socket`, for as long as `signal` lasts. */
export async function connectPlugin(
  socket: string,
  options: ConnectOptions & { readonly transport: Transport },
): Promise<PluginClient> {
  const { transport, signal = new AbortController().signal, clock = systemClock } = options;
  if (!socket.startsWith("/")) {
    throw new TypeError(`Cannot connect to ${quote(socket)}: the path is not absolute`);
  }
  signal.throwIfAborted();
  const plugin = await PluginClient.connect(transport, socket, { signal, clock }).catch((error) => {
    throw signal.aborted ? signal.reason : error;
  });
  onAbort(plugin.disconnected, onAbort(signal, () => plugin.disconnect(signal.reason)));
  return plugin;
}
