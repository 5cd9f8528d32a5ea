// Keeps the record of used hardware true. A *use* says that some hardware is owed a run of the
// `release` hook, and its *users* are the pods and claims that may still have that hardware. A user
// is added before its container starts, or as soon as it is found to have started unseen, and is
// taken off once it has surely gone. A use with no users is due for its release.

import { messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { Logger } from "../core/logger.ts";
import { equal } from "../core/values.ts";
import type { HeldId, HookSite } from "../frontends/hooks.ts";
import type { Binding } from "../model/binding.ts";
import { shareId } from "../model/ids.ts";
import { type Placed, resourceOf } from "./placed.ts";
import { recordMoves, replaceDamaged } from "./presumed_uses.ts";
import {
  hasClaimGone,
  hasUnrecordedUser,
  isUntraced,
  podIfStillThere,
  unrecordedUsers,
  userOf,
  usersOfGrant,
} from "./users.ts";
import { type Use, type User, Uses } from "./uses.ts";
import { WatchedCheckpoint } from "./watched_checkpoint.ts";
import { type Matched, Whereabouts } from "./whereabouts.ts";

/** Options for {@linkcode Records}. */
interface RecordsOptions extends Pick<HookSite, "inventory" | "owns"> {
  readonly fs: FileSystem;
  readonly pluginDirectory: string;
  readonly logger: Logger;
  readonly matched: Matched;
  /** Asks for `update` to be called soon. */
  readonly onStale: () => void;
}

/** Which hardware has been used, and by whom. */
export class Records {
  /**
   * The keys of the grants whose claims must be kept off their hardware for now, as of the last
   * `update`. The kubelet restarts a claim's container without asking, so the daemon keeps it off
   * by withholding its CDI spec.
   */
  barred: ReadonlySet<string> = new Set();
  readonly uses: Uses;
  readonly whereabouts: Whereabouts;
  readonly #options: RecordsOptions;
  readonly #checkpoint: WatchedCheckpoint;

  constructor(options: RecordsOptions) {
    const { fs, pluginDirectory, inventory, owns, onStale } = this.#options = options;
    this.uses = new Uses({
      fs,
      pluginDirectory,
      boot: inventory.boot,
      isOwn: ({ resource, users }) => owns(resource) && users.length > 0,
      onChange: () => {
        // Another instance's user may be newer than the checkpoint that this one has read.
        this.#checkpoint.forget();
        onStale();
      },
    });
    this.whereabouts = new Whereabouts(this.uses, inventory, options.matched);
    this.#checkpoint = new WatchedCheckpoint(fs, pluginDirectory, () => {
      if (this.uses.all.length > 0) onStale();
    });
  }

  /**
   * Reads the uses again, and has the kubelet's checkpoint read again at its next need. Other
   * processes write both, and the event of a write may not have arrived yet.
   */
  distrust(): void {
    this.#checkpoint.forget();
    this.uses.reload();
  }

  /**
   * Brings the uses in line with the daemon's snapshot and the kubelet's checkpoint.
   *
   * @param mustWait Whether these users must wait for a grant's hardware, because another pod still
   * has it or it awaits its release.
   */
  update(mustWait: (binding: Binding, users: readonly User[]) => boolean): void {
    const { bindings, resources } = this.#options.inventory.snapshot;
    const { uses, whereabouts } = this;
    const grounds = { ...this.#options, uses, whereabouts, checkpoint: this.#checkpoint };
    if (uses.hasDamaged) resources.forEach((resource) => replaceDamaged(resource, grounds));
    whereabouts.update((placed) => this.#withoutGone(placed));
    const moved = whereabouts.placed.filter((placed) => recordMoves(placed, grounds));
    if (moved.length > 0) whereabouts.update();
    const barred = new Set<string>();
    for (const binding of bindings.filter(({ spec, present }) => spec.hooks?.release && present)) {
      const { spec, entry, key } = binding;
      // A claim, or a container with `follow`, gets whatever hardware its grant comes to stand for,
      // with no check at a start. For example, another phone may be put in its port. So its users
      // are carried over to the present hardware.
      const carried = spec.follow || entry.claims ? usersOfGrant(binding, uses.all) : [];
      // With `follow`, the running container has the hardware already, so it is too late to bar it.
      if (entry.claims && !spec.follow && mustWait(binding, carried)) barred.add(key);
      this.#recordUnseen(binding, barred.has(key) ? [] : carried);
    }
    this.barred = barred;
  }

  /** The pod or claim that a container with this ID belongs to. */
  userOf(held: HeldId): User {
    return userOf(held, this.#checkpoint.read());
  }

  /** @throws If the user cannot be put on disk. */
  record(held: HeldId): void {
    try {
      const use = this.whereabouts.withUsers(held.bound, [this.userOf(held)]);
      if (use) this.uses.write(use);
    } catch (cause) {
      throw new Error(`its use cannot be recorded: ${messageOf(cause)}`, { cause });
    }
  }

  /**
   * Notes a claim that is barred from its hardware, and whose containers will start unseen once it
   * is not.
   */
  recordWaiting(held: HeldId): void {
    const { spec, present } = held.bound;
    for (const use of present ? this.whereabouts.usesOf(spec, present) : []) {
      this.uses.update({ ...use, waiting: [...use.waiting ?? [], this.userOf(held)] });
    }
  }

  /** Ends a use whose release has resolved. A claim that has been waiting begins the next. */
  released(use: Use): void {
    const { waiting = [], ...now } = this.uses.current(use);
    if (waiting.length > 0) this.uses.update({ ...now, users: waiting });
    else this.uses.remove(use);
  }

  /**
   * Notes that the kubelet has allocated an ID anew, which shows that the pod which had it has
   * gone. For a pod that the checkpoint cannot trace, that is the only proof.
   */
  reallocated({ id, bound: { spec, entry, present } }: HeldId): void {
    // Exclusive hardware can have another ID after a replug, and its last pod has gone all the
    // same.
    const ofHardware = present && entry.count === 1 ? this.whereabouts.usesOf(spec, present) : [];
    for (const use of this.uses.all) {
      const isOver = (user: User): boolean =>
        (ofHardware.includes(use) || (use.resource === spec.name && user.id === id)) &&
        isUntraced(user, this.#checkpoint.read());
      if (!use.users.some(isOver)) continue;
      this.uses.update({ ...use, users: use.users.filter((user) => !isOver(user)) });
      this.#options.onStale();
    }
  }

  close(): void {
    this.#checkpoint.close();
    this.uses.close();
  }

  /**
   * Records the users that get some hardware with no check at a start. They are those `carried`
   * over from the grant's earlier hardware, and those that were granted it before the resource had
   * the hook.
   */
  #recordUnseen(binding: Binding, carried: readonly User[]): void {
    const { spec } = binding;
    if (!this.#options.owns(spec.name)) return;
    const unrecorded = hasUnrecordedUser(binding)
      ? unrecordedUsers(binding, this.#checkpoint.read())
      : [];
    const users = [...carried, ...unrecorded]
      .flatMap((user) => this.#ifStillThere(user, spec.name) ?? []);
    const use = this.whereabouts.withUsers(binding, users);
    if (use === undefined) return;
    this.uses.update(use);
    this.whereabouts.update();
  }

  /**
   * Takes the users that have gone off a use, and stores that at once. A claim keeps its UID when
   * it is prepared again for the next pod, so a stale entry would pass that pod as the old one.
   */
  #withoutGone({ use, at }: Placed): Placed {
    if (!this.#options.owns(resourceOf({ use, at }))) return { use, at };
    const remaining = (users: readonly User[]): User[] =>
      users.flatMap((user) => this.#ifStillThere(user, use.resource, at) ?? []);
    const now = {
      ...use,
      users: remaining(use.users),
      ...use.waiting && { waiting: remaining(use.waiting) },
    };
    if (equal(now.users, use.users) && equal(now.waiting, use.waiting)) return { use, at };
    this.uses.update(now);
    return { use: now, at };
  }

  /** What is known of a user now, or undefined if it has gone. */
  #ifStillThere(user: User, resource: string, at?: Placed["at"]): User | undefined {
    if (!user.claimUid) return podIfStillThere(user, resource, this.#checkpoint.read());
    const { inventory } = this.#options;
    // If the ledger has lost the claim's entry, it may have one under the ID that the hardware has
    // now.
    const entry = inventory.entryOf(resource, user.id) ??
      (at && inventory.entryOf(at.spec.name, shareId(at.spec, at.hardware)));
    return hasClaimGone(user, entry) ? undefined : user;
  }
}
