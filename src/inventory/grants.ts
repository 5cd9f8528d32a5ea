// The calls that give hardware away or take it back: the kubelet's Allocate, and a DRA driver's
// prepare and unprepare. Each makes sure that the snapshot is true, lets `decide/allocation.ts` say
// what to record, and resolves once a pass has written that down and the grant's files are in
// place.

import type { Clock } from "../core/clock.ts";
import type { FullGrant } from "../core/device.ts";
import { Code, RpcError } from "../core/errors.ts";
import {
  addition,
  allocation,
  assertMayMonitor,
  assertUnclaimed,
  type Choice,
  type Chosen,
  preparation,
  select,
  unpreparation,
} from "../decide/allocation.ts";
import type { Host } from "../host/host.ts";
import { Reader } from "../host/readers.ts";
import type { HostUses } from "../host/uses.ts";
import { keysFor } from "../kinds/kinds.ts";
import { mayCover } from "../kinds/reach.ts";
import type { Holders } from "../ledger/holders.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { ClaimGrant, ClaimRequest, LedgerEntry } from "../model/entry.ts";
import type { Hardware } from "../model/hardware.ts";
import { type Keys, mayBeSame } from "../model/keys.ts";
import { exclude, ownNodes } from "../model/reach.ts";
import type { Snapshot } from "../model/snapshot.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import type { Passes } from "./passes.ts";

/**
 * Just after a start, the kubelet is asked for its pods before free hardware is granted. Pods that
 * are admitted within this long of each other share one such question.
 */
const BURST_MS = 1000;

/** The IDs of one resource that a container asks for, and how CDI is to deliver them. */
interface AllocateRequest {
  readonly resource: string;
  readonly ids: readonly string[];
  readonly cdi: CdiMode | undefined;
}

/** The IDs of one resource that the scheduler has given to one request of a claim. */
export interface Wanted {
  readonly resource: string;
  readonly ids: readonly string[];
  readonly claim: ClaimRequest;
}

/** Throws if some hardware cannot go into one container, as when two paths would be the same. */
type FitCheck = (hardware: readonly Hardware[]) => void;

interface GrantsOptions {
  readonly passes: Passes;
  readonly ledger: Ledger;
  readonly holders: Holders;
  readonly host: Host;
  readonly hostUses: HostUses;
  readonly clock: Clock;
  /** The kernel's boot ID. */
  readonly boot: string;
}

/**
 * Makes grants. Only the instance that serves a resource may call it for that resource. Calls may
 * overlap: each selects and records in one turn of the event loop, so two never get the same
 * device.
 */
export class Grants {
  readonly #options: GrantsOptions;
  #askedAt = -Infinity;

  constructor(options: GrantsOptions) {
    this.#options = options;
  }

  /**
   * Records an Allocate, and returns its hardware with the tags of its CDI device. It may wait up
   * to 2 s for the kubelet's list. It answers even if the ledger cannot be written, since a failed
   * Allocate fails the pod for good; the start check then keeps the container waiting.
   *
   * @throws {RpcError} If an ID is absent or unhealthy. Nothing has been recorded then.
   */
  async allocate(
    { resource, ids, cdi }: AllocateRequest,
    check: FitCheck,
  ): Promise<{ hardware: readonly Hardware[]; set: readonly string[] }> {
    const { passes, ledger, holders, clock, boot } = this.#options;
    await passes.run();
    if (passes.snapshot.resources.get(resource)?.spec.dra) {
      throw new RpcError(Code.FailedPrecondition, "The resource has dra, so ask for it by a claim");
    }
    const first = select(passes.snapshot, resource, ids);
    if (this.#mustAsk(first.spec, this.#lookAgain(first))) {
      this.#askedAt = clock.now();
      await holders.ask({ ending: false });
    }
    const { hardware, set } = await passes.withSnapshot((snapshot) => {
      const selection = select(snapshot, resource, ids);
      const hardware = selection.devices.map(({ hardware }) => hardware);
      check(hardware);
      const { edits, set } = allocation(selection, { cdi, boot });
      ledger.apply(edits);
      return { hardware, set };
    });
    await passes.run();
    passes.signal.throwIfAborted();
    return { hardware, set };
  }

