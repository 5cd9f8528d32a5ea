// The port through which following changes a running container. linux/ implements it, and has all
// of nodeplug's privileged code. Everything else in this folder only works out data, so it can be
// tested without root.

import type { NodeEntry } from "../core/file_system.ts";
import type { Uevent } from "./events.ts";
import type { Rule } from "./rules.ts";

/** A device file in a container. Linux also calls that a device node. */
export interface Node extends Omit<NodeEntry, "stamp"> {
  /** Its path in the container. */
  readonly path: string;
  /**
   * Set if it replaces even a file that has its numbers already. Otherwise such a file keeps its
   * owner and mode.
   */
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

/**
 * The rules that a container started with for nodeplug's devices, by whether it may still have
 * them.
 */
export interface Revocation {
  readonly revoked: readonly Rule[];
  readonly valid: readonly Rule[];
}

/** Options for {@linkcode Kernel.setNodes}. */
export interface SetNodesOptions {
  /** Whether a device file that the container has at this path should go. */
  readonly isStale: (path: string) => boolean;
  /** Is asked before each change. Another instance may look after the container by then. */
  readonly mayGoOn: () => boolean;
}

/**
 * The changes that can be made to a running container. The methods that return at once touch only
 * the cgroup, where a pod cannot make them wait.
 */
export interface Kernel {
  /**
   * Makes `rules` the devices that the container may use. Returns whether they were others before.
   *
   * @throws If the cgroup has rules that nodeplug does not understand. They are left as they are.
   */
  setRules(target: Target, rules: readonly Rule[]): boolean;
  /**
   * Takes some devices from a container whose other rules are not known, and leaves those alone.
   */
  revokeRules(target: Target, revocation: Revocation): void;
  /**
   * Reports each write to the container's cgroup, as a runtime makes at a resize. Returns how to
   * stop.
   */
  watchCgroup(target: Target, listener: () => void): () => void;
  /** Gives systemd the same rules, or it would bring back the first ones at its next reload. */
  tellSystemd(unit: string, rules: readonly Rule[]): Promise<void>;
  /**
   * Makes each of `nodes` in the container's own /dev, and removes the stale device files there. It
   * rejects if any could not be made or removed. The others have been, unless it was called off.
   *
   * The container can keep it from ever settling, which costs a thread. So a caller must not start
   * a second call for a pod while the first is under way.
   */
  setNodes(target: Target, nodes: readonly Node[], options: SetNodesOptions): Promise<void>;
  /**
   * Sends events to libudev's listeners in the container's network namespace, unless that is the
   * host's.
   */
  sendEvents(target: Target, events: readonly Uevent[]): Promise<void>;
}
