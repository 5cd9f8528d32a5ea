/**
 * Write a Kubernetes device plugin by describing its devices. The library speaks to the kubelet.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { serve } from "nodeplug";
 * import { startKubelet } from "nodeplug/testing";
 *
 * const kubelet = await startKubelet(), stop = new AbortController();
 * const served = serve(
 *   { resource: "example.com/fuse", devices: [{ id: "fuse", nodes: ["/dev/fuse"] }] },
 *   { transport: kubelet.transport, signal: stop.signal },
 * );
 * assert.deepEqual((await kubelet.waitFor("example.com/fuse")).healthy, ["fuse"]);
 *
 * stop.abort();
 * await Promise.all([served, kubelet.stop()]);
 * ```
 *
 * @module
 */
import { createNodeTransport } from "./src/adapters/node/transport.ts";
import type { Device } from "./src/core/device.ts";
import type { Plugin, ServeOptions } from "./src/plugin/plugin.ts";
import { serve as serveOver } from "./src/plugin/serve.ts";

export { Code, DEFAULT_PLUGIN_DIRECTORY, deviceId, RpcError } from "./core.ts";
export type {
  Clock,
  Device,
  DeviceNode,
  DeviceSource,
  Grant,
  GrantValue,
  LogFields,
  Logger,
  Mount,
  Plugin,
  Preference,
  ServeOptions,
  Status,
  Transport,
} from "./core.ts";
export { createNodeTransport };

/**
 * Offers one resource to the kubelet until `options.signal` aborts. It waits for a kubelet that is
 * absent, registers again after any restart or dropped stream, and stands by while another
 * instance serves the same resource.
 *
 * @throws If the resource name, the plugin directory or the first device list can never work.
 */
export function serve<D extends Device>(
  plugin: Plugin<D>,
  options: ServeOptions = {},
): Promise<void> {
  const transport = options.transport ?? createNodeTransport(options.logger);
  return serveOver(plugin, { ...options, transport });
}
