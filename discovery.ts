/**
 * Find a host's devices as a stream of lists, which `serve` takes as its `devices`. It is the daemon's
 * own scan, without the daemon's links and ledger: a pod's nodes stay the paths that it was given.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { watchDevices } from "nodeplug/discovery";
 * import { MemoryHost } from "nodeplug/testing";
 *
 * const fs = new MemoryHost();
 * fs.plug("/dev/ttyUSB0");
 * const lists = watchDevices({ path: "/dev/ttyUSB*" }, { fs }).getReader();
 * assert.equal((await lists.read()).value?.[0]?.healthy, true);
 *
 * fs.unplug("/dev/ttyUSB0");
 * assert.equal((await lists.read()).value?.[0]?.healthy, false);
 * await lists.cancel();
 * ```
 *
 * @module
 */
import { createNodeFileSystem } from "./src/adapters/node/file_system.ts";
import type { Device } from "./src/core/device.ts";
import type {
  DiscoveredDevice,
  HostView,
  ResourceConfig,
  WatchOptions,
} from "./src/discovery/types.ts";
import * as over from "./src/discovery/watch.ts";

export type { Clock } from "./src/core/clock.ts";
export type { Device, DeviceNode, Grant, GrantValue, Mount } from "./src/core/device.ts";
export type { Entry, FileReader, FileSystem, NodeEntry } from "./src/core/file_system.ts";
export type { LogFields, Logger } from "./src/core/logger.ts";
export type { DirectoryListener } from "./src/core/transport.ts";
export type {
  DeviceSelector,
  DiscoveredDevice,
  DiscoveryMiss,
  HostView,
  PathEntry,
  ResourceConfig,
  WatchOptions,
} from "./src/discovery/types.ts";
export { createNodeFileSystem };

/**
 * The devices of one resource, written as in the daemon's config: first as they are, and then after
 * each change. A device that goes stays listed as unhealthy for an hour.
 *
 * @throws {TypeError} If the resource can never work.
 */
export function watchDevices(
  resource: ResourceConfig,
  options: WatchOptions = {},
): ReadableStream<DiscoveredDevice[]> {
  return over.watchDevices(resource, { ...options, fs: options.fs ?? createNodeFileSystem() });
}

/**
 * Like {@linkcode watchDevices}, for a function of your own. It is run again when anything that it
 * read through `host` changes, and must return plain data. If its first run throws, the stream fails.
 * If a later one does, the devices are unhealthy until one succeeds.
 */
export function watchHost<D extends Device>(
  scan: (host: HostView) => readonly D[],
  options: WatchOptions = {},
): ReadableStream<D[]> {
  return over.watchHost(scan, { ...options, fs: options.fs ?? createNodeFileSystem() });
}