  /**
   * Records all the requests of a claim, or none. It holds its hardware until
   * {@linkcode unprepare}.
   *
   * @throws {RpcError} If an ID is absent, unhealthy or someone else's.
   */
  async prepare(all: readonly Wanted[], check: FitCheck): Promise<void> {
    const { passes, ledger, holders, boot } = this.#options;
    const selectAll = (snapshot: Snapshot) =>
      all.map(({ resource, ids, claim }) => {
        const selection = select(snapshot, resource, ids);
        assertMayMonitor(selection, claim);
        assertUnclaimed(selection, claim);
        check(selection.devices.map(({ hardware }) => hardware));
        return { selection, claim };
      });
    for (const { selection } of await passes.withSnapshot(selectAll)) this.#lookAgain(selection);
    // The kubelet never gives an ID to two pods, but the scheduler does not know what it has given.
    await holders.ask({ ending: false });
    await passes.withSnapshot((snapshot) => ledger.apply(preparation(selectAll(snapshot), boot)));
    await passes.run();
  }

  /**
   * Records what a program has added to one request of a claim, and resolves once its CDI spec has
   * that.
   */
  async add(request: ClaimGrant, extra: FullGrant): Promise<void> {
    const { ledger, passes } = this.#options;
    ledger.apply(addition(ledger.live, request, extra));
    await passes.run();
  }

  /** Takes one driver's part of a claim out of the ledger, if it is there. */
  async unprepare(uid: string, driver: string): Promise<void> {
    const { ledger, passes } = this.#options;
    ledger.apply(unpreparation(ledger.live, uid, driver));
    await passes.run();
  }

  /**
   * Has the chosen hardware read afresh by the next pass, since no event tells of a change to an
   * attribute or of a mount. Returns the keys of each piece that no pod holds.
   */
  #lookAgain({ spec, devices }: Choice): Map<Hardware, readonly Keys[]> {
    const free = new Map<Hardware, readonly Keys[]>();
    if (!spec.policy.guarded) return free;
    for (const { hardware, held } of devices) {
      // A fixed device file, such as /dev/fuse, cannot have turned into anything else.
      if (held && !spec.policy.startCheck && !spec.dra) continue;
      const keys = this.#reread(spec, hardware);
      if (!held) free.set(hardware, keys);
    }
    const mayBeUsed = ({ hardware: { count, paths } }: Chosen): boolean =>
      count === 1 && paths.some(({ nodes, covers }) => covers || nodes.some(mayCover));
    if (devices.some(mayBeUsed)) this.#options.hostUses.refresh();
    return free;
  }

  /**
   * Whether to ask the kubelet before granting hardware that seems free. The ledger can be wrong in
   * two ways: just after a start it may lack a running pod, and a grant that it has ended may still
   * be alive. Either way an exclusive device could end up in two pods.
   */
  #mustAsk(spec: ResourceSpec, free: ReadonlyMap<Hardware, readonly Keys[]>): boolean {
    const { holders, clock } = this.#options;
    const isUntrusted = !holders.trusted && clock.now() - this.#askedAt >= BURST_MS;
    return [...free].some(([hardware, keys]) =>
      isUntrusted || this.#mayBeInEndedGrant(spec, hardware, keys)
    );
  }

  /** Searches for hardware as if it were granted, and has all that the search read, read again. */
  #reread(spec: ResourceSpec, hardware: Hardware): readonly Keys[] {
    const { host } = this.#options;
    const reader = new Reader(() => {});
    const keys = host.track(reader, () => keysFor(host, spec, hardware));
    reader.invalidate();
    reader.release();
    return keys;
  }

  #mayBeInEndedGrant(spec: ResourceSpec, hardware: Hardware, keys: readonly Keys[]): boolean {
    const { ledger } = this.#options;
    const own = ledger.get(spec, hardware.name);
    const paths = ownNodes(hardware.paths).map(({ path }) => path);
    const mayBeIt = ({ keys: theirs, nodes }: LedgerEntry): boolean =>
      nodes.some(({ path }) => paths.includes(path)) ||
      theirs.some((one) => keys.some((other) => mayBeSame(one, other)));
    return ledger.ended()
      .some((other) => other !== own && exclude(other.entry, hardware) && mayBeIt(other.entry));
  }
}
