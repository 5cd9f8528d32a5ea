// Reads the source of each resource whose devices the program lists itself. Each list is put in the
// daemon's view of the host, where scans find it as they find /dev and /sys.

import type { Clock } from "../core/clock.ts";
import type { Device } from "../core/device.ts";
import { messageOf, quote } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import type { Host } from "../host/host.ts";
import type { Condition } from "../model/condition.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { followSource, type SourceList } from "../plugin/source.ts";
import { whyUndeliverable } from "../plugin/sourced_devices.ts";
import { type Calls, reasonOf } from "./calls.ts";

/** Options for {@linkcode OwnDevices}. */
interface OwnDevicesOptions {
  readonly calls: Calls;
  readonly host: Host;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly signal: AbortSignal;
  /** Is told when the conditions of some devices may have changed. */
  readonly onChange: () => void;
}

/** What is known of one source. */
interface Feed {
  /** Why each device is unhealthy, by its ID. */
  reasons: ReadonlyMap<string, string>;
  isListed: boolean;
  /** What is wrong with the source as a whole. */
  trouble: string | undefined;
  done?: Promise<void>;
}

/**
 * The program's sources. An async iterable can be read only once, so each source is read until the
 * daemon stops, even if a reload of the config drops its resource for a while.
 */
export class OwnDevices {
  readonly #options: OwnDevicesOptions;
  readonly #feeds = new Map<string, Feed>();

  constructor(options: OwnDevicesOptions) {
    this.#options = options;
  }

  /** Begins to read a resource's source, if it has one. */
  open(spec: ResourceSpec): void {
    const { source } = spec;
    if (source.kind !== "devices" || this.#feeds.has(source.list)) return;
    const feed: Feed = { reasons: new Map(), isListed: false, trouble: undefined };
    this.#feeds.set(source.list, feed);
    // A kubelet that starts fails the pods whose devices are missing from the first list. So the
    // source's first answer is made one of the slow reads, which the daemon waits for briefly
    // before it registers.
    const firstAnswer = new Promise<void>((resolve) =>
      feed.done = this.#follow(spec, feed, resolve)
    );
    this.#options.host.usb.reads.start(`devices ${source.list}`, {
      run: () => firstAnswer,
      publish() {},
    });
  }

  /** What the source says is wrong with one of a resource's devices. */
  conditionOf({ source }: ResourceSpec, id: string): Condition | undefined {
    const reason = source.kind === "devices"
      ? this.#feeds.get(source.list)?.reasons.get(id)
      : undefined;
    return reason === undefined ? undefined : { reason, withholds: true, isPassing: false };
  }

  /** Why a resource has no list yet, if it has none. */
  whyUnlisted({ source }: ResourceSpec): string | undefined {
    const feed = source.kind === "devices" ? this.#feeds.get(source.list) : undefined;
    return !feed || feed.isListed ? undefined : feed.trouble ?? "its source has given no list yet";
  }

  /** Resolves once each source has cleaned up, or has had its time to. */
  async close(): Promise<void> {
    await Promise.all([...this.#feeds.values()].map(({ done }) => done));
  }

  async #follow(spec: ResourceSpec, feed: Feed, onAnswer: () => void): Promise<void> {
    const { calls, host, clock, logger, signal, onChange } = this.#options;
    const key = spec.source.kind === "devices" ? spec.source.list : "";
    const list: SourceList<Device> = {
      get listed() {
        return feed.isListed;
      },
      // One device that cannot be delivered is unhealthy, and the others are served.
      check: () => undefined,
      replace(devices) {
        const problems = new Map(devices.map((device) => [device.id, whyUndeliverable(device)]));
        feed.reasons = new Map(devices.flatMap((device) => {
          const reason = problems.get(device.id) ?? whyUnhealthy(device);
          return reason === undefined ? [] : [[device.id, reasonOf(reason)] as const];
        }));
        feed.isListed = true;
        host.listed.set(key, devices.map((one) => problems.get(one.id) ? { id: one.id } : one));
      },
      fail() {},
    };
    const onTrouble = (trouble: string | undefined): void => {
      feed.trouble = trouble && reasonOf(trouble);
      const ids = trouble === undefined ? [] : [...host.listed.get(key)?.keys() ?? []];
      if (ids.length > 0) feed.reasons = new Map(ids.map((id) => [id, feed.trouble ?? ""]));
      onChange();
      onAnswer();
    };
    const { devices = [] } = calls.codeOf(spec);
    try {
      await followSource({ devices }, list, {
        resource: spec.name,
        signal,
        logger,
        clock,
        onTrouble,
      });
    } catch (error) {
      if (signal.aborted) return;
      logger.error(`Cannot serve ${quote(spec.name)}`, { reason: messageOf(error) });
      onTrouble(messageOf(error));
    }
  }
}

function whyUnhealthy({ healthy = true, reason }: Device): string | undefined {
  return healthy ? undefined : reason ?? "its source says that it is unhealthy";
}
