import type { Clock } from "../core/clock.ts";
import { attempt, messageOf } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { equal } from "../core/values.ts";
import type { LedgerEntry } from "../model/entry.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { ANY_SHARE, Booking } from "./booking.ts";
import { shareId, withoutShare } from "../model/ids.ts";
import { keyOf, LedgerFiles } from "./files.ts";

/** A kubelet lists no pods while the API server is away, so an ended grant may yet come back. */
const KEEP_ENDED_MS = 3 * 24 * 3600_000;
const MAX_ENDED = 500;
/** How soon to try a failed write again. */
const RETRY_MS = 5000;
const POLL_MS = 30_000;

/** Options for a {@linkcode Ledger}. */
export interface LedgerOptions {
  readonly files: LedgerFiles;
  readonly clock: Clock;
  readonly logger: Logger;
  /** Is told when {@linkcode Ledger.changed} gains a booking, or a write is due. */
  readonly onChange: () => void;
  /** If set, no file is ever written, removed or watched. */
  readonly readOnly: boolean;
}

/**
 * Which hardware each granted ID stands for, for every instance of nodeplug on the node. A resource's
 * entries are written only by the instance that serves it, and followed by all the others.
 */
export class Ledger {
  /** The bookings that have changed or gone, for the inventory to take. */
  readonly changed = new Set<Booking>();
  /** The ended bookings, oldest first, each with how to cancel its expiry. */
  readonly ended = new Map<Booking, () => void>();
  readonly #options: LedgerOptions;
  readonly #byFile = new Map<string, Booking>();
  readonly #byResource = new Map<string, Map<string, Booking>>();
  readonly #damaged = new Set<string>();
  readonly #owned = new Set<string>();
  readonly #unsaved = new Set<Booking>();
  readonly #stopWatching: (() => void) | undefined;
  #cancelPoll: (() => void) | undefined;
  #cancelRetry: (() => void) | undefined;

