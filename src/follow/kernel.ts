import type { NodeEntry } from "../core/file_system.ts";
import type { Rule } from "./rules.ts";

/** A device node in a container. */
export interface Node extends Omit<NodeEntry, "stamp"> {
  /** Its path in the container. */
  readonly path: string;
  /** Set if it replaces even a node with its numbers. Otherwise such a node keeps its owner and mode. */
  readonly isRenewed?: boolean;
}

/** Where a container is in the kernel. All of it comes from the runtime, and none from the pod. */
export interface Target {
  readonly id: string;
  /** Its first process. */
  readonly pid: number;
  /** Its cgroup, from the root of the hierarchy. */
  readonly cgroup: string;
  /** Its scope, if systemd manages the cgroup. */
  readonly unit: string | undefined;
}

/** The port through which nodeplug changes a running container. Nothing else in it is privileged. */
export interface Kernel {
  /**
   * Makes `rules` the devices that the container may use. Returns whether they were others before.
   *
   * @throws If the cgroup has rules that nodeplug does not understand. They are left as they are.
   */
  setRules(target: Target, rules: readonly Rule[]): boolean;
  /** Gives systemd the same rules, or it would bring back the first ones at its next reload. */
  tellSystemd(unit: string, rules: readonly Rule[]): Promise<void>;
  /**
   * Makes each of `nodes` in the container's own /dev, and removes the nodes there that `isStale` picks.
   *
   * @throws If any could not be made or removed. The others have been.
   */
  setNodes(target: Target, nodes: readonly Node[], isStale: (path: string) => boolean): void;
}
