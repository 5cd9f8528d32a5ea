// Keeps the uses true: it adds each user before its container starts, or as soon as it is found to have started
// unseen, and takes it off once it has surely gone. releases.ts acts on the result.

import { attempt, messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { Logger } from "../core/logger.ts";
import { equal } from "../core/values.ts";
import type { HeldId, HookSite } from "../frontends/hooks.ts";
import { CHECKPOINT, readCheckpoint } from "../kube/checkpoint.ts";
import type { Binding } from "../model/binding.ts";
import { plugOf } from "../model/condition.ts";
import type { Hardware } from "../model/hardware.ts";
import { shareId } from "../model/ids.ts";
import type { ResourceSnapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { place, type Placed, resourceOf } from "./placed.ts";
import { UsedHardware } from "./used_hardware.ts";
import {
  type Checkpoint,
  hasClaimGone,
  hasUnrecordedUser,
  isSameUser,
  isUntraced,
  podIfStillThere,
  possibleUsers,
  unrecordedUsers,
  userOf,
  usersOfGrant,
} from "./users.ts";
import { type Use, type User, Uses } from "./uses.ts";

/** Options for {@linkcode Records}. */
export interface RecordsOptions extends Pick<HookSite, "inventory" | "owns"> {
  readonly fs: FileSystem;
  readonly pluginDirectory: string;
  readonly logger: Logger;
  /** Has `update` called soon. */
  readonly onStale: () => void;
}

/** Which hardware has been used, by whom, and where it is now. */
export class Records {
  /** Every use, as of the last `update`. */
  placed: readonly Placed[] = [];
  /** The keys of the grants whose claims must be kept off their hardware for now, as of the last `update`. */
  barred: ReadonlySet<string> = new Set();
  readonly uses: Uses;
  readonly #options: RecordsOptions;
  readonly #hardware: UsedHardware;
  readonly #stopWatching: () => void;
  /** The checkpoint, if it has been read since it was last written. */
  #checkpoint: { readonly value: Checkpoint } | undefined;

  constructor(options: RecordsOptions) {
    const { fs, pluginDirectory, inventory, owns, onStale } = this.#options = options;
    this.uses = new Uses({
      fs,
      pluginDirectory,
      boot: inventory.boot,
      isOwn: ({ resource, users }) => owns(resource) && users.length > 0,
      onChange: () => {
        // Another instance's user may be newer than the checkpoint that this one has read.
        this.#checkpoint = undefined;
        onStale();
      },
    });
    this.#hardware = new UsedHardware(inventory.host);
    this.#stopWatching = fs.watch(pluginDirectory, (name) => {
      if (name !== undefined && name !== CHECKPOINT) return;
      this.#checkpoint = undefined;
      if (this.uses.all.length > 0) onStale();
    });
  }

  /** Forgets what it has read of other programs' files, since an event about them may be on its way. */
  distrust(): void {
    this.#checkpoint = undefined;
    this.uses.reload();
  }

  /**
   * Brings the uses in line with the snapshot and the checkpoint.
   *
   * @param mustWait Whether a grant's hardware is still someone else's than these users', or awaits its release.
   */
  update(mustWait: (binding: Binding, users: readonly User[]) => boolean): void {
    const { bindings, resources } = this.#options.inventory.snapshot;
    if (this.uses.hasDamaged) resources.forEach((resource) => this.#replaceDamaged(resource));
    this.placed = this.uses.all.map((use) => this.#withoutGone(this.place(use)));
    const moved = this.placed.filter(({ use, at }) => !at && this.#recordMoves(use));
    if (moved.length > 0) this.placed = this.uses.all.map((use) => this.place(use));
    const barred = new Set<string>();
    for (const binding of bindings.filter(({ spec, present }) => spec.hooks?.release && present)) {
      const { spec, entry, key } = binding;
      // These have whatever their grant comes to stand for, as when another phone is put in a claim's port.
      const carried = spec.follow || entry.claims ? usersOfGrant(binding, this.uses.all) : [];
      // A container that is followed has the hardware already.
      if (entry.claims && !spec.follow && mustWait(binding, carried)) barred.add(key);
      this.#recordUnseen(binding, barred.has(key) ? [] : carried);
    }
    this.barred = barred;
  }

  /** Where a use's hardware is at this moment. */
  place(use: Use): Placed {
    return place(use, this.#options.inventory.snapshot, this.#hardware);
  }

  /** The uses that are, or may be, of some hardware. */
  usesOf(spec: ResourceSpec, hardware: Hardware): Use[] {
    const plug = plugOf(hardware);
    // A use whose own hardware is still plugged in cannot be of any other.
    const isElsewhere = ({ use, at }: Placed): boolean =>
      at?.spec.name === spec.name && use.plug === plugOf(at.hardware) && use.plug !== plug;
    const elsewhere = new Set(this.placed.filter(isElsewhere).map(({ use }) => use.file));
    return this.uses.all
      .filter((use) =>
        !elsewhere.has(use.file) && this.#hardware.likeness(use, spec, hardware) !== "other"
      );
  }

  /** The pod or claim that a container with this ID belongs to. */
  userOf(held: HeldId): User {
    return userOf(held, this.#readCheckpoint());
  }

  /** @throws If the user cannot be put on disk. */
  record(held: HeldId): void {
    try {
      const use = this.#withUsers(held.bound, [this.userOf(held)]);
      if (use) this.uses.write(use);
    } catch (cause) {
      throw new Error(`its use cannot be recorded: ${messageOf(cause)}`, { cause });
    }
  }

  /** Notes a claim that is barred from its hardware, and whose containers will start unseen once it is not. */
  recordWaiting(held: HeldId): void {
    const { spec, present } = held.bound;
    for (const use of present ? this.usesOf(spec, present) : []) {
      this.uses.update({ ...use, waiting: [...use.waiting ?? [], this.userOf(held)] });
    }
  }

  /** Ends a use whose release has resolved. A claim that has been waiting begins the next. */
  released(use: Use): void {
    const { waiting = [], ...now } = this.uses.all.find(({ file }) => file === use.file) ?? use;
    if (waiting.length > 0) this.uses.update({ ...now, users: waiting });
    else this.uses.remove(use);
  }

  /** Notes that the kubelet has allocated an ID anew. Where the checkpoint is no help, only that shows a pod's end. */
  reallocated({ id, bound: { spec, entry, present } }: HeldId): void {
    // Exclusive hardware can have another ID after a replug, and its last pod has gone all the same.
    const ofHardware = present && entry.count === 1 ? this.usesOf(spec, present) : [];
    for (const use of this.uses.all) {
      const isOver = (user: User): boolean =>
        (ofHardware.includes(use) || (use.resource === spec.name && user.id === id)) &&
        isUntraced(user, this.#readCheckpoint());
      if (!use.users.some(isOver)) continue;
      this.uses.update({ ...use, users: use.users.filter((user) => !isOver(user)) });
      this.#options.onStale();
    }
  }

  close(): void {
    this.#stopWatching();
    this.uses.close();
  }

  /** The use of a grant's hardware with some users added, or undefined if it has them all already. */
  #withUsers({ spec, entry, present }: Binding, users: readonly User[]): Use | undefined {
    if (present === undefined) return undefined;
    const known = this.#ownUseOf(spec, present);
    const added = users.filter((user) => !known?.users.some((other) => isSameUser(other, user)));
    if (added.length === 0) return undefined;
    const now = this.#describe(spec, present, entry.name);
    return known
      ? { ...known, ...now, users: [...known.users, ...added] }
      : this.uses.create({ ...now, users: added });
  }

  #ownUseOf(spec: ResourceSpec, hardware: Hardware): Use | undefined {
    return this.usesOf(spec, hardware).find((use) =>
      use.resource === spec.name && this.#hardware.likeness(use, spec, hardware) === "same"
    );
  }

  #describe(spec: ResourceSpec, hardware: Hardware, name: string): Omit<Use, "file" | "users"> {
    const { offers = [] } = this.#options.inventory.snapshot.resources.get(spec.name) ?? {};
    const keys = this.#hardware.keysAmong(offers, spec, hardware);
    const lookalikes = this.#hardware.lookalikes(keys, spec, offers);
    const ports = lookalikes.length > 0 ? lookalikes.map(({ port }) => port) : undefined;
    return { resource: spec.name, name, plug: plugOf(hardware), keys, ports };
  }

  /** Records the users that get hardware with no start check: those `carried` to it, and those from before the hook. */
  #recordUnseen(binding: Binding, carried: readonly User[]): void {
    const { spec } = binding;
    if (!this.#options.owns(spec.name)) return;
    const unrecorded = hasUnrecordedUser(binding)
      ? unrecordedUsers(binding, this.#readCheckpoint())
      : [];
    const users = [...carried, ...unrecorded]
      .flatMap((user) => this.#ifStillThere(user, spec.name) ?? []);
    const use = users.length > 0 ? this.#withUsers(binding, users) : undefined;
    if (use === undefined) return;
    this.uses.update(use);
    this.placed = this.uses.all.map((use) => this.place(use));
  }

  /**
   * A USB device with no serial of its own cannot be known in another port. So while a used one is away, each
   * that looks like it and turns up in a new port counts as used too. The first use stays, since that may have
   * been another device. Returns whether any was found.
   */
  #recordMoves(use: Use): boolean {
    const { inventory, owns } = this.#options;
    const { spec, offers = [] } = inventory.snapshot.resources.get(use.resource) ?? {};
    const { ports } = use;
    if (!ports || !spec?.hooks?.release || !owns(spec.name)) return false;
    const found = this.#hardware.lookalikes(use.keys, spec, offers)
      .filter(({ port, isUnread }) => !isUnread && !ports.includes(port));
    if (found.length === 0) return false;
    for (const { name, hardware } of found) {
      if (this.#ownUseOf(spec, hardware)) continue;
      this.uses.update(this.uses.create({ ...this.#describe(spec, hardware, name), users: [] }));
    }
    this.uses.update({ ...use, ports: [...ports, ...found.map(({ port }) => port)] });
    return true;
  }

  /**
   * A damaged file shows only that some device of its resource was used. So each one that is plugged in is
   * taken to have been, and is released once the pods that may have started on it have gone.
   */
  #replaceDamaged({ spec, offers, misses, leftover }: ResourceSnapshot): void {
    const { inventory, owns, logger } = this.#options;
    if (!spec.hooks?.release || leftover || !owns(spec.name)) return;
    const files = this.uses.damagedOf(spec.name);
    const present = offers.flatMap(({ name, hardware }) => hardware ? { name, hardware } : []);
    if (files.length === 0 || present.length === 0 || misses.some(({ unsure }) => unsure)) return;
    attempt(() => {
      for (const { name, hardware } of present) {
        if (this.#ownUseOf(spec, hardware)) continue;
        const users = inventory.snapshot.bindings
          .filter(({ entry }) => entry.spec.name === spec.name && entry.name === name)
          .flatMap((binding) => possibleUsers(binding, this.#readCheckpoint()));
        this.uses.write(this.uses.create({ ...this.#describe(spec, hardware, name), users }));
      }
      this.uses.removeDamaged(spec.name);
      logger.warn("Cannot read the record of a used device", {
        resource: spec.name,
        file: files.join(" "),
        reason: "it is damaged, so every device of the resource is released once it is free",
      });
    });
  }

  /** A claim can be prepared again for the next pod, so it must be taken off the disk as soon as it has gone. */
  #withoutGone({ use, at }: Placed): Placed {
    if (!this.#options.owns(resourceOf({ use, at }))) return { use, at };
    const users = use.users.flatMap((user) => this.#ifStillThere(user, use.resource, at) ?? []);
    if (equal(users, use.users)) return { use, at };
    this.uses.update({ ...use, users });
    return { use: { ...use, users }, at };
  }

  /** What is known of a user now, or undefined if it has gone. */
  #ifStillThere(user: User, resource: string, at?: Placed["at"]): User | undefined {
    if (!user.claimUid) return podIfStillThere(user, resource, this.#readCheckpoint());
    const { inventory } = this.#options;
    // If the ledger has lost the claim's entry, it may have one under the ID that the hardware has now.
    const entry = inventory.entryOf(resource, user.id) ??
      (at && inventory.entryOf(at.spec.name, shareId(at.spec, at.hardware)));
    return hasClaimGone(user, entry) ? undefined : user;
  }

  #readCheckpoint(): Checkpoint {
    const { fs, pluginDirectory } = this.#options;
    return (this.#checkpoint ??= { value: readCheckpoint(fs, pluginDirectory) }).value;
  }
}
