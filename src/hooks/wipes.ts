// Runs the `release` hook when it is told that a release is due, and tries again when the hook
// fails. A *wipe* is all the tries to release one piece of hardware.

import { Timers } from "../core/timers.ts";
import { backoff, onAbort } from "../core/waiting.ts";
import type { Condition } from "../model/condition.ts";
import type { Hardware } from "../model/hardware.ts";
import { shareId } from "../model/ids.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { type Calls, reasonOf } from "./calls.ts";
import type { HealthChecks } from "./health.ts";
import { type LockPlace, withReleaseLock } from "./release_lock.ts";

const RETRY = { firstMs: 5000, longestMs: 300_000 } as const;
/**
 * Hardware stays on offer during its release. The scheduler may have just sent a pod to this node
 * for it, and the kubelet would fail that pod for good if the device were unhealthy.
 */
const RUNNING: Condition = { reason: "it is being released", withholds: false, isPassing: true };

/** The tries to release one piece of hardware. */
interface Wipe {
  readonly resource: string;
  failures: number;
  condition: Condition;
  /** Set while a try is under way, which a hook can make last past its deadline. */
  running: { readonly stop: AbortController; readonly ended: Promise<void> } | undefined;
}

/** One release that is due. */
interface Due {
  /** What tells it from every other, through any replug. */
  readonly key: string;
  readonly spec: ResourceSpec;
  /** The hardware as it is now. A wipe may restart it, and it is then away for a while. */
  readonly hardware: () => Hardware | undefined;
  /**
   * Whether it is still owed. Another instance may have done it while this one waited for the lock.
   */
  readonly isOwed: () => boolean;
  readonly onReleased: () => void;
}

/** Options for {@linkcode Wipes}. */
interface WipesOptions extends LockPlace {
  readonly calls: Calls;
  readonly health: HealthChecks;
  readonly signal: AbortSignal;
  /** Is told when a condition has changed, or a try is due again. */
  readonly onChange: () => void;
  readonly onFailure: (resource: string) => void;
}

/** The releases that have begun and have not succeeded. Two tries of one never overlap. */
export class Wipes {
  readonly #options: WipesOptions;
  readonly #wipes = new Map<string, Wipe>();
  readonly #retries: Timers;

  constructor(options: WipesOptions) {
    this.#options = options;
    this.#retries = new Timers(options.clock);
  }

  /** How a release stands, if it has begun. */
  conditionOf(key: string): Condition | undefined {
    return this.#wipes.get(key)?.condition;
  }

  isRunning(key: string): boolean {
    return this.#wipes.get(key)?.running !== undefined;
  }

  /** Begins a try, unless one is under way or the last has only just failed. */
  start(due: Due): void {
    const { key, spec } = due;
    if (this.isRunning(key) || this.#retries.has(key) || this.#options.signal.aborted) return;
    const wipe = this.#wipes.get(key) ??
      { resource: spec.name, failures: 0, condition: RUNNING, running: undefined };
    const stop = new AbortController();
    const detach = onAbort(this.#options.signal, () => stop.abort(this.#options.signal.reason));
    const work = (): Promise<void> => this.#try(due, wipe, stop.signal);
    const ended = withReleaseLock(this.#options, { key, signal: stop.signal }, work).then(() => {
      detach();
      wipe.running = undefined;
      this.#options.onChange();
    });
    wipe.running = { stop, ended };
    this.#wipes.set(key, wipe);
  }

  /**
   * Calls off and forgets the releases for which `why` gives a reason, as when another instance has
   * taken over.
   */
  callOff(why: (key: string, resource: string) => string | undefined): void {
    for (const [key, { resource, running }] of this.#wipes) {
      const reason = why(key, resource);
      if (reason === undefined) continue;
      if (running) running.stop.abort(new Error(reason));
      else this.#wipes.delete(key);
      this.#retries.clear(key);
    }
  }

  /** Resolves once every hook that is running has ended. */
  async close(): Promise<void> {
    this.#retries.close();
    await Promise.all([...this.#wipes.values()].map(({ running }) => running?.ended));
  }

  async #try(due: Due, wipe: Wipe, signal: AbortSignal): Promise<void> {
    const { calls, health, clock, logger, onChange, onFailure } = this.#options;
    const { key, spec } = due;
    if (!due.isOwed()) return;
    const found = due.hardware();
    if (found) await health.quiet(spec.name, found);
    const hardware = due.hardware();
    if (hardware === undefined || signal.aborted) return;

    const about = { resource: spec.name, id: shareId(spec, hardware) };
    const startedAt = clock.now();
    const { result, ended } = calls.start(
      spec,
      { hook: "release", signal },
      (code, signal) => code.release?.(calls.deviceOf(spec, hardware), signal),
    );
    try {
      await result;
      logger.info("Released a device", { ...about, ms: Math.round(clock.now() - startedAt) });
      // Its health is checked before the release counts as done, since the last pod may have broken
      // the device and the next one may be waiting already.
      const now = due.hardware();
      if (now) await health.check(spec.name, now);
      signal.throwIfAborted();
      due.onReleased();
    } catch (error) {
      if (signal.aborted) return await ended;
      const reason = reasonOf(error);
      logger.error("Cannot release a device", { ...about, reason });
      onFailure(spec.name);
      wipe.condition = {
        reason: `its release failed: ${reason}`,
        withholds: true,
        isPassing: false,
      };
      this.#retries.set(key, backoff(wipe.failures++, RETRY.firstMs, RETRY.longestMs), onChange);
      onChange();
      await ended;
    }
  }
}
