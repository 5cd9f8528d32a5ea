// The inventory's one loop. Whenever the host, the config or the ledger changes, a pass brings the
// snapshot up to date:
//
//   1. Read: scan each resource and look for each grant's hardware, where those have turned stale.
//   2. Decide the limits, overlaps and bindings, and apply the bindings' edits to the ledger.
//   3. Tell the follower, as a running container cannot wait for the offers or the disk.
//   4. Decide the offers, and adopt any ID that the kubelet has shown and the ledger lacks.
//   5. Write the ledger, and publish the snapshot.
//
// A step that changes the ledger changes the inputs of the steps before it, so the pass then starts
// a new round. That is cheap, since each pure step remembers its result for the inputs that it had.

import { Changes } from "../core/changes.ts";
import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/logger.ts";
import { Timers } from "../core/timers.ts";
import { bindAll } from "../decide/bindings.ts";
import type { Inputs } from "../decide/interests.ts";
import { withinLimits } from "../decide/limits.ts";
import { overlapsOf } from "../decide/overlaps.ts";
import { decideOffers, type Decision, NO_DECISION } from "../decide/snapshot.ts";
import type { Host } from "../host/host.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Binding, Located } from "../model/binding.ts";
import type { Conditions } from "../model/condition.ts";
import type { Scanned } from "../model/scan.ts";
import type { Snapshot } from "../model/snapshot.ts";

/**
 * How long a pass waits for a device to say its serial before it goes on without that device. At a
 * plug every other resource is waiting too. When a config is applied, hundreds may be asked at
 * once.
 */
export const PATIENCE_MS = { plug: 25, config: 500 } as const;
/** A pass takes up to about six rounds. More means that two rules undo each other's edits. */
const MAX_ROUNDS = 20;
/**
 * After a pass that did not settle, the next waits this long so as not to take a whole CPU core.
 */
const UNSETTLED_MS = 1000;

interface PassesOptions {
  /** The reads that wait on a device, which the host makes off the main thread. */
  readonly reads: Pick<Host["usb"]["reads"], "busy" | "finished">;
  readonly ledger: Ledger;
  readonly clock: Clock;
  readonly logger: Logger;
  /** The kernel's boot ID. */
  readonly boot: string;
  readonly steps: Steps;
}

/** The steps of a pass that are not pure, in the order in which they run. */
export interface Steps {
  /** Takes in the host's events. */
  prepare(): void;
  /** Scans and searches whatever is stale. */
  read(): Reading;
  /** Is given the bindings as soon as they are settled. It may edit the ledger. */
  bound(bindings: readonly Binding[]): void;
  /** Is given the offers before they are published. It may edit the ledger. */
  adopt(snapshot: Snapshot, resources: readonly Scanned[]): void;
  publish(decision: Decision): void;
}

/** What a pass reads from outside. */
interface Reading extends Pick<Inputs, "hostUses" | "advice"> {
  readonly scanned: readonly Scanned[];
  readonly located: readonly Located[];
  readonly conditions: Conditions;
}

/**
 * Runs passes, one at a time. Whatever changes an input calls `schedule`, and whoever needs a true
 * snapshot awaits `run`. A pass is synchronous, except while a device is being asked its serial.
 * It keeps nothing but its last decision.
 */
export class Passes {
  /** Is notified after each pass. */
  readonly done = new Changes();
  readonly #options: PassesOptions;
  readonly #closed = new AbortController();
  readonly #timers: Timers;
  #decision = NO_DECISION;
  /** Whether an input has changed since it was last read. */
  #isDue = false;
  /** Undefined until there is a config. */
  #patienceMs: number | undefined;
  #waiting: Promise<void> | undefined;

  constructor(options: PassesOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
  }

  /** The last one that was published. */
  get snapshot(): Snapshot {
    return this.#decision.snapshot;
  }

  /** Aborts when it is closed. */
  get signal(): AbortSignal {
    return this.#closed.signal;
  }

  /** Has a pass run after this turn of the event loop, so that one plug's events share one. */
  schedule(): void {
    this.#isDue = true;
    if (this.#patienceMs === undefined || this.#timers.has("pass")) return;
    this.#timers.set("pass", 0, () => void this.run());
  }

  /** Runs the first pass for a config. None runs before the first call of this. */
  runForConfig(): Promise<void> | void {
    this.#patienceMs = PATIENCE_MS.config;
    this.#isDue = true;
    return this.run();
  }

  /** Brings the snapshot up to date, if anything has changed. It never rejects. */
  run(): Promise<void> | void {
    if (this.#waiting) return this.#waiting;
    if (!this.#isDue || this.#patienceMs === undefined || this.signal.aborted) return;
    const { reads, steps } = this.#options;
    for (let round = 1;; round++) {
      steps.prepare();
      this.#isDue = false;
      const reading = steps.read();
      if (reads.busy) return this.#waiting = this.#runAfterReads(this.#patienceMs);
      const decision = this.#decide(reading, round === MAX_ROUNDS);
      if (decision) return this.#publish(decision);
    }
  }

  /**
   * Calls `work` with a snapshot that is true at that very moment, so that what it decides can go
   * into the ledger before anything else changes. After a bare `await run()`, something may have.
   */
  async withSnapshot<T>(work: (snapshot: Snapshot) => T): Promise<T> {
    for (let waiting = this.run(); waiting; waiting = this.run()) await waiting;
    this.signal.throwIfAborted();
    return work(this.snapshot);
  }

  close(): void {
    this.#closed.abort();
    this.#timers.close();
  }

  /** Returns nothing if a step has changed an input, unless this is the last round. */
  #decide({ scanned, located, ...rest }: Reading, isLast: boolean): Decision | undefined {
    const { ledger, clock, boot, steps } = this.#options;
    const mustRepeat = (): boolean => this.#isDue && !isLast;
    if (mustRepeat()) return undefined;

    const resources = withinLimits(scanned);
    const overlaps = overlapsOf(resources);
    const { bindings, edits } = bindAll(located, overlaps, boot);
    ledger.apply(edits);
    if (mustRepeat()) return undefined;

    steps.bound(bindings);
    if (mustRepeat()) return undefined;

    const inputs = { resources, overlaps, bindings, ...rest };
    const decision = decideOffers(inputs, this.#decision, clock.now());
    steps.adopt(decision.snapshot, resources);
    return mustRepeat() ? undefined : decision;
  }

  #publish(decision: Decision): void {
    const { ledger, clock, logger, steps } = this.#options;
    const timers = this.#timers;
    if (this.#isDue) {
      logger.error("Cannot settle the offers", { reason: `they changed in ${MAX_ROUNDS} rounds` });
      timers.set("pass", UNSETTLED_MS, () => void this.run());
    } else timers.clear("pass");
    const { expiresAt } = decision;
    if (expiresAt === Infinity) timers.clear("expiry");
    else timers.set("expiry", Math.max(1, expiresAt - clock.now()), () => this.schedule());

    this.#patienceMs = PATIENCE_MS.plug;
    this.#decision = decision;
    ledger.save();
    steps.publish(decision);
    this.done.notify();
  }

  async #runAfterReads(patienceMs: number): Promise<void> {
    await this.#options.reads.finished(patienceMs, this.signal).catch(() => {});
    this.#waiting = undefined;
    this.#isDue = true;
    return this.run();
  }
}
