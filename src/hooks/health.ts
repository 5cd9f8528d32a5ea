// Runs the `health` hook on each piece of hardware that a resource has: when it is found, and then
// at an interval. Hardware is not offered before its first answer. One device's checks never
// overlap.

import type { Clock } from "../core/clock.ts";
import { Timers } from "../core/timers.ts";
import { difference } from "../core/values.ts";
import { withinLimits } from "../decide/limits.ts";
import { type Match, matchesOf, overlapsOf } from "../decide/overlaps.ts";
import type { SlowReads } from "../host/slow_reads.ts";
import { type Condition, plugOf } from "../model/condition.ts";
import type { Hardware } from "../model/hardware.ts";
import type { Scanned } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { type Calls, reasonOf } from "./calls.ts";

const EVERY_MS = 10_000;
const UNCHECKED: Condition = {
  reason: "its health is being checked",
  withholds: true,
  isPassing: true,
};

/** A piece of hardware that is checked, from its plug to its unplug. */
interface Subject {
  spec: ResourceSpec;
  hardware: Hardware;
  /** Set until the check that is under way has answered or passed its deadline. */
  answering: Promise<void> | undefined;
  /** Whether the hook is running, which it may go on doing past its deadline. */
  isRunning: boolean;
}

/** The checks of one resource. Both maps go by `plugOf` the hardware, which is new at each plug. */
interface ResourceHealth {
  readonly subjects: Map<string, Subject>;
  /** What is wrong with each subject that is not known to be healthy. */
  readonly conditions: Map<string, Condition>;
  /**
   * The scan's matches that the subjects were last taken from, so that an update looks only at what
   * differs.
   */
  matches: readonly Match[];
}

/** Options for {@linkcode HealthChecks}. */
interface HealthChecksOptions {
  readonly calls: Calls;
  readonly clock: Clock;
  /**
   * The host's slow reads, which the daemon waits for briefly before it offers new hardware. A
   * first check joins them, so that a device with a quick check is never listed as unhealthy.
   */
  readonly reads: SlowReads;
  readonly signal: AbortSignal;
  /**
   * Whether some hardware is waiting for its release or is having it, and so is not to be
   * disturbed.
   */
  readonly isResting: (spec: ResourceSpec, hardware: Hardware) => boolean;
  readonly onChange: (resource: string) => void;
  readonly onFailure: (resource: string) => void;
}

/**
 * The health of all the hardware that has the hook. A standby checks too, so that it can take over
 * at once.
 */
export class HealthChecks {
  readonly #options: HealthChecksOptions;
  readonly #timers: Timers;
  readonly #byResource = new Map<string, ResourceHealth>();
  /**
   * What stops each check that is running. Thousands of listeners on one signal would take seconds
   * to add.
   */
  readonly #stops = new Set<AbortController>();
  #scanned: readonly Scanned[] = [];

  constructor(options: HealthChecksOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
  }

  /** The conditions of a resource's hardware, by `plugOf` it. */
  conditionsOf(resource: string): ReadonlyMap<string, Condition> | undefined {
    return this.#byResource.get(resource)?.conditions;
  }

