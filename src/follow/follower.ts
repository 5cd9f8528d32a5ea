// Carries out `follow`: gives a replugged device to the running containers that hold it. A
// container keeps the device numbers that it started with, so it cannot open a device that has come
// back with new ones, and the kernel may give the old ones to a neighbour's device. So nodeplug
// changes the container's device cgroup and the device files in its /dev. The container stays
// unprivileged.
//
// This file has the loop. A *look* asks the container runtime which containers hold a followed
// device (holding_containers.ts). For each, plan.ts works out what it should have, and followed.ts
// applies that through the `Kernel` port. These are the reasons that it is safe:
//
// - A pod gains nothing by what it writes. Who holds a device comes from the kubelet's checkpoint
//   and from the labels that the kubelet gives the runtime.
// - The cgroup is what keeps a container from a device, and it is set before any device file is
//   made. Old numbers are refused even if the container makes a file for them with mknod.
// - No path in the container is resolved, so no link or mount there can lead nodeplug elsewhere.
// - A container cannot stall the daemon. Its /dev is touched only off the main thread, by one call
//   at a time for each pod.
// - The container's OCI spec has the pod's secrets, and is never logged or kept.
// - No state is stored. Each update compares what a container has with what it should have.
//
// Some gaps cannot be closed. While the daemon is down, a container keeps whatever it has, and so
// does one that has just started, until a look finds it. A descriptor that is open cannot be
// revoked.

import { messageOf } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { Timers } from "../core/timers.ts";
import { reread } from "../delivery/host_files.ts";
import { type Binding, bindingOf, boundId, changedBindings } from "../model/binding.ts";
import { holderKey } from "../model/holder.ts";
import type { Obstacles } from "./dry_run.ts";
import { expectedNodes } from "./expected.ts";
import { Followed } from "./followed.ts";
import {
  type HeldId,
  type HoldingContainer,
  HoldingContainers,
  type HoldingContainersOptions,
  leftAloneFor,
  obstacleOf,
} from "./holding_containers.ts";
import type { Kernel } from "./kernel.ts";
import type { HostView } from "./plan.ts";
import { type Share, Shares } from "./shares.ts";
import { Turns } from "./turns.ts";

/**
 * How often the cgroups are checked. On cgroup v2, no event tells of a change of device program.
 */
const CHECK_MS = 2000;
/**
 * How often the runtime is asked in any case. The start check (PreStartContainer) usually tells of
 * a new container, but a kubelet that has just started skips that call.
 */
const LOOK_MS = 30_000;
/** After a start check the container is looked for this often, and for this long. */
const STARTING = { everyMs: 100, forMs: 10_000 } as const;
/**
 * A problem is logged only once it has lasted this long. Every step fails for a container that has
 * just ended, and that is not worth a warning.
 */
const LASTING_MS = 1000;

/** Options for a {@linkcode Follower}. */
export interface FollowerOptions extends HoldingContainersOptions {
  readonly logger: Logger;
  /** The bindings to begin with. Later ones come through {@linkcode Follower.update}. */
  readonly bindings: readonly Binding[];
  /**
   * Is told when the running container of an ID has the device files that its hardware has now.
   *
   * @param commonNumbers What it can also open, by the paths in `with` that are not followed.
   */
  readonly onFollowed: (binding: Binding, id: string, commonNumbers: readonly number[]) => void;
  /** Rejects with what is lacking, if nodeplug was not given the privileges. */
  readonly openKernel: () => Promise<Kernel>;
  /** Whether this instance serves a resource, and so looks after its containers. */
  readonly owns: (resource: string) => boolean;
}

/** What is known of one container between looks. */
interface Tracked {
  readonly followed: Followed | undefined;
  readonly shares: Shares;
  /** Its problem at the last look, and when that began. */
  problem?: { readonly reason: string; readonly since: number } | undefined;
  /** The problem that has been logged, for as long as it lasts. */
  told?: string | undefined;
}

/**
 * Keeps every running holder of a followed device up to date. It does so at each change of a
 * binding, at the daemon's start, after a container's start, and every 30 s. So a new daemon makes
 * up for whatever was missed while none ran.
 */
