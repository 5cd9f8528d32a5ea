// Decides when used hardware is released, and keeps new pods off it until then. Its two promises are that
// `release` never runs while a container has the device, and that no new pod starts before it has resolved.
// Both rest on one order: a user is on disk before its container starts, and leaves only when it has surely gone.

import type { Clock } from "../core/clock.ts";
import type { FileSystem } from "../core/file_system.ts";
import { messageOf } from "../core/errors.ts";
import { Timers } from "../core/timers.ts";
import type { HeldId, HookSite } from "../frontends/hooks.ts";
import { CHECKPOINT, readCheckpoint } from "../kube/checkpoint.ts";
import type { Binding } from "../model/binding.ts";
import { type Condition, plugOf } from "../model/condition.ts";
import type { Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { isClear, place, type Placed, resourceOf } from "./placed.ts";
import { UsedHardware } from "./used_hardware.ts";
import {
  type Checkpoint,
  hasClaimGone,
  hasPodGone,
  hasUnrecordedUser,
  isSameUser,
  unrecordedUsers,
  userOf,
} from "./users.ts";
import { newUse, type Use, type User, Uses } from "./uses.ts";
import type { Wipes } from "./wipes.ts";

/** Uses are looked at again this often, in case an event was lost or a device was slow to say its serial. */
const POLL_MS = 5000;
/** Hardware that never comes back, such as a volume, must not fill the disk. The oldest such use goes. */
const MAX_AWAY = 1000;

/** Options for {@linkcode Releases}. */
export interface ReleasesOptions extends Pick<HookSite, "inventory" | "owns"> {
  readonly fs: FileSystem;
  readonly pluginDirectory: string;
  readonly clock: Clock;
  readonly wipes: Wipes;
  /** Has `update` called soon. */
  readonly onStale: () => void;
}

/** The used hardware of the node. `update` must be called after each change of the snapshot or of its owners. */
export class Releases {
  /** Every use, as of the last `update`. */
  placed: readonly Placed[] = [];
  readonly #options: ReleasesOptions;
  readonly #uses: Uses;
  readonly #hardware: UsedHardware;
  readonly #timers: Timers;
  readonly #stopWatching: () => void;
  /** The checkpoint, if it has been read since it was last written. */
  #checkpoint: { readonly value: Checkpoint } | undefined;

  constructor(options: ReleasesOptions) {
    const { fs, pluginDirectory, inventory, clock, onStale } = this.#options = options;
    const forget = (): void => {
      this.#checkpoint = undefined;
      if (this.#uses.all.length > 0) onStale();
    };
    // Another instance's user may be newer than the checkpoint that this one has read.
    this.#uses = new Uses(fs, pluginDirectory, () => {
      this.#checkpoint = undefined;
      onStale();
    });
    this.#hardware = new UsedHardware(inventory.host);
    this.#timers = new Timers(clock);
    this.#stopWatching = fs.watch(
      pluginDirectory,
      (name) => (name ?? CHECKPOINT) === CHECKPOINT && forget(),
    );
  }

  /** Forgets what it has read of other programs' files, since an event about them may be on its way. */
  distrust(): void {
    this.#checkpoint = undefined;
    this.#uses.reload();
  }

  /** Brings the uses up to date, and starts each release that is due. */
  update(): void {
    const { inventory, owns, wipes, onStale } = this.#options;
    for (const binding of inventory.snapshot.bindings) this.#recordUnseen(binding);
    this.placed = this.#uses.all.map((use) => this.#withoutGone(this.#place(use)));
    const own = this.placed.filter((placed) => owns(resourceOf(placed)));
    const away = own.filter(({ at, use }) => !at && use.users.length === 0);
    for (const { use } of away.slice(0, -MAX_AWAY)) this.#uses.remove(use);
    wipes.drop((file, resource) =>
      !owns(resource) || !this.placed.some(({ use }) => use.file === file)
    );
    for (const placed of own) if (this.#isDue(placed)) this.#start(placed);

    // No call says that a pod has gone, and the kubelet rewrites its checkpoint only when it is given cause.
    if (own.some(({ use }) => use.users.some(({ podUid }) => podUid))) inventory.watchHolders();
    if (this.placed.length === 0 || this.#timers.has("poll")) return;
    this.#timers.set("poll", POLL_MS, () => {
      this.#uses.flush();
      this.distrust();
      onStale();
    });
  }

  /** The uses that are, or may be, of some hardware. */
  usesOf(spec: ResourceSpec, hardware: Hardware): Use[] {
    const plug = plugOf(hardware);
    // A use whose own hardware is still plugged in cannot be of any other.
    const isElsewhere = ({ use, at }: Placed): boolean =>
      at?.spec.name === spec.name && use.plug === plugOf(at.hardware) && use.plug !== plug;
    const elsewhere = new Set(this.placed.filter(isElsewhere).map(({ use }) => use.file));
    return this.#uses.all
      .filter((use) =>
        !elsewhere.has(use.file) && this.#hardware.likeness(use, spec, hardware) !== "other"
      );
  }

  /** What a container with this ID has to wait for, if anything. It is "started" if its pod has been let on. */
  obstacleFor(held: HeldId): Condition | "started" | undefined {
    const { spec, present } = held.bound;
    const user = userOf(held, this.#readCheckpoint());
    const uses = present ? this.usesOf(spec, present) : [];
    const users = uses.flatMap(({ users }) => users);
    const running = uses.find(({ file }) => this.#options.wipes.isRunning(file));
    if (!running && users.some((other) => isSameUser(other, user))) return "started";
    if (uses.length === 0 || (!running && users.length > 0 && held.bound.entry.count > 1)) {
      return undefined;
    }
    const reason = users.length > 0
      ? "the last pod that used it has not gone yet"
      : "it has yet to be released";
    return uses.map(({ file }) => this.#options.wipes.conditionOf(file)).find((one) => one) ??
      { reason, withholds: false, isPassing: true };
  }

  /** @throws If the user cannot be put on disk. */
  record(held: HeldId): void {
    const user = userOf(held, this.#readCheckpoint());
    try {
      const use = this.#withUsers(held.bound, [user]);
      if (use) this.#uses.write(use);
    } catch (cause) {
      throw new Error(`its use cannot be recorded: ${messageOf(cause)}`, { cause });
    }
  }

  /** Notes that the kubelet has allocated some IDs anew. Without a checkpoint, only that shows a pod's end. */
  reallocated(resource: string, ids: readonly string[]): void {
    const isOver = (user: User): boolean =>
      !user.claimUid && ids.includes(user.id) && (!user.podUid || !this.#readCheckpoint());
    const ofResource = this.#uses.all.filter((use) => use.resource === resource);
    for (const use of ofResource.filter(({ users }) => users.some(isOver))) {
      this.#uses.update({ ...use, users: use.users.filter((user) => !isOver(user)) });
      this.#options.onStale();
    }
  }

  close(): void {
    this.#timers.close();
    this.#stopWatching();
    this.#uses.close();
  }

  /** The use of a grant's hardware with some users added, or undefined if it has them all already. */
  #withUsers({ spec, entry, present }: Binding, users: readonly User[]): Use | undefined {
    if (present === undefined) return undefined;
    const known = this.usesOf(spec, present).find((use) =>
      use.resource === spec.name && this.#hardware.likeness(use, spec, present) === "same"
    );
    const added = users.filter((user) => !known?.users.some((other) => isSameUser(other, user)));
    if (added.length === 0) return undefined;
    const now = {
      resource: spec.name,
      name: entry.name,
      plug: plugOf(present),
      keys: this.#hardware.keysOf(spec, present),
    };
    return known
      ? { ...known, ...now, users: [...known.users, ...added] }
      : newUse({ ...now, users: added });
  }

  /**
   * Records the users that got hardware with no start check: those from before the hook, and those whose
   * grant has come to stand for other hardware, as when another phone is put in a claim's port.
   */
  #recordUnseen(binding: Binding): void {
    const { spec, entry, present } = binding;
    if (!spec.hooks?.release || !present || !this.#options.owns(spec.name)) return;
    const carried = spec.follow || entry.claims
      ? this.#uses.all.filter((use) => use.resource === spec.name && use.name === entry.name)
      : [];
    const unrecorded = hasUnrecordedUser(binding)
      ? unrecordedUsers(binding, this.#readCheckpoint())
      : [];
    const users = [...carried.flatMap(({ users }) => users), ...unrecorded]
      .filter((user) => !this.#hasGone(spec.name, user));
    const use = users.length > 0 ? this.#withUsers(binding, users) : undefined;
    if (use) this.#uses.update(use);
  }

  #place(use: Use): Placed {
    return place(use, this.#options.inventory.snapshot, this.#hardware);
  }

  /** A claim can be prepared again for the next pod, so it must be taken off the disk as soon as it has gone. */
  #withoutGone({ use, at }: Placed): Placed {
    if (!this.#options.owns(resourceOf({ use, at }))) return { use, at };
    const users = use.users.filter((user) => !this.#hasGone(use.resource, user));
    if (users.length === use.users.length) return { use, at };
    this.#uses.update({ ...use, users });
    return { use: { ...use, users }, at };
  }

  #hasGone(resource: string, user: User): boolean {
    if (user.claimUid) {
      return hasClaimGone(user, this.#options.inventory.entryOf(resource, user.id));
    }
    return hasPodGone(user, this.#readCheckpoint());
  }

  #isDue({ use, at }: Placed): boolean {
    if (use.users.length > 0 || at === undefined) return false;
    const { inventory, wipes, owns } = this.#options;
    const isBusy = (other: Use): boolean =>
      other.file !== use.file && (other.users.length > 0 || wipes.isRunning(other.file));
    const busy = this.placed.filter((other) => isBusy(other.use));
    return !this.usesOf(at.spec, at.hardware).some(isBusy) &&
      isClear(at, { bindings: inventory.snapshot.bindings, busy, owns });
  }

  #start({ use, at }: Placed): void {
    if (at === undefined) return;
    this.#options.wipes.start({
      key: use.file,
      spec: at.spec,
      hardware: () => this.#place(use).at?.hardware,
      onReleased: () => this.#uses.remove(use),
    });
  }

  #readCheckpoint(): Checkpoint {
    const { fs, pluginDirectory } = this.#options;
    return (this.#checkpoint ??= { value: readCheckpoint(fs, pluginDirectory) }).value;
  }
}
