/**
 * The daemon, with hooks of your own. A program that calls {@linkcode run} has all that `nodeplug`
 * has: the ledger, links, CDI, DRA, `follow`, `udev`, probes, metrics, and the same flags and
 * commands.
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
 * Runs the command that the process's arguments name: `serve`, `devices`, `explain`, `validate`,
 * `scan` or `clean`. The default is to serve `config` until SIGTERM. Flags, signals and exit codes
 * are those of `nodeplug`, without `--device` and `--devs`.
 *
 * It takes over the process. It handles the signals, sets the exit code, and turns off V8's
 * optimizing compilers to save memory. Once it resolves, the process ends within half a second. It
 * never rejects: a config that is wrong is reported on standard error, with exit code 1.
 *
 * The program reads no config file unless it is given one, as with `--config`. That file may add
 * resources, which have no hooks, and may replace any key of the program's own resources.
 *
 * `explain` asks a running daemon of the same program, which it knows by the domain and the names
 * of the resources. With `--config`, or with no such daemon, it is a dry run. A dry run reads
 * `devices` and runs `health`, waits up to 11 s for their first answers, and runs no other hook.
 *
 * A program and `nodeplug` can share a node, and a device that one has granted is not offered by
 * the other. Do not let both select a device that has a `release` hook, since only the program
 * knows that the device is waiting for it.
 */
export function run(config: DaemonConfig): Promise<void> {
  return runProgram(config);
}
