// smarter-device-manager's config does not list resources. It has patterns, and each path under
// /dev that one matches becomes a resource of its own. These types describe such a config.

import type { Policy } from "./spec.ts";

/**
 * Rules that make a resource of each path under /dev that they match. Paths are relative to /dev.
 */
export interface Rules {
  readonly policy: Policy;
  /** Where several match one path, or paths that have one name, the last decides. */
  readonly list: readonly Rule[];
  /** The places in `list` of the rules that match a path, in order. */
  matching(path: string): readonly number[];
  /** The full name of a path's resource. The kubelet may refuse it. */
  nameOf(path: string): string;
}

export interface Rule {
  /** As it was typed. */
  readonly pattern: string;
  /** What every path that it matches begins with, as far as that is known. */
  readonly prefix: string;
  readonly count: number;
}

/** Something that a config asks for and that has no resource. */
export interface Unserved {
  readonly name: string;
  readonly reason: string;
}
