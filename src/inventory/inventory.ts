import { Changes } from "../core/changes.ts";
import { attempt, Code, InputError, quote, RpcError } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { equal } from "../core/values.ts";
import { withDeadline } from "../core/waiting.ts";
import { Host, type HostOptions } from "../host/host.ts";
import { kindOf } from "../kinds/kinds.ts";
import type { HeldDevice, HolderSource } from "../model/grant.ts";
import type { Hardware } from "../model/hardware.ts";
import type { Offer, ResourceSnapshot, Snapshot } from "../model/snapshot.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import { looksOurs } from "./adoption.ts";
import { type Binding, Bindings } from "./bindings.ts";
import { Grants } from "./grants.ts";
import { Holders, type Shown } from "./holders.ts";
import { Ledger } from "./ledger.ts";
import { LedgerFiles } from "./ledger_files.ts";
import { Overlaps } from "./overlaps.ts";
import { Resource, type Shared } from "./resource.ts";
import { howManyFit, LIMITS, use } from "./scanner.ts";

/** How long a pass waits for a USB device's strings: at a plug, and when a config is first applied. */
const PATIENCE_MS = { plug: 25, config: 500 } as const;
/** How long a start waits for a device that has just been plugged in to settle. */
const SETTLE_MS = 3000;
/** After this many grants the kubelet is asked which have ended, so that they do not pile up. */
const MANY_GRANTS = 256;

/** Options for an {@linkcode Inventory}. */
export interface InventoryOptions extends HostOptions {
  readonly pluginDirectory: string;
  readonly logger: Logger;
  readonly holderSource: HolderSource;
  /** Is told of each change. Without it, the inventory looks once and writes nothing. */
  readonly listener?: InventoryListener;
}

/** What follows an inventory. */
export interface InventoryListener {
  /** Is given the new snapshot, and the grants that have changed. One that has ended says so. */
  changed(snapshot: Snapshot, grants: readonly HeldDevice[]): void;
  /** Should send the kubelet a list again. */
  nudge(): void;
}

/**
 * Keeps the snapshot true as the host, the config and the grants change. Each pass goes one way, from
 * scans through overlaps and the ledger to offers, and touches only what has turned stale.
 */
export class Inventory {
  snapshot: Snapshot = new Map();
  readonly #options: InventoryOptions;
  readonly #shared: Shared;
  readonly #grants: Grants;
  readonly #resources = new Map<string, Resource>();
  readonly #stale = new Set<Resource>();
  readonly #dirty = new Set<Resource>();
  readonly #judged = new Set<Binding>();
  readonly #passes = new Changes();
  readonly #closed = new AbortController();
  #unrecorded: readonly Shown[] = [];
  #need: "urgent" | "idle" | undefined;
  #granted = 0;
  #patienceMs: number = PATIENCE_MS.config;
  #configured = false;
  /** Whether a scan has changed since overlaps were last resolved. */
  #moved = false;
  /** Whether a resource has been updated since the last snapshot. */
  #outdated = false;
  #waiting: Promise<void> | undefined;
  #cancelPass: (() => void) | undefined;

  constructor(options: InventoryOptions) {
    this.#options = options;
    const { fs, clock, logger, pluginDirectory, holderSource: source, listener } = options;
    const onStale = (): void => this.#schedule(), resources = this.#resources;
    const boot = attempt(() => fs.read("/proc/sys/kernel/random/boot_id"))?.trim() ?? "";
    const files = new LedgerFiles(fs, pluginDirectory), overlaps = new Overlaps();
    const host = new Host(options, listener && onStale);
    const ledger = new Ledger({ files, clock, logger, onChange: onStale, readOnly: !listener });
    const configured = (name: string) =>
      resources.get(name)?.leftover ? undefined : resources.get(name);
    const bindings = new Bindings({ host, ledger, overlaps, boot, configured, onStale });
    const onAnswer = (unrecorded: readonly Shown[]): void => {
      this.#unrecorded = unrecorded;
      for (const resource of resources.values()) if (resource.waiting) this.#dirty.add(resource);
      onStale();
    };
    const holders = new Holders({
      source,
      ledger,
      clock,
      onAnswer,
      nudge: () => listener?.nudge(),
    });
    const usage = { hardware: 0, ids: 0, lingering: 0 };
    this.#shared = { host, overlaps, ledger, bindings, holders, usage, clock };
    this.#grants = new Grants({ ...this.#shared, files, resources, boot });
  }