export class Follower {
  /** Why no container can be followed, if none can. */
  problem: string | undefined;
  readonly #options: FollowerOptions;
  readonly #finder: HoldingContainers;
  readonly #timers: Timers;
  /**
   * Changes to /dev take turns by pod, and not by container. A call that is stuck keeps its thread
   * after the container has ended, and each restart of that container would otherwise take another
   * thread. The daemon has 64 threads. If pods took them all, the cgroups would still follow, but
   * no device file would be made and no new device's serial would be read.
   */
  readonly #turns = new Turns();
  readonly #host: HostView = {
    expected: (share) => expectedNodes(share, this.#options),
    reread: (node) => (reread(node, this.#options) ?? node).entry,
  };
  #bindings: readonly Binding[];
  #tracked = new Map<HoldingContainer, Tracked>();
  /** Until when to look for the container of each ID that has passed its start check. */
  readonly #starting = new Map<string, number>();
  #kernel: Promise<Kernel> | undefined;
  /** When every container was last updated. */
  #updatedAt = -Infinity;
  #looking = false;
  #lookAgain = false;
  #telling = false;
  #closed = false;

  constructor(options: FollowerOptions) {
    this.#options = options;
    this.#bindings = options.bindings;
    this.#finder = new HoldingContainers(options);
    this.#timers = new Timers(options.clock);
    this.look();
  }

  /** How many running holders of a resource are followed, and how many cannot be. */
  count(resource: string): { followed: number; failed: number } {
    const own = [...this.#tracked]
      .filter(([{ allocations }]) => allocations.some((held) => held.resource === resource));
    const failed = own.filter(([, { told }]) => told !== undefined).length;
    return { followed: own.length - failed, failed };
  }

  /** What stands in the way now. */
  obstacles(): Obstacles {
    const leftAlone = [...this.#tracked]
      .flatMap(([container, { told }]) => told ? leftAloneFor(container, told) : []);
    return { problem: this.problem, leftAlone };
  }

  /** Takes the latest bindings. The containers that are known are updated before it returns. */
  update(bindings: readonly Binding[]): void {
    const before = this.#bindings;
    this.#bindings = bindings;
    const entries = changedBindings(before, bindings).map(({ entry }) => entry);
    if (entries.length === 0) return;
    const isChanged = ({ resource, id }: HeldId): boolean =>
      bindingOf(bindings, resource, id) !== bindingOf(before, resource, id);
    for (const [{ allocations }, tracked] of this.#tracked) {
      if (allocations.some(isChanged)) this.#update(tracked);
    }
    const followed = entries.filter(({ spec }) => spec.follow);
    // A claim's container restarts with no word to its driver, so there may be one that is not
    // known.
    if (followed.length > 0) {
      this.#lookIn(followed.some(({ claims }) => claims) ? 0 : STARTING.everyMs);
    }
  }

  /** Notes that a container with these IDs is about to start. */
  starting(resource: string, ids: readonly string[]): void {
    const until = this.#options.clock.now() + STARTING.forMs;
    for (const id of ids) this.#starting.set(holderKey({ resource, id }), until);
    this.#lookIn(STARTING.everyMs);
  }

  /** Asks which containers there are, and updates those that are new. */
  look(): void {
    this.#lookIn(0);
  }

  close(): void {
    this.#closed = true;
    this.#timers.close();
    this.#finder.close();
    for (const { followed } of this.#tracked.values()) followed?.close();
  }

  #lookIn(ms: number): void {
    const name = `look in ${ms}`;
    if (!this.#timers.has(name)) this.#timers.set(name, ms, () => void this.#look());
  }

  async #look(): Promise<void> {
    if (this.#looking) return void (this.#lookAgain = true);
    this.#looking = true;
    const { openKernel, logger, clock } = this.#options;
    let problem: string | undefined;
    try {
      const kernel = await (this.#kernel ??= openKernel());
      const found = await this.#finder.find((allocation) => this.#isFollowed(allocation));
      if (!this.#closed) this.#track(found, kernel);
    } catch (error) {
      problem = messageOf(error);
    }
    if (this.#closed) return;
    if (problem && problem !== this.problem) {
      logger.warn("Cannot follow replugs", { reason: problem });
    }
    if (!problem && this.problem) logger.info("Following replugs again");
    this.problem = problem;
    for (const [key, until] of this.#starting) if (until <= clock.now()) this.#starting.delete(key);
    if (this.#lookAgain || this.#starting.size > 0) this.#lookIn(STARTING.everyMs);
    this.#looking = this.#lookAgain = false;
    this.#timers.set("look", problem ? CHECK_MS : LOOK_MS, () => void this.#look());
  }

  #track(found: readonly HoldingContainer[], kernel: Kernel): void {
    const before = this.#tracked, now = this.#options.clock.now();
    const isDue = now - this.#updatedAt >= LOOK_MS;
    if (isDue) this.#updatedAt = now;
    this.#tracked = new Map(found.map((one) => [one, before.get(one) ?? this.#begin(one, kernel)]));
    for (const [container, { followed }] of before) {
      if (!this.#tracked.has(container)) followed?.close();
    }
    for (const [container, tracked] of this.#tracked) {
      const { followed, shares } = tracked;
      const hasChanged = shares.check((held) => this.#finder.podUidsOf(held));
      const isInDoubt = isDue || !before.has(container) || followed?.problem !== undefined;
      if (isInDoubt) followed?.doubt();
      const isOutdated = hasChanged || followed?.isBehind || followed?.copiesHost;
      if (isInDoubt || isOutdated) this.#update(tracked);
      this.#report(container, tracked);
    }
    if (!this.#timers.has("check")) this.#checkLater();
  }

  #begin(container: HoldingContainer, kernel: Kernel): Tracked {
    const { started, allocations } = container;
    for (const held of allocations) this.#starting.delete(holderKey(held));
    const followed = "reason" in started ? undefined : new Followed(started, {
      kernel,
      clock: this.#options.clock,
      isLookedAfter: () => this.#isLookedAfter(tracked),
      inTurn: (work) => this.#turns.take(container.podUid, work),
      onNodes: () => this.#noteOutcome(tracked),
      onCgroup: () => this.#checkRules(tracked),
    });
    const tracked: Tracked = { followed, shares: new Shares(container) };
    return tracked;
  }

  #update(tracked: Tracked): void {
    const { followed, shares } = tracked;
    if (followed === undefined) return;
    if (!this.#isLookedAfter(tracked)) return void (followed.isBehind = true);
    const own = shares.in(this.#bindings).filter(({ isAnothers }) => !isAnothers);
    followed.update(own.map(({ bound }) => bound), this.#host);
    if (followed.isCurrent) this.#noteOutcome(tracked);
    void this.#tellSystemd();
  }

  /**
   * Passes on that a container is up to date. If a problem has come or gone, a look will report
   * that.
   */
  #noteOutcome({ followed, shares, told }: Tracked): void {
    if ((followed?.problem === undefined) !== (told === undefined)) this.#lookIn(LASTING_MS);
    if (!followed?.isCurrent) return;
    for (const share of shares.in(this.#bindings)) {
      const { bound, held, isAnothers } = share;
      if (!this.#looksAfter(share) || isAnothers) continue;
      this.#options.onFollowed(bound, held.id, followed.commonNumbers(held.resource));
    }
  }

  #checkLater(): void {
    if (this.#tracked.size === 0) return;
    this.#timers.set("check", CHECK_MS, () => {
      for (const tracked of this.#tracked.values()) {
        if (tracked.followed?.copiesHost) this.#update(tracked);
        this.#checkRules(tracked);
      }
      this.#checkLater();
    });
  }

  #checkRules(tracked: Tracked): void {
    const { followed, told } = tracked;
    if (!this.#isLookedAfter(tracked)) return;
    if (followed?.isBehind) this.#update(tracked);
    if (followed?.checkRules() === false && told === undefined) this.look();
    if (followed?.isUntold) void this.#tellSystemd();
  }

  /** Tells systemd of one container at a time, after the containers themselves have been served. */
  async #tellSystemd(): Promise<void> {
    if (this.#telling) return;
    this.#telling = true;
    // This lets the caller finish updating every container first.
    await undefined;
    const next = () =>
      [...this.#tracked.values()]
        .find((one) =>
          one.followed?.isUntold && !one.followed.isBehind && this.#isLookedAfter(one)
        );
    for (let one; !this.#closed && (one = next());) {
      await one.followed?.tellSystemd();
      if (one.followed?.problem && one.told === undefined) this.#lookIn(LASTING_MS);
    }
    this.#telling = false;
  }

  #report(container: HoldingContainer, tracked: Tracked): void {
    const { logger, clock } = this.#options, { namespace, pod } = container;
    const reason = obstacleOf(container) ?? tracked.followed?.problem;
    if (reason === undefined) return void (tracked.problem = tracked.told = undefined);
    if (tracked.problem?.reason !== reason) tracked.problem = { reason, since: clock.now() };
    if (tracked.told === reason) return;
    if (clock.now() - tracked.problem.since < LASTING_MS) return this.#lookIn(LASTING_MS);
    tracked.told = reason;
    const fields = { pod: `${namespace}/${pod}`, container: container.container, reason };
    logger.warn("Cannot follow replugs into a container", fields);
  }

  #isFollowed({ resource, id }: HeldId): boolean {
    return this.#options.owns(resource) &&
      boundId(this.#bindings, resource, id)?.entry.spec.follow === true;
  }

  #isLookedAfter({ shares }: Tracked): boolean {
    return shares.in(this.#bindings).some((share) => this.#looksAfter(share));
  }

  /**
   * An instance that does not serve the resource leaves it to the one that does, whose view is
   * newer.
   */
  #looksAfter({ held, bound }: Share): boolean {
    return this.#options.owns(held.resource) && bound.entry.spec.follow === true;
  }
}
