import { Claims } from "./overlaps.ts";
import { Ledger, type ListHolders } from "./ledger.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { dropped, holdBack, type ResourceSnapshot, settle } from "./snapshot.ts";
import { type HostOptions, WatchedScan } from "./watched_scan.ts";

/** How often the kubelet is asked while hardware waits for a pod to let go. */
const CUSTODY_POLL_MS = 2000;

/** Options for an {@linkcode Inventory}. */
export interface InventoryOptions extends HostOptions {
  readonly listHolders: ListHolders;
  /** Is given every resource's survey after a change. An unchanged one is the same object. */
  readonly onSurveys: (surveys: readonly ResourceSnapshot[]) => void;
  readonly onScan?: (resource: string, failed: boolean) => void;
  /** Looks once at each config, and neither watches nor polls. */
  readonly once?: boolean;
}

/** Keeps track of which resource offers which hardware, as the host and the config change. */
export class Inventory {
  readonly #options: InventoryOptions;
  readonly #ledger: Ledger;
  #scans: WatchedScan[] = [];
  #surveys: readonly ResourceSnapshot[] | undefined;
  // Passes run one at a time, and see all resources at once: a node that two of them match must
  // not go to the second merely because its scan finished first.
  #queue: Promise<void> = Promise.resolve();
  #cancelPass: (() => void) | undefined;
  #cancelCustody: (() => void) | undefined;
  #closed = false;

  constructor(options: InventoryOptions) {
    this.#options = options;
    this.#ledger = new Ledger(options.listHolders, options.clock);
  }

  /** Takes a new list of resources. Those whose spec is unchanged are not scanned again. */
  configure(specs: readonly ResourceSpec[]): Promise<void> {
    return this.#enqueue(async () => {
      const old = new Map(this.#scans.map((scan) => [JSON.stringify(scan.spec), scan]));
      const onStale = this.#options.once ? undefined : () => this.#schedulePass();
      this.#scans = specs.map((spec) => {
        const key = JSON.stringify(spec), kept = old.get(key);
        old.delete(key);
        return kept ?? new WatchedScan(spec, this.#options, onStale);
      });
      for (const replaced of old.values()) {
        const { spec, scan } = replaced;
        replaced.close();
        const offered = this.#surveys?.find((survey) => survey.spec === spec)?.hardware ?? [];
        for (const hardware of [...offered, ...scan.reserved ?? []]) {
          this.#ledger.retire({ spec, hardware });
        }
      }
      await this.#scanStale();
      // The old lists still answer Allocate, so nothing may be awaited between these two.
      await (this.#surveys ? this.#ledger.refresh() : this.#inherit());
      this.#publish();
    });
  }

  /** Looks at one resource's hardware afresh, and resolves once `onSurveys` has had the result. */
  rescan(resource: string): Promise<void> {
    return this.#enqueue(() => {
      this.#scans.find(({ spec }) => spec.name === resource)?.invalidate();
      return this.#pass();
    });
  }

  /** Notes an Allocate that the kubelet may not show a holder for yet. */
  noteAllocation(resource: string, id: string): void {
    this.#ledger.noteAllocation(resource, id);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#queue;
    this.#cancelPass?.();
    this.#cancelCustody?.();
    for (const scan of this.#scans) scan.close();
  }

  #enqueue(work: () => Promise<void>): Promise<void> {
    const done = this.#queue.then(() => this.#closed ? undefined : work());
    this.#queue = done.catch(() => {});
    return done;
  }

  /** Waits a turn, so that the events of one plug are dealt with together. */
  #schedulePass(): void {
    this.#cancelPass ??= this.#options.clock.after(0, async () => {
      await this.#enqueue(() => {
        this.#cancelPass = undefined;
        return this.#pass();
      });
    });
  }

  async #pass(): Promise<void> {
    await this.#scanStale();
    this.#publish();
  }

  async #scanStale(): Promise<void> {
    const stale = this.#scans.filter(({ stale }) => stale);
    await Promise.all(stale.map((scan) => scan.update()));
    for (const { spec, failed } of stale) this.#options.onScan?.(spec.name, failed);
  }

  #inherit(): Promise<void> {
    return this.#ledger.inherit(() =>
      settle(this.#scans, new Claims())
        .flatMap(({ spec, hardware }) => hardware.map((hardware) => ({ spec, hardware })))
    );
  }

  #publish(): void {
    const claims = new Claims(), settled = settle(this.#scans, claims);
    const before = new Map(this.#surveys?.map((survey) => [survey.spec, survey]));
    // Hardware can change hands with no edit, as when a link to it comes or goes.
    let displaced = false;
    for (const now of settled) {
      for (const hardware of dropped(before.get(now.spec) ?? now, now)) {
        if (!claims.tookOver({ spec: now.spec, hardware })) continue;
        this.#ledger.retire({ spec: now.spec, hardware });
        displaced = true;
      }
    }

    this.#surveys = settled.map((found) => {
      const survey = holdBack(found, (claim) => this.#ledger.heldBy(claim));
      const earlier = before.get(survey.spec);
      return earlier && same(earlier, survey) ? earlier : survey;
    });
    this.#options.onSurveys(this.#surveys);
    if (this.#ledger.waiting && !this.#options.once) {
      this.#cancelCustody ??= this.#options.clock.after(displaced ? 0 : CUSTODY_POLL_MS, () => {
        void this.#askAgain();
      });
    }
  }

  async #askAgain(): Promise<void> {
    await this.#ledger.refresh();
    this.#cancelCustody = undefined;
    await this.#enqueue(() => this.#pass());
  }
}

function same(a: ResourceSnapshot, b: ResourceSnapshot): boolean {
  return a.hardware.length === b.hardware.length &&
    a.hardware.every((hardware, i) => hardware === b.hardware[i]) &&
    JSON.stringify(a.misses) === JSON.stringify(b.misses);
}
