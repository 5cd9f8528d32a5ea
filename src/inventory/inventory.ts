import { attempt, Code, RpcError } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { Logger } from "../core/logger.ts";
import { Host, type HostOptions } from "../host/host.ts";
import { LedgerFiles } from "../ledger/files.ts";
import { Holders } from "../ledger/holders.ts";
import { Ledger } from "../ledger/ledger.ts";
import type { Binding, HeldShare } from "../model/binding.ts";
import type { LedgerEntry } from "../model/entry.ts";
import type { Hardware } from "../model/hardware.ts";
import type { HolderSource, Shown } from "../model/holder.ts";
import { responseOf } from "../model/responses.ts";
import type { Rules, Unserved } from "../model/rules.ts";
import type { Offer, Snapshot } from "../model/snapshot.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import { looksOurs } from "./adoption.ts";
import { Bindings } from "./bindings.ts";
import { Claims } from "./claims.ts";
import { Grants } from "./grants.ts";
import { Overlaps } from "./overlaps.ts";
import { heldDevice, Passes, PATIENCE_MS } from "./passes.ts";
import type { Resource, Shared } from "./resource.ts";
import { RuleResources } from "./rule_resources.ts";
import { refuseExcess } from "./scanner.ts";
import { checkStart, noteCurrent, refuseStart } from "./start_check.ts";

/** After this many grants the kubelet is asked which have ended, so that they do not pile up. */
const MANY_GRANTS = 256;

/** Options for an {@linkcode Inventory}. */
export interface InventoryOptions extends HostOptions {
  readonly fs: FileSystem;
  readonly pluginDirectory: string;
  readonly logger: Logger;
  readonly holderSource: HolderSource;
  /** Is told of each change. Without it, the inventory looks once and writes nothing. */
  readonly listener?: InventoryListener;
}

/** What follows an inventory. */
export interface InventoryListener {
  /** Is given the grants that have changed first, as a running container cannot wait for the disk. */
  judged(entries: readonly LedgerEntry[]): void;
  /** Is given the snapshot, and the grants that have changed. One that has ended says so. */
  changed(snapshot: Snapshot, grants: readonly Binding[]): void;
  /** Should send the kubelet a list again. */
  nudge(): void;
}

/** What each resource offers and each pod holds. Front ends read its snapshot, and bring it grants. */
export class Inventory {
  readonly claims: Claims;
  readonly #options: InventoryOptions;
  readonly #shared: Shared;
  readonly #passes: Passes;
  readonly #grants: Grants;
  readonly #made: RuleResources;
  /** The resources that the config names itself. */
  #named: readonly ResourceSpec[] = [];
  /** IDs that the kubelet shows and the ledger lacks, for the next pass to adopt. */
  #unrecorded: readonly Shown[] | undefined;
  #granted = 0;
  #configured = false;

