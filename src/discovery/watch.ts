// Turns a scan of the host into a ReadableStream of lists. The stream is pulled: the host is
// scanned only when a reader is waiting, so a slow reader builds up no queue.

import { Changes } from "../core/changes.ts";
import { type Clock, systemClock } from "../core/clock.ts";
import type { Device } from "../core/device.ts";
import { attempt, messageOf } from "../core/errors.ts";
import type { FileReader } from "../core/file_system.ts";
import { copyOf, equal } from "../core/values.ts";
import { onAbort } from "../core/waiting.ts";
import { Host } from "../host/host.ts";
import { Timers } from "../core/timers.ts";
import { PATIENCE_MS } from "../inventory/passes.ts";
import type { Miss } from "../model/hardware.ts";
import { LostDevices } from "./lost.ts";
import { specOf } from "./resource.ts";
import type { DiscoveredDevice, HostView, ResourceConfig, WatchOptions } from "./types.ts";
import { Scans } from "./view.ts";

const POLL_MS = 1000;

type Options = WatchOptions & { readonly fs: FileReader };

/** An author's function from the host to its devices. */
type Scan<D> = (host: HostView) => readonly D[];

/** The lists of one resource's devices. It throws at once if the resource can never work. */
export function watchDevices(
  resource: ResourceConfig,
  options: Options,
): ReadableStream<DiscoveredDevice[]> {
  specOf(resource);
  const copy = structuredClone(resource);
  return streamOf((host) => host.devices(copy), options);
}

/** The lists that `scan` gives. Nothing is read or watched until the stream is. */
export function watchHost<D extends Device>(scan: Scan<D>, options: Options): ReadableStream<D[]> {
  return streamOf((host) => {
    const devices = scan(host);
    // A scan may keep its objects, and change them in its next run.
    if (Array.isArray(devices)) return copyOf(devices);
    Promise.resolve(devices).catch(() => {}); // An async scan fails at its first late read.
    throw new TypeError("A scan must return an array of devices, and cannot be async");
  }, options);
}

/** @param scan Gives devices that nothing changes afterwards. */
function streamOf<D extends Device>(scan: Scan<D>, options: Options): ReadableStream<D[]> {
  const { root = "/", pollMs = POLL_MS, signal } = options;
  if (!root.startsWith("/")) throw new TypeError("Cannot watch the host: root is not absolute");
  if (!(pollMs > 0)) throw new RangeError("Cannot watch the host: pollMs must be above 0");
  const stop = new AbortController();
  let lists: Lists<D> | undefined, detach = (): void => {};
  const close = (reason: unknown): void => {
    stop.abort(reason);
    detach();
    lists?.close();
  };
  return new ReadableStream<D[]>({
    start(controller) {
      detach = onAbort(signal, () => {
        close(signal?.reason);
        controller.error(signal?.reason);
      });
    },
    async pull(controller) {
      try {
        lists ??= new Lists(scan, { ...options, root, pollMs });
        const list = await lists.next(stop.signal);
        stop.signal.throwIfAborted(); // A scan that was running may have made watches since.
        controller.enqueue(list);
      } catch (error) {
        close(error);
        throw error;
      }
    },
    cancel: close,
  }, { highWaterMark: 0 });
}

/** Scans when it is asked for a list, and only if something that the last scan read has changed. */
class Lists<D extends Device> {
  readonly #scan: Scan<D>;
  readonly #options: Options & { readonly pollMs: number };
  readonly #clock: Clock;
  readonly #changes = new Changes();
  readonly #timers: Timers;
  readonly #host: Host;
  readonly #scans: Scans;
  readonly #lost = new LostDevices<D>();
  #last: D[] | undefined;
  #told = new Set<string>();
  /** Why the last scan threw, if it did. */
  #failure: string | undefined;

  constructor(
    scan: Scan<D>,
    options: Options & { readonly root: string; readonly pollMs: number },
  ) {
    const { fs, root: hostRoot, clock = systemClock } = options,
      notify = () => this.#changes.notify();
    this.#scan = scan;
    this.#options = options;
    this.#clock = clock;
    this.#timers = new Timers(clock);
    this.#host = new Host({ fs, hostRoot, clock }, notify);
    this.#scans = new Scans(this.#host, notify);
  }

  /** The next list that differs from the last. It rejects only if the very first scan throws. */
  async next(signal: AbortSignal): Promise<D[]> {
    const scans = this.#scans, { reads } = this.#host.usb;
    while (true) {
      if (this.#last) {
        this.#setTimers();
        await this.#changes.until(() => scans.pending, signal);
      }
      let present = this.#runIfStale(signal);
      // A USB device's serial is read on another thread, and the scan leaves the device out until
      // the answer has come. So wait a little for those reads, rather than give a list that lacks
      // it.
      while (reads.busy) {
        await reads.finished(this.#last ? PATIENCE_MS.plug : PATIENCE_MS.config, signal);
        present = this.#runIfStale(signal) ?? present;
      }
      if (present === undefined) continue;
      this.#report();
      const failure = this.#failure && `the scan failed: ${this.#failure}`;
      const list = this.#lost.update(present, this.#clock.now(), failure);
      if (!equal(list, this.#last)) return copyOf(this.#last = list);
    }
  }

  close(): void {
    this.#timers.close();
    this.#host.close();
  }

  #runIfStale(signal: AbortSignal): readonly D[] | undefined {
    signal.throwIfAborted(); // Reading a closed host would watch it again.
    if (!this.#scans.isStale()) return undefined;
    try {
      const devices = this.#scans.run(this.#scan);
      this.#failure = undefined;
      return devices;
    } catch (error) {
      if (this.#last === undefined) throw error;
      this.#failure = messageOf(error) || String(error);
      return [];
    }
  }

  #setTimers(): void {
    const scans = this.#scans, timers = this.#timers, { pollMs } = this.#options;
    if (!timers.has("poll") && (this.#failure || scans.needsPolling)) {
      timers.set("poll", pollMs, () => this.#failure ? scans.wake() : scans.suspect());
    }
    const ms = this.#lost.nextExpiry - this.#clock.now();
    if (ms < Infinity) timers.set("lost", Math.max(1, ms), () => scans.wake());
  }

  #report(): void {
    const told = new Set<string>();
    const misses: readonly Miss[] = this.#failure
      ? [{ subject: "the scan", reason: `it failed: ${this.#failure}` }]
      : this.#scans.misses;
    for (const { subject, reason, minor } of misses) {
      const text = `${subject}: ${reason}`;
      if (minor || told.has(text)) continue;
      told.add(text);
      if (!this.#told.has(text)) attempt(() => this.#options.onMiss?.({ subject, reason }));
    }
    this.#told = told;
  }
}
