// The inventory is the middle of the daemon. It reads the host and the ledger, has `decide/` work
// out what each resource offers and where each grant's hardware is, and publishes that as a
// snapshot. This file puts its parts together. `passes.ts` has the loop, and is the place to start.

import { attempt } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { Logger } from "../core/logger.ts";
import { Host, type HostOptions } from "../host/host.ts";
import { HostUses } from "../host/uses.ts";
import { LedgerFiles } from "../ledger/files.ts";
import { Holders } from "../ledger/holders.ts";
import { Ledger } from "../ledger/ledger.ts";
import { type Binding, bindingOf } from "../model/binding.ts";
import { type Conditions, NO_CONDITIONS } from "../model/condition.ts";
import type { LedgerEntry } from "../model/entry.ts";
import type { Hardware } from "../model/hardware.ts";
import { heldIds } from "../model/held.ts";
import type { HolderSource } from "../model/holder.ts";
import { responseOf } from "../model/responses.ts";
import type { Rules, Unserved } from "../model/rules.ts";
import type { Scanned } from "../model/scan.ts";
import { offerOf, type Snapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { withFollowed } from "../model/stale.ts";
import { hasUdev } from "../model/udev.ts";
import type { UdevDatabase } from "../udev/database.ts";
import { Adopter } from "./adopter.ts";
import { refuseExcess } from "./excess.ts";
import { Grants } from "./grants.ts";
import { Locator } from "./locator.ts";
import { Passes, PATIENCE_MS, type Steps } from "./passes.ts";
import { RuleResources } from "./rule_resources.ts";
import { type Scanner, Scanners } from "./scanner.ts";
import { StartCheck } from "./start_check.ts";

interface InventoryOptions extends HostOptions {
  readonly fs: FileSystem;
  readonly pluginDirectory: string;
  readonly logger: Logger;
  readonly holderSource: HolderSource;
  /**
   * The host paths that the links of some hardware lead to, for a grant whose record is damaged.
   */
  readonly linkTargets: (resource: string, name: string) => readonly string[];
  /** Is told of each change. Without it, the inventory looks once and writes nothing. */
  readonly listener?: InventoryListener;
}

/** What follows an inventory. It is called in the middle of a pass, and must not throw. */
interface InventoryListener {
  /** Is given the bindings before the offers are worked out or the ledger is written. */
  bound(bindings: readonly Binding[]): void;
  /** Is given the snapshot after each pass, whether or not it differs. */
  published(snapshot: Snapshot): void;
  /** Should send the kubelet a list again, which makes it write its checkpoint. */
  nudge(): void;
}

/**
 * What each resource offers and each pod holds. Front ends read its `snapshot`, and bring it the
 * kubelet's calls through `grants` and `startCheck`. It does nothing before the first `configure`,
 * and writes a resource's grants only between `own` and `disown`.
 */
export class Inventory {
  readonly grants: Grants;
  readonly startCheck: StartCheck;
  /** Undefined until a resource or a grant has `udev`. */
  udev: UdevDatabase | undefined;
  /**
   * Gives what a program's hooks say of the scans. It is called in each pass, and must not throw.
   */
  examine: (scanned: readonly Scanned[]) => Conditions = () => NO_CONDITIONS;
  readonly host: Host;
  /** The kernel's boot ID. */
  readonly boot: string;
  readonly #listener: InventoryListener | undefined;
  readonly #hostUses: HostUses;
  readonly #ledger: Ledger;
  readonly #holders: Holders;
  readonly #made: RuleResources;
  readonly #scanners: Scanners;
  readonly #locator: Locator;
  readonly #adopter: Adopter;
  readonly #passes: Passes;
  /** The resources that the config names itself. Undefined until there is a config. */
  #named: readonly ResourceSpec[] | undefined;

  constructor(options: InventoryOptions) {
    const { fs, clock, logger, pluginDirectory, holderSource: source, listener } = options;
    this.#listener = listener;
    // The ledger reads its files as it is made, before there is a loop to tell.
    const onStale = (): void => this.#passes?.schedule();
    const boot = this.boot = attempt(() => fs.read("/proc/sys/kernel/random/boot_id"))?.trim() ??
      "";
    const host = this.host = new Host(options, listener && onStale);
    const hostUses = this.#hostUses = new HostUses(host, clock, listener && onStale);
    const files = new LedgerFiles(fs, pluginDirectory);
    const readOnly = listener === undefined;
    const ledger = this.#ledger = new Ledger({ files, clock, logger, onChange: onStale, readOnly });
    const linked = (resource: string, name: string) =>
      options.linkTargets(resource, name).map((path) => host.sys.node(path));
    const adopter = this.#adopter = new Adopter({ ledger, files, clock, boot, linked });
    const holders = this.#holders = new Holders({
      source,
      ledger,
      clock,
      nudge: () => listener?.nudge(),
      onAnswer(unrecorded) {
        adopter.expect(unrecorded);
        onStale();
      },
    });
    this.#made = new RuleResources({ host, clock, onStale });
    const scanners = this.#scanners = new Scanners(host, clock, onStale);
    const specOf = (resource: string) => scanners.get(resource)?.latest.spec;
    const withUdev = (hardware: Hardware) => this.udev?.describe(hardware) ?? hardware;
    const locator = this.#locator = new Locator({ host, clock, boot, specOf, withUdev, onStale });
    const steps = this.#steps();
    const passes = this.#passes = new Passes({
      reads: host.usb.reads,
      ledger,
      clock,
      logger,
      boot,
      steps,
    });
    this.grants = new Grants({ passes, ledger, holders, host, hostUses, clock, boot });
    this.startCheck = new StartCheck({
      passes,
      ledger,
      holders,
      locator,
      adopter,
      host,
      hostUses,
      clock,
    });
  }

  /** The last one that was published. */
  get snapshot(): Snapshot {
    return this.#passes.snapshot;
  }

  /**
   * What the config's rules ask for and get no resource for. It is one array until that changes.
   */
  get unserved(): readonly Unserved[] {
    return this.#made.unserved;
  }

  /**
   * Takes a new list of resources and the rules that make more, and resolves once the snapshot has
   * them.
   *
   * @throws {InputError} If an edit would pass the limits on devices. Nothing has changed then.
   */
  async configure(specs: readonly ResourceSpec[], rules?: Rules): Promise<void> {
    const holders = this.#holders;
    const { reads } = this.host.usb;
    const isEdit = this.#named !== undefined;
    if (isEdit) refuseExcess(specs, this.host, this.#scanners);
    // A USB device that no resource wanted before is counted only once it has been asked its
    // serial.
    if (isEdit && reads.busy) {
      await reads.finished(PATIENCE_MS.config, this.#passes.signal);
      refuseExcess(specs, this.host, this.#scanners);
    }
    // With nothing on disk, only the kubelet's list can tell of pods that another plugin admitted.
    const isInformed = isEdit || holders.readCheckpoint() || this.#ledger.live.length > 0;
    if (isInformed && this.#listener) holders.distrust();
    else await holders.ask();
    if (!this.udev && (specs.some(({ udev }) => udev) || this.#hasUdevGrant())) {
      await this.#loadUdev();
    }
    if (this.#passes.signal.aborted) return;
    this.#named = specs;
    this.#made.configure(rules);
    await this.#passes.runForConfig();
  }

  /**
   * Looks again for the hardware behind an ID, in case an event was lost.
   *
   * @returns Whether it is surely away. It is not while a scan fails or the host cannot be seen.
   */
  async isAway(resource: string, id: string): Promise<boolean> {
    const host = this.host;
    const held = this.#ledger.find(resource, id);
    if (held) this.#locator.invalidate(held);
    host.poll();
    await this.#passes.run();
    const { snapshot } = this;
    const isSeen = ["/dev", "/sys/devices"].every((path) => attempt(() => host.tree.resolve(path)));
    const misses = snapshot.resources.get(resource)?.misses;
    if (!isSeen || !misses || misses.some(({ unsure }) => unsure)) return false;
    const binding = bindingOf(snapshot.bindings, resource, id);
    return binding ? binding.away : !offerOf(snapshot, resource, id)?.hardware;
  }

  /**
   * Notes that the running container of an ID has been given what its binding has `present`.
   *
   * @param commonNumbers What it can also open, by the paths in `with` that are not followed.
   */
  noteFollowed(
    { entry: { spec, name }, present }: Binding,
    id: string,
    commonNumbers: readonly number[],
  ): void {
    const held = this.#ledger.get(spec, name);
    if (!held || held.entry.ended || responseOf(held.entry, id).claim) return;
    const entry = withFollowed(held.entry, id, { paths: present?.paths ?? [], commonNumbers });
    this.#ledger.apply([{ type: "update", entry }]);
  }

  /** The `safeName` of each piece of a resource's hardware whose file in the ledger is damaged. */
  damagedOf(resource: string): string[] {
    return this.#ledger.damagedOf(resource);
  }

  /** How often a resource has been scanned, by the result. */
  scans(resource: string): Scanner["counts"] {
    return this.#scanners.get(resource)?.counts ?? { ok: 0, failed: 0 };
  }

  /**
   * Has the kubelet asked within 30 s which grants have ended, so that a count of them stays true.
   */
  recount(): void {
    if (this.#ledger.live.some(({ holders }) => holders.size > 0)) this.#holders.schedule("idle");
  }

  /**
   * Has the kubelet asked within 2 s, for a caller that waits for a pod's end. It lasts until the
   * next pass.
   */
  watchHolders(): void {
    this.#holders.schedule("urgent");
  }

  /** Has a pass run soon, since `examine` would say something else now. */
  refresh(): void {
    this.#passes.schedule();
  }

  /** What the ledger has for an ID, even if its grant has ended. */
  entryOf(resource: string, id: string): LedgerEntry | undefined {
    return this.#ledger.find(resource, id)?.entry;
  }

  /**
   * Starts writing a resource's grants. `takeover` says that another instance served it until now.
   */
  async own(resource: string, takeover: boolean): Promise<void> {
    if (takeover) this.#adoptAfresh(resource);
    // This comes before any wait, or a `disown` in the meantime would be undone by it.
    this.#ledger.own(resource, true);
    if (!this.udev && this.#hasUdevGrant()) await this.#loadUdev();
    await this.#passes.run();
    const finish = this.#adopter.migrate(resource);
    await this.#passes.run();
    finish?.();
  }

  disown(resource: string): void {
    this.#ledger.own(resource, false);
  }

  close(): void {
    const readers = [this.#made, this.#scanners, this.#locator, this.#hostUses];
    for (const part of [this.#passes, ...readers, this.#holders, this.#ledger, this.host]) {
      part.close();
    }
  }

  #steps(): Steps {
    return {
      prepare: () => {
        if (this.#made.refresh()) {
          this.#scanners.configure([...this.#named ?? [], ...this.#made.specs]);
        }
        this.host.refresh();
      },
      read: () => {
        const scanned = this.#scanners.refresh(this.udev);
        return {
          scanned,
          conditions: this.examine(scanned),
          located: this.#locator.refresh(this.#ledger.live),
          hostUses: this.#hostUses.get(),
          advice: this.#holders.advice,
        };
      },
      bound: (bindings) => this.#listener?.bound(bindings),
      adopt: (snapshot, resources) => this.#adopter.update(snapshot, resources),
      publish: ({ snapshot, need }) => {
        if (this.#listener === undefined) return;
        this.#listener.published(snapshot);
        this.#holders.schedule(need);
      },
    };
  }

  #hasUdevGrant(): boolean {
    return this.#ledger.live.some(({ entry }) => hasUdev(entry));
  }

  async #loadUdev(): Promise<void> {
    const { UdevDatabase } = await import("../udev/database.ts");
    if (this.#passes.signal.aborted) return;
    this.udev ??= new UdevDatabase(this.host);
    for (const held of this.#ledger.live) this.#locator.invalidate(held);
  }

  /**
   * Forgets the entries that this instance adopted while it stood by, and adopts their IDs again.
   * The instance that served the resource may have been release 0.1.0, which writes no entries, so
   * it may have given those IDs to other pods since.
   */
  #adoptAfresh(resource: string): void {
    const ledger = this.#ledger;
    for (const held of ledger.live) {
      if (held.entry.spec.name !== resource || ledger.isStored(held)) continue;
      this.#adopter.expect(heldIds(held).map((id) => ({ resource, id })));
      ledger.apply([{ type: "forget", entry: held.entry }]);
    }
    this.#holders.distrust();
  }
}