  constructor(options: LedgerOptions) {
    this.#options = options;
    if (!options.readOnly) {
      this.#stopWatching = options.files.watch((file) =>
        file ? this.#load(file, true) : this.#reload()
      );
      this.#poll();
    }
    this.#reload();
  }

  /** The booking for a resource's hardware, ended or not. */
  get(spec: ResourceSpec, name: string): Booking | undefined {
    return this.#byResource.get(spec.name)?.get(keyOf(spec, name));
  }

  /** The booking that an ID is a share of, ended or not. */
  find(resource: string, id: string): Booking | undefined {
    const likely = this.#byResource.get(resource)?.get(withoutShare(id));
    if (likely?.has(id)) return likely;
    const all = [...this.#byResource.get(resource)?.values() ?? []];
    return all.find(({ sightings }) => sightings.has(id)) ?? all.find((other) => other.has(id));
  }

  /** The bookings that have not ended, of one resource or of all. */
  live(resource?: string): Booking[] {
    const bookings = resource === undefined ? this.#byFile : this.#byResource.get(resource);
    return [...bookings?.values() ?? []].filter(({ entry }) => !entry.ended);
  }

  /** Whether the file for this hardware is there but cannot be read. */
  isDamaged(spec: ResourceSpec, name: string): boolean {
    return this.#damaged.size > 0 && this.#damaged.has(LedgerFiles.nameOf(spec, name));
  }

  /** Says whether this instance serves a resource, and so writes its entries. */
  own(resource: string, owned: boolean): void {
    if (!owned) return void this.#owned.delete(resource);
    const bookings = [...this.#byResource.get(resource)?.values() ?? []];
    for (const { file } of bookings) this.#load(file, false);
    this.#owned.add(resource);
    // What was learnt on standby is not on disk yet.
    for (const booking of bookings) {
      if (!equal(booking.stored, booking.entry)) this.#unsaved.add(booking);
    }
  }

  /** Adds an entry, or replaces the one for the same hardware. It is written at the next save. */
  put(entry: LedgerEntry, { rewrite = false } = {}): Booking {
    const known = this.get(entry.spec, entry.name), before = known?.entry;
    const booking = known ?? new Booking(LedgerFiles.nameOf(entry.spec, entry.name), entry);
    booking.entry = entry;
    if (equal(before, entry) && !rewrite) return booking;
    if (this.#owned.has(booking.resource)) this.#unsaved.add(booking);
    this.#index(booking);
    return booking;
  }

  /** Forgets a booking, and leaves its file alone. */
  drop(booking: Booking): void {
    booking.entry = { ...booking.entry, ended: true };
    this.#unend(booking);
    this.#byFile.delete(booking.file);
    this.#unsaved.delete(booking);
    const siblings = this.#byResource.get(booking.resource);
    siblings?.delete(keyOf(booking.entry.spec, booking.entry.name));
    if (siblings?.size === 0) this.#byResource.delete(booking.resource);
    this.changed.add(booking);
    this.#options.onChange();
  }

  /** Writes what has changed. A failure is kept on the booking, and tried again. */
  save(): void {
    const { files, clock, logger, onChange } = this.#options;
    for (const booking of this.#unsaved) {
      // One failure stands for the rest until the retry, except for a grant that a pod waits for.
      if (this.#cancelRetry && booking.unrecorded.size === 0) continue;
      try {
        if (this.#owned.has(booking.resource)) files.write(booking.file, booking.entry);
        this.#unsaved.delete(booking);
        this.#damaged.delete(booking.file);
        booking.stored = booking.entry;
        booking.storedAt = clock.now();
        booking.unrecorded.clear();
        booking.writeFailure = "";
      } catch (error) {
        const reason = messageOf(error), { resource } = booking;
        if (booking.writeFailure !== reason) {
          logger.error("Cannot write to the ledger", { resource, reason });
        }
        booking.writeFailure = reason;
        // After a restart, the file of the ID's last pod would pass for this one's.
        if (booking.stored && booking.entry.count === 1 && booking.unrecorded.size > 0) {
          booking.stored = undefined;
          attempt(() => files.remove(booking.file));
        }
        this.#cancelRetry ??= clock.after(RETRY_MS, () => {
          this.#cancelRetry = undefined;
          onChange();
        });
      }
    }
  }

  close(): void {
    this.#stopWatching?.();
    this.#cancelRetry?.();
    this.#cancelPoll?.();
    for (const cancel of this.ended.values()) cancel();
  }

  #poll(): void {
    this.#cancelPoll = this.#options.clock.after(POLL_MS, () => {
      this.#poll();
      this.#reload();
    });
  }

  /** Reads other instances' files again, in case an event was lost. */
  #reload(): void {
    const listed = new Set(attempt(() => this.#options.files.list()));
    for (const file of new Set([...listed, ...this.#byFile.keys()])) {
      const isOwn = this.#owned.has(this.#byFile.get(file)?.resource ?? "");
      if (!isOwn || !listed.has(file)) this.#load(file, false);
    }
  }

  /** @param written Whether an event told of a write, which may be a new grant in the same words. */
  #load(file: string, written: boolean): void {
    if (!file.endsWith(".json")) return;
    const { files, clock, logger, onChange } = this.#options, known = this.#byFile.get(file);
    let entry: LedgerEntry | undefined;
    try {
      entry = files.read(file);
      this.#damaged.delete(file);
    } catch (error) {
      if (!known && !this.#damaged.has(file)) {
        this.#damaged.add(file);
        logger.warn("Cannot read a file of the ledger", { file, reason: messageOf(error) });
      }
    }
    if (known && this.#owned.has(known.resource)) {
      // What the owner remembers is the truth, so it mends its own files.
      if (!equal(entry, known.entry) && this.#unsaved.add(known)) onChange();
    } else if (entry) {
      if (!written && equal(entry, known?.stored)) return;
      const booking = known ?? new Booking(file, entry), grantedAt = clock.now();
      booking.entry = booking.stored = entry;
      booking.storedAt = grantedAt;
      const id = entry.count === 1 ? shareId(entry.spec, entry) : ANY_SHARE;
      booking.sightings.set(id, {
        ...booking.sightings.get(id),
        grantedAt,
        missedSince: undefined,
      });
      this.#index(booking);
    } else if (known?.entry.ended) this.drop(known);
  }

  #index(booking: Booking): void {
    const { resource, file, entry } = booking, { clock, files, readOnly, onChange } = this.#options;
    this.#byFile.set(file, booking);
    const siblings = this.#byResource.get(resource) ?? new Map<string, Booking>();
    this.#byResource.set(resource, siblings.set(keyOf(entry.spec, entry.name), booking));
    if (entry.ended || entry.onlyClaimed) booking.sightings.clear();
    if (!entry.ended) this.#unend(booking);
    else if (!this.ended.has(booking)) {
      const expire = (old: Booking): void => {
        this.drop(old);
        if (!readOnly) attempt(() => files.remove(old.file));
      };
      booking.endedAt = clock.now();
      this.ended.set(booking, clock.after(KEEP_ENDED_MS, () => expire(booking)));
      if (this.ended.size > MAX_ENDED) expire(this.ended.keys().next().value as Booking);
    }
    this.changed.add(booking);
    onChange();
  }

  #unend(booking: Booking): void {
    this.ended.get(booking)?.();
    this.ended.delete(booking);
  }
}
