// Decides when used hardware is released, and keeps new pods off it until then. It promises that
// `release` never runs while a container has the device, and that no new pod starts before
// `release` has resolved.
//
// Both promises rest on the *uses*, which record on disk that some hardware is owed a release. A
// pod or a claim is written there as a *user* before its container starts, and is taken off only
// when it has surely gone. A use with no users is due.

import type { Clock } from "../core/clock.ts";
import { Timers } from "../core/timers.ts";
import type { HeldId, HookSite } from "../frontends/hooks.ts";
import type { Binding } from "../model/binding.ts";
import type { Condition } from "../model/condition.ts";
import { holderKey, type HolderSource } from "../model/holder.ts";
import { isClear, type Listing, type Placed, resourceOf, unrecordedGrants } from "./placed.ts";
import type { Records } from "./records.ts";
import { isSameUser } from "./users.ts";
import type { Use, User } from "./uses.ts";
import type { Wipes } from "./wipes.ts";

/**
 * Uses are looked at again this often, in case an event was lost or a device was slow to say its
 * serial.
 */
const POLL_MS = 5000;
/**
 * The most uses that are kept of hardware that is unplugged. Some never comes back, such as a
 * deleted cloud volume, and its files must not fill the disk. The oldest is dropped.
 */
const MAX_AWAY = 1000;

const NOT_GONE: Condition = {
  reason: "the last pod that used it has not gone yet",
  withholds: false,
  isPassing: true,
};
const NOT_RELEASED: Condition = { ...NOT_GONE, reason: "it has yet to be released" };

/** Options for {@linkcode Releases}. */
interface ReleasesOptions extends Pick<HookSite, "inventory" | "owns"> {
  readonly clock: Clock;
  readonly kubelet: Pick<HolderSource, "list">;
  readonly records: Records;
  readonly wipes: Wipes;
  /**
   * Whether a `preStart` is at work on some hardware. One that has passed its deadline can outlive
   * its pod.
   */
  readonly isBeingPrepared: (listing: Listing) => boolean;
  /** Asks for `update` to be called soon. */
  readonly onStale: () => void;
}

/**
 * The releases that are owed. `update` must be called after each change of the daemon's snapshot,
 * and whenever this instance begins or ceases to serve a resource.
 */
export class Releases {
  readonly #options: ReleasesOptions;
  readonly #timers: Timers;
  /** The keys of the IDs that the kubelet listed when `confirmCompany` last asked it. */
  #listed: ReadonlySet<string> = new Set();

  constructor(options: ReleasesOptions) {
    this.#options = options;
    this.#timers = new Timers(options.clock);
  }

