import type { Harness } from "./harness.ts";

/** How a check went, and what was seen. */
export interface Outcome {
  readonly verdict: "pass" | "fail" | "skip";
  readonly detail: string;
}

/** One thing that a device plugin must get right. */
export interface Check {
  readonly name: string;
  /** What a failure does to a cluster. */
  readonly impact: string;
  /** Whether it needs a plugin that has registered, or one that has sent its lists too. */
  readonly needs?: "registration" | "lists";
  /** Throwing counts as failing. */
  run(harness: Harness): Outcome | Promise<Outcome>;
}

export const pass = (detail = ""): Outcome => ({ verdict: "pass", detail });
export const fail = (detail: string): Outcome => ({ verdict: "fail", detail });
export const skip = (detail: string): Outcome => ({ verdict: "skip", detail });
