import type { IdList } from "../core/ids.ts";
import { listedSize, MAX_IDS, MAX_MESSAGE_BYTES } from "../core/protocol.ts";
import { byName, countLeading, type Difference, difference } from "../core/values.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import type { Offer } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { NumberedIds, shareIds, withoutShare } from "../model/ids.ts";

/** How long hardware that has vanished stays listed, so that its pods' status shows the loss. */
export const LINGER_MS = 60 * 60_000;
/** How many vanished devices a resource lists, since each one adds to the cost of every update. */
export const MAX_LINGERING = 1000;
const NO_NUMA: readonly number[] = [];

/** What all resources use of the daemon's limits. */
export interface Usage {
  hardware: number;
  ids: number;
  lingering: number;
}

/** An offer whose hardware has vanished, and when it did. */
interface Gone {
  readonly offer: Offer;
  readonly since: number;
}

/** An offer of IDs whose hardware is not to be had. */
export function unavailable(name: string, ids: IdList, problem: string): Offer {
  return { name, ids, healthy: false, numa: NO_NUMA, hardware: undefined, problem };
}

/** One resource's list of IDs: those of its hardware and its pods, and those that have lately gone. */
export class Offers {
  /** In order of name. It is one array until something in it changes. */
  all: readonly Offer[] = [];
  /** Whether offers carry their NUMA node. */
  topology = true;
  readonly #usage: Usage;
  /** Numbered IDs are filed under the first of them. */
  readonly #byId = new Map<string, Offer>();
  #byHardware = new WeakMap<Hardware, Offer>();
  /** Oldest first. */
  #gone: readonly Gone[] = [];
  /** Set from a reset to the next update, to the offers of vanished hardware that are still listed. */
  #forgotten: readonly Offer[] | undefined;

  constructor(usage: Usage) {
    this.#usage = usage;
  }

  /** When the next vanished ID is due to leave the list. Infinity if there is none. */
  get nextExpiry(): number {
    return (this.#gone[0]?.since ?? Infinity) + LINGER_MS;
  }

  get(id: string): Offer | undefined {
    const offer = this.#byId.get(id);
    if (offer) return offer;
    const first = this.#byId.get(withoutShare(id));
    return first?.ids instanceof NumberedIds && first.ids.includes(id) ? first : undefined;
  }

  /** The offers of the hardware that has a name. */
  named(name: string): readonly Offer[] {
    const { all } = this;
    return all.slice(
      countLeading(all, (offer) => offer.name < name),
      countLeading(all, (offer) => offer.name <= name),
    );
  }

  /** The offer of all the hardware's shares. It is one object while neither argument changes. */
  of(spec: ResourceSpec, hardware: Hardware, problem = hardware.problem): Offer {
    const known = this.#byHardware.get(hardware);
    const node = this.topology ? hardware.numa : undefined;
    if (known && known.problem === problem && known.numa[0] === node) return known;
    const ids = known?.ids ?? shareIds(spec, hardware);
    const numa = node === undefined ? NO_NUMA : [node];
    const offer = { name: hardware.name, ids, healthy: !problem, numa, hardware, problem };
    this.#byHardware.set(hardware, offer);
    return offer;
  }

  /** Forgets what lingers and what was listed, since what an edit removes goes at once. */
  reset(): void {
    this.#byHardware = new WeakMap();
    this.#forgotten ??= offersIn(this.#gone);
    this.#setGone([]);
  }

  /** Takes the offers that have gone and come. The IDs of the first linger, with a reason from `misses`. */
  update(changes: Difference<Offer>, misses: readonly Miss[], now: number): void {
    const { removed, added } = difference(changes.removed, changes.added);
    const lingered = this.#forgotten ?? offersIn(this.#gone);
    const lost = removed.filter(({ hardware }) => hardware && !this.#forgotten)
      .map((offer) => ({ offer, since: now }));
    this.#forgotten = undefined;
    const candidates = [...this.#gone, ...lost].filter(({ since }) => now - since < LINGER_MS);
    this.#setGone([]);
    if (candidates.length > 0) {
      const back = new Set(added.flatMap(({ ids }) => [...ids]));
      const reasons = new Map(misses.map((miss) => [miss.name ?? miss.subject, miss.reason]));
      const gone = candidates.flatMap(({ offer, since }) => {
        const left = back.size > 0 ? [...offer.ids].filter((id) => !back.has(id)) : offer.ids;
        const ids = left.length < offer.ids.length ? left : offer.ids;
        const problem = reasons.get(offer.name) ?? "it is gone";
        const numa = this.topology ? offer.numa : NO_NUMA;
        const same = !offer.hardware && ids === offer.ids && problem === offer.problem &&
          numa === offer.numa;
        const next = same ? offer : { ...unavailable(offer.name, ids, problem), numa };
        return ids.length > 0 ? { offer: next, since } : [];
      });
      const present = (): readonly Offer[] =>
        edited(this.all, { removed: [...removed, ...lingered], added });
      this.#setGone(this.#fitting(gone.slice(-MAX_LINGERING), present));
    }

    const edits = difference([...removed, ...lingered], [...added, ...offersIn(this.#gone)]);
    const keysOf = ({ ids }: Offer): IdList => ids instanceof NumberedIds ? [ids.first] : ids;
    for (const offer of edits.removed) for (const id of keysOf(offer)) this.#byId.delete(id);
    for (const offer of edits.added) for (const id of keysOf(offer)) this.#byId.set(id, offer);
    if (edits.removed.length + edits.added.length > 0) this.all = edited(this.all, edits);
  }

  /** Those that fit in the limits on IDs and on a list's size. The newest are given room first. */
  #fitting(gone: readonly Gone[], present: () => readonly Offer[]): readonly Gone[] {
    let ids = this.#usage.ids + this.#usage.lingering;
    // Half the IDs fit in a list however long they are.
    if (ids + countIds(gone) < MAX_IDS / 2) return gone;
    let bytes = present().reduce((sum, offer) => sum + bytesOf(offer), 0);
    return gone.toReversed().filter(({ offer }) => {
      const size = bytesOf(offer);
      if (ids + offer.ids.length > MAX_IDS || bytes + size > MAX_MESSAGE_BYTES) return false;
      ids += offer.ids.length;
      bytes += size;
      return true;
    }).reverse();
  }

  #setGone(gone: readonly Gone[]): void {
    this.#usage.lingering += countIds(gone) - countIds(this.#gone);
    this.#gone = gone;
  }
}

/** A copy of a list that is in order of name, with some changes. */
function edited(before: readonly Offer[], { removed, added }: Difference<Offer>): Offer[] {
  const all = before.slice();
  for (const offer of removed) {
    all.splice(all.indexOf(offer, countLeading(all, ({ name }) => name < offer.name)), 1);
  }
  if (all.length === 0) return added.toSorted(byName);
  for (const offer of added) {
    all.splice(countLeading(all, ({ name }) => name <= offer.name), 0, offer);
  }
  return all;
}

function offersIn(gone: readonly Gone[]): Offer[] {
  return gone.map(({ offer }) => offer);
}

function countIds(gone: readonly Gone[]): number {
  return gone.reduce((sum, { offer }) => sum + offer.ids.length, 0);
}

function bytesOf({ ids }: Offer): number {
  return ids.length * listedSize([...ids].at(-1)?.length ?? 0, 1);
}
