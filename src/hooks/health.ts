// Runs the `health` hook on each piece of hardware that a resource has: when it is found, and then at an
// interval. Hardware is not offered before its first answer. One device's checks never overlap.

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

/** One plug of one piece of hardware. */
interface Patient {
  spec: ResourceSpec;
  hardware: Hardware;
  /** Set until the check that is under way has answered or passed its deadline. */
  answering: Promise<void> | undefined;
  /** Whether the hook is running, which it may go on doing past its deadline. */
  isRunning: boolean;
}

/** The hardware of one resource. */
interface Ward {
  readonly patients: Map<string, Patient>;
  /** What is wrong with each patient that is not known to be healthy. */
  readonly conditions: Map<string, Condition>;
  /** What the patients were last taken from. Only what differs from it is looked at. */
  matches: readonly Match[];
}

/** Options for {@linkcode HealthChecks}. */
interface HealthChecksOptions {
  readonly calls: Calls;
  readonly clock: Clock;
  /** The inventory waits a moment for these before it offers what it has found. */
  readonly reads: SlowReads;
  readonly signal: AbortSignal;
  /** Whether some hardware is waiting for its release or is having it, and so is not to be disturbed. */
  readonly isResting: (spec: ResourceSpec, hardware: Hardware) => boolean;
  readonly onChange: (resource: string) => void;
  readonly onFailure: (resource: string) => void;
}

/** The health of all the hardware that has the hook. A standby checks too, so that it can take over at once. */
export class HealthChecks {
  readonly #options: HealthChecksOptions;
  readonly #timers: Timers;
  readonly #wards = new Map<string, Ward>();
  /** What stops each check that is running. Thousands of listeners on one signal would take seconds to add. */
  readonly #stops = new Set<AbortController>();
  #scanned: readonly Scanned[] = [];

  constructor(options: HealthChecksOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
  }

  /** The conditions of a resource's hardware, by `plugOf` it. */
  conditionsOf(resource: string): ReadonlyMap<string, Condition> | undefined {
    return this.#wards.get(resource)?.conditions;
  }

  /** Takes the latest scans, and begins to check the hardware that is new in them. */
  update(scanned: readonly Scanned[]): void {
    if (scanned === this.#scanned) return;
    this.#scanned = scanned;
    const resources = withinLimits(scanned);
    const checked = resources.filter(({ spec }) => this.#options.calls.codeOf(spec).health);
    for (const name of this.#wards.keys()) {
      if (checked.some(({ spec }) => spec.name === name)) continue;
      this.#wards.delete(name);
      this.#timers.clear(name);
    }
    for (const resource of checked) {
      const { spec } = resource;
      const ward = this.#wards.get(spec.name) ?? this.#open(spec);
      const losers = overlapsOf(resources).losers.get(spec.name);
      const { offerable } = matchesOf(resource);
      // What an earlier resource has won is not this one's to touch.
      this.#admit(ward, spec, losers ? offerable.filter((match) => !losers.has(match)) : offerable);
    }
  }

  /** Resolves once no check of some hardware is waiting for its answer. */
  async quiet(resource: string, hardware: Hardware): Promise<void> {
    await this.#wards.get(resource)?.patients.get(plugOf(hardware))?.answering;
  }

  /** Checks some hardware now, and resolves once there is an answer. */
  async check(resource: string, hardware: Hardware): Promise<void> {
    const ward = this.#wards.get(resource);
    const patient = ward?.patients.get(plugOf(hardware));
    if (ward && patient) await this.#check(ward, patient);
  }

  close(): void {
    this.#timers.close();
    for (const stop of this.#stops) stop.abort(this.#options.signal.reason);
  }

  #open(spec: ResourceSpec): Ward {
    const { calls, isResting } = this.#options;
    const ward: Ward = { patients: new Map(), conditions: new Map(), matches: [] };
    const round = (): void => {
      this.#timers.set(spec.name, calls.codeOf(spec).healthEveryMs ?? EVERY_MS, round);
      for (const patient of ward.patients.values()) {
        if (!isResting(patient.spec, patient.hardware)) void this.#check(ward, patient);
      }
    };
    this.#wards.set(spec.name, ward);
    round();
    return ward;
  }

  #admit(ward: Ward, spec: ResourceSpec, matches: readonly Match[]): void {
    if (matches === ward.matches) return;
    const { reads, isResting, onChange } = this.#options;
    const { patients, conditions } = ward;
    const { added, removed } = difference(ward.matches, matches);
    const gone = new Set(removed.map(({ hardware }) => plugOf(hardware)));
    ward.matches = matches;
    for (const { hardware } of added) {
      const plug = plugOf(hardware);
      gone.delete(plug);
      const known = patients.get(plug);
      if (known) {
        Object.assign(known, { spec, hardware });
        continue;
      }
      const patient = { spec, hardware, answering: undefined, isRunning: false };
      patients.set(plug, patient);
      // Its release ends with a check.
      if (isResting(spec, hardware)) continue;
      conditions.set(plug, UNCHECKED);
      onChange(spec.name);
      const answer = this.#check(ward, patient);
      reads.start(`health ${spec.name} ${plug}`, { run: async () => await answer, publish() {} });
    }
    for (const plug of gone) {
      patients.delete(plug);
      if (conditions.delete(plug)) onChange(spec.name);
    }
  }

  #check(ward: Ward, patient: Patient): Promise<void> | undefined {
    if (patient.isRunning) return patient.answering;
    const { calls, signal, onChange, onFailure } = this.#options;
    if (signal.aborted) return undefined;
    const { spec, hardware } = patient, stop = new AbortController();
    this.#stops.add(stop);
    const { result, ended } = calls.start(
      spec,
      { hook: "health", signal: stop.signal },
      (code, signal) => code.health?.(calls.deviceOf(spec, hardware), signal),
    );
    const take = (reason: string | undefined): void => {
      const plug = plugOf(hardware);
      patient.answering = undefined;
      this.#stops.delete(stop);
      const isNews = ward.conditions.get(plug)?.reason !== reason;
      if (!isNews || signal.aborted || ward.patients.get(plug) !== patient) return;
      if (reason === undefined) ward.conditions.delete(plug);
      else ward.conditions.set(plug, { reason, withholds: true, isPassing: false });
      onChange(spec.name);
    };
    patient.isRunning = true;
    patient.answering = result.then((said) => take(verdictIn(said)), (error) => {
      onFailure(spec.name);
      take(`its health check failed: ${reasonOf(error)}`);
    });
    void Promise.all([ended, patient.answering]).then(() => patient.isRunning = false);
    return patient.answering;
  }
}

/** In plain JavaScript, `false` or `true` may be meant either way, so neither passes for healthy. */
function verdictIn(said: unknown): string | undefined {
  if (said === undefined || said === null || said === "") return undefined;
  if (typeof said === "string") return reasonOf(said);
  return `its health hook returned a ${typeof said}; it must return a reason, or nothing if all is well`;
}
