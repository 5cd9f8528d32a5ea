/**
 * The daemon, with hooks of your own. A program that calls {@linkcode run} has all that `nodeplug` has: the
 * ledger, links, CDI, DRA, `follow`, `udev`, probes, metrics, and the same flags and commands.
 *
 * @example
 * A program ends with `await run(config)`. A test gives the same config to a node in memory.
 * ```ts
 * import assert from "node:assert/strict";
 * import type { DaemonConfig } from "nodeplug/daemon";
 * import { startNode } from "nodeplug/testing";
 *
 * const wiped: unknown[] = [];
 * const config: DaemonConfig = {
 *   domain: "acme.example",
 *   resources: {
 *     phone: { usb: { vendor: "18d1" }, release: ({ attributes }) => wiped.push(attributes.serial) },
 *   },
 * };
 *
 * const node = await startNode(config);
 * node.plugUsb({ vendor: "18d1", product: "4ee7", serial: "A1" });
 * await (await node.admit({ phone: 1 })).end();
 * await node.until(() => wiped.length > 0);
 * assert.deepEqual(wiped, ["A1"]);
 * await node.stop();
 * ```
 *
 * @module
 */
import { runProgram } from "./src/cli/program.ts";
import type { DaemonConfig } from "./src/hooks/types.ts";

export type { Device, DeviceNode, Grant, GrantValue, Mount } from "./src/core/device.ts";
export type {
  DeviceSelector,
  DiscoveredDevice,
  PathEntry,
  ResourceConfig,
} from "./src/discovery/types.ts";
export type {
  DaemonConfig,
  DeliveryConfig,
  HookName,
  HostDevice,
  HostResource,
  OwnResource,
  ResourceHooks,
} from "./src/hooks/types.ts";
export type { DeviceSource, Plugin, Preference } from "./src/plugin/plugin.ts";

/**
 * Runs the command that the process's arguments name, which by default is to serve `config` until SIGTERM.
 * It takes over the process's signals and exit code, and never rejects: a config that is wrong is reported
 * on standard error, with exit code 1. Once it resolves, the process ends within half a second.
 */
export function run(config: DaemonConfig): Promise<void> {
  return runProgram(config);
}