  constructor(options: InventoryOptions) {
    this.#options = options;
    const { fs, clock, logger, pluginDirectory, holderSource: source, listener } = options;
    const passes = this.#passes = new Passes(() => this.#shared, {
      resources: () => this.#made.refresh() ? [...this.#named, ...this.#made.specs] : undefined,
      adopt: () => {
        this.#grants.adoptAll(this.#unrecorded);
        this.#unrecorded = undefined;
      },
      judged: (entries) => options.listener?.judged(entries),
      publish: (snapshot, grants) => this.#publish(snapshot, grants),
    });
    const { resources, schedule: onStale } = passes;
    const boot = attempt(() => fs.read("/proc/sys/kernel/random/boot_id"))?.trim() ?? "";
    const files = new LedgerFiles(fs, pluginDirectory), overlaps = new Overlaps();
    const host = new Host(options, listener && onStale);
    const ledger = new Ledger({ files, clock, logger, onChange: onStale, readOnly: !listener });
    const configured = (name: string): Resource | undefined =>
      resources.get(name)?.leftover ? undefined : resources.get(name);
    const bindings = new Bindings({ host, ledger, overlaps, boot, configured, onStale });
    const onAnswer = (unrecorded: readonly Shown[]): void => {
      this.#unrecorded = [...this.#unrecorded ?? [], ...unrecorded];
      passes.reword();
      onStale();
    };
    const holders = new Holders({
      source,
      ledger,
      clock,
      onAnswer,
      nudge: () => listener?.nudge(),
    });
    this.#made = new RuleResources({ host, clock, onStale });
    const usage = { hardware: 0, ids: 0, lingering: 0 };
    this.#shared = { host, overlaps, ledger, bindings, holders, usage, clock };
    this.#grants = new Grants({ ...this.#shared, files, resources, boot });
    this.claims = new Claims({ shared: this.#shared, passes, grants: this.#grants, boot });
  }

  get snapshot(): Snapshot {
    return this.#passes.snapshot;
  }

  /** What the config's rules ask for and get no resource for. It is one array until that changes. */
  get unserved(): readonly Unserved[] {
    return this.#made.unserved;
  }

  /**
   * Takes a new list of resources and the rules that make more, and resolves once the snapshot has them.
   *
   * @throws {InputError} If an edit would pass the limits on devices. Nothing has changed then.
   */
  async configure(specs: readonly ResourceSpec[], rules?: Rules): Promise<void> {
    const { holders, ledger, host: { usb: { reads } } } = this.#shared;
    if (this.#configured) {
      this.#refuseExcess(specs);
      // A USB device that no resource wanted before is counted only once it has been asked its strings.
      if (reads.busy) {
        await reads.finished(PATIENCE_MS.config, this.#passes.closed.signal);
        this.#refuseExcess(specs);
      }
    }
    // With nothing on disk, only the kubelet's list can tell of pods that another plugin admitted.
    const informed = this.#configured || holders.readCheckpoint() || ledger.live().length > 0;
    if (informed && this.#options.listener) holders.doubt();
    else await holders.ask();
    this.#configured = true;
    if (this.#passes.closed.signal.aborted) return;
    this.#named = specs;
    this.#made.configure(rules);
    this.#passes.configure([...specs, ...this.#made.specs]);
    await this.#passes.run();
  }

  /** The offer that has an ID now. */
  offer(resource: string, id: string): Offer | undefined {
    return this.#passes.resources.get(resource)?.offers.get(id);
  }

  /** The grant behind an ID, if it is in nodeplug's format and what it stands for is known. */
  share(resource: string, id: string): HeldShare | undefined {
    const { ledger, bindings } = this.#shared, booking = ledger.find(resource, id);
    const binding = booking && bindings.get(booking);
    if (!binding || booking.entry.ended || !booking.entry.spec.policy.guarded) return undefined;
    const { entry } = booking, response = responseOf(entry, id);
    return response.damaged ? undefined : { entry, response, present: binding.present };
  }

  /** Every grant that has not ended. */
  held(): Binding[] {
    const { ledger, bindings } = this.#shared;
    return ledger.live().flatMap((booking) => bindings.get(booking) ?? []).map(heldDevice);
  }

  /**
   * Looks again for the hardware behind an ID, in case an event was lost.
   *
   * @returns Whether it is surely away. It is not while a scan fails or the host cannot be seen.
   */
  async isAway(resource: string, id: string): Promise<boolean> {
    const { ledger, bindings, host } = this.#shared, passes = this.#passes;
    const found = ledger.find(resource, id), booking = found?.entry.ended ? undefined : found;
    if (booking) bindings.invalidate(booking);
    host.poll();
    await passes.run();
    const isSeen = ["/dev", "/sys/devices"].every((path) => attempt(() => host.tree.resolve(path)));
    const { state, scan } = passes.resources.get(resource) ?? {};
    if (!isSeen || state !== "ok" || scan?.misses.some(({ unsure }) => unsure)) return false;
    const binding = booking && bindings.get(booking);
    return binding ? heldDevice(binding).away : !this.offer(resource, id)?.hardware;
  }

  /** Notes that the running container of an ID has been given its device's present numbers. */
  noteCurrent(resource: string, id: string): void {
    const booking = this.#shared.ledger.find(resource, id);
    if (booking) noteCurrent({ booking, id }, this.#shared);
  }

  /** The IDs whose containers have not started since their devices' numbers changed. */
  stale(): Shown[] {
    return this.#shared.ledger.live().flatMap(({ entry: { spec, stale = [] } }) =>
      stale.flatMap(({ ids }) => ids.map((id) => ({ resource: spec.name, id })))
    );
  }

  /** How often a resource has been scanned, by the result. */
  scans(resource: string): Resource["scans"] {
    return this.#passes.resources.get(resource)?.scans ?? { ok: 0, failed: 0 };
  }

  /** How much of a resource's hardware is found and not offered, as it is unfit or someone else's. */
  withheld(resource: string): number {
    return this.#passes.resources.get(resource)?.withheld() ?? 0;
  }

  /** Has the kubelet asked within 30 s which grants have ended, so that a count of them stays true. */
  recount(): void {
    const { ledger, holders } = this.#shared;
    if (ledger.live().some(({ sightings }) => sightings.size > 0)) holders.schedule("idle");
  }

  /** Starts writing a resource's grants. `takeover` says that another instance served it until now. */
  async own(resource: string, takeover: boolean): Promise<void> {
    const { ledger, holders } = this.#shared;
    // Release 0.1.0 writes no entries, so what was adopted beside it may have been granted again.
    for (const booking of takeover ? ledger.live(resource).filter(({ stored }) => !stored) : []) {
      const held = booking.heldIds().map((id) => ({ resource, id }));
      this.#unrecorded = [...this.#unrecorded ?? [], ...held];
      ledger.drop(booking);
    }
    if (takeover) {
      await this.#passes.run();
      holders.doubt();
    }
    ledger.own(resource, true);
    const finish = this.#grants.migrate(resource);
    await this.#passes.run();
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
    const grants = this.#grants, passes = this.#passes;
    await passes.run();
    if (passes.resources.get(resource)?.spec.dra) {
      throw new RpcError(Code.FailedPrecondition, "The resource has dra, so ask for it by a claim");
    }
    let selection = grants.select(resource, ids);
    if (grants.isInDoubt(selection)) {
      await this.#shared.holders.ask({ ending: false });
      await passes.run();
      selection = grants.select(resource, ids);
    }
    const hardware = selection.devices.map(({ hardware }) => hardware);
    check(hardware);
    const set = grants.record(selection, cdi);
    this.#granted++;
    await passes.run();
    passes.closed.signal.throwIfAborted();
    return { hardware, set };
  }

  /**
   * Looks again at the hardware behind one container's IDs, and returns its names.
   *
   * @throws {RpcError} With what happened and what to do, unless the container may start.
   */
  async checkStart(
    resource: string,
    ids: readonly string[],
    signal: AbortSignal,
  ): Promise<string[]> {
    const passes = this.#passes;
    await passes.run();
    const held = ids.flatMap((id) => {
      const booking = this.#grants.adopt({ resource, id });
      if (booking || !looksOurs(id)) {
        return booking?.entry.spec.policy.guarded ? { booking, id } : [];
      }
      throw refuseStart(id, "is unknown or absent. The container starts once it is back");
    });
    await checkStart(held, { shared: this.#shared, passes, signal });
    passes.closed.signal.throwIfAborted();
    return held.map(({ booking }) => booking.entry.name);
  }

  close(): void {
    const { host, ledger, holders } = this.#shared;
    for (const part of [this.#passes, this.#made, holders, ledger, host]) part.close();
  }

  #refuseExcess(specs: readonly ResourceSpec[]): void {
    refuseExcess(specs, this.#shared.host, (name) => {
      const known = this.#passes.resources.get(name);
      return known?.leftover ? undefined : known;
    });
  }

  #publish(snapshot: Snapshot, grants: readonly Binding[]): void {
    const { holders, bindings } = this.#shared, { listener } = this.#options;
    if (listener === undefined) return;
    listener.changed(snapshot, grants);
    const crowded = this.#granted > MANY_GRANTS;
    if (crowded) this.#granted = 0;
    holders.schedule(
      bindings.blocked.size > 0 ? "urgent" : this.#passes.need ?? (crowded ? "idle" : undefined),
    );
  }
}
