// Tells pods what has become of their devices, with Events that `kubectl describe pod` shows. For
// each grant it remembers what the pods were last told, and posts what has changed since. So a
// device that flaps while Events are held back costs one Event for where it ends up, and not one
// for each change.

import type { Clock } from "../../core/clock.ts";
import { deviceId } from "../../core/ids.ts";
import { Timers } from "../../core/timers.ts";
import { onAbort } from "../../core/waiting.ts";
import { Backoff, Pace } from "../../kube/api_backoff.ts";
import { ApiError, inNamespace } from "../../kube/api_client.ts";
import type { Binding } from "../../model/binding.ts";
import type { NodeNumbers } from "../../model/entry.ts";
import { differs, STALE } from "../../model/stale.ts";
import { findPods, type Holding, type HoldingPod, type PodFinderOptions } from "./pod_finder.ts";
import { ToldFile } from "./told_file.ts";

/** A change must last this long. A device that only re-enumerates is not worth an Event. */
const LASTING_MS = 2000;
/** A device that keeps coming and going is reported this often, after a first few times. */
const LIMIT = { burst: 4, everyMs: 300_000 } as const;
/** How soon to try again after the API server has failed. */
const PAUSES = { firstMs: 5000, longestMs: 30_000 } as const;

/** What an Event says. */
export interface Notice {
  readonly type: "Normal" | "Warning";
  readonly reason:
    | "DeviceAway"
    | "DeviceBack"
    | "DeviceStale"
    | "DeviceUnhealthy"
    | "DeviceEviction"
    | "DeviceEvictionSkipped";
  readonly message: string;
}

/** Options for {@linkcode Events}. */
export interface EventsOptions extends PodFinderOptions {
  readonly clock: Clock;
  readonly owns: (resource: string) => boolean;
  readonly holdingOf: (held: Binding) => Holding;
}

/** One grant, and what its pods have been told. */
interface Story {
  held: Binding;
  /** Undefined while only some of its pods have been told. */
  toldAway: boolean | undefined;
  /** What each pod was last told, by its UID. */
  last: Map<string, Notice["reason"]>;
  toldStale: readonly string[];
  /** The numbers that its claims' containers are taken to have. */
  numbers: NodeNumbers | undefined;
  readonly pace: Pace;
  readonly pauses: Backoff;
  readonly file: ToldFile;
  /**
   * Whether this instance owned the resource when it last looked. Only the owner writes the file.
   */
  isOwn: boolean;
}

/**
 * Puts an Event on each holder of a device that leaves or returns, and on one whose running
 * container is *stale*: it still has the device numbers from before a replug.
 */
export class Events {
  readonly #options: EventsOptions;
  readonly #timers: Timers;
  readonly #stories = new Map<string, Story>();
  /** Grants are told of one at a time, however many a hub takes with it. */
  #queue: Promise<unknown> = Promise.resolve();