  /** Brings the uses up to date, and starts each release that is due. */
  update(): void {
    const { inventory, owns, records, wipes, onStale } = this.#options;
    records.update((binding, users) => typeof this.#obstacle(binding, users) === "object");
    const own = records.whereabouts.placed.filter((placed) => owns(resourceOf(placed)));
    const away = own.filter(({ at, use }) => !at && use.users.length === 0);
    for (const { use } of away.slice(0, -MAX_AWAY)) records.uses.remove(use);
    wipes.callOff((file, resource) => this.#whyCalledOff(file, resource));
    for (const placed of own) if (this.#isDue(placed)) this.#start(placed);

    // The kubelet does not say when a pod has gone, and drops it from its checkpoint only at the
    // next write. Watching the holders makes the daemon keep asking the kubelet meanwhile.
    if (own.some((placed) => this.#awaitsPod(placed))) inventory.watchHolders();
    if (records.whereabouts.placed.length === 0 || this.#timers.has("poll")) return;
    this.#timers.set("poll", POLL_MS, () => {
      records.distrust();
      records.uses.flush();
      onStale();
    });
  }

  /**
   * What a container with this ID has to wait for, if anything. It is "started" if a container of
   * the same pod has started on the hardware before.
   */
  obstacleFor(held: HeldId): Condition | "started" | undefined {
    const obstacle = this.#obstacle(held.bound, [this.#options.records.userOf(held)]);
    const company = obstacle === undefined ? this.#doubtfulCompany(held) : [];
    return company.length > 0 && !company.some((key) => this.#listed.has(key))
      ? NOT_GONE
      : obstacle;
  }

  /**
   * Asks the kubelet whether the pods that a claim is about to share its hardware with are still
   * there.
   */
  async confirmCompany(ids: readonly HeldId[]): Promise<void> {
    if (!ids.some((held) => this.#doubtfulCompany(held).length > 0)) return;
    const holders = await this.#options.kubelet.list().catch(() => []);
    this.#listed = new Set(holders.map(holderKey));
  }

  close(): void {
    this.#timers.close();
  }

  #obstacle(
    { spec, entry, present }: Binding,
    entering: readonly User[],
  ): Condition | "started" | undefined {
    const { records, wipes } = this.#options;
    const uses = present ? records.whereabouts.usesOf(spec, present) : [];
    if (uses.length === 0) return undefined;
    const users = uses.flatMap(({ users }) => users);
    if (!uses.some(({ file }) => wipes.isRunning(file))) {
      if (entering.some((user) => users.some((other) => isSameUser(other, user)))) return "started";
      // Shared hardware is released only when its last pod has gone, and until then others may
      // join.
      if (users.length > 0 && entry.count > 1) return undefined;
    }
    return uses.map(({ file }) => wipes.conditionOf(file)).find((one) => one) ??
      (users.length > 0 ? NOT_GONE : NOT_RELEASED);
  }

  /**
   * The keys of the IDs by which pods hold the hardware that a claim is about to share, if no claim
   * has it yet. That happens when `dra` is turned on for shared hardware that is in use.
   *
   * The checkpoint cannot be trusted about those pods. An Allocate makes the kubelet rewrite it,
   * but a prepare does not, so they may all have gone a moment ago. The claim would then join
   * hardware that should have been released first.
   */
  #doubtfulCompany({ bound: { spec, present, response } }: HeldId): string[] {
    if (!response.claim || !present || !spec.hooks?.release) return [];
    const uses = this.#options.records.whereabouts.usesOf(spec, present);
    if (uses.some(({ users }) => users.some(({ claimUid }) => claimUid))) return [];
    return uses.flatMap(({ resource, users }) =>
      users.map(({ id }) => holderKey({ resource, id }))
    );
  }

  /** Why a release that has begun must not go on, if it must not. */
  #whyCalledOff(file: string, resource: string): string | undefined {
    const { owns, records } = this.#options;
    if (!owns(resource)) return "Another instance serves the resource now";
    const use = records.whereabouts.placed.find(({ use }) => use.file === file)?.use;
    if (use === undefined) return "The device has been released already";
    // A use can gain a user during its release: the device is put in the port of a running pod with
    // `follow`, which gets it at once.
    return use.users.length > 0 ? "A running pod has come to have the device" : undefined;
  }

  /** Whether a release waits for a pod: one of its users, or one of a resource without the hook. */
  #awaitsPod({ use, at }: Placed): boolean {
    if (use.users.length > 0) return use.users.some(({ podUid }) => podUid);
    const { inventory: { snapshot: { bindings } }, owns } = this.#options;
    return at !== undefined &&
      unrecordedGrants(at, { bindings, owns }).some(({ holders }) => holders.size > 0);
  }

  #isDue({ use, at }: Placed): boolean {
    const { inventory, records, wipes, owns, isBeingPrepared } = this.#options;
    if (use.users.length > 0 || at === undefined || isBeingPrepared(at)) return false;
    if (use.movedFrom?.some((file) => wipes.isRunning(file))) return false;
    const isBusy = (other: Use): boolean =>
      other.file !== use.file && (other.users.length > 0 || wipes.isRunning(other.file));
    const busy = records.whereabouts.placed.filter((other) => isBusy(other.use));
    return !records.whereabouts.usesOf(at.spec, at.hardware).some(isBusy) &&
      isClear(at, { bindings: inventory.snapshot.bindings, busy, owns });
  }

  #start({ use, at }: Placed): void {
    if (at === undefined) return;
    const { records, wipes } = this.#options;
    wipes.start({
      key: use.file,
      spec: at.spec,
      hardware: () => records.whereabouts.place(use).at?.hardware,
      isOwed() {
        records.distrust();
        return records.uses.all.some(({ file, users }) => file === use.file && users.length === 0);
      },
      onReleased: () => records.released(use),
    });
  }
}
