// Brings one running container in line with its plan, which plan.ts works out. The *rules* of its
// device cgroup are set first, since they are what allows or denies a device. Then come the device
// files in its /dev, and udev's events. systemd is told last, so that a daemon-reload does not undo
// the rules. A step that fails is noted as the container's problem, and is tried again later.

import type { Clock } from "../core/clock.ts";
import { attempt, messageOf } from "../core/errors.ts";
import { Timers } from "../core/timers.ts";
import { equal } from "../core/values.ts";
import type { BoundId } from "../model/binding.ts";
import type { UdevDevice } from "../model/udev.ts";
import { newsFor } from "./events.ts";
import type { Kernel, Node } from "./kernel.ts";
import { type HostView, isStale, type Plan, planFor } from "./plan.ts";
import { DEFAULT_RULES, devicesOf, joinRules, type Rule, withoutDevices } from "./rules.ts";
import type { Started } from "./started.ts";

/** How long a container's /dev may take over a change, before that counts as a problem. */
const NODES_MS = 30_000;
/**
 * A runtime makes several writes to the cgroup when a pod is resized, and they count as over once
 * it has been quiet this long. Under containerd, crun may bring back the container's first rules
 * then. A descriptor that the container opens before they are put right stays open.
 */
const QUIET_MS = 20;

/** The steps of bringing a container up to date, in order. */
type Step = "plan" | "cgroup" | "nodes" | "events" | "systemd";

interface FollowedOptions {
  readonly kernel: Kernel;
  readonly clock: Clock;
  /**
   * Whether this instance of nodeplug looks after the container now. Another may take over at any
   * moment, as in a rolling update.
   */
  readonly isLookedAfter: () => boolean;
  /** Runs a change of its device files once no other is under way in its pod. */
  readonly inTurn: (work: () => Promise<void>) => Promise<void>;
  /** Is told when a change of its device files has ended, or has taken too long. */
  readonly onNodes: () => void;
  /** Is told when its cgroup has been written to, which may have undone its rules. */
  readonly onCgroup: () => void;
}

/** One container that is kept up to date. Each step compares what is with what should be. */
export class Followed {
  /** Whether systemd has yet to hear of its rules. */
  isUntold = false;
  /**
   * Whether it missed a change while this instance did not look after it. Its plan is of no use
   * then.
   */
  isBehind = false;
  readonly #started: Started;
  readonly #options: FollowedOptions;
  readonly #timers: Timers;
  readonly #stopWatching: () => void;
  readonly #problems = new Map<Step, string>();
  #plan: Plan | undefined;
  /** The rules that its cgroup was last given. */
  #given: readonly Rule[] = [];
  /** The device files that it was last to be given, and those that it is known to have. */
  #asked: readonly Node[] | undefined;
  #placed: readonly Node[] | undefined;
  /** The devices that it has been told of by udev's events, or has had from its start. */
  #known: readonly UdevDevice[] | undefined;
  #sending: Promise<unknown> = Promise.resolve();
  #isPlacing = false;
  #isClosed = false;

