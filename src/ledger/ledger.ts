// The ledger says which hardware each granted ID stands for. The kubelet calls Allocate once and
// replays the response at every restart of the container, even after a reboot, and by then
// /dev/ttyUSB0 may be a neighbour's hardware. nodeplug has to remember the hardware itself, since
// the kubelet keeps only the IDs. Every instance on the node reads every entry, and writes only
// those of the resources that it serves.

import type { Clock } from "../core/clock.ts";
import { attempt, messageOf } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { Timers } from "../core/timers.ts";
import { equal } from "../core/values.ts";
import type { Allocation, Edit } from "../model/edit.ts";
import type { LedgerEntry } from "../model/entry.ts";
import { ANY_SHARE, findById, type HeldEntry, nameInResource } from "../model/held.ts";
import { shareId } from "../model/ids.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { edited, NO_HOLDERS } from "./edits.ts";
import { asStored, LedgerFiles } from "./files.ts";
import { Writer } from "./writer.ts";

/** The kubelet writes its checkpoint only once all of a container's Allocates have returned. */
export const ALLOCATING_MS = 2000;
/** A kubelet lists no pods while the API server is away, so an ended grant may yet come back. */
const KEEP_ENDED_MS = 3 * 24 * 3600_000;
/** Each ended grant takes a file and some memory, so only the newest are kept. */
const MAX_ENDED = 500;
/** Other instances' files are read again this often, as an event about one can be lost. */
const POLL_MS = 30_000;

interface LedgerOptions {
  readonly files: LedgerFiles;
  readonly clock: Clock;
  readonly logger: Logger;
  /** Is told when an entry has changed, or {@linkcode Ledger.save} has work. */
  readonly onChange: () => void;
  /** If set, no file is ever written, removed or watched. */
  readonly readOnly: boolean;
}

/**
 * The entries of the whole node, in memory. They change through `apply` and when another instance
 * writes a file, and one that has ended is dropped in time. What it hands out is immutable, and is
 * one object until it changes. An edit is seen at once by every method, and reaches the disk at the
 * next `save`.
 */
export class Ledger {
  readonly #options: LedgerOptions;
  readonly #writer: Writer;
  readonly #timers: Timers;
  readonly #byKey = new Map<string, HeldEntry>();
  readonly #byResource = new Map<string, Map<string, HeldEntry>>();
  /** The entries that have not ended. It is worked out at the first need after a change. */
  #live: readonly HeldEntry[] | undefined;
  /** When each held ID was last allocated, at the latest, by its entry's key. */
  readonly #grantedAt = new Map<string, Map<string, number>>();
  /** When each ended entry did, oldest first. */
  readonly #endedAt = new Map<string, number>();
  readonly #damaged = new Set<string>();
  /** The resources that this instance serves. */
  readonly #owned = new Set<string>();
  readonly #stopWatching: (() => void) | undefined;

  /** Reads the files before it returns. */
  constructor(options: LedgerOptions) {
    const { files, clock, logger, onChange, readOnly } = this.#options = options;
    this.#writer = new Writer({ files, clock, logger, onDue: onChange });
    this.#timers = new Timers(clock);
    if (!readOnly) {
      this.#stopWatching = files.watch((file) => file ? this.#load(file, true) : this.#loadAll());
      this.#poll();
    }
    this.#loadAll();
  }

  /** The entries that have not ended. */
  get live(): readonly HeldEntry[] {
    return this.#live ??= [...this.#byKey.values()].filter(({ entry }) => !entry.ended);
  }

