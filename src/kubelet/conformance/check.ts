import type { Harness } from "./harness.ts";

/** How a check went, and what was seen. */
export interface Outcome {
  /** `fail` would break or strand pods on a real kubelet. `warn` is a flaw that plugins live with. */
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
   * Whether it needs a plugin that has named a resource, one that has sent its lists too, or such a one
   * that was launched for this check alone.
   */
  readonly needs?: "name" | "lists" | "launch";
  /** Throwing counts as failing. */
  run(harness: Harness): Outcome | Promise<Outcome>;
}

export const pass = (detail = ""): Outcome => ({ verdict: "pass", detail });
export const warn = (detail: string): Outcome => ({ verdict: "warn", detail });
export const fail = (detail: string): Outcome => ({ verdict: "fail", detail });
export const skip = (detail: string): Outcome => ({ verdict: "skip", detail });
