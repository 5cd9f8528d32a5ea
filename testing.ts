/**
 * A kubelet and a host to test device plugins against, with no cluster and no root.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { serve } from "nodeplug";
 * import { startKubelet } from "nodeplug/testing";
 *
 * const resource = "example.com/dongle";
 * const kubelet = await startKubelet(), stop = new AbortController();
 * const served = serve(
 *   { resource, devices: [{ id: "a", nodes: ["/dev/ttyUSB0"] }] },
 *   { transport: kubelet.transport, signal: stop.signal },
 * );
 *
 * await kubelet.waitFor(resource, { allocatable: 1 });
 * const pod = await kubelet.admit({ [resource]: 1 });
 * assert.equal(pod.nodes[0]?.containerPath, "/dev/ttyUSB0");
 * await assert.rejects(kubelet.admit({ [resource]: 1 }), /Available: 0/);
 *
 * stop.abort();
 * await Promise.all([served, kubelet.stop()]);
 * ```
 *
 * @module
 */
import { createMemoryTransport } from "./src/adapters/memory/transport.ts";
import { createNodeTransport } from "./src/adapters/node/transport.ts";
import { DEFAULT_PLUGIN_DIRECTORY } from "./src/core/protocol.ts";
import { Kubelet, type KubeletOptions } from "./src/kubelet/kubelet.ts";

export { ManualClock } from "./src/adapters/memory/clock.ts";
export { type HostEntry, MemoryHost } from "./src/adapters/memory/host.ts";
export type { Clock } from "./src/core/clock.ts";
export type { DeviceNode, FullGrant, Mount } from "./src/core/device.ts";
export type { Entry, FileReader, FileSystem, NodeEntry } from "./src/core/file_system.ts";
export type {
  Attachment,
  Channel,
  DirectoryListener,
  Handler,
  Listener,
  Routes,
  Transport,
} from "./src/core/transport.ts";
export type { Expectation } from "./src/kubelet/expectation.ts";
export type { RebootOptions } from "./src/kubelet/kubelet.ts";
export type { ListedDevice, PluginClient, PluginOptions } from "./src/kubelet/plugin_client.ts";
export type { Container, Pod } from "./src/kubelet/pod.ts";
export type { AdmitOptions, InitContainer, Limits } from "./src/kubelet/pod_spec.ts";
export type { KubeletEvent } from "./src/kubelet/registration_server.ts";
export type { ResourceView } from "./src/kubelet/resources.ts";
export { createMemoryTransport, Kubelet, type KubeletOptions };

/**
 * Starts a kubelet in memory or, given a `pluginDirectory`, on real sockets there, where a plugin
 * in any language can reach it. Stop it when the test is over.
 */
export async function startKubelet(options: Partial<KubeletOptions> = {}): Promise<Kubelet> {
  const { pluginDirectory } = options;
  const kubelet = new Kubelet({
    ...options,
    transport: options.transport ??
      (pluginDirectory === undefined ? createMemoryTransport() : createNodeTransport()),
    pluginDirectory: pluginDirectory ?? DEFAULT_PLUGIN_DIRECTORY,
  });
  await kubelet.start();
  return kubelet;
}
