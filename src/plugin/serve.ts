// Serves one resource to the kubelet. `serve` joins an author's source of devices to a
// registration. `serveCatalog` is the registration alone, for the daemon, which works out its own
// lists.

import { systemClock } from "../core/clock.ts";
import type { Device } from "../core/device.ts";
import { messageOf, quote } from "../core/errors.ts";
import { silentLogger } from "../core/logger.ts";
import { resourceNameProblem } from "../core/names.ts";
import { DEFAULT_PLUGIN_DIRECTORY } from "../core/protocol.ts";
import type { Transport } from "../core/transport.ts";
import { onAbort } from "../core/waiting.ts";
import { guardedHooks } from "./hooks.ts";
import { checkPluginDirectory } from "./ownership.ts";
import type { Context, Plugin, ServeOptions, Status } from "./plugin.ts";
import { Registration } from "./registration.ts";
import { type Catalog, createService, type Hooks } from "./service.ts";
import { followSource } from "./source.ts";
import { SourcedDevices } from "./sourced_devices.ts";

/** Options for {@linkcode serveCatalog}. */
type CatalogOptions = ServeOptions & {
  readonly transport: Transport;
  readonly signal: AbortSignal;
};

/**
 * Like `serve` from `nodeplug`, over a transport that the caller gives. It offers one resource to
 * the kubelet until `options.signal` aborts, waits for a kubelet that is absent, and registers
 * again after any restart or dropped stream.
 *
 * @throws If the resource name, the plugin directory or the first device list can never work.
 */
export async function serve<D extends Device>(
  plugin: Plugin<D>,
  options: ServeOptions & { readonly transport: Transport },
): Promise<void> {
  const devices = new SourcedDevices<D>(options.clock ?? systemClock, (id, reason) => {
    const { resource } = plugin;
    if (reason === undefined) options.logger?.info("Device is healthy again", { resource, id });
    else options.logger?.warn("Device is unhealthy", { resource, id, reason });
  });
  // The registration and the source each know a part of the status.
  let status: Status = { state: "blocked" }, trouble: string | undefined;
  const feed = (context: Context) =>
    followSource(plugin, devices, {
      ...context,
      onTrouble(reason) {
        // The status is "blocked" with no reason until the first list has come. A source that
        // recovers then is not reported, since the registration is about to report a newer state.
        const isNews = reason !== trouble &&
          (reason || status.state !== "blocked" || status.reason);
        trouble = reason;
        if (isNews) context.onStatus(status);
      },
    });
  const onStatus = (next: Status): void => {
    status = next;
    const reason = [status.reason, trouble].filter((part) => part).join("; ");
    options.onStatus?.(reason ? { ...status, reason } : status);
  };
  // If the source or the registration fails, the other is stopped too.
  const stop = new AbortController();
  const hooks = guardedHooks(plugin);
  const context = contextFor(plugin.resource, { ...options, onStatus, signal: stop.signal });
  const detach = onAbort(options.signal, () => stop.abort());
  const tasks = [feed(context), register(hooks, devices, context)];
  try {
    await Promise.all(tasks);
  } catch (error) {
    if (!stop.signal.aborted) throw error;
  } finally {
    detach();
    stop.abort();
    await Promise.allSettled(tasks);
    devices.list.close();
  }
}

/**
 * Like {@linkcode serve}, for a caller that has no source, and keeps the list and the devices up to
 * date itself.
 */
export async function serveCatalog<D extends Device>(
  plugin: Hooks<D>,
  catalog: Catalog<D>,
  options: CatalogOptions,
): Promise<void> {
  try {
    await register(plugin, catalog, contextFor(plugin.resource, options));
  } catch (error) {
    if (!options.signal.aborted) throw error;
  }
}

/** Keeps a resource registered until the context's signal aborts, and then throws its reason. */
async function register<D extends Device>(
  plugin: Hooks<D>,
  catalog: Catalog<D>,
  context: Context,
): Promise<never> {
  // A kubelet that starts fails pods whose devices are missing from the first list.
  await catalog.list.encoded.ready(context.signal);
  return new Registration(createService(plugin, catalog, context), context).run();
}

/**
 * The options with their defaults filled in.
 *
 * @throws If the resource name or an option can never work.
 */
function contextFor(resource: string, options: CatalogOptions): Context {
  const problem = resourceNameProblem(resource);
  if (problem) throw new TypeError(`Cannot serve ${quote(resource)}: ${problem}`);
  const { logger = silentLogger, hookTimeoutMs } = options;
  if (hookTimeoutMs !== undefined && !(hookTimeoutMs > 0)) {
    throw new RangeError(`Cannot serve ${quote(resource)}: hookTimeoutMs must be above 0`);
  }
  // A fault in a probe or a metric is no reason to fail a pod.
  const harmless = <A extends unknown[]>(name: string, callback?: (...args: A) => unknown) => {
    const report = (error: unknown): void =>
      logger.error(`${name} threw`, { resource, reason: messageOf(error) });
    return (...args: A): void => {
      try {
        const result = callback?.(...args);
        if (result instanceof Promise) result.catch(report);
      } catch (error) {
        report(error);
      }
    };
  };
  const context: Context = {
    resource,
    signal: options.signal,
    transport: options.transport,
    pluginDirectory: options.pluginDirectory ?? DEFAULT_PLUGIN_DIRECTORY,
    logger,
    hookTimeoutMs,
    onStatus: harmless("onStatus", options.onStatus),
    onCall: harmless("onCall", options.onCall),
    clock: options.clock ?? systemClock,
  };
  checkPluginDirectory(context.pluginDirectory);
  return context;
}
