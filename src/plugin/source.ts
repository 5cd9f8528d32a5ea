// Reads an author's source of devices, in any of its forms, and checks each list before it goes
// further. A source that fails turns its devices unhealthy, and never takes them off the list.

import type { Device } from "../core/device.ts";
import { messageOf, quote } from "../core/errors.ts";
import { deviceListProblem } from "../core/names.ts";
import { abortable, backoff, delay, withDeadline } from "../core/waiting.ts";
import type { Context, DeviceSource, Plugin } from "./plugin.ts";
import type { SourcedDevices } from "./sourced_devices.ts";

const LONGEST_PAUSE_MS = 30_000;
/**
 * How long a source has to clean up. A generator that ignores its signal may never reach its
 * `finally`.
 */
const CLEAN_UP_MS = 2000;

class FirstListError extends RangeError {}

/** What {@linkcode followSource} needs. */
interface SourceContext extends Pick<Context, "resource" | "signal" | "logger" | "clock"> {
  /** Is told what is wrong with the source, and undefined once nothing is. */
  readonly onTrouble: (reason: string | undefined) => void;
}

/** What {@linkcode followSource} feeds. */
export type SourceList<D extends Device> = Pick<
  SourcedDevices<D>,
  "listed" | "check" | "replace" | "fail"
>;

/**
 * Feeds `list` from the plugin's source, until that ends or the signal aborts. A source that is a
 * function is called again whenever it throws.
 *
 * @throws If the first list is refused, or a source that cannot be called again fails before it.
 */
export async function followSource<D extends Device>(
  plugin: Pick<Plugin<D>, "devices">,
  list: SourceList<D>,
  { resource, signal, logger, clock, onTrouble }: SourceContext,
): Promise<void> {
  const cannot = `Cannot list the devices of ${quote(resource)}`;
  let refused: string | undefined;
  const accept = (devices: readonly D[]): void => {
    const isFirst = !list.listed, invalid = deviceListProblem(devices);
    const problem = invalid ?? list.check(devices);
    // With nothing served yet, the author is better off hearing of it at once.
    if (problem && isFirst) throw new FirstListError(`${cannot}: ${problem}`);
    if (invalid) list.fail();
    else list.replace(devices);
    if (problem && problem !== refused) {
      logger.error(invalid ? "Refused a device list" : "Refused a device", {
        resource,
        reason: problem,
      });
    }
    onTrouble((refused = problem) && `a device list was refused: ${problem}`);
  };

  for (let failures = 0;; failures++) {
    const started = clock.now();
    try {
      const source = typeof plugin.devices === "function" ? plugin.devices(signal) : plugin.devices;
      await drain(source, accept, signal);
      if (!list.listed) accept([]);
      return;
    } catch (cause) {
      if (signal.aborted || cause instanceof FirstListError) throw cause;
      const reason = messageOf(cause), isFinal = typeof plugin.devices !== "function";
      if (isFinal && !list.listed) throw new Error(`${cannot}: ${reason}`, { cause });
      logger.error("The device source failed", { resource, reason });
      list.fail();
      onTrouble(`the device source failed: ${reason}`);
      if (isFinal) return;
    }
    if (clock.now() - started > LONGEST_PAUSE_MS) failures = 0;
    await delay(backoff(failures, 100, LONGEST_PAUSE_MS), signal, clock);
  }
}

async function drain<D extends Device>(
  source: DeviceSource<D> | Promise<DeviceSource<D>>,
  accept: (devices: readonly D[]) => void,
  signal: AbortSignal,
): Promise<void> {
  const opened = Promise.resolve(source).then(iterate);
  try {
    const lists = await abortable(opened, signal);
    while (true) {
      const { done, value } = await abortable(lists.next(), signal);
      if (done) return;
      accept(value);
    }
  } finally {
    const deadline = { what: "The source", ms: CLEAN_UP_MS };
    await withDeadline(async () => (await opened).return?.(), deadline).catch(() => {});
  }
}

function iterate<D extends Device>(
  source: DeviceSource<D>,
): AsyncIterator<readonly D[], unknown> | Iterator<readonly D[], unknown> {
  if (Array.isArray(source)) return [source].values();
  if (!("getReader" in source)) return (source as AsyncIterable<D[]>)[Symbol.asyncIterator]();
  // A stream's own iterator cannot cancel it while a read is pending.
  const reader = source.getReader();
  return {
    next: () => reader.read() as Promise<IteratorResult<readonly D[]>>,
    return: async () => ({ done: true, value: await reader.cancel() }),
  };
}