  constructor(options: EventsOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
    onAbort(options.signal, () => this.#timers.close());
  }

  /** Takes a grant's new state. */
  update(key: string, held: Binding): void {
    if (held.entry.ended) {
      new ToldFile(held.entry, this.#options).remove();
      this.#stories.delete(key);
      return this.#timers.clear(key);
    }
    const story = this.#stories.get(key) ?? this.#begin(held);
    this.#stories.set(key, story);
    // After a reboot every container has started anew, so the numbers from before it are forgotten.
    const { claims, boot } = story.held.entry;
    if (!claims || boot !== held.entry.boot) story.numbers = undefined;
    story.numbers ??= held.entry.numbers;
    story.held = held;
    this.#noteOwner(story);
    if (this.#noticesOf(story).length === 0) this.#timers.clear(key);
    else if (!this.#timers.has(key)) this.#tellIn(key, story, LASTING_MS);
    this.#record(story);
  }

  /** Puts one Event on a pod. */
  async post({ namespace, name, uid }: HoldingPod, notice: Notice): Promise<void> {
    const { api, signal } = this.#options, now = new Date().toISOString().replace(/\.\d+/, "");
    const source = { component: "nodeplug", host: api.identity().node };
    const body = {
      apiVersion: "v1",
      kind: "Event",
      metadata: { generateName: "nodeplug-" },
      // Without the UID, kubectl describe hides it.
      involvedObject: { apiVersion: "v1", kind: "Pod", namespace, name, uid },
      ...notice,
      source,
      firstTimestamp: now,
      lastTimestamp: now,
      count: 1,
    };
    const path = `/api/v1${inNamespace(namespace, "events")}`;
    await api.call("create events", path, { signal, body, brief: true });
  }

  #begin(held: Binding): Story {
    const story: Story = {
      held,
      toldAway: false,
      toldStale: [],
      last: new Map(),
      numbers: undefined,
      pace: new Pace(LIMIT),
      pauses: new Backoff(PAUSES),
      file: new ToldFile(held.entry, this.#options),
      isOwn: this.#options.owns(held.entry.spec.name),
    };
    this.#recall(story);
    return story;
  }

  /** An instance that has just taken a resource over goes on from what the last one told. */
  #noteOwner(story: Story): void {
    const isOwn = this.#options.owns(story.held.entry.spec.name);
    if (isOwn && !story.isOwn) this.#recall(story);
    story.isOwn = isOwn;
  }

  #recall(story: Story): void {
    const { away, stale } = story.file.read();
    story.last = new Map(away.map((uid) => [uid, "DeviceAway"]));
    if (away.length > 0) story.toldAway = true;
    story.toldStale = [...new Set([...story.toldStale, ...stale])];
  }

  #record({ isOwn, file, last, toldStale }: Story): void {
    const away = [...last.keys()].filter((uid) => last.get(uid) === "DeviceAway");
    if (isOwn) file.write({ away, stale: toldStale });
  }

  #tellIn(key: string, story: Story, ms: number): void {
    const tell = async (): Promise<void> => {
      const isDone = await this.#tell(story).then(() => true, () => false);
      if (this.#stories.get(key) !== story) return;
      if (isDone) {
        story.pauses.reset();
        this.update(key, story.held);
      } else {
        this.#record(story);
        this.#tellIn(key, story, story.pauses.next());
      }
    };
    const waitMs = Math.max(ms, story.pace.waitMs(this.#options.clock.now()));
    this.#timers.set(key, waitMs, () => this.#queue = this.#queue.then(tell));
  }

  /** @throws If some pod could not be told. The others are told all the same, and only once. */
  async #tell(story: Story): Promise<void> {
    const { clock, owns } = this.#options, errors: unknown[] = [];
    this.#noteOwner(story);
    // Only an Event that is posted counts against the limit. Otherwise the retries during an outage
    // of the API server would silence the grant for hours afterwards.
    let isCounted = false;
    const count = (): void => {
      if (!isCounted) story.pace.take(clock.now());
      isCounted = true;
    };
    for (const { notice, to, told } of this.#noticesOf(story)) {
      const pods = owns(to.resource) ? await findPods(to, this.#options) : [];
      const { reason } = notice, failed = errors.length;
      if ("toldAway" in told) story.toldAway = undefined;
      for (const pod of pods.filter(({ uid }) => isNews(reason, story.last.get(uid)))) {
        try {
          await this.post(pod, notice);
          story.last.set(pod.uid, reason);
          count();
        } catch (error) {
          errors.push(error);
          if (!(error instanceof ApiError && error.status)) break;
        }
      }
      if (errors.length > failed) continue;
      const away = pods.filter(() => told.toldAway).map(({ uid }) => [uid, reason] as const);
      Object.assign(story, told, errors.length === 0 && { last: new Map(away) });
      count();
    }
    if (errors.length > 0) throw errors[0];
  }

  /** What its pods have yet to be told, and what they will then have been told. */
  #noticesOf(story: Story): { notice: Notice; to: Holding; told: Partial<Story> }[] {
    const { held, toldAway, toldStale } = story, { entry, away, hardware } = held;
    const device = `${deviceId(entry.name)} of ${entry.spec.name}`,
      to = this.#options.holdingOf(held);
    if (away) {
      const message = `The device ${device} is unplugged, or has been replaced`;
      const notice = { type: "Warning", reason: "DeviceAway", message } as const;
      return toldAway ? [] : [{ notice, to, told: { toldAway: true } }];
    }
    if (hardware === undefined) return [];
    const notices = [];
    if (toldAway !== false) {
      const notice = {
        type: "Normal",
        reason: "DeviceBack",
        message: `The device ${device} is back`,
      } as const;
      notices.push({ notice, to, told: { toldAway: false } });
    }
    const stale = entry.stale?.flatMap(({ ids }) => ids) ?? [];
    const fresh = stale.filter((id) => !toldStale.includes(id));
    story.toldStale = toldStale.filter((id) => stale.includes(id));
    // Nothing tells when a claim's container restarts, so it is told once, at the change.
    const isRenumbered = entry.claims && !entry.spec.follow &&
      differs(story.numbers ?? {}, entry.numbers ?? {});
    if (fresh.length > 0 || isRenumbered) {
      const message = `A container that holds ${device} ${STALE}`;
      const picks = fresh.length > 0 ? (id: string): boolean => fresh.includes(id) : undefined;
      notices.push({
        notice: { type: "Warning", reason: "DeviceStale", message } as const,
        to: { ...to, picks, claims: isRenumbered ? to.claims : [] },
        told: { toldStale: stale, numbers: entry.numbers },
      });
    }
    return notices;
  }
}

/** A pod that came after its device did is not told of the return. */
function isNews(reason: Notice["reason"], last: Notice["reason"] | undefined): boolean {
  return reason === "DeviceBack" ? last === "DeviceAway" : reason !== last;
}
