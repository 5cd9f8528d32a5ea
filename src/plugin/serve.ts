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
  // The registration and the source each know a part of the status.
  let status: Status = { state: "blocked" }, trouble: string | undefined;
  const feed = (context: Context) =>
    followSource(plugin, devices, {
      ...context,
      onTrouble(reason) {
        // Once a first list has come, the registration has the next word.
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
  return serveCatalog(guardedHooks(plugin), devices, { ...options, onStatus, feed })
    .finally(() => devices.list.close());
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
  const { logger = silentLogger, hookTimeoutMs = 10_000 } = options;
  if (!(hookTimeoutMs > 0)) {
    throw new RangeError(`Cannot serve ${quote(plugin.resource)}: hookTimeoutMs must be above 0`);
  }
  // A fault in a probe or a metric is no reason to fail a pod.
  const harmless = <A extends unknown[]>(name: string, callback?: (...args: A) => unknown) => {
    const report = (error: unknown): void =>
      logger.error(`${name} threw`, { resource: plugin.resource, reason: messageOf(error) });
    return (...args: A): void => {
      try {
        const result = callback?.(...args);
        if (result instanceof Promise) result.catch(report);
      } catch (error) {
        report(error);
      }
    };
  };
  const stop = new AbortController();
  const context: Context = {
    resource: plugin.resource,
    signal: stop.signal,
    transport: options.transport,
    pluginDirectory: options.pluginDirectory ?? DEFAULT_PLUGIN_DIRECTORY,
    logger,
    hookTimeoutMs,
    onStatus: harmless("onStatus", options.onStatus),
    onCall: harmless("onCall", options.onCall),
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
