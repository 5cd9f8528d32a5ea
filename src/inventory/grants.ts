import { attempt, Code, quote, RpcError } from "../core/errors.ts";
import { byName, equal } from "../core/values.ts";
import { findFor } from "../kinds/kinds.ts";
import type { Booking } from "../ledger/booking.ts";
import type { LedgerFiles, Version1 } from "../ledger/files.ts";
import { ALLOCATING_MS } from "../ledger/holders.ts";
import type { GrantedResponse, LedgerEntry } from "../model/entry.ts";
import type { Hardware, Keys } from "../model/hardware.ts";
import { holderKey, type Shown } from "../model/holder.ts";
import { usualId } from "../model/ids.ts";
import { exclude, ownNodes } from "../model/reach.ts";
import { grantedMounts, heldBy, inSet, responseFor, withResponse } from "../model/responses.ts";
import type { Scan } from "../model/scan.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import { withoutStale } from "../model/stale.ts";
import { adopt, entryFor } from "./adoption.ts";
import type { Resource, Shared } from "./resource.ts";

/** Before the kubelet's list is trusted, pods that are admitted within this long share one look at it. */
const BURST_MS = 1000;

/** One container's hardware, in the order that `{index}` follows, with the IDs that it has of each. */
export interface Selection {
  readonly spec: ResourceSpec;
  readonly devices: readonly { readonly hardware: Hardware; readonly ids: readonly string[] }[];
}

/** Options for {@linkcode Grants}. */
export interface GrantsOptions extends Shared {
  readonly files: LedgerFiles;
  readonly resources: ReadonlyMap<string, Resource>;
  readonly boot: string;
}

/** Puts grants into the ledger, from an Allocate or by adoption. */
export class Grants {
  readonly #options: GrantsOptions;
  /** The records of 0.1.0 for the resources that this instance has taken over. */
  readonly #version1 = new Map<string, Version1>();
  /** The hashed IDs that fit no hardware yet. Each is tried once on each device, as that costs a hash. */
  #unplaced = new Map<string, Shown>();
  readonly #tried = new WeakSet<Scan | Hardware>();
  #doubtedAt = -Infinity;

  constructor(options: GrantsOptions) {
    this.#options = options;
  }

  /** The hardware behind some IDs. Throws unless they are all healthy. */
  select(resource: string, ids: readonly string[]): Selection {
    const selected = new Map<Hardware, string[]>();
    const { spec, offers } = this.#options.resources.get(resource) ?? {};
    if (!spec || !offers) throw new RpcError(Code.NotFound, "The resource is no longer served");
    for (const id of ids) {
      const offer = offers.get(id);
      if (!offer) throw new RpcError(Code.NotFound, `The device ${quote(id)} is unknown or absent`);
      const { hardware, problem } = offer;
      if (!hardware || problem) {
        throw new RpcError(
          Code.FailedPrecondition,
          `The device ${quote(id)} is unhealthy: ${problem}`,
        );
      }
      selected.set(hardware, [...selected.get(hardware) ?? [], id]);
    }
    const devices = [...selected].map(([hardware, ids]) => ({ hardware, ids }));
    return { spec, devices: devices.sort((a, b) => byName(a.hardware, b.hardware)) };
  }

