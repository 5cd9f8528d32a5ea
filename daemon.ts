/**
 * The daemon, with hooks of your own. A program that calls {@linkcode run} has all that `nodeplug` has: the
 * ledger, links, CDI, DRA, `follow`, `udev`, probes, metrics, and the same flags and commands.
 *
 * @example
 * ```ts ignore
 * import { run } from "nodeplug/daemon";
 *
 * await run({
 *   domain: "acme.example",
 *   resources: {
 *     card: {
 *       pci: { vendor: "1b36" },
 *       health: async (card, signal) => await isTooHot(card, signal) ? "it is too hot" : undefined,
 *       release: (card, signal) => wipe(card, signal),
 *     },
 *   },
 * });
 * ```
 *
 * @module
 */
import { runProgram } from "./src/cli/program.ts";
import type { Device } from "./src/core/device.ts";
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
export function run<D extends Device>(config: DaemonConfig<D>): Promise<void> {
  return runProgram(config as DaemonConfig);
}
