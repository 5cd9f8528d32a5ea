// The start check, which the kubelet calls as PreStartContainer before every start of a container.
// It reads the container's hardware afresh, lets `decide/start.ts` say whether it may start, and
// records which device numbers the container then has.

import type { Clock } from "../core/clock.ts";
import { Code, quote, RpcError } from "../core/errors.ts";
import { withDeadline } from "../core/waiting.ts";
import { intersects } from "../core/values.ts";
import { setOf, started, type Starting, whyNoStart, withoutOldNodes } from "../decide/start.ts";
import type { Host } from "../host/host.ts";
import type { HostUses } from "../host/uses.ts";
import type { Holders } from "../ledger/holders.ts";
import type { Ledger } from "../ledger/ledger.ts";
import { bindingOf, claimsByOwnIds } from "../model/binding.ts";
import type { LedgerEntry } from "../model/entry.ts";
import type { Holder } from "../model/holder.ts";
import { responseOf } from "../model/responses.ts";
import { offerOf } from "../model/snapshot.ts";
import { withStopped } from "../model/stale.ts";
import type { Adopter } from "./adopter.ts";
import { looksOurs } from "./adoption.ts";
import type { Locator } from "./locator.ts";
import type { Passes } from "./passes.ts";

/**
 * How long a start waits for a device that has just been plugged in. After a refusal the kubelet
 * would wait 10 s before it tried again.
 */
const SETTLE_MS = 3000;

interface StartCheckOptions {
  readonly passes: Passes;
  readonly ledger: Ledger;
  readonly holders: Holders;
  readonly locator: Locator;
  readonly adopter: Adopter;
  readonly host: Host;
  readonly hostUses: HostUses;
  readonly clock: Clock;
}

type Id = Pick<Holder, "resource" | "id">;

/**
 * Checks containers and claims. A check may wait 3 s for a device to settle. When it resolves, the
 * snapshot that it passed on has been published, so the links and CDI specs are in line with it.
 */
export class StartCheck {
  readonly #options: StartCheckOptions;

  constructor(options: StartCheckOptions) {
    this.#options = options;
  }

  /**
   * Checks one container's IDs, and returns the names of their hardware. It adopts an ID that the
   * ledger lacks.
   *
   * @throws {RpcError} With what happened and what to do, unless the container may start.
   */
  async container(
    resource: string,
    all: readonly string[],
    signal: AbortSignal,
  ): Promise<string[]> {
    const { passes, ledger, holders } = this.#options;
    await passes.run();
    const ids = this.#adoptAll(resource, all);
    await this.#check(ids, signal);
    // A renamed device file also gets its present name, unless another grant has that path and may
    // be in the same container. Only the kubelet knows whether that grant is this pod's.
    const lacksAName = ({ binding }: Starting) =>
      binding.hardware?.paths.some((p) => p.isNameTaken);
    if (this.#boundNow(ids).some(lacksAName)) await holders.ask({ ending: false });

    const container = await passes.withSnapshot(() => {
      const container = this.#boundNow(ids);
      const error = this.#refusalOf(container);
      const set = setOf(container);
      for (const { binding: { onceStarted: entry } } of error ? [] : container) {
        if (entry) ledger.apply([{ type: "update", entry }]);
      }
      // Either way the container is down now, and no longer has the numbers that it had.
      for (const one of container) {
        this.#update(one, (entry) => error ? withStopped(entry, one.id) : started(entry, one, set));
      }
      if (error) throw error;
      return container;
    });
    await passes.run();
    passes.signal.throwIfAborted();
    return container.map(({ binding }) => binding.entry.name);
  }

  /**
   * Checks a recorded claim. Its containers may be running, as a claim can be prepared again.
   *
   * @throws {RpcError} With what happened and what to do, unless its containers may start.
   */
  async claim(uid: string, signal: AbortSignal): Promise<void> {
    const { passes, ledger } = this.#options;
    const ids = claimsByOwnIds(ledger.live, uid).flatMap(({ entry, response }) =>
      response.ids.map((id) => ({ resource: entry.spec.name, id }))
    );
    await this.#check(ids, signal);
    passes.signal.throwIfAborted();
    const error = this.#refusalOf(this.#boundNow(ids));
    if (error) throw error;
  }

  /**
   * Has the ledger take note of a container's IDs, and returns those that are in nodeplug's format.
   *
   * @throws {RpcError} If one is in that format, and nothing tells what it stands for.
   */
  #adoptAll(resource: string, all: readonly string[]): Id[] {
    const guarded: Id[] = [];
    for (const id of all) {
      const held = this.#options.adopter.adopt({ resource, id });
      if (held === undefined && looksOurs(id)) {
        throw refusal(id, "is unknown or absent. The container starts once it is back");
      }
      if (held?.entry.spec.policy.guarded) guarded.push({ resource, id });
    }
    return guarded;
  }

