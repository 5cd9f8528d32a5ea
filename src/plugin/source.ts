import type { Clock } from "../core/clock.ts";
import type { Device } from "../core/device.ts";
import { messageOf, quote } from "../core/errors.ts";
import { deviceListProblem } from "../core/names.ts";
import { abortable, backoff, delay } from "../core/waiting.ts";
import { DeviceList } from "./device_list.ts";
import type { Context, DeviceSource, Plugin } from "./plugin.ts";
import type { Catalog } from "./service.ts";

const LONGEST_PAUSE_MS = 30_000;

class FirstListError extends RangeError {}

/** The devices that a plugin's source last gave. */
export class SourcedDevices<D extends Device> implements Catalog<D> {
  readonly list: DeviceList;
  #devices = new Map<string, D>();
  #failed = false;

  constructor(clock: Clock) {
    this.list = new DeviceList(clock, (id) => this.#devices.has(id));
  }

  get listed(): boolean {
    return this.list.encoded.value !== undefined;
  }

  get(id: string): D | undefined {
    return this.#devices.get(id);
  }

  isHealthy(device: D): boolean {
    return !this.#failed && device.healthy !== false;
  }

  replace(devices: readonly D[]): void {
    // Each message makes the kubelet rewrite its checkpoint, so a new order must be no change.
    const sorted = devices.toSorted((a, b) => a.id < b.id ? -1 : 1);
    this.#devices = new Map(sorted.map((device) => [device.id, device]));
    this.#failed = false;
    this.#publish();
  }

  /** Turns every device unhealthy until the next list. */
  fail(): void {
    this.#failed = true;
    if (this.listed) this.#publish();
  }

  #publish(): void {
    this.list.replace(Array.from(this.#devices, ([id, device]) => (
      { ids: [id], healthy: this.isHealthy(device), numa: device.numa ?? [] }
    )));
  }
}

/** Feeds `list` from the plugin's source, which is started again whenever it throws. */
export async function followSource<D extends Device>(
  plugin: Plugin<D>,
  list: SourcedDevices<D>,
  { resource, signal, logger, clock }: Context,
): Promise<void> {
  const accept = (devices: readonly D[]): void => {
    const problem = deviceListProblem(devices);
    if (problem === undefined) return list.replace(devices);
    // With nothing served yet, the author is better off hearing of it at once.
    if (!list.listed) {
      throw new FirstListError(`Cannot list the devices of ${quote(resource)}: ${problem}`);
    }
    logger.error("Refused a device list", { resource, reason: problem });
    list.fail();
  };

  for (let failures = 0;; failures++) {
    const started = clock.now();
    try {
      const source = typeof plugin.devices === "function" ? plugin.devices(signal) : plugin.devices;
      await drain(await abortable(source, signal), accept, signal);
      if (!list.listed) list.replace([]);
      return;
    } catch (error) {
      if (signal.aborted || error instanceof FirstListError) throw error;
      logger.error("The device source failed", { resource, reason: messageOf(error) });
      list.fail();
    }
    if (typeof plugin.devices !== "function") return list.listed ? undefined : accept([]);
    if (clock.now() - started > LONGEST_PAUSE_MS) failures = 0;
    await delay(backoff(failures, 100, LONGEST_PAUSE_MS), signal, clock);
  }
}

async function drain<D extends Device>(
  source: DeviceSource<D>,
  accept: (devices: readonly D[]) => void,
  signal: AbortSignal,
): Promise<void> {
  if (Array.isArray(source)) return accept(source);
  const lists = iterate(source as Exclude<DeviceSource<D>, readonly D[]>);
  try {
    while (true) {
      const { done, value } = await abortable(lists.next(), signal);
      if (done) return;
      accept(value);
    }
  } finally {
    // Not awaited: a generator that ignores its signal would never get to it.
    Promise.resolve(lists.return?.()).catch(() => {});
  }
}

function iterate<T>(source: AsyncIterable<T> | ReadableStream<T>): AsyncIterator<T, unknown> {
  if (!("getReader" in source)) return source[Symbol.asyncIterator]();
  // A stream's own iterator cannot cancel it while a read is pending.
  const reader = source.getReader();
  return {
    next: () => reader.read() as Promise<IteratorResult<T>>,
    return: async () => ({ done: true, value: await reader.cancel() }),
  };
}
