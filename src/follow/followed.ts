import { messageOf } from "../core/errors.ts";
import { equal } from "../core/values.ts";
import type { BoundId } from "../model/binding.ts";
import type { HoldingContainer } from "./holding_containers.ts";
import type { Kernel, Node } from "./kernel.ts";
import { type HostView, isStale, type Plan, planFor } from "./plan.ts";
import { DEFAULT_RULES, joinRules } from "./rules.ts";
import type { Started } from "./started.ts";

/** The steps of bringing a container up to date, in order. The cgroup is what keeps it from a device. */
type Step = "plan" | "cgroup" | "nodes" | "systemd";

/** One container that is kept up to date. Each step compares what is with what should be. */
export class Followed {
  readonly container: HoldingContainer;
  /** Whether systemd has yet to hear of its rules. */
  isUntold = false;
  readonly #started: Started;
  readonly #kernel: Kernel;
  readonly #problems = new Map<Step, string>();
  #plan: Plan | undefined;
  /** The nodes that it was last given. */
  #placed: readonly Node[] | undefined;

  constructor(container: HoldingContainer, started: Started, kernel: Kernel) {
    this.container = container;
    this.#started = started;
    this.#kernel = kernel;
  }

  /** Whether it has the rules and nodes of its last plan. */
  get isCurrent(): boolean {
    return [...this.#problems.keys()].every((step) => step === "systemd");
  }

  /** Whether its plan can change with no event. */
  get copiesHost(): boolean {
    return this.#plan?.copiesHost === true;
  }

  /** Why a step failed last time. Every step fails for a container that has ended. */
  get problem(): string | undefined {
    return this.#problems.values().next().value;
  }

  /** Has the next update look at its nodes and tell systemd, even if its plan is the same. */
  doubt(): void {
    this.#placed = undefined;
    this.isUntold ||= this.#problems.has("systemd");
  }

  /** Gives it what its shares have now. */
  update(shares: readonly BoundId[], host: HostView): void {
    const before = this.#plan;
    this.#try("plan", () => this.#plan = planFor(this.#started, shares, { before, host }));
    const plan = this.#plan;
    if (plan === undefined) return;
    // An earlier daemon may have ended before it told systemd. But on cgroup v1 systemd refuses every
    // device for a moment when it is told, so it is not told the rules that it began with.
    if (before === undefined) {
      const first = joinRules([...DEFAULT_RULES, ...this.#started.rules]);
      this.isUntold = !equal(first, plan.rules);
    }
    if (!this.checkRules() || equal(this.#placed, plan.nodes)) return;
    const placed = new Map(this.#placed?.map((node) => [node.path, node]));
    const planned = new Map(before?.nodes.map((node) => [node.path, node]));
    // udev sets a new node's owner and mode a moment after the kernel has made it.
    const fresh = plan.nodes.filter((node) => !equal(placed.get(node.path), node))
      .map((node) => ({ ...node, isRenewed: !equal(planned.get(node.path) ?? node, node) }));
    const wanted = new Set(plan.nodes.map(({ path }) => path));
    this.#placed = undefined;
    this.#try("nodes", () => {
      const isOld = (path: string): boolean => !wanted.has(path) && isStale(path, plan);
      this.#kernel.setNodes(this.#started, fresh, isOld);
      this.#placed = plan.nodes;
    });
  }

  /** Puts its rules back, as a runtime may undo them at a resize. Returns whether they are in place. */
  checkRules(): boolean {
    const plan = this.#plan;
    return plan !== undefined && this.#try("cgroup", () => {
      if (this.#kernel.setRules(this.#started, plan.rules)) this.isUntold = true;
    });
  }

  async tellSystemd(): Promise<void> {
    const { unit } = this.#started, plan = this.#plan;
    this.isUntold = false;
    if (unit === undefined || plan === undefined || this.#problems.has("cgroup")) return;
    await this.#kernel.tellSystemd(unit, plan.rules).then(
      () => this.#problems.delete("systemd"),
      (error) => this.#problems.set("systemd", messageOf(error)),
    );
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
