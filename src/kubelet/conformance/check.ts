import type { Harness } from "./harness.ts";

/** How a check went, and what was seen. */
export interface Outcome {
  /**
   * `fail` would break or strand pods on a real kubelet. `warn` is a flaw that plugins live with.
   */
  readonly verdict: "pass" | "warn" | "fail" | "skip";
  readonly detail: string;
  /** What the plugin wrote, where that is more to the point than its latest output. */
  readonly output?: string;
  /** What it does to a cluster, where that is not what the check's `impact` says. */
  readonly impact?: string;
}

/** One thing that a device plugin must get right. It relies on no other check having run. */
export interface Check {
  readonly name: string;
  /** What a failure does to a cluster. */
  readonly impact: string;
  /**
   * What must have happened before it can run:
   *
   * - `name`: the plugin has tried to register a resource.
   * - `lists`: it has also sent a list for each of its resources.
   * - `launch`: it has done all that, and has then been launched afresh for this check alone.
   */
  readonly needs?: "name" | "lists" | "launch";
  /** Throwing counts as failing. */
  run(harness: Harness): Outcome | Promise<Outcome>;
}

export const pass = (detail = ""): Outcome => ({ verdict: "pass", detail });
export const warn = (detail: string): Outcome => ({ verdict: "warn", detail });
export const fail = (detail: string): Outcome => ({ verdict: "fail", detail });
export const skip = (detail: string): Outcome => ({ verdict: "skip", detail });
