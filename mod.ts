/**
 * Write a Kubernetes device plugin by describing its devices. The library speaks to the kubelet.
 *
 * `serve` suits devices that keep their paths for good or have none, as /dev/fuse and licences do.
 * The kubelet gives a restarted container the paths that it first had, and after a replug those may
 * be another device's. For hardware that can be renumbered, or that must be wiped between pods, use
 * `run` from `nodeplug/daemon`.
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
 * absent, registers again after any restart or dropped stream, and stands by while another instance
 * serves the same resource.
 *
 * When the signal aborts, it removes its socket, cancels the source of devices, and waits up to 2 s
 * for that source to clean up. It sends no last list, which would overwrite a successor's.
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
