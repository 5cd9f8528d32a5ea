// What a program's hooks have to say about its hardware: that it is ill, or is being wiped. It is
// one more input of the offers, beside the scans and the bindings. A daemon with no hooks has none.

import { memoize } from "../core/memo.ts";
import type { Hardware, Miss } from "./hardware.ts";
import { ownNodes } from "./reach.ts";

/** Why some hardware is not ready for a new pod. It never concerns a pod that has started on it. */
export interface Condition {
  readonly reason: string;
  /**
   * Whether it is listed as unhealthy. If not, a new pod may be given it, and waits at its start.
   */
  readonly withholds: boolean;
  /** Whether a hook is at work on it, so that it may well be ready in a moment. */
  readonly isPassing: boolean;
}

/** The conditions of one resource. */
export interface ResourceConditions {
  /** By {@linkcode plugOf} the hardware. */
  readonly byPlug: ReadonlyMap<string, Condition>;
  readonly misses: readonly Miss[];
}

/** The conditions of the resources that have any, by their names. */
export type Conditions = ReadonlyMap<string, ResourceConditions>;

export const NO_CONDITIONS: Conditions = new Map();

/**
 * What stands for some hardware from its plug to its unplug, whichever ID it is offered under.
 * Another device in the same port has the same ID, but its device files are new.
 */
export const plugOf: (hardware: Hardware) => string = memoize(({ name, paths }) => {
  const [node] = ownNodes(paths);
  return node ? `${node.path} ${node.entry.stamp}` : name;
});
