import { systemClock } from "../core/clock.ts";
import type { Device } from "../core/device.ts";
import { quote } from "../core/errors.ts";
import { silentLogger } from "../core/logger.ts";
import { resourceNameProblem } from "../core/names.ts";
import { DEFAULT_PLUGIN_DIRECTORY } from "../core/protocol.ts";
import type { Transport } from "../core/transport.ts";
import { onAbort } from "../core/waiting.ts";
import { checkPluginDirectory } from "./ownership.ts";
import type { Context, Plugin, ServeOptions } from "./plugin.ts";
import { Registration } from "./registration.ts";
import { type Catalog, createService, type Hooks } from "./service.ts";
import { followSource, SourcedDevices } from "./source.ts";

/**
 * Offers one resource to the kubelet over the given transport until `options.signal` aborts. It
 * waits for a kubelet that is absent, and registers again after any restart or dropped stream.
 *
 * @throws If the resource name, the plugin directory or the first device list can never work.
 */
export function serve<D extends Device>(
  plugin: Plugin<D>,
  options: ServeOptions & { readonly transport: Transport },
): Promise<void> {
  const devices = new SourcedDevices<D>(options.clock ?? systemClock);
  const feed = (context: Context) => followSource(plugin, devices, context);
  return serveCatalog(plugin, devices, { ...options, feed }).finally(() => devices.list.close());
}

/** Like {@linkcode serve}, for a caller that keeps the catalog itself, or has `feed` keep it. */
export async function serveCatalog<D extends Device>(
  plugin: Hooks<D>,
  catalog: Catalog<D>,
  options: ServeOptions & {
    readonly transport: Transport;
    readonly feed?: (context: Context) => Promise<void>;
  },
): Promise<void> {
  const problem = resourceNameProblem(plugin.resource);
  if (problem) throw new TypeError(`Cannot serve ${quote(plugin.resource)}: ${problem}`);
  const stop = new AbortController();
  const context: Context = {
    resource: plugin.resource,
    signal: stop.signal,
    transport: options.transport,
    pluginDirectory: options.pluginDirectory ?? DEFAULT_PLUGIN_DIRECTORY,
    logger: options.logger ?? silentLogger,
    hookTimeoutMs: options.hookTimeoutMs ?? 10_000,
    onStatus: options.onStatus ?? (() => {}),
    onCall: options.onCall ?? (() => {}),
    clock: options.clock ?? systemClock,
  };
  checkPluginDirectory(context.pluginDirectory);

  const register = async (): Promise<void> => {
    // A kubelet that starts fails pods whose devices are missing from the first list.
    await catalog.list.encoded.ready(stop.signal);
    await new Registration(createService(plugin, catalog, context), context).run();
  };
  const detach = onAbort(options.signal, () => stop.abort());
  const tasks = [options.feed?.(context), register()];
  try {
    await Promise.all(tasks);
  } catch (error) {
    if (!stop.signal.aborted) throw error;
  } finally {
    detach();
    stop.abort();
    await Promise.allSettled(tasks);
  }
}