  /** Takes the latest scans, and begins to check the hardware that is new in them. */
  update(scanned: readonly Scanned[]): void {
    if (scanned === this.#scanned) return;
    this.#scanned = scanned;
    const resources = withinLimits(scanned);
    const checked = resources.filter(({ spec }) => this.#options.calls.codeOf(spec).health);
    for (const name of this.#byResource.keys()) {
      if (checked.some(({ spec }) => spec.name === name)) continue;
      this.#byResource.delete(name);
      this.#timers.clear(name);
    }
    for (const resource of checked) {
      const { spec } = resource;
      const health = this.#byResource.get(spec.name) ?? this.#open(spec);
      const losers = overlapsOf(resources).losers.get(spec.name);
      const { offerable } = matchesOf(resource);
      // Hardware that several resources match belongs to the first of them, and only that one
      // checks it.
      this.#track(
        health,
        spec,
        losers ? offerable.filter((match) => !losers.has(match)) : offerable,
      );
    }
  }

  /** Resolves once no check of some hardware is waiting for its answer. */
  async quiet(resource: string, hardware: Hardware): Promise<void> {
    await this.#byResource.get(resource)?.subjects.get(plugOf(hardware))?.answering;
  }

  /** Checks some hardware now, and resolves once there is an answer. */
  async check(resource: string, hardware: Hardware): Promise<void> {
    const health = this.#byResource.get(resource);
    const subject = health?.subjects.get(plugOf(hardware));
    if (health && subject) await this.#check(health, subject);
  }

  close(): void {
    this.#timers.close();
    for (const stop of this.#stops) stop.abort(this.#options.signal.reason);
  }

  #open(spec: ResourceSpec): ResourceHealth {
    const { calls, isResting } = this.#options;
    const health: ResourceHealth = { subjects: new Map(), conditions: new Map(), matches: [] };
    const round = (): void => {
      this.#timers.set(spec.name, calls.codeOf(spec).healthEveryMs ?? EVERY_MS, round);
      for (const subject of health.subjects.values()) {
        if (!isResting(subject.spec, subject.hardware)) void this.#check(health, subject);
      }
    };
    this.#byResource.set(spec.name, health);
    round();
    return health;
  }

  #track(health: ResourceHealth, spec: ResourceSpec, matches: readonly Match[]): void {
    if (matches === health.matches) return;
    const { reads, isResting, onChange } = this.#options;
    const { subjects, conditions } = health;
    const { added, removed } = difference(health.matches, matches);
    const gone = new Set(removed.map(({ hardware }) => plugOf(hardware)));
    health.matches = matches;
    for (const { hardware } of added) {
      const plug = plugOf(hardware);
      gone.delete(plug);
      const known = subjects.get(plug);
      if (known) {
        Object.assign(known, { spec, hardware });
        continue;
      }
      const subject = { spec, hardware, answering: undefined, isRunning: false };
      subjects.set(plug, subject);
      // Hardware that awaits its release is checked when that has ended.
      if (isResting(spec, hardware)) continue;
      conditions.set(plug, UNCHECKED);
      onChange(spec.name);
      const answer = this.#check(health, subject);
      reads.start(`health ${spec.name} ${plug}`, { run: async () => await answer, publish() {} });
    }
    for (const plug of gone) {
      subjects.delete(plug);
      if (conditions.delete(plug)) onChange(spec.name);
    }
  }

  #check(health: ResourceHealth, subject: Subject): Promise<void> | undefined {
    if (subject.isRunning) return subject.answering;
    const { calls, signal, onChange, onFailure } = this.#options;
    if (signal.aborted) return undefined;
    const { spec, hardware } = subject, stop = new AbortController();
    this.#stops.add(stop);
    const { result, ended } = calls.start(
      spec,
      { hook: "health", signal: stop.signal },
      (code, signal) => code.health?.(calls.deviceOf(spec, hardware), signal),
    );
    const take = (reason: string | undefined): void => {
      const plug = plugOf(hardware);
      subject.answering = undefined;
      this.#stops.delete(stop);
      const isNews = health.conditions.get(plug)?.reason !== reason;
      if (!isNews || signal.aborted || health.subjects.get(plug) !== subject) return;
      if (reason === undefined) health.conditions.delete(plug);
      else health.conditions.set(plug, { reason, withholds: true, isPassing: false });
      onChange(spec.name);
    };
    subject.isRunning = true;
    subject.answering = result.then((said) => take(verdictIn(said)), (error) => {
      onFailure(spec.name);
      take(`its health check failed: ${reasonOf(error)}`);
    });
    void Promise.all([ended, subject.answering]).then(() => subject.isRunning = false);
    return subject.answering;
  }
}

/**
 * In plain JavaScript, `false` or `true` may be meant either way, so neither passes for healthy.
 */
function verdictIn(said: unknown): string | undefined {
  if (said === undefined || said === null || said === "") return undefined;
  if (typeof said === "string") return reasonOf(said);
  return `its health hook returned a ${typeof said}; it must return a reason, or nothing if all is well`;
}
