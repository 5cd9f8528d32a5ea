/**
 * The kubelet's side of the device plugin API, to inspect a plugin, stand in for a kubelet, or ask
 * a real one who holds which device. `nodeplug/testing` has a whole kubelet that is built on it.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { serve } from "nodeplug";
 * import { acceptPlugins } from "nodeplug/kubelet";
 * import { createMemoryTransport } from "nodeplug/testing";
 *
 * const transport = createMemoryTransport(), stop = new AbortController();
 * const plugins = acceptPlugins({ directory: "/plugins", transport });
 * const served = serve(
 *   { resource: "example.com/dongle", devices: [{ id: "a", nodes: ["/dev/ttyUSB0"] }] },
 *   { pluginDirectory: "/plugins", transport, signal: stop.signal },
 * );
 *
 * for await (const { resource, plugin } of plugins) {
 *   assert.equal(resource, "example.com/dongle");
 *   for await (const devices of plugin.listAndWatch()) {
 *     assert.deepEqual(devices, [{ id: "a", health: "Healthy", numa: [] }]);
 *     assert.equal((await plugin.allocate(["a"])).nodes[0]?.path, "/dev/ttyUSB0");
 *     break;
 *   }
 *   break;
 * }
 * stop.abort();
 * await served;
 * ```
 *
 * @module
 */
import { createNodeTransport } from "./src/adapters/node/transport.ts";
import { type HolderOptions, listHolders as listHoldersOver } from "./src/kube/pod_resources.ts";
import { type AcceptedPlugins, type AcceptOptions, PluginAcceptor } from "./src/kubelet/accept.ts";
import { type ConnectOptions, connectPlugin as connectOver } from "./src/kubelet/connect.ts";
import type { PluginClient } from "./src/kubelet/plugin_client.ts";
import type { Holder } from "./src/model/holder.ts";

export type { Clock } from "./src/core/clock.ts";
export type { DeviceNode, FullGrant, Mount } from "./src/core/device.ts";
export type {
  Attachment,
  Channel,
  DirectoryListener,
  Handler,
  Listener,
  Routes,
  Transport,
} from "./src/core/transport.ts";
export type { RegisteredPlugin } from "./src/kubelet/accept.ts";
export type { ListedDevice, PluginOptions } from "./src/kubelet/plugin_client.ts";
export type { AcceptedPlugins, AcceptOptions, ConnectOptions, Holder, HolderOptions, PluginClient };

/**
 * Connects to the plugin that serves on `socket`, an absolute path, and calls
 * GetDevicePluginOptions. Disconnect when done.
 *
 * @throws In the kubelet's words, if nothing serves there within 10 s or the call fails.
 */
export function connectPlugin(socket: string, options: ConnectOptions = {}): Promise<PluginClient> {
  return connectOver(socket, { ...options, transport: options.transport ?? createNodeTransport() });
}

/**
 * Serves kubelet.sock in a directory, and yields each plugin that registers there. It checks each
 * registration and calls the plugin back, as a kubelet does. A plugin that registers again is
 * yielded again.
 *
 * It listens from the moment that it is called, and keeps each plugin until that is read. As it
 * starts it deletes the sockets in the directory, which tells running plugins to register again. If
 * a kubelet answers there, nothing is deleted, and `ready` and every read reject.
 */
export function acceptPlugins(options: AcceptOptions): AcceptedPlugins {
  return new PluginAcceptor({ ...options, transport: options.transport ?? createNodeTransport() });
}

/**
 * Asks a kubelet's pod-resources API, once, which container holds which device ID. In a pod, mount
 * the directory of that socket, since the socket is made anew each time that the kubelet starts.
 *
 * An ID that is missing from one answer may still be held. The kubelet leaves out init containers
 * other than sidecars, and one that has just started lists no pods until it has heard from the API
 * server.
 *
 * @throws If the kubelet is not there, or does not answer in 2 s.
 */
export function listHolders(options: HolderOptions = {}): Promise<Holder[]> {
  return listHoldersOver({ ...options, transport: options.transport ?? createNodeTransport() });
}