  /** The entries that have ended, and are kept in case a pod turns out to hold one. */
  ended(): HeldEntry[] {
    return [...this.#endedAt.keys()].map((key) => this.#byKey.get(key) as HeldEntry);
  }

  /** The entry for a resource's hardware, ended or not. */
  get(spec: ResourceSpec, name: string): HeldEntry | undefined {
    return this.#byResource.get(spec.name)?.get(nameInResource(spec, name));
  }

  /** The entry that an ID is a share of, ended or not. */
  find(resource: string, id: string): HeldEntry | undefined {
    return findById(this.#byResource.get(resource), id);
  }

  /** The latest moment at which an ID may have been allocated, if a pod may hold it. */
  grantedAt({ key, holders }: HeldEntry, id: string): number | undefined {
    return holders.has(id) ? this.#grantedAt.get(key)?.get(id) : undefined;
  }

  /** When an entry ended, or was first read as ended, if it has. */
  endedAt({ key }: HeldEntry): number | undefined {
    return this.#endedAt.get(key);
  }

  /** Whether the file for this hardware is there but cannot be read. */
  isDamaged(spec: ResourceSpec, name: string): boolean {
    return this.#damaged.size > 0 && this.#damaged.has(LedgerFiles.nameOf(spec, name));
  }

  /** The `safeName` of each piece of a resource's hardware whose file cannot be read. */
  damagedOf(resource: string): string[] {
    return [...this.#damaged].flatMap((file) => LedgerFiles.hardwareIn(file, resource) ?? []);
  }

  /** Whether an entry has a file, and has not only ever been in this process's memory. */
  isStored({ key }: HeldEntry): boolean {
    return this.#writer.stored.has(key);
  }

  /** Why the grant of an ID is not on disk, if it is not. */
  whyUnwritten({ key }: HeldEntry, id: string): string | undefined {
    return this.#writer.whyUnwritten(key, id);
  }

  /** Carries out edits, in order. */
  apply(edits: readonly Edit[]): void {
    for (const edit of edits) {
      const { spec, name } = edit.entry;
      const before = this.get(spec, name);
      if (edit.type === "forget") {
        if (before) this.#remove(before);
        continue;
      }
      const key = before?.key ?? LedgerFiles.nameOf(spec, name);
      const after = edited(before ?? { key, entry: edit.entry, holders: NO_HOLDERS }, edit);
      if (after !== before) this.#set(after);
      if (edit.type === "see") this.#noteGranted(key, [edit.id], edit.grantedAt);
      if (edit.type === "allocate") this.#noteGranted(key, edit.ids, this.#options.clock.now());

      if (!this.#owned.has(spec.name)) continue;
      if (edit.type === "allocate") this.#writeAllocation(before, after, edit);
      else if (edit.type === "prepare") this.#writer.write(key, after.entry, edit.ids);
      else if (after.entry !== before?.entry) this.#writer.update(key, after.entry);
    }
  }

  /** Writes what has changed, and waits for the disk. A failure is logged, and tried again. */
  save(): void {
    this.#writer.flush();
  }

  /** Says whether this instance serves a resource, and so writes its entries. */
  own(resource: string, owned: boolean): void {
    const entries = (): HeldEntry[] => [...this.#byResource.get(resource)?.values() ?? []];
    if (!owned) {
      this.#owned.delete(resource);
      for (const { key } of entries()) this.#writer.cancel(key);
      return;
    }
    for (const { key } of entries()) this.#load(key, false);
    this.#owned.add(resource);
    // What was learnt on standby is not on disk yet.
    for (const { key, entry } of entries()) this.#writer.update(key, entry);
  }

  close(): void {
    this.#stopWatching?.();
    this.#writer.close();
    this.#timers.close();
  }

  /**
   * Has an Allocate written. A hundred pods may share /dev/fuse, so a further share that adds
   * nothing to the file does not make its container wait, and is written at most once in 2 s.
   */
  #writeAllocation(before: HeldEntry | undefined, after: HeldEntry, { ids }: Allocation): void {
    const { key, entry } = after;
    const isNews = entry.count === 1 || !before || before.holders.size === 0 ||
      this.#writer.isAwaited(key) || !equal(before.entry.responses, entry.responses);
    // Other instances learn of a share only from a write, and may have ended the last one by now.
    const age = this.#options.clock.now() - (this.#writer.stored.get(key)?.at ?? -Infinity);
    if (isNews || age >= ALLOCATING_MS) this.#writer.write(key, entry, isNews ? ids : []);
    else if (entry !== before.entry) this.#writer.update(key, entry);
  }

  #noteGranted(key: string, ids: readonly string[], at: number): void {
    const times = this.#grantedAt.get(key) ?? new Map<string, number>();
    for (const id of ids) times.set(id, at);
    this.#grantedAt.set(key, times);
  }

  #set(held: HeldEntry): void {
    const { key, entry: { spec, name, ended } } = held;
    const siblings = this.#byResource.get(spec.name) ?? new Map<string, HeldEntry>();
    this.#byResource.set(spec.name, siblings.set(nameInResource(spec, name), held));
    this.#byKey.set(key, held);
    this.#damaged.delete(key);
    this.#live = undefined;
    if (held.holders.size === 0) this.#grantedAt.delete(key);
    if (!ended) this.#endedAt.delete(key);
    else if (!this.#endedAt.has(key)) {
      this.#endedAt.set(key, this.#options.clock.now());
      this.#expire();
    }
    this.#options.onChange();
  }

  #remove({ key, entry: { spec, name } }: HeldEntry): void {
    const siblings = this.#byResource.get(spec.name);
    siblings?.delete(nameInResource(spec, name));
    if (siblings?.size === 0) this.#byResource.delete(spec.name);
    for (const map of [this.#byKey, this.#grantedAt, this.#endedAt, this.#writer.stored]) {
      map.delete(key);
    }
    this.#writer.cancel(key);
    this.#live = undefined;
    this.#options.onChange();
  }

  /** Removes the ended entries that are too old or too many, and sets a timer for the next. */
  #expire(): void {
    const { clock, files, readOnly } = this.#options;
    for (const [key, endedAt] of this.#endedAt) {
      const left = endedAt + KEEP_ENDED_MS - clock.now();
      if (left > 0 && this.#endedAt.size <= MAX_ENDED) {
        return this.#timers.set("expire", left, () => this.#expire());
      }
      this.#remove(this.#byKey.get(key) as HeldEntry);
      if (!readOnly) attempt(() => files.remove(key));
    }
  }

  #poll(): void {
    this.#timers.set("poll", POLL_MS, () => {
      this.#poll();
      this.#loadAll();
    });
  }

  /** Reads the files of other instances again, and looks for any of its own that has gone. */
  #loadAll(): void {
    const listed = new Set(attempt(() => this.#options.files.list()));
    for (const file of new Set([...listed, ...this.#byKey.keys()])) {
      const isOwn = this.#owned.has(this.#byKey.get(file)?.entry.spec.name ?? "");
      if (!isOwn || !listed.has(file)) this.#load(file, false);
    }
  }

  /**
   * Takes in one file, or writes it again if it is this instance's own and someone has changed it.
   *
   * @param isWritten Whether an event told of a write. Another instance may have granted the same
   *   hardware to a new pod, so such a file counts as a new grant even if its text is the same.
   */
  #load(file: string, isWritten: boolean): void {
    if (!file.endsWith(".json")) return;
    const known = this.#byKey.get(file);
    const entry = this.#read(file);
    if (known && this.#owned.has(known.entry.spec.name)) {
      // What the owner remembers is the truth, so it mends a file that someone else has changed.
      if (!equal(entry, asStored(known.entry))) this.#writer.write(file, known.entry, []);
    } else if (entry === undefined) {
      if (known?.entry.ended) this.#remove(known);
    } else if (isWritten || !equal(entry, this.#writer.stored.get(file)?.entry)) {
      const now = this.#options.clock.now();
      const before = known ?? { key: file, entry, holders: NO_HOLDERS };
      const id = entry.count === 1 ? shareId(entry.spec, entry) : ANY_SHARE;
      const isHeld = !entry.ended && !entry.onlyClaimed;
      this.#writer.stored.set(file, { entry, at: now });
      this.#set(
        edited(
          before,
          isHeld
            ? { type: "see", entry, id, holder: undefined, grantedAt: now }
            : { type: "update", entry },
        ),
      );
      if (isHeld) this.#noteGranted(file, [id], now);
    }
  }

  /** The entry in a file, or undefined if the file is missing or damaged. */
  #read(file: string): LedgerEntry | undefined {
    const { files, logger } = this.#options;
    try {
      const entry = files.read(file);
      this.#damaged.delete(file);
      return entry;
    } catch (error) {
      if (!this.#byKey.has(file) && !this.#damaged.has(file)) {
        this.#damaged.add(file);
        logger.warn("Cannot read a file of the ledger", { file, reason: messageOf(error) });
      }
      return undefined;
    }
  }
}
