// Keeps each resource's scan of the host up to date. A scan is made again only when its `Reader`
// says that something it read has changed.

import type { Clock } from "../core/clock.ts";
import { messageOf } from "../core/errors.ts";
import { keepIfSame } from "../core/memo.ts";
import { Timers } from "../core/timers.ts";
import { equal } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { Reader } from "../host/readers.ts";
import { reuse } from "../kinds/kind.ts";
import { scanFor } from "../kinds/kinds.ts";
import { allHardwareIn, NO_SCAN, type Scan, type Scanned } from "../model/scan.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { UdevDatabase } from "../udev/database.ts";

/** How soon to scan again after a failure. No event tells when a file can be read again. */
const RETRY_MS = 5000;

/**
 * One resource's latest scan. It never throws: after a failure, what was found before stays
 * reserved but is not offered, so that a later resource does not take it meanwhile.
 */
export class Scanner {
  /** It is one object for as long as the spec is, and the scans find the same. */
  latest: Scanned;
  /** Why the latest scan threw, if it did. */
  failure: string | undefined;
  readonly counts = { ok: 0, failed: 0 };
  readonly reader: Reader;
  readonly #host: Host;

  /** @param onStale Is told when {@linkcode rescan} may find something else. */
  constructor(spec: ResourceSpec, host: Host, onStale: () => void) {
    this.latest = { spec, scan: NO_SCAN };
    this.reader = new Reader(onStale);
    this.#host = host;
  }

  rescan(udev?: UdevDatabase): void {
    const host = this.#host;
    const { spec, scan: before } = this.latest;
    let scan: Scan;
    try {
      const found = host.track(this.reader, () => {
        const whole = scanFor(host, spec);
        return spec.udev && udev ? udev.holdBack(whole, before) : whole;
      });
      scan = { ...found, hardware: reuse(before.hardware, found.hardware) };
      this.failure = undefined;
      this.counts.ok++;
    } catch (error) {
      this.failure = messageOf(error);
      this.counts.failed++;
      const reason = `the scan failed: ${this.failure}`;
      const misses = [{ subject: spec.name, reason, unsure: true as const }];
      scan = { hardware: [], reserved: allHardwareIn(before), misses };
    }
    if (!equal(before, scan)) this.latest = { spec, scan };
  }

  /** Takes a new spec, unless it says the same as the last. The old scan stands until the next. */
  edit(spec: ResourceSpec): void {
    if (equal(this.latest.spec, spec)) return;
    this.latest = { ...this.latest, spec };
    this.reader.wake();
  }
}

/**
 * The scanners of the config's resources. Only the inventory's loop calls `configure` and
 * `refresh`.
 */
export class Scanners {
  readonly #host: Host;
  readonly #timers: Timers;
  readonly #onStale: () => void;
  #byName = new Map<string, Scanner>();
  #all: readonly Scanned[] = [];

  /** @param onStale Is told when {@linkcode refresh} has work. */
  constructor(host: Host, clock: Clock, onStale: () => void) {
    this.#host = host;
    this.#timers = new Timers(clock);
    this.#onStale = onStale;
  }

  get(resource: string): Scanner | undefined {
    return this.#byName.get(resource);
  }

  /** Takes a new list of resources. One whose spec is unchanged is not scanned again. */
  configure(specs: readonly ResourceSpec[]): void {
    const before = this.#byName;
    this.#byName = new Map(specs.map((spec) => {
      const scanner = before.get(spec.name) ?? new Scanner(spec, this.#host, this.#onStale);
      scanner.edit(spec);
      return [spec.name, scanner];
    }));
    for (const [name, { reader }] of before) if (!this.#byName.has(name)) reader.release();
  }

  /** Scans what is stale. Returns every resource in order, as one array until any changes. */
  refresh(udev?: UdevDatabase): readonly Scanned[] {
    const all: Scanned[] = [];
    for (const [name, scanner] of this.#byName) {
      if (scanner.reader.stale) {
        scanner.rescan(udev);
        if (scanner.failure === undefined) this.#timers.clear(name);
        else this.#timers.set(name, RETRY_MS, () => this.get(name)?.reader.wake());
      }
      all.push(scanner.latest);
    }
    return this.#all = keepIfSame(this.#all, all);
  }

  close(): void {
    this.#timers.close();
    this.configure([]);
  }
}