  constructor(started: Started, options: FollowedOptions) {
    this.#started = started;
    this.#options = options;
    this.#timers = new Timers(options.clock);
    this.#stopWatching = options.kernel.watchCgroup(
      started,
      () => this.#timers.set("cgroup", QUIET_MS, options.onCgroup),
    );
  }

  /**
   * Whether the container has all of its last plan, and so can open just what its devices have now.
   */
  get isCurrent(): boolean {
    return this.#started.obstacle === undefined && !this.#isPlacing && !this.isBehind &&
      [...this.#problems.keys()].every((step) => step === "events" || step === "systemd");
  }

  /**
   * Whether some device file copies the owner and mode of the host's. udev changes those with no
   * event, so the plan has to be worked out again on a timer.
   */
  get copiesHost(): boolean {
    return this.#started.obstacle === undefined && this.#plan?.copiesHost === true;
  }

  /** Why a step failed last time. Every step fails for a container that has ended. */
  get problem(): string | undefined {
    return this.#problems.values().next().value;
  }

  /** The numbers that it can open by those paths of a resource's `with` that are not followed. */
  commonNumbers(resource: string): readonly number[] {
    return this.#plan?.commonNumbers.get(resource) ?? [];
  }

  /**
   * Has the next update look at its device files, even if its plan is the same, and tell systemd
   * again if that failed.
   */
  doubt(): void {
    this.#placed = undefined;
    this.isUntold ||= this.#problems.has("systemd");
  }

  /**
   * Gives the container what its IDs stand for now. Its rules are set before this returns, and its
   * device files soon after.
   */
  update(shares: readonly BoundId[], host: HostView): void {
    if (this.isBehind) {
      this.doubt();
      this.#known = undefined;
    }
    this.isBehind = false;
    const before = this.#plan;
    this.#try("plan", () => this.#plan = planFor(this.#started, shares, { before, host }));
    const plan = this.#plan, { obstacle, rules } = this.#started;
    if (plan === undefined) return;
    // An earlier daemon may have ended before it told systemd. But on cgroup v1, systemd empties
    // and refills the list each time that it is told, so for a moment even /dev/null cannot be
    // opened. So it is not told if the rules are still those that the container started with.
    if (before === undefined && obstacle?.allows !== "revoking") {
      this.isUntold = !equal(joinRules([...DEFAULT_RULES, ...rules]), plan.rules);
    }
    if (this.checkRules() && obstacle === undefined) void this.#placeNodes(plan);
  }

  /**
   * Puts its rules back, as a runtime may undo them at a resize. Returns whether they are in place.
   */
  checkRules(): boolean {
    const plan = this.#plan, started = this.#started, { kernel } = this.#options;
    return plan !== undefined && this.#try("cgroup", () => {
      if (started.obstacle?.allows === "revoking") kernel.revokeRules(started, plan.revocation);
      else this.#setRules(plan);
    });
  }

  async tellSystemd(): Promise<void> {
    const { unit } = this.#started, plan = this.#plan;
    this.isUntold = false;
    if (unit === undefined || plan === undefined || this.#problems.has("cgroup")) return;
    await this.#options.kernel.tellSystemd(unit, plan.rules).then(
      () => this.#problems.delete("systemd"),
      (error) => this.#problems.set("systemd", messageOf(error)),
    );
  }

  close(): void {
    this.#isClosed = true;
    this.#timers.close();
    this.#stopWatching();
  }

  #setRules({ rules, devices }: Plan): void {
    const started = this.#started, { kernel } = this.#options;
    try {
      const wereOthers = kernel.setRules(started, rules);
      if (wereOthers) this.isUntold = true;
      // If its rules were right when this instance began on it, it has missed no replug.
      this.#known ??= devices.filter((device) =>
        device.state !== "awaited" && (!wereOthers || this.#startedWith(device))
      );
      this.#given = rules;
    } catch (error) {
      // The rules may be impossible to replace, as when the cgroup has a device program that
      // nodeplug does not know. The container can still lose the devices that have left.
      const revoked = joinRules(withoutDevices([...started.rules, ...this.#given], rules));
      attempt(() => kernel.revokeRules(started, { revoked, valid: [] }));
      throw error;
    }
  }

  /** One change is under way at a time, so a pod that never lets it end costs only one thread. */
  async #placeNodes(plan: Plan): Promise<void> {
    if (this.#isPlacing) return;
    if (equal(this.#placed, plan.nodes)) return this.#announce(plan);
    const { kernel, inTurn, isLookedAfter, onNodes } = this.#options;
    const placed = new Map(this.#placed?.map((node) => [node.path, node]));
    const asked = new Map(this.#asked?.map((node) => [node.path, node]));
    // udev sets a new device file's owner and mode a moment after the kernel has made it.
    const fresh = plan.nodes.filter((node) => !equal(placed.get(node.path), node))
      .map((node) => ({ ...node, isRenewed: !equal(asked.get(node.path) ?? node, node) }));
    const wanted = new Set(plan.nodes.map(({ path }) => path));
    const isOld = (path: string): boolean => !wanted.has(path) && isStale(path, plan);
    const mayGoOn = (): boolean => !this.#isClosed && isLookedAfter();

    this.#isPlacing = true;
    this.#asked = plan.nodes;
    this.#placed = undefined;
    this.#timers.set("nodes", NODES_MS, () => {
      this.#problems.set("nodes", "its /dev does not answer");
      onNodes();
    });
    try {
      await inTurn(async () => {
        if (mayGoOn()) await kernel.setNodes(this.#started, fresh, { isStale: isOld, mayGoOn });
      });
      this.#placed = plan.nodes;
      this.#problems.delete("nodes");
    } catch (error) {
      if (mayGoOn()) this.#problems.set("nodes", messageOf(error));
    }
    this.#timers.clear("nodes");
    this.#isPlacing = false;

    if (!mayGoOn()) return void (this.isBehind = true);
    const latest = this.#plan ?? plan;
    if (!equal(latest.nodes, plan.nodes)) return await this.#placeNodes(latest);
    if (this.#placed) this.#announce(latest);
    onNodes();
  }

  /**
   * Sends udev's events. They come last, since a program may open a device the moment that it
   * hears.
   */
  #announce({ devices }: Plan): void {
    const { kernel, onNodes } = this.#options;
    const before = this.#known;
    const { events, known } = newsFor(before ?? [], devices);
    this.#known = known;
    if (events.length === 0 || this.#started.isOnHostNetwork) return;
    this.#sending = this.#sending.then(() => kernel.sendEvents(this.#started, events)).then(
      () => this.#problems.delete("events") && onNodes(),
      (error) => {
        // The next update finds the same news, unless there has been more since.
        if (this.#known === known) this.#known = before;
        this.#problems.set("events", `udev's events cannot be sent to it: ${messageOf(error)}`);
        onNodes();
      },
    );
  }

  #startedWith({ node }: UdevDevice): boolean {
    return this.#started.nodes.some((first) => devicesOf(first) === devicesOf(node.entry));
  }

  #try(step: Step, work: () => unknown): boolean {
    try {
      work();
      this.#problems.delete(step);
      return true;
    } catch (error) {
      this.#problems.set(step, messageOf(error));
      return false;
    }
  }
}