  /** Looks at the hardware, and if it will not do, gives it every chance to turn up. */
  async #check(ids: readonly Id[], signal: AbortSignal): Promise<void> {
    const { passes, host, hostUses, clock } = this.#options;
    await this.#look(ids);
    if (this.#refusalOf(this.#boundNow(ids)) !== undefined) {
      // The device may be elsewhere, with the event lost, or may need only a moment more.
      host.poll();
      hostUses.refresh();
      await this.#look(ids);
    }
    const isSettled = (): boolean => !this.#boundNow(ids).some(isSettling);
    if (isSettled()) return;
    await withDeadline(
      (signal) => passes.done.until(isSettled, signal),
      { what: "The device", ms: SETTLE_MS, signal, clock },
    ).catch(() => {});
  }

  async #look(ids: readonly Id[]): Promise<void> {
    const { passes, locator } = this.#options;
    await passes.run();
    for (const { binding } of this.#boundNow(ids)) {
      // A grant that stands in its way may be out of date too.
      const { suspects } = binding;
      const rivals = suspects.length === 0
        ? []
        : passes.snapshot.bindings.filter((other) =>
          intersects(other.holds.concat(other.suspects), suspects)
        );
      for (const one of [binding, ...rivals]) locator.invalidate(one);
    }
    await passes.withSnapshot(({ bindings }) => {
      for (const one of this.#boundNow(ids)) {
        const isClaim = responseOf(one.binding.entry, one.id).claim !== undefined;
        if (!isClaim) this.#update(one, () => withoutOldNodes(one.binding, bindings));
      }
    });
    await passes.run();
  }

  /** @throws {RpcError} If a grant has ended during the check, as when its pod was deleted. */
  #boundNow(ids: readonly Id[]): Starting[] {
    const { snapshot, signal } = this.#options.passes;
    signal.throwIfAborted();
    return ids.map(({ resource, id }) => {
      const binding = bindingOf(snapshot.bindings, resource, id);
      if (binding === undefined) throw refusal(id, "is no longer granted");
      return { binding, id };
    });
  }

  #refusalOf(container: readonly Starting[]): RpcError | undefined {
    const { passes, ledger, host } = this.#options;
    for (const one of container) {
      const { binding, id } = one;
      const { spec, provisional } = binding.entry;
      const reason = whyNoStart(one, {
        offer: provisional && offerOf(passes.snapshot, spec.name, id),
        unwritten: ledger.whyUnwritten(binding, id),
        missingMount: responseOf(binding.entry, id).mounts?.find((path) => host.lacks(path)),
      });
      if (reason) return refusal(id, reason);
    }
    return undefined;
  }

  /** A container may have several shares of one entry, so each change starts from the last. */
  #update({ binding }: Starting, change: (entry: LedgerEntry) => LedgerEntry): void {
    const { ledger } = this.#options;
    const { entry } = ledger.get(binding.entry.spec, binding.entry.name) ?? binding;
    ledger.apply([{ type: "update", entry: change(entry) }]);
  }
}

/**
 * Whether a device's drivers are still making its device files, or udev is still working on one.
 */
function isSettling({ binding: { finding } }: Starting): boolean {
  if (finding.hardware === undefined) return false;
  return finding.settling === true ||
    finding.hardware.paths.some(({ udev }) => udev?.some(({ state }) => state === "awaited"));
}

/** The error that keeps a container waiting. `reason` follows the ID in a sentence. */
function refusal(id: string, reason: string): RpcError {
  return new RpcError(Code.FailedPrecondition, `The device ${quote(id)} ${reason}`);
}
