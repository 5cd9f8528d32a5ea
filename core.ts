/**
 * The library with no adapter, for another runtime or transport. It uses web-standard APIs only,
 * and its `serve` must be given a {@linkcode Transport}.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { deviceId, serve } from "nodeplug/core";
 * import { startKubelet } from "nodeplug/testing";
 *
 * const kubelet = await startKubelet(), stop = new AbortController();
 * const devices = new ReadableStream({ start: (lists) => lists.enqueue([{ id: deviceId("A 1") }]) });
 * const served = serve(
 *   { resource: "example.com/licence", devices },
 *   { transport: kubelet.transport, signal: stop.signal },
 * );
 * assert.deepEqual((await kubelet.waitFor("example.com/licence")).healthy, ["A%201"]);
 *
 * stop.abort();
 * await Promise.all([served, kubelet.stop()]);
 * ```
 *
 * @module
 */
export type { Clock } from "./src/core/clock.ts";
export type { Device, DeviceNode, Grant, GrantValue, Mount } from "./src/core/device.ts";
export { Code, RpcError } from "./src/core/errors.ts";
export { deviceId } from "./src/core/ids.ts";
export type { LogFields, Logger } from "./src/core/logger.ts";
export { DEFAULT_PLUGIN_DIRECTORY } from "./src/core/protocol.ts";
export type {
  Attachment,
  Channel,
  DirectoryListener,
  Handler,
  Listener,
  Routes,
  Transport,
} from "./src/core/transport.ts";
export type {
  DeviceSource,
  Plugin,
  Preference,
  ServeOptions,
  Status,
} from "./src/plugin/plugin.ts";
export { serve } from "./src/plugin/serve.ts";
