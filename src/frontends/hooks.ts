// The port through which the daemon calls a program's hooks. `nodeplug serve` has none, and loads
// nothing of src/hooks. A program that calls `run` gives the daemon a function that makes this.

import type { FullGrant } from "../core/device.ts";
import { Code, RpcError } from "../core/errors.ts";
import type { Inventory } from "../inventory/inventory.ts";
import { type Binding, type BoundId, boundId } from "../model/binding.ts";
import type { Hardware } from "../model/hardware.ts";
import type { Snapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { Preference } from "../plugin/plugin.ts";

/** Some hardware under one of its IDs. */
export interface HardwareId {
  readonly id: string;
  readonly hardware: Hardware;
}

/** One of the IDs of a container, or of a request of a claim, with its grant. */
export interface HeldId {
  readonly id: string;
  readonly bound: BoundId;
}

/** What the hooks have of the daemon. */
export interface HookSite {
  readonly inventory: Inventory;
  /** Whether this instance serves a resource. */
  readonly owns: (resource: string) => boolean;
  /** Brings a grant's files in line with what is `deliverable` of it now. */
  readonly deliver: (binding: Binding) => void;
  /** Counts a failure of a hook that no call of the kubelet's is waiting for. */
  readonly onFailure: (resource: string, hook: "health" | "release") => void;
}

/**
 * A program's hooks. The calls about a container come in this order: `allocate` once, and then
 * before each start `awaitReady`, the inventory's own start check, `enter` and `preStart`. For a
 * claim, `allocate` comes after `enter`. Each of them is given the IDs of one resource, and does
 * nothing if that lacks the hook.
 */
export interface Hooks {
  /**
   * Takes the inventory's snapshot, and which resources this instance owns, after any change to
   * either.
   */
  update(): void;
  /**
   * A grant without its hardware, if it has a claim and that hardware has yet to be released from
   * another pod. A claim's container restarts with no check, so only the lack of its CDI spec can
   * keep it off.
   */
  deliverable(binding: Binding): Binding;
  /** Those of the IDs that suit a container best, or undefined if the resource has no such hook. */
  prefer(
    spec: ResourceSpec,
    question: Preference<HardwareId>,
    signal: AbortSignal,
  ): Promise<readonly HardwareId[] | undefined>;
  /** Whether a pod that is given some hardware would have to wait for its release. */
  isUsed(spec: ResourceSpec, hardware: Hardware): boolean;
  /** What the program adds to the grant. It rejects if the hook fails. */
  allocate(ids: readonly HeldId[], signal: AbortSignal): Promise<FullGrant | undefined>;
  /** Waits, for a while, until no hook is at work on the hardware. */
  awaitReady(ids: () => readonly HeldId[], signal: AbortSignal): Promise<void>;
  /**
   * Records on disk that a container is about to use the hardware, which must then be released
   * after it.
   *
   * @param options.isInUse Says that the container is running already, so that it cannot be
   *   refused.
   * @throws {RpcError} With the reason, if the hardware is not ready for a new pod.
   */
  enter(ids: readonly HeldId[], options?: { readonly isInUse: boolean }): void;
  /** It rejects if the hook fails. */
  preStart(ids: readonly HeldId[], signal: AbortSignal): Promise<void>;
  /** What keeps the daemon from being ready. */
  unready(): string[];
  /** Aborts the hooks that are running, and gives them a moment to stop. */
  close(): Promise<void>;
}

/** Some IDs of a resource with their grants. One that has none is left out. */
export function heldIds(
  { bindings }: Snapshot,
  resource: string,
  ids: readonly string[],
): HeldId[] {
  return ids.flatMap((id) => {
    const bound = boundId(bindings, resource, id);
    return bound ? { id, bound } : [];
  });
}

/**
 * Any instance serves a resource that pods still hold while its own daemon is down. One that lacks
 * the program's code must not start their containers, since it can neither wipe a device nor
 * prepare one.
 *
 * @throws {RpcError} If an ID is of such a resource.
 */
export function assertNoHooks(ids: readonly HeldId[]): void {
  const { spec } = ids.find(({ bound }) => bound.spec.hooks)?.bound ?? {};
  if (spec === undefined) return;
  const message =
    `The program that has the hooks of ${spec.name} is not running. The container starts once it is`;
  throw new RpcError(Code.Unavailable, message);
}