  /**
   * Takes a new list of resources. Those whose spec is unchanged are not scanned again.
   *
   * @throws {InputError} If an edit would pass the limits on devices. Nothing has changed then.
   */
  async configure(specs: readonly ResourceSpec[]): Promise<void> {
    const { holders, ledger } = this.#shared;
    if (!this.#configured) await holders.ask();
    else {
      this.#refuseExcess(specs);
      this.#grants.forgetUnknown();
      holders.doubt();
    }
    const names = new Set(specs.map(({ name }) => name));
    const edit = (resource: Resource): void => {
      resource.reader.stale = true;
      this.#stale.add(resource);
      for (const booking of ledger.live(resource.spec.name)) ledger.changed.add(booking);
    };
    for (const resource of this.#resources.values()) {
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
    this.#configured = this.#moved = true;
    this.#patienceMs = PATIENCE_MS.config;
    await this.#sync();
  }

  /** The offer that has an ID now. */
  offer(resource: string, id: string): Offer | undefined {
    return this.#resources.get(resource)?.offers.get(id);
  }

  /** How often a resource has been scanned, by the result. */
  scans(resource: string): Resource["scans"] {
    return this.#resources.get(resource)?.scans ?? { ok: 0, failed: 0 };
  }

  /** Starts writing a resource's grants. `takeover` says that another instance served it until now. */
  async own(resource: string, takeover: boolean): Promise<void> {
    const { ledger, holders } = this.#shared;
    if (takeover) {
      // Release 0.1.0 writes no entries, so what was adopted beside it may have been granted again.
      const adopted = ledger.live(resource).filter(({ stored }) => !stored);
      const ids = adopted.flatMap((booking) => booking.heldIds());
      for (const booking of adopted) ledger.drop(booking);
      this.#unrecorded = [...this.#unrecorded, ...ids.map((id) => ({ resource, id }))];
      holders.doubt();
    }
    ledger.own(resource, true);
    const finish = this.#grants.migrate(resource);
    await this.#sync();
    finish?.();
  }

  disown(resource: string): void {
    this.#shared.ledger.own(resource, false);
  }

  /**
   * Records a grant of some IDs, and returns their hardware with the tags of its CDI device.
   *
   * @param check Throws if the hardware cannot go into one container.
   */
  async allocate(
    { resource, ids, cdi }: { resource: string; ids: readonly string[]; cdi: CdiMode | undefined },
    check: (hardware: readonly Hardware[]) => void,
  ): Promise<{ hardware: readonly Hardware[]; set: readonly string[] }> {
    const grants = this.#grants, specOf = () => this.#resources.get(resource)?.spec as ResourceSpec;
    await this.#sync();
    if (grants.select(resource, ids).some(({ hardware }) => grants.isInDoubt(specOf(), hardware))) {
      await this.#shared.holders.ask({ ending: false });
      await this.#sync();
    }
    const selection = grants.select(resource, ids), hardware = selection.map((s) => s.hardware);
    check(hardware);
    const set = grants.record(specOf(), selection, cdi);
    this.#granted++;
    await this.#sync();
    return { hardware, set };
  }

  /**
   * Looks again at the hardware behind one container's IDs. Returns its names.
   *
   * @throws {RpcError} With what happened and what to do, unless the container may start.
   */
  async checkStart(
    resource: string,
    ids: readonly string[],
    signal: AbortSignal,
  ): Promise<string[]> {
    const { bindings, host, clock } = this.#shared, grants = this.#grants;
    const refuse = (id: string, reason: string): never => {
      throw new RpcError(
        Code.FailedPrecondition,
        `The device ${quote(id)} ${reason}`,
      );
    };
    await this.#sync();
    const held = ids.flatMap((id) => {
      const booking = grants.adopt({ resource, id });
      if (!booking && looksOurs(id)) {
        refuse(id, "is unknown or absent. The container starts once it is back");
      }
      return booking?.entry.spec.policy.guarded ? { booking, id } : [];
    });
    const look = async (): Promise<void> => {
      for (const { booking } of held) bindings.invalidate(booking);
      await this.#sync();
      for (const { booking } of held) grants.noteStopped(booking);
      await this.#sync();
    };
    const refused = () => held.find(({ booking, id }) => grants.refusal(booking, id));
    await look();
    if (refused()) {
      host.poll();
      await look();
      const isSettling = ({ booking }: (typeof held)[number]): boolean => {
        const { finding } = bindings.get(booking) ?? {};
        return !!finding?.hardware && !!finding.settling;
      };
      const settled = (s: AbortSignal) => this.#passes.until(() => !held.some(isSettling), s);
      await withDeadline(settled, { what: "", ms: SETTLE_MS, signal, clock }).catch(() => {});
    }
    const { booking, id = "" } = refused() ?? {};
    if (booking) refuse(id, grants.refusal(booking, id) ?? "");
    grants.noteSet(held);
    await this.#sync();
    return held.map(({ booking }) => booking.entry.name);
  }

  close(): void {
    const { host, ledger, holders } = this.#shared;
    this.#closed.abort();
    this.#cancelPass?.();
    for (const part of [...this.#resources.values(), holders, ledger, host]) part.close();
  }

  #resource(spec: ResourceSpec): Resource {
    const known = this.#resources.get(spec.name);
    if (known) return known;
    const resource: Resource = new Resource(spec, this.#shared, () => {
      this.#stale.add(resource);
      this.#schedule();
    });
    this.#resources.set(spec.name, resource);
    return resource;
  }

  #refuseExcess(specs: readonly ResourceSpec[]): void {
    const usage = { hardware: 0, ids: 0, lingering: 0 };
    for (const spec of specs) {
      const known = this.#resources.get(spec.name), { source, name } = spec;
      const { hardware = [] } = (known && !known.leftover && equal(known.spec.source, source)
        ? known.scan
        : attempt(() =>
          kindOf(source).scan(this.#shared.host, source)
        )) ?? {};
      if (howManyFit(spec, hardware, usage) < hardware.length) {
        throw new InputError(`${name} would pass a limit: ${LIMITS}`);
      }
      use(usage, hardware, 1);
    }
  }

  /** Waits a turn, so that the events of one plug are dealt with together. */
  #schedule(): void {
    if (!this.#configured || this.#closed.signal.aborted) return;
    this.#cancelPass ??= this.#options.clock.after(0, () => void this.#sync());
  }

  /** Brings the snapshot up to date. It waits only while a USB device is being asked its strings. */
  #sync(): Promise<void> | void {
    const { signal } = this.#closed, { reads } = this.#shared.host.usb;
    this.#cancelPass?.();
    this.#cancelPass = undefined;
    if (this.#waiting || signal.aborted) return this.#waiting;
    do {
      this.#read();
      if (reads.busy) {
        return this.#waiting = reads.finished(this.#patienceMs, signal).catch(() => {}).then(() => {
          this.#waiting = undefined;
          return this.#sync();
        });
      }
    } while (this.#settle());
    this.#patienceMs = PATIENCE_MS.plug;
    this.#publish();
  }

  /** Reads what has turned stale. */
  #read(): void {
    const { host, bindings, usage } = this.#shared, { ids, hardware } = usage;
    host.refresh();
    for (const resource of this.#stale) {
      this.#stale.delete(resource);
      this.#dirty.add(resource);
      if (resource.leftover) continue;
      resource.rescan();
      this.#moved = true;
    }
    if (usage.ids < ids || usage.hardware < hardware || this.#patienceMs === PATIENCE_MS.config) {
      for (const { state, reader } of this.#resources.values()) if (state === "cut") reader.wake();
    }
    bindings.find();
  }

  /** Works out overlaps, bindings and offers. Returns whether that has left more to read. */
  #settle(): boolean {
    const { overlaps, bindings, ledger } = this.#shared, dirty = this.#dirty, moved = this.#moved;
    this.#moved = false;
    if (moved) {
      for (const resource of overlaps.resolve()) dirty.add(resource as Resource);
      for (const resource of this.#resources.values()) {
        if (resource.displaced.size) dirty.add(resource);
      }
    }
    bindings.judge(moved, (binding, numbers) => {
      const { resource: name, entry } = binding.booking;
      const isListed = entry.spec.policy.guarded && !entry.ended;
      const own = isListed ? this.#resource(entry.spec) : this.#resources.get(name);
      this.#judged.add(binding);
      if (own && (own.displaced.has(binding) || own.waiting || !own.isInPlace(binding))) {
        dirty.add(own);
      }
      for (const { resource, hardware } of numbers.flatMap((n) => overlaps.matchesOf(n))) {
        if (ledger.get(resource.spec, hardware.name) !== binding.booking) {
          dirty.add(resource as Resource);
        }
      }
    });
    if (ledger.changed.size > 0) return true;
    for (const resource of dirty) resource.update();
    this.#outdated ||= dirty.size > 0;
    dirty.clear();
    for (const shown of this.#unrecorded) this.#grants.adopt(shown);
    this.#unrecorded = [];
    return ledger.changed.size > 0;
  }

  #publish(): void {
    const { ledger, holders, bindings } = this.#shared, before = this.snapshot;
    ledger.save();
    if (this.#outdated) {
      this.#outdated = false;
      const snapshot = new Map<string, ResourceSnapshot>(), all = [...this.#resources.values()];
      for (const resource of all.sort((a, b) => a.order - b.order || 0)) {
        const { spec: { name }, leftover, displaced } = resource;
        if (leftover && displaced.size === 0) this.#resources.delete(name) && resource.close();
        else if (resource.snapshot) snapshot.set(name, resource.snapshot);
      }
      const same = snapshot.size === before.size &&
        [...snapshot].every(([n, r]) => before.get(n) === r);
      if (!same) this.snapshot = snapshot;
      const listsHeld = all.some(({ displaced }) => displaced.size > 0);
      this.#need = all.some(({ waiting }) => waiting) ? "urgent" : listsHeld ? "idle" : undefined;
    }
    const grants = [...this.#judged].map(({ booking: { entry }, hardware }) => (
      { entry, hardware: hardware?.problem ? undefined : hardware }
    ));
    this.#judged.clear();
    if (this.snapshot !== before || grants.length > 0) {
      this.#options.listener?.changed(this.snapshot, grants);
    }
    if (!this.#options.listener) return;
    const crowded = this.#granted > MANY_GRANTS && (this.#granted = 0, true);
    holders.schedule(
      bindings.blocked.size > 0 ? "urgent" : this.#need ?? (crowded ? "idle" : undefined),
    );
    this.#passes.notify();
  }
}
