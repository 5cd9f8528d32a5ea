// Gets the ledger's changes onto the disk, and keeps trying when it cannot. A full disk must not
// fail an Allocate, which would fail the pod for good. It only keeps the container from starting.

import type { Clock } from "../core/clock.ts";
import { attempt, messageOf } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { equal } from "../core/values.ts";
import type { LedgerEntry } from "../model/entry.ts";
import { asStored, type LedgerFiles } from "./files.ts";

/** How soon to try a failed write again. A disk stays full for a while, and each try is logged. */
const RETRY_MS = 5000;

interface WriterOptions {
  readonly files: LedgerFiles;
  readonly clock: Clock;
  readonly logger: Logger;
  /** Is told when {@linkcode Writer.flush} should be called. */
  readonly onDue: () => void;
}

/** What a file was last seen to hold. */
interface Stored {
  readonly entry: LedgerEntry;
  /** When it was read or written. */
  readonly at: number;
}

/** A write that has yet to succeed. */
interface Pending {
  entry: LedgerEntry;
  /** The IDs that have been granted since the last write, whose containers wait for this one. */
  readonly ids: Set<string>;
  failure: string | undefined;
}

/**
 * The queue of the ledger's writes. Only the `Ledger` calls it. Nothing is written before `flush`,
 * so several edits of one entry cost one write. It never throws.
 */
export class Writer {
  /**
   * What each file holds, as far as is known, by the file's name. The writer notes what it writes
   * here, and the `Ledger` what it reads or removes.
   */
  readonly stored = new Map<string, Stored>();
  readonly #options: WriterOptions;
  readonly #pending = new Map<string, Pending>();
  #cancelRetry: (() => void) | undefined;

  constructor(options: WriterOptions) {
    this.#options = options;
  }

  /** Has an entry written, unless its file says just that already. */
  update(file: string, entry: LedgerEntry): void {
    const isWritten = !this.#pending.has(file) &&
      equal(this.stored.get(file)?.entry, asStored(entry));
    if (!isWritten) this.write(file, entry, []);
  }

  /** Has an entry written in any case. The containers of `ids` may not start until it has been. */
  write(file: string, entry: LedgerEntry, ids: readonly string[]): void {
    const pending = this.#pending.get(file) ?? { entry, ids: new Set(), failure: undefined };
    pending.entry = entry;
    for (const id of ids) pending.ids.add(id);
    this.#pending.set(file, pending);
    this.#options.onDue();
  }

  /** Whether some container waits for a write of this file. */
  isAwaited(file: string): boolean {
    return (this.#pending.get(file)?.ids.size ?? 0) > 0;
  }

  /** Why the grant of an ID is not on disk, if it is not. */
  whyUnwritten(file: string, id: string): string | undefined {
    const pending = this.#pending.get(file);
    return pending?.ids.has(id) ? pending.failure ?? "it is still to be written" : undefined;
  }

  /** Drops a write, as when another instance has taken the resource over. */
  cancel(file: string): void {
    this.#pending.delete(file);
  }

  /** Writes what is pending, and waits for the disk. */
  flush(): void {
    const { files, clock } = this.#options;
    for (const [file, pending] of this.#pending) {
      // After a failure the rest wait for the retry, except a grant that a container waits for.
      if (this.#cancelRetry && pending.ids.size === 0) continue;
      try {
        const entry = asStored(pending.entry);
        files.write(file, entry);
        this.stored.set(file, { entry, at: clock.now() });
        this.#pending.delete(file);
      } catch (error) {
        this.#fail(file, pending, messageOf(error));
      }
    }
  }

  close(): void {
    this.#cancelRetry?.();
  }

  #fail(file: string, pending: Pending, reason: string): void {
    const { files, clock, logger, onDue } = this.#options;
    const { entry, ids } = pending;
    if (pending.failure !== reason) {
      logger.error("Cannot write to the ledger", { resource: entry.spec.name, reason });
    }
    pending.failure = reason;
    // The file still describes the ID's last pod. After a restart it would pass for the new pod's.
    if (entry.count === 1 && ids.size > 0 && this.stored.delete(file)) {
      attempt(() => files.remove(file));
    }
    this.#cancelRetry ??= clock.after(RETRY_MS, () => {
      this.#cancelRetry = undefined;
      onDue();
    });
  }
}
