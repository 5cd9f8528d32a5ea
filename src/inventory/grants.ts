import { attempt, Code, quote, RpcError } from "../core/errors.ts";
import { nodeNumber } from "../core/host_node.ts";
import { kindOf } from "../kinds/kinds.ts";
import type { GrantedPath, GrantedResponse, LedgerEntry } from "../model/grant.ts";
import type { Hardware, Keys } from "../model/hardware.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import { adopt, entryFor } from "./adoption.ts";
import type { Booking } from "./booking.ts";
import type { Shown } from "./holders.ts";
import type { LedgerFiles, Version1 } from "./ledger_files.ts";
import { exclude, reach } from "./overlaps.ts";
import type { Resource, Shared } from "./resource.ts";
import { inSet, responseFor, responseOf, withResponse } from "./responses.ts";

/** A shared device's entry is written again after this long, since other instances may have ended it. */
const RENEW_MS = 10_000;

/** One container's hardware, in the order that `{index}` follows, with the IDs that it has of each. */
export type Selection = readonly { readonly hardware: Hardware; readonly ids: readonly string[] }[];

/** Options for {@linkcode Grants}. */
export interface GrantsOptions extends Shared {
  readonly files: LedgerFiles;
  readonly resources: ReadonlyMap<string, Resource>;
  readonly boot: string;
}

/** Puts grants into the ledger, from an Allocate or by adoption, and judges a start against them. */
export class Grants {
  readonly #options: GrantsOptions;
  /** The records of 0.1.0 for the resources that this instance has taken over. */
  readonly #version1 = new Map<string, Version1>();
  /** Looking for a hashed ID costs a hash for each device, so a failure is remembered. */
  readonly #unknown = new Set<string>();

  constructor(options: GrantsOptions) {
    this.#options = options;
  }

  /** The hardware behind some IDs. Throws unless they are all healthy. */
  select(resource: string, ids: readonly string[]): Selection {
    const selected = new Map<Hardware, string[]>();
    for (const id of ids) {
      const offer = this.#options.resources.get(resource)?.offers.get(id);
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
    return [...selected].map(([hardware, ids]) => ({ hardware, ids }))
      .sort((a, b) => a.hardware.name < b.hardware.name ? -1 : 1);
  }

  /** Whether a pod that the ledger does not count on may hold this hardware under another ID. */
  isInDoubt(spec: ResourceSpec, hardware: Hardware): boolean {
    const { ledger, holders, host } = this.#options, own = ledger.get(spec, hardware.name);
    if (!spec.policy.guarded || (own && !own.entry.ended)) return false;
    if (!holders.trusted) return true;
    const others = [...ledger.ended.keys()].filter((b) => b !== own && exclude(b.entry, hardware));
    if (others.length === 0) return false;
    const entry = entryFor(spec, hardware), nodes = hardware.paths.flatMap(({ nodes }) => nodes);
    const granted = { ...entry, nodes, paths: hardware.paths };
    const keys = attempt(() => kindOf(spec.source).find(host, spec.source, granted))?.keys ?? [];
    const marks = new Set(marksOf({ keys, nodes: entry.nodes }));
    return others.some((other) => marksOf(other.entry).some((mark) => marks.has(mark)));
  }

  /** Records an Allocate. Returns the tags that name the container's CDI device. */
  record(spec: ResourceSpec, selection: Selection, cdi: CdiMode | undefined): string[] {
    const { ledger, holders, clock, boot } = this.#options, grantedAt = clock.now();
    const responses = selection.map(({ hardware }) => responseFor(hardware, cdi));
    const set = responses.map(({ tag }) => tag);
    for (const [i, { hardware, ids }] of selection.entries()) {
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
      if (ledger.changed.has(booking) && (!joins || entry.responses.length > 1)) {
        booking.unrecorded = "it has not been written yet";
      }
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

  /** Notes that an exclusive device's container is down, so that it has no nodes but its present ones. */
  noteStopped(booking: Booking): void {
    const { ledger, bindings } = this.#options, { entry } = booking;
    const { finding, alive = [] } = bindings.get(booking) ?? {};
    if (entry.count > 1 || !finding?.hardware) return;
    const present = reach(finding.hardware.paths);
    const kept = alive.filter((node) => present.includes(nodeNumber(node.entry)));
    ledger.put({
      ...entry,
      nodes: entry.nodes.filter((key) => kept.some((n) => n.path === key.path)),
    });
  }

  /** Why the response that `id` was given no longer leads to its hardware. It follows the ID in a sentence. */
  refusal(booking: Booking, id: string): string | undefined {
    const { entry, unrecorded } = booking, { cdi, paths } = responseOf(entry, id);
    const { hardware, problem } = this.#options.bindings.get(booking) ?? {};
    if (entry.damaged) {
      return "has a damaged record, so what it stands for is not known. Delete the pod";
    }
    if (unrecorded) return `cannot be recorded: ${unrecorded}. The container starts once it can be`;
    if (!hardware || hardware.problem) return `is unhealthy: ${hardware?.problem ?? problem}`;
    const has = ({ role, path }: GrantedPath): boolean =>
      hardware.paths.some((present) => role ? present.role === role : present.path === path);
    const lost = paths.find((p) => (p.role ? p.required : cdi !== "only") && !has(p));
    if (lost === undefined) return undefined;
    if (lost.role) {
      return `has lost its node ${lost.role}, which containerPath names. The container starts once ` +
        "its driver is back; if the pod does not need that node, delete the pod";
    }
    const moved = hardware.paths.find(({ path }) => !paths.some((p) => p.path === path));
    return `was granted as ${lost.path}, ${
      moved ? `but is now at ${moved.path}` : "which is gone"
    }. ` +
      "Delete the pod so that it is allocated again; with cdi: true, pods follow such a change";
  }

  /** Notes which hardware one container has together, which names its CDI device. */
  noteSet(held: readonly { booking: Booking; id: string }[]): void {
    const members = held.toSorted((a, b) => a.booking.entry.name < b.booking.entry.name ? -1 : 1);
    const set = [...new Set(members.map(({ booking, id }) => responseOf(booking.entry, id).tag))];
    for (const { booking: { entry }, id } of members) {
      const own = responseOf(entry, id), next = inSet(own, set);
      const responses = entry.responses.map((response) => response === own ? next : response);
      if (next !== own) this.#options.ledger.put({ ...entry, responses });
    }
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
