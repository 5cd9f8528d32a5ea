import type { Holder, LedgerEntry } from "../model/grant.ts";
import { shareId, shareIds, shareOf, usualId } from "./ids.ts";

/** Stands among a booking's sightings for all its shares, until the kubelet has said which are held. */
export const ANY_SHARE = "";
/** The most shares that are listed only because any of them may be held. */
const MAX_PRESUMED = 1000;

/** What is known of one ID's being held. Times are the clock's. */
export interface Sighting {
  /** The latest moment at which it may have been allocated. */
  readonly grantedAt: number;
  /** Since when the kubelet's list has lacked it. */
  missedSince?: number | undefined;
  /** When a checkpoint last named it although the list did not. */
  confirmedAt?: number;
  holder?: Holder | undefined;
}

/** An entry of the ledger, with what this process has learnt of the pods behind it. */
export class Booking {
  /** Its file's name in the ledger. */
  readonly file: string;
  entry: LedgerEntry;
  /** The IDs that a pod may hold. It is empty once the grant has ended. */
  readonly sightings = new Map<string, Sighting>();
  /** The entry as it was last read or written. Undefined if it has only ever been in memory. */
  stored: LedgerEntry | undefined;
  storedAt = -Infinity;
  /** The IDs whose Allocate is not on disk yet, and why not. */
  readonly unrecorded = new Set<string>();
  writeFailure = "";
  /** When the grant of one of its IDs last ended. */
  endedAt = -Infinity;
  #hashes: Set<string> | undefined;

  constructor(file: string, entry: LedgerEntry) {
    this.file = file;
    this.entry = entry;
  }

  get resource(): string {
    return this.entry.spec.name;
  }

  /** Whether `id` is one of its shares. */
  has(id: string): boolean {
    const { spec, count } = this.entry, share = shareOf(id);
    if (this.sightings.has(id)) return true;
    if (spec.policy.ids === "name") return share < count && shareId(spec, this.entry, share) === id;
    if (spec.policy.ids === "number") {
      const usual = usualId(spec, id);
      return /^(0|[1-9]\d*)$/.test(usual) && Number(usual) < count;
    }
    if (this.#hashes?.size !== count) this.#hashes = new Set(shareIds(spec, this.entry));
    return this.#hashes.has(id);
  }

  /** The IDs that a pod may hold. */
  heldIds(): string[] {
    const { sightings, entry } = this;
    return sightings.has(ANY_SHARE) ? [...shareIds(entry.spec, entry)] : [...sightings.keys()];
  }

  /** The held IDs to list. Very many shares that only may be held could overflow the kubelet's list. */
  listedIds(): string[] {
    const { sightings, entry } = this;
    if (entry.count <= MAX_PRESUMED || !sightings.has(ANY_SHARE)) return this.heldIds();
    const ids = [...sightings.keys()].map((id) => id || shareId(entry.spec, entry));
    return [...new Set(ids)];
  }

  /** Whether a pod may hold a share that hardware with `count` shares does not have. */
  exceeds(count: number): boolean {
    return count < this.entry.count && this.heldIds().some((id) => shareOf(id) >= count);
  }

  /** Names the pod that holds it, for a message. */
  describe(): string {
    const { holder } = [...this.sightings.values()].findLast(({ holder }) => holder) ?? {};
    const who = holder
      ? `pod ${holder.namespace}/${holder.pod} still holds`
      : "a pod may still hold";
    return `${who} it as ${this.resource}`;
  }
}
