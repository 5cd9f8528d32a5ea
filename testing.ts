/**
 * A Kubernetes node in memory to test a program that calls `run`, and a kubelet to test any device
 * plugin against. Neither needs a cluster, root or hardware. In memory, neither loads gRPC code or
 * needs a Deno permission.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { startNode } from "nodeplug/testing";
 *
 * const wiped: string[] = [];
 * await using node = await startNode({
 *   domain: "example.com",
 *   resources: { board: { path: "/dev/ttyUSB*", release: ({ id }) => wiped.push(id) } },
 * });
 * const board = node.plugUsb({ vendor: "0403", product: "6001", serial: "A1" });
 *
 * const pod = await node.admit({ board: 1 });
 * assert.deepEqual(pod.main?.hardware, [board]);
 * await pod.end();
 * await node.until(() => wiped.length === 1);
 * ```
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
import type { Device } from "./src/core/device.ts";
import { DEFAULT_PLUGIN_DIRECTORY } from "./src/core/protocol.ts";
import type { DaemonConfig } from "./src/hooks/types.ts";
import { Kubelet, type KubeletOptions } from "./src/kubelet/kubelet.ts";
import type { NodeOptions, TestNode } from "./src/testing/types.ts";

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
export type { Container, Pod, PodRuntime } from "./src/kubelet/pod.ts";
export type { AdmitOptions, InitContainer, Limits } from "./src/kubelet/pod_spec.ts";
export type { KubeletEvent } from "./src/kubelet/registration_server.ts";
export type { ResourceView } from "./src/kubelet/resources.ts";
export type {
  Hardware,
  LogLine,
  NodeEvent,
  NodePod,
  PciOptions,
  PluginInstance,
  PodContainer,
  PodOptions,
  PublishedDevice,
  ResourceExplanation,
  UsbOptions,
} from "./src/testing/types.ts";
export { createMemoryTransport, Kubelet, type KubeletOptions, type NodeOptions, type TestNode };

/**
 * Starts a Kubernetes node in memory, with the daemon that `run` would start for the same config.
 * Stop it when the test is over.
 *
 * The device files exist only in memory, so give the hooks a stand-in for whatever would open them.
 *
 * @throws {TypeError} If the config is one that `run` would refuse.
 */
export async function startNode<D extends Device = Device>(
  config: DaemonConfig<D>,
  options: NodeOptions = {},
): Promise<TestNode> {
  // The daemon is loaded only here, so that a test which needs only the kubelet does not wait for
  // it.
  const { MemoryNode } = await import("./src/testing/node.ts");
  return await MemoryNode.start(config, options);
}

/**
 * Starts a kubelet in memory. Given a `pluginDirectory`, it listens on real sockets there instead,
 * where a plugin in any language can reach it, and it deletes the sockets that it finds, as a
 * kubelet does. Stop it when the test is over.
 *
 * On real sockets it takes calls with any `:authority`, since older grpc-go sends the socket's path
 * there. A call's headers may take up to 64 KiB.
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
