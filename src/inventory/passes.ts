import { Changes } from "../core/changes.ts";
import { equal } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import type { LedgerEntry } from "../model/entry.ts";
import type { ResourceSnapshot, Snapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Tracked } from "./binding.ts";
import type { Match } from "./overlaps.ts";
import { Resource, type Shared } from "./resource.ts";

/** How long a pass waits for a USB device's strings: at a plug, and when a config is applied. */
export const PATIENCE_MS = { plug: 25, config: 500 } as const;

/** What a pass tells its owner. */
export interface PassHooks {
  /** Runs first. Gives a new list of resources if the host has changed which there are. */
  resources(): readonly ResourceSpec[] | undefined;
  /** Runs once the offers are true. Whatever it puts in the ledger is part of the same pass. */
  adopt(): void;
  /** Is given the grants that have changed, before the ledger is written. */
  judged(entries: readonly LedgerEntry[]): void;
  /** Is given the snapshot, and the grants that have changed. One that has ended says so. */
  publish(snapshot: Snapshot, grants: readonly Binding[]): void;
}

/**
 * Keeps the snapshot true as the host, the config and the grants change. Each pass goes one way, from
 * scans through overlaps and the ledger to offers, and touches only what has turned stale.
 */
export class Passes {
  snapshot: Snapshot = new Map();
  /** Whether some resource holds hardware back for a pod, or else lists an ID only for one. */
  need: "urgent" | "idle" | undefined;
  /** Is notified after each pass. */
  readonly done = new Changes();
  /** The config's resources, and those that pods still hold. */
  readonly resources = new Map<string, Resource>();
  readonly closed = new AbortController();
  readonly #shared: () => Shared;
  readonly #hooks: PassHooks;
  /** The resources to scan again, and those whose offers must be worked out again. */
  readonly #stale = new Set<Resource>();
  readonly #dirty = new Set<Resource>();
  readonly #judged = new Set<Tracked>();
  /** Undefined until there is a config. */
  #patienceMs: number | undefined;
  #overlapsMoved = false;
  #offersMoved = false;
  #waiting: Promise<void> | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(shared: () => Shared, hooks: PassHooks) {
    this.#shared = shared;
    this.#hooks = hooks;
  }

  /** Takes a new list of resources. Those whose spec is unchanged are not scanned again. */
  configure(specs: readonly ResourceSpec[]): void {
    this.#replace(specs);
    this.#patienceMs = PATIENCE_MS.config;
  }

  /** Has the reasons that name a holder worded again at the next pass. */
  reword(): void {
    for (const resource of this.resources.values()) if (resource.waiting) this.#dirty.add(resource);
  }

  /** Runs a pass after a turn, so that the events of one plug are dealt with together. */
  readonly schedule = (): void => {
    if (this.#patienceMs === undefined || this.closed.signal.aborted) return;
    this.#cancelTimer ??= this.#shared().clock.after(0, () => void this.run());
  };

  /** Brings the snapshot up to date. It waits only while a USB device is being asked its strings. */
  run(): Promise<void> | void {
    const { signal } = this.closed, { reads } = this.#shared().host.usb;
    if (this.#waiting || signal.aborted) return this.#waiting;
    do {
      this.#read();
      if (reads.busy) {
        const finished = reads.finished(this.#patienceMs ?? 0, signal).catch(() => {});
        return this.#waiting = finished.then(() => {
          this.#waiting = undefined;
          return this.run();
        });
      }
    } while (this.#decide());
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
    this.#patienceMs = PATIENCE_MS.plug;
    this.#publish();
  }

  close(): void {
    this.closed.abort();
    this.#cancelTimer?.();
    for (const resource of this.resources.values()) resource.close();
  }

  #replace(specs: readonly ResourceSpec[]): void {
    const { ledger } = this.#shared(), names = new Set(specs.map(({ name }) => name));
    const edit = (resource: Resource): void => {
      this.#stale.add(resource);
      for (const booking of ledger.live(resource.spec.name)) ledger.changed.add(booking);
    };
    for (const resource of this.resources.values()) {
      if (resource.state === "cut") this.#stale.add(resource);
      if (names.has(resource.spec.name) || resource.leftover) continue;
      resource.close();
      resource.order = Infinity;
      edit(resource);
    }
    for (const [order, spec] of specs.entries()) {
      const resource = this.#resource(spec), { source, policy } = resource.spec;
      if (resource.leftover || !equal(resource.spec, spec)) {
        if (!equal([source, policy.ids], [spec.source, spec.policy.ids])) resource.offers.reset();
        resource.spec = spec;
        edit(resource);
      }
      resource.order = order;
    }
    this.#overlapsMoved = true;
  }

  #resource(spec: ResourceSpec): Resource {
    const known = this.resources.get(spec.name);
    if (known) return known;
    const resource: Resource = new Resource(spec, this.#shared(), () => {
      this.#stale.add(resource);
      this.schedule();
    });
    this.resources.set(spec.name, resource);
    return resource;
  }

  /** Reads what has turned stale. */
  #read(): void {
    const specs = this.#hooks.resources();
    if (specs) this.#replace(specs);
    const { host, bindings, usage } = this.#shared(), { ids, hardware } = usage;
    host.refresh();
    for (const resource of this.#stale) {
      this.#stale.delete(resource);
      this.#dirty.add(resource);
      if (resource.leftover) continue;
      resource.rescan();
      this.#overlapsMoved = true;
    }
    if (usage.ids < ids || usage.hardware < hardware) {
      for (const { state, reader } of this.resources.values()) if (state === "cut") reader.wake();
    }
    bindings.find();
  }

  /** Works out overlaps, bindings and offers. Returns whether that has left more to read. */
  #decide(): boolean {
    const { host, overlaps, bindings, ledger } = this.#shared(), dirty = this.#dirty;
    const isUnfinished = (): boolean => ledger.changed.size + this.#stale.size > 0 || host.stale;
    if (this.#overlapsMoved) {
      for (const match of overlaps.resolve()) this.#doubt(match);
      for (const resource of this.resources.values()) {
        if (resource.displaced.size > 0) dirty.add(resource);
      }
    }
    bindings.judge(this.#overlapsMoved, (binding, numbers) => this.#noteJudged(binding, numbers));
    this.#overlapsMoved = false;
    if (isUnfinished()) return true;
    for (const resource of dirty) resource.update();
    this.#offersMoved ||= dirty.size > 0;
    dirty.clear();
    this.#hooks.adopt();
    return isUnfinished();
  }

  /** A grant of hardware that stays where it is changes no offer, so it costs the same at any size. */
  #noteJudged(binding: Tracked, numbers: readonly number[]): void {
    const { overlaps, ledger } = this.#shared(),
      { booking } = binding,
      { spec, ended } = booking.entry;
    this.#judged.add(binding);
    const own = spec.policy.guarded && !ended
      ? this.#resource(spec)
      : this.resources.get(spec.name);
    const mayRespell = spec.policy.ids === "number";
    if (
      own && (own.displaced.has(binding) || own.waiting || !own.isInPlace(binding) || mayRespell)
    ) {
      this.#dirty.add(own);
    }
    for (const match of numbers.flatMap((number) => overlaps.matchesOf(number))) {
      // Once its grant has ended, hardware also yields to the suspicion of others.
      if (ended || ledger.get(match.resource.spec, match.hardware.name) !== booking) {
        this.#doubt(match);
      }
    }
  }

  #doubt({ resource, hardware }: Match): void {
    (resource as Resource).verdicts.doubt(hardware);
    this.#dirty.add(resource as Resource);
  }

  #publish(): void {
    if (this.#judged.size > 0) this.#hooks.judged([...this.#judged].map((b) => b.booking.entry));
    this.#shared().ledger.save();
    if (this.#offersMoved) this.#takeSnapshot();
    const grants = [...this.#judged].map(heldDevice);
    this.#offersMoved = false;
    this.#judged.clear();
    this.#hooks.publish(this.snapshot, grants);
    this.done.notify();
  }

  #takeSnapshot(): void {
    const snapshot = new Map<string, ResourceSnapshot>(), before = this.snapshot;
    const all = [...this.resources.values()].sort((a, b) => a.order - b.order || 0);
    for (const resource of all) {
      const { spec: { name }, leftover, displaced } = resource;
      if (leftover && displaced.size === 0) {
        this.resources.delete(name);
        resource.close();
      } else if (resource.snapshot) snapshot.set(name, resource.snapshot);
    }
    const same = snapshot.size === before.size &&
      all.every(({ spec: { name } }) => before.get(name) === snapshot.get(name));
    if (!same) this.snapshot = snapshot;
    const listsHeld = all.some(({ displaced }) => displaced.size > 0);
    this.need = all.some(({ waiting }) => waiting) ? "urgent" : listsHeld ? "idle" : undefined;
  }
}

/** A grant as the front ends see it. */
export function heldDevice({ booking: { entry }, delivered, finding }: Tracked): Binding {
  const away = delivered === undefined && !(finding.hardware === undefined && finding.unsure);
  return { entry, hardware: delivered?.problem ? undefined : delivered, away };
}
