import type { LedgerEntry } from "../model/entry.ts";
import type { Holder } from "../model/holder.ts";
import { shareId, shareIds, shareOf, usualId } from "../model/ids.ts";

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
  /** The IDs that a pod may hold through the device plugin. It is empty once the grant has ended. */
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

  /** The IDs that a pod may hold through the device plugin. */
  pluginIds(): string[] {
    const { sightings, entry } = this;
    return sightings.has(ANY_SHARE) ? [...shareIds(entry.spec, entry)] : [...sightings.keys()];
  }

  /** The IDs that a pod may hold through either front end. */
  heldIds(): string[] {
    return this.#withClaimed(this.pluginIds());
  }

  /** The held IDs to list. Very many shares that only may be held could overflow the kubelet's list. */
  listedIds(): string[] {
    const { sightings, entry } = this;
    if (entry.count <= MAX_PRESUMED || !sightings.has(ANY_SHARE)) return this.heldIds();
    const ids = [...sightings.keys()].map((id) => id || shareId(entry.spec, entry));
    return this.#withClaimed([...new Set(ids)]);
  }

  /**
   * The IDs that are held in a way that Kubernetes does not count when it hands the resource out.
   *
   * @param driver The DRA driver that hands it out, or undefined for the device plugin.
   */
  uncountedIds(driver: string | undefined): string[] {
    const claimed = this.entry.claims?.flatMap(({ ids, claim }) =>
      claim.driver === driver ? [] : ids
    );
    return [...new Set([...driver ? this.pluginIds() : [], ...claimed ?? []])];
  }

  /** Whether a pod may hold a share that hardware with `count` shares does not have. */
  exceeds(count: number): boolean {
    return count < this.entry.count && this.heldIds().some((id) => shareOf(id) >= count);
  }

  /** Names the pod that holds it, for a message. */
  describe(): string {
    const { holder } = [...this.sightings.values()].findLast(({ holder }) => holder) ?? {};
    const claim = holder ? undefined : this.entry.claims?.at(-1)?.claim;
    const who = holder
      ? `pod ${holder.namespace}/${holder.pod} still holds`
      : claim
      ? `the ResourceClaim ${claim.namespace}/${claim.name} still holds`
      : "a pod may still hold";
    return `${who} it as ${this.resource}`;
  }

  #withClaimed(ids: string[]): string[] {
    const { claims } = this.entry;
    return claims ? [...new Set([...ids, ...claims.flatMap(({ ids }) => ids)])] : ids;
  }
}
