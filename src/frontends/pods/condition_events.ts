// Tells pods, with an Event, what a program's hooks have found wrong with their devices. A pod that
// has started is left alone, so without this its owner would never hear that its board has
// overheated.

import { deviceId } from "../../core/ids.ts";
import { Timers } from "../../core/timers.ts";
import { onAbort } from "../../core/waiting.ts";
import { Pace } from "../../kube/api_backoff.ts";
import type { Binding } from "../../model/binding.ts";
import type { Snapshot } from "../../model/snapshot.ts";
import type { Events, EventsOptions } from "./events.ts";
import { findPods } from "./pod_finder.ts";

/**
 * How often one grant's pods are told. A reason may change at every check, as one with a
 * temperature in it does.
 */
const LIMIT = { burst: 4, everyMs: 300_000 } as const;
/** A pod that has only just been admitted is not in the kubelet's list yet. */
const DELAY_MS = 2000;
/** How soon to try again if a pod could not be told. */
const RETRY_MS = 30_000;

/** One grant whose hardware has a trouble, or has had one. */
interface Trouble {
  held: Binding;
  reason: string | undefined;
  /** The reason that each pod was last told, by its UID. */
  told: Map<string, string>;
  readonly pace: Pace;
}

/** Puts an Event on each holder of hardware whose health check or release has failed. */
export class ConditionEvents {
  readonly #events: Events;
  readonly #options: EventsOptions;
  readonly #timers: Timers;
  readonly #troubles = new Map<string, Trouble>();

  constructor(events: Events, options: EventsOptions) {
    this.#events = events;
    this.#options = options;
    this.#timers = new Timers(options.clock);
    onAbort(options.signal, () => this.#timers.close());
  }

  update({ bindings, resources }: Snapshot): void {
    const hooked = bindings.filter(({ spec }) => spec.hooks);
    for (const key of this.#troubles.keys()) {
      if (hooked.some((held) => held.key === key)) continue;
      this.#troubles.delete(key);
      this.#timers.clear(key);
    }
    for (const held of hooked) {
      const { key, entry, spec } = held;
      const { condition } = resources.get(spec.name)?.offers.find(({ name }) =>
        name === entry.name
      ) ?? {};
      const reason = condition?.isPassing ? undefined : condition?.reason;
      const before = this.#troubles.get(key);
      const isNews = before
        ? before.reason !== reason || before.held !== held
        : reason !== undefined;
      if (!isNews) continue;
      const trouble = before ?? { held, reason, told: new Map(), pace: new Pace(LIMIT) };
      this.#troubles.set(key, Object.assign(trouble, { held, reason }));
      if (reason === undefined) trouble.told.clear();
      else this.#tellIn(key, trouble, DELAY_MS);
    }
  }

  #tellIn(key: string, trouble: Trouble, ms: number): void {
    if (this.#timers.has(key) || this.#troubles.get(key) !== trouble) return;
    const waitMs = Math.max(ms, trouble.pace.waitMs(this.#options.clock.now()));
    this.#timers.set(key, waitMs, () => {
      this.#tell(trouble).catch(() => this.#tellIn(key, trouble, RETRY_MS));
    });
  }

  async #tell(trouble: Trouble): Promise<void> {
    const { clock, owns, holdingOf } = this.#options;
    const { held, reason, told } = trouble;
    if (reason === undefined || !owns(held.spec.name)) return;
    const message = `The device ${
      deviceId(held.entry.name)
    } of ${held.spec.name} is unhealthy: ${reason}`;
    const pods = await findPods(holdingOf(held), this.#options);
    const untold = pods.filter(({ uid }) => told.get(uid) !== reason);
    if (untold.length > 0) trouble.pace.take(clock.now());
    for (const pod of untold) {
      await this.#events.post(pod, { type: "Warning", reason: "DeviceUnhealthy", message });
      told.set(pod.uid, reason);
    }
    trouble.told = new Map(pods.map(({ uid }) => [uid, reason]));
  }
}
