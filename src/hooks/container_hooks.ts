// Runs the three hooks that are about one container, and that a call of the kubelet's waits for.

import type { Device, FullGrant, Grant } from "../core/device.ts";
import { mergeGrants } from "../core/grant.ts";
import { byId } from "../core/values.ts";
import type { HardwareId, HeldId } from "../frontends/hooks.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { checkAllocated, Turns } from "../plugin/hook_rules.ts";
import type { Preference } from "../plugin/plugin.ts";
import { type Calls, reasonOf } from "./calls.ts";
import type { Listing } from "./placed.ts";

/** Options for {@linkcode ContainerHooks}. */
interface ContainerHooksOptions {
  readonly calls: Calls;
  /** Whether a resource is in the config that is in force. */
  readonly isConfigured: (spec: ResourceSpec) => boolean;
  /** Is told when a `preStart` has really ended, which may be long after its deadline. */
  readonly onPrepared: (spec: ResourceSpec) => void;
}

/**
 * Calls `prefer`, `allocate` and `preStart`. Each method rejects if its hook throws or passes its
 * deadline, and does no harm for a resource that lacks the hook.
 */
export class ContainerHooks {
  readonly #options: ContainerHooksOptions;
  readonly #calls: Calls;
  readonly #preStarts = new Turns();
  /** The IDs of each `preStart` that is running. */
  readonly #preparing = new Set<readonly HeldId[]>();

  constructor(options: ContainerHooksOptions) {
    this.#options = options;
    this.#calls = options.calls;
  }

  async prefer(
    spec: ResourceSpec,
    { available, required, size }: Preference<HardwareId>,
    signal: AbortSignal,
  ): Promise<readonly HardwareId[] | undefined> {
    if (!this.#codeOf(spec).prefer) return undefined;
    const devices = (some: readonly HardwareId[]): Device[] =>
      some.map(({ id, hardware }) => this.#calls.deviceOf(spec, hardware, id));
    const question = { available: devices(available), required: devices(required), size };
    const wanted = await this.#calls
      .start(spec, { hook: "prefer", signal }, (code, signal) => code.prefer?.(question, signal))
      .result.catch((error) => failed("prefer", error));
    const offered = new Map(available.map((one) => [one.id, one]));
    return wanted?.flatMap(({ id }) => offered.get(id) ?? []);
  }

  async allocate(ids: readonly HeldId[], signal: AbortSignal): Promise<FullGrant | undefined> {
    const spec = ids[0]?.bound.spec;
    if (spec === undefined) return undefined;
    const devices = this.#devicesOf(ids);
    // A program's own devices can carry mounts, variables and CDI names, which are added here.
    // Their device files are left out, since the daemon delivers those itself.
    const grants: Grant[] = spec.source.kind === "devices"
      ? devices.map((one) => ({ ...one, nodes: [] }))
      : [];
    if (this.#codeOf(spec).allocate) {
      const call = this.#calls
        .start(
          spec,
          { hook: "allocate", signal },
          (code, signal) => code.allocate?.(devices, signal),
        );
      const grant = await call.result.catch((error) => failed("allocate", error));
      checkAllocated(grant);
      grants.push(grant ?? {});
    }
    return grants.length > 0 ? mergeGrants(grants) : undefined;
  }

  async preStart(ids: readonly HeldId[], signal: AbortSignal): Promise<void> {
    const spec = ids[0]?.bound.spec;
    if (spec === undefined || !this.#codeOf(spec).preStart) return;
    const endTurn = await this.#preStarts.take(ids.map(({ id }) => `${spec.name} ${id}`), signal);
    const devices = this.#devicesOf(ids);
    const { result, ended } = this.#calls
      .start(
        spec,
        { hook: "preStart", signal },
        (code, signal) => code.preStart?.(devices, signal),
      );
    this.#preparing.add(ids);
    void ended.then(() => {
      this.#preparing.delete(ids);
      endTurn();
      this.#options.onPrepared(spec);
    });
    await result.catch((error) => failed("preStart", error));
  }

  /** Whether a `preStart` is at work on some hardware. */
  isBeingPrepared({ spec, offer }: Listing): boolean {
    return [...this.#preparing].flat()
      .some(({ bound }) => bound.spec.name === spec.name && bound.entry.name === offer.name);
  }

  /**
   * A resource's hooks, if it is in this program's config. The daemon also serves resources that
   * only running pods still hold. One of those may be another program's, and must not get the hooks
   * that this program has under the same key.
   */
  #codeOf(spec: ResourceSpec): ReturnType<Calls["codeOf"]> {
    return this.#options.isConfigured(spec) ? this.#calls.codeOf(spec) : {};
  }

  #devicesOf(ids: readonly HeldId[]): Device[] {
    return ids.toSorted(byId)
      .flatMap(({ id, bound: { spec, present } }) =>
        present ? this.#calls.deviceOf(spec, present, id) : []
      );
  }
}

/**
 * Throws a hook's failure as a plain Error, even if the hook threw an `RpcError`. The DRA driver
 * takes an `RpcError` to mean that a device is not ready yet, and would wait for it.
 */
function failed(hook: string, cause: unknown): never {
  throw new Error(`The ${hook} hook failed: ${reasonOf(cause)}`, { cause });
}
