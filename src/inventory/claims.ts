import { Code, quote, RpcError } from "../core/errors.ts";
import { digest } from "../core/ids.ts";
import type { ClaimGrant, ClaimRequest, ClaimResponse, LedgerEntry } from "../model/entry.ts";
import type { Hardware } from "../model/hardware.ts";
import { entryFor } from "./adoption.ts";
import type { Booking } from "../ledger/booking.ts";
import type { Grants, Selection } from "./grants.ts";
import type { Passes } from "./passes.ts";
import type { Shared } from "./resource.ts";
import { grantedMounts, grantedPaths, heldBy, responseFor } from "../model/responses.ts";
import { checkStart } from "./start_check.ts";

/** The IDs of one resource that the scheduler has given to one request of a claim. */
export interface Wanted {
  readonly resource: string;
  readonly ids: readonly string[];
  readonly claim: ClaimRequest;
}

/** Options for {@linkcode Claims}. */
export interface ClaimsOptions {
  readonly shared: Shared;
  readonly passes: Passes;
  readonly grants: Grants;
  readonly boot: string;
}

/** The ledger's ResourceClaims. One holds hardware from its prepare to its unprepare. */
export class Claims {
  readonly #options: ClaimsOptions;

  constructor(options: ClaimsOptions) {
    this.#options = options;
  }

  /** Those of every driver and instance, or one claim's. */
  list(uid?: string): ClaimGrant[] {
    return this.#options.shared.ledger.live().flatMap(({ entry }) =>
      entry.claims?.filter(({ claim }) => (uid ?? claim.uid) === claim.uid)
        .map((response) => ({ entry, response })) ?? []
    );
  }

  /**
   * Records all the requests of a claim, or none.
   *
   * @param check Throws if some hardware cannot go into one container.
   * @throws {RpcError} If an ID is absent, unhealthy or someone else's.
   */
  async record(all: readonly Wanted[], check: (hardware: Hardware[]) => void): Promise<void> {
    const { shared, passes, grants } = this.#options;
    const select = (): Selection[] =>
      all.map(({ resource, ids, claim }) => {
        const selection = grants.select(resource, ids);
        this.#assertFree(selection, claim.uid);
        check(selection.devices.map(({ hardware }) => hardware));
        return selection;
      });
    await passes.run();
    select();
    // The kubelet never gives an ID to two pods, but the scheduler does not know what it has given.
    await shared.holders.ask({ ending: false });
    await passes.run();
    for (const [i, selection] of select().entries()) this.#put(selection, (all[i] as Wanted).claim);
    await passes.run();
  }

  /**
   * Looks again at a recorded claim's hardware.
   *
   * @throws {RpcError} With what happened and what to do, unless its containers may start.
   */
  async check(uid: string, signal: AbortSignal): Promise<void> {
    const { shared, passes } = this.#options;
    const held = this.list(uid).flatMap(({ entry, response }) => {
      const booking = shared.ledger.get(entry.spec, entry.name) as Booking;
      return response.ids.map((id) => ({ booking, id }));
    });
    await checkStart(held, { shared, passes, signal });
    passes.closed.signal.throwIfAborted();
  }

  /** Takes one driver's part of a claim out of the ledger, if it is there. */
  async release(uid: string, driver: string): Promise<void> {
    const { shared: { ledger }, passes } = this.#options;
    for (const booking of ledger.live()) {
      const { entry, sightings } = booking;
      const claims = entry.claims?.filter(({ claim }) =>
        claim.uid !== uid || claim.driver !== driver
      );
      if (claims?.length === entry.claims?.length) continue;
      ledger.put(heldBy({ ...entry, claims }, sightings.size > 0));
    }
    await passes.run();
  }

  /** The scheduler can give a device to the next claim while the last one's containers still run. */
  #assertFree({ spec, devices }: Selection, uid: string): void {
    for (const { hardware, ids } of devices) {
      const booking = this.#options.shared.ledger.get(spec, hardware.name);
      if (booking === undefined) continue;
      const others = booking.entry.claims?.filter(({ claim }) => claim.uid !== uid) ?? [];
      const taken = new Set([...booking.pluginIds(), ...others.flatMap(({ ids }) => ids)]);
      const id = ids.find((id) => taken.has(id) || (hardware.count === 1 && taken.size > 0));
      if (id === undefined) continue;
      const message = `The device ${quote(id)} is not free yet: ${booking.describe()}`;
      throw new RpcError(Code.FailedPrecondition, message);
    }
  }

  #put({ spec, devices }: Selection, claim: ClaimRequest): void {
    const { shared: { ledger }, boot } = this.#options;
    // The kubelet keeps the first CDI names that it is given, so these rest on nothing that changes.
    const suffix = digest(`${claim.uid} ${claim.request}`, 16);
    const set = devices.map(({ hardware }) => `${hardware.name}\0${suffix}`);
    const mounts = grantedMounts(spec);
    for (const [i, { hardware, ids }] of devices.entries()) {
      const tag = set[i] as string, paths = grantedPaths(hardware);
      const response: ClaimResponse = { cdi: "only", tag, sets: [set], paths, mounts, ids, claim };
      const known = ledger.get(spec, hardware.name), live = known?.entry.ended ? undefined : known;
      const entry: LedgerEntry = live
        ? { ...live.entry, spec, count: Math.max(live.entry.count, hardware.count) }
        : { ...entryFor(spec, hardware), boot, responses: [responseFor(hardware, "only", [])] };
      const claims = [...entry.claims?.filter((other) => other.tag !== tag) ?? [], response];
      const next = heldBy({ ...entry, claims }, live !== undefined && live.sightings.size > 0);
      const booking = ledger.put(next, { rewrite: true });
      for (const id of ids) booking.unrecorded.add(id);
    }
  }
}
