import { attempt, Code, quote, RpcError } from "../core/errors.ts";
import { equal } from "../core/values.ts";
import { kindOf } from "../kinds/kinds.ts";
import type { GrantedResponse, LedgerEntry } from "../model/grant.ts";
import type { Hardware, Keys } from "../model/hardware.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import { adopt, entryFor } from "./adoption.ts";
import type { Booking } from "./booking.ts";
import type { Shown } from "./holders.ts";
import type { LedgerFiles, Version1 } from "./ledger_files.ts";
import { exclude } from "./overlaps.ts";
import type { Resource, Shared } from "./resource.ts";
import { inSet, responseFor, withResponse } from "./responses.ts";

/** A shared device's entry is written again after this long, since other instances may have ended it. */
const RENEW_MS = 10_000;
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
  /** Looking for a hashed ID costs a hash for each device, so a failure is remembered. */
  readonly #unknown = new Set<string>();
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
    return { spec, devices: devices.sort((a, b) => a.hardware.name < b.hardware.name ? -1 : 1) };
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
    const responses = devices.map(({ hardware }) => responseFor(hardware, cdi));
    const set = responses.map(({ tag }) => tag);
    for (const [i, { hardware, ids }] of devices.entries()) {
      const next = inSet(responses[i] as GrantedResponse, set);
      const known = ledger.get(spec, hardware.name), before = known?.entry;
      const joins = known && before && !before.ended && !before.damaged && hardware.count > 1;
      const entry: LedgerEntry = joins
        ? {
          ...before,
          spec,
          count: Math.max(before.count, hardware.count),
          responses: withResponse(before.responses, { next, ids, held: () => known.heldIds() }),
        }
        : { ...entryFor(spec, hardware), boot, responses: [next] };
      const rewrite = !joins || grantedAt - known.storedAt > RENEW_MS;
      const booking = ledger.put(entry, { rewrite });
      const isNews = !joins || booking.unrecorded.size > 0 ||
        !equal(before.responses, entry.responses);
      for (const id of isNews ? ids : []) booking.unrecorded.add(id);
      if (!joins) booking.sightings.clear();
      for (const id of ids) {
        if (joins && !booking.exceeds(hardware.count)) booking.sightings.set(id, { grantedAt });
        else holders.see(booking, id, { grantedAt });
      }
    }
    return set;
  }

  /** The booking for an ID that the kubelet shows, which is made if the ledger lacks one. */
  adopt({ resource, id, holder }: Shown): Booking | undefined {
    const { ledger, holders, resources, files, clock, boot } = this.#options;
    let booking = ledger.find(resource, id);
    if (booking === undefined) {
      const known = resources.get(resource), key = `${resource} ${id}`;
      const entry = adopt({
        ...{ resource, id, offered: known?.offers.get(id)?.hardware },
        spec: known?.leftover ? undefined : known?.spec,
        version1: this.#version1.get(resource) ?? files.readVersion1(resource),
        candidates: () => this.#unknown.size < this.#unknown.add(key).size ? this.#exclusive() : [],
        namesake: (name) =>
          this.#guarded().find(({ scan }) => scan.hardware.some((h) => h.name === name))?.spec,
      });
      if (entry === undefined) return undefined;
      const before = ledger.get(entry.spec, entry.name)?.entry;
      const damaged = entry.damaged ?? (ledger.isDamaged(entry.spec, entry.name) || undefined);
      booking = ledger.put(
        before
          ? { ...before, count: Math.max(before.count, entry.count) }
          : { ...entry, boot, damaged },
      );
    }
    const before = booking.sightings.get(id);
    holders.see(booking, id, { grantedAt: clock.now(), holder: holder ?? before?.holder });
    return booking;
  }

  /** Forgets which IDs could not be placed, since the hardware to look among has changed. */
  forgetUnknown(): void {
    this.#unknown.clear();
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
    const entry = entryFor(spec, hardware), nodes = hardware.paths.flatMap(({ nodes }) => nodes);
    const granted = { ...entry, nodes, paths: hardware.paths };
    const keys = attempt(() => kindOf(spec.source).find(host, spec.source, granted))?.keys ?? [];
    const marks = new Set(marksOf({ keys, nodes: entry.nodes }));
    return others.some((other) => marksOf(other.entry).some((mark) => marks.has(mark)));
  }

  #guarded(): Resource[] {
    return [...this.#options.resources.values()].filter(({ spec }) => spec.policy.guarded);
  }

  #exclusive(): Hardware[] {
    return this.#guarded().flatMap(({ scan }) => scan.hardware.filter(({ count }) => count === 1));
  }
}

function marksOf({ keys, nodes }: Pick<LedgerEntry, "keys" | "nodes">): string[] {
  const of = ({ path, serial, wwid, port, address }: Keys) => [path, serial, wwid, port, address];
  return [...keys.flatMap(of), ...nodes.map(({ path }) => path)].filter((mark) =>
    mark !== undefined
  );
}