  /** Whether a pod that the ledger does not count on may hold some of it under another ID. */
  isInDoubt({ spec, devices }: Selection): boolean {
    const now = this.#options.clock.now(), mayAsk = now - this.#doubtedAt >= BURST_MS;
    const doubt = devices.some(({ hardware }) => this.#isInDoubt(spec, hardware, mayAsk));
    if (doubt) this.#doubtedAt = now;
    return doubt;
  }

  /** Records an Allocate. Returns the tags that name the container's CDI device. */
  record({ spec, devices }: Selection, cdi: CdiMode | undefined): string[] {
    const { ledger, holders, clock, boot } = this.#options, grantedAt = clock.now();
    // A share joins the live booking of its hardware. Any other grant replaces the booking.
    const joined = devices.map(({ hardware }) => {
      const known = ledger.get(spec, hardware.name);
      return known?.entry.ended || hardware.count === 1 ? undefined : known;
    });
    const mounts = grantedMounts(spec);
    const responses = devices.map(({ hardware }, i) => (
      { ...responseFor(hardware, cdi, joined[i]?.entry.responses ?? []), mounts }
    ));
    const set = responses.map(({ tag }) => tag);
    for (const [i, { hardware, ids }] of devices.entries()) {
      const next = inSet(responses[i] as GrantedResponse, set);
      const known = joined[i], before = known?.entry.responses;
      const entry: LedgerEntry = known
        ? {
          ...heldBy(withoutStale(known.entry, (id) => ids.includes(id)), true),
          spec,
          count: Math.max(known.entry.count, hardware.count),
          responses: withResponse(known.entry.responses, {
            next,
            ids,
            held: () => known.pluginIds(),
          }),
        }
        : { ...entryFor(spec, hardware), boot, responses: [next] };
      // Other instances learn of a share from a write, and may have ended the last one by now.
      const rewrite = !known || known.entry.onlyClaimed ||
        grantedAt - known.storedAt >= ALLOCATING_MS;
      const booking = ledger.put(entry, { rewrite });
      const isNews = booking.unrecorded.size > 0 || !equal(before, entry.responses);
      for (const id of isNews ? ids : []) booking.unrecorded.add(id);
      if (!known) booking.sightings.clear();
      for (const id of ids) {
        if (known && !booking.exceeds(hardware.count)) booking.sightings.set(id, { grantedAt });
        else holders.see(booking, id, { grantedAt });
      }
    }
    return set;
  }

  /**
   * Adopts the IDs that the kubelet has shown, and those that waited for their hardware to appear.
   *
   * @param shown All that the ledger lacked in the kubelet's latest answer, if there is a new one.
   */
  adoptAll(shown: readonly Shown[] | undefined): void {
    const before = this.#unplaced, ids = shown ?? [...before.values()];
    if (ids.length === 0) return before.clear();
    const fresh = before.size > 0 ? this.#untried() : [];
    if (!shown && fresh.length === 0) return;
    this.#unplaced = new Map();
    for (const one of ids) {
      const key = holderKey(one);
      const booking = this.adopt(one, () => {
        this.#unplaced.set(key, one);
        return before.has(key) ? fresh : this.#exclusive(this.#guarded());
      });
      if (booking) this.#unplaced.delete(key);
    }
  }

  /** The booking for an ID that the kubelet shows, which is made if the ledger lacks one. */
  adopt(
    { resource, id, holder }: Shown,
    candidates = (): readonly Hardware[] => this.#exclusive(this.#guarded()),
  ): Booking | undefined {
    const { ledger, holders, resources, files, clock, boot } = this.#options;
    let booking = ledger.find(resource, id);
    if (booking === undefined) {
      const known = resources.get(resource);
      const entry = adopt({
        resource,
        id,
        spec: known?.leftover ? undefined : known?.spec,
        offered: known?.offers.get(usualId(known.spec, id))?.hardware,
        version1: this.#version1.get(resource) ?? files.readVersion1(resource),
        candidates,
        namesake: (name) =>
          this.#guarded().find(({ scan }) => scan.hardware.some((h) => h.name === name))?.spec,
        isDamaged: (spec, name) => ledger.isDamaged(spec, name),
      });
      if (entry === undefined) return undefined;
      const before = ledger.get(entry.spec, entry.name)?.entry;
      booking = ledger.put(
        before ? { ...before, count: Math.max(before.count, entry.count) } : { ...entry, boot },
      );
    }
    const before = booking.sightings.get(id);
    holders.see(booking, id, { grantedAt: clock.now(), holder: holder ?? before?.holder });
    return booking;
  }

  /** Adopts the IDs in a resource's records from 0.1.0, and removes those once the ledger has them. */
  migrate(resource: string): (() => void) | undefined {
    const { files, ledger } = this.#options, version1 = files.readVersion1(resource);
    if (version1 === undefined || version1.damaged) return undefined;
    this.#version1.set(resource, version1);
    for (const id of Object.keys(version1.paths)) {
      if (!ledger.find(resource, id)) this.adopt({ resource, id });
    }
    return () => {
      const stored = ledger.live(resource).every(({ stored }) => stored);
      if (stored) attempt(() => files.removeVersion1(resource));
    };
  }

  #isInDoubt(spec: ResourceSpec, hardware: Hardware, mayAsk: boolean): boolean {
    const { ledger, holders, host } = this.#options, own = ledger.get(spec, hardware.name);
    if (!spec.policy.guarded || (own && !own.entry.ended)) return false;
    if (!holders.trusted && mayAsk) return true;
    const others = [...ledger.ended.keys()].filter((b) => b !== own && exclude(b.entry, hardware));
    if (others.length === 0) return false;
    const entry = entryFor(spec, hardware), nodes = ownNodes(hardware.paths);
    const granted = { ...entry, nodes, paths: hardware.paths };
    const keys = attempt(() => findFor(host, spec, granted))?.keys ?? [];
    const marks = new Set(marksOf({ keys, nodes: entry.nodes }));
    return others.some((other) => marksOf(other.entry).some((mark) => marks.has(mark)));
  }

  #guarded(): Resource[] {
    return [...this.#options.resources.values()].filter(({ spec }) => spec.policy.guarded);
  }

  #exclusive(resources: readonly Resource[]): Hardware[] {
    return resources.flatMap(({ scan }) => scan.hardware.filter(({ count }) => count === 1));
  }

  /** The exclusive hardware that has appeared since the last call. */
  #untried(): Hardware[] {
    const changed = this.#guarded().filter(({ scan }) => !this.#tried.has(scan));
    const fresh = this.#exclusive(changed).filter((hardware) => !this.#tried.has(hardware));
    for (const item of [...changed.map(({ scan }) => scan), ...fresh]) this.#tried.add(item);
    return fresh;
  }
}

function marksOf({ keys, nodes }: Pick<LedgerEntry, "keys" | "nodes">): string[] {
  const of = ({ path, serial, wwid, port, address }: Keys) => [path, serial, wwid, port, address];
  return [...keys.flatMap(of), ...nodes.map(({ path }) => path)].filter((mark) =>
    mark !== undefined
  );
}
