/**
 * Find a host's devices as a stream of lists, which `serve` takes as its `devices`.
 *
 * It is the daemon's own scan, without the daemon's record of which pod has which device. So it
 * suits hardware whose paths are fixed, and programs that only watch the host. For anything else
 * use `run` from `nodeplug/daemon`, since under `serve`:
 *
 * - After a replug or a reboot, a pod restarts with its old paths, which may be another device's.
 * - A device that moves to another port or resource can be given to a second pod.
 * - Two resources that match one device file both offer it.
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
 * each change.
 *
 * - Nothing is read or watched before the first read, and a slow reader gets only the newest list.
 * - A list is given only if it differs from the last. It is in order of ID.
 * - A device that goes stays listed for an hour, with `healthy: false` and a `reason`, so that its
 *   pod's status shows the loss. Past 1,000 such devices, the oldest leave.
 * - If the first scan fails, the stream fails. If a later one does, the devices are unhealthy until
 *   a scan succeeds.
 * - Cancelling the stream ends every watch and timer.
 *
 * @throws {TypeError} If the resource can never work, or has a key that only the daemon can honour:
 * `cdi`, `owner`, `mode`, `onNodes`, `sharing`, `follow`, `udev`, `dra` or `evictAfter`.
 */
export function watchDevices(
  resource: ResourceConfig,
  options: WatchOptions = {},
): ReadableStream<DiscoveredDevice[]> {
  return over.watchDevices(resource, { ...options, fs: options.fs ?? createNodeFileSystem() });
}

/**
 * Like {@linkcode watchDevices}, for a function of your own. `scan` is run again when anything that
 * it read through `host` changes. It must be synchronous and return plain data, since each list is
 * copied, and compared with the last.
 *
 * If its first run throws, the stream fails. If a later one does, the devices are unhealthy, and it
 * is tried again every `pollMs`.
 */
export function watchHost<D extends Device>(
  scan: (host: HostView) => readonly D[],
  options: WatchOptions = {},
): ReadableStream<D[]> {
  return over.watchHost(scan, { ...options, fs: options.fs ?? createNodeFileSystem() });
}
