// The changes that can be made to the ledger, which is the record on disk of which hardware pods
// were given. Code that decides something returns these, and `Ledger.apply` carries them out. Each
// names its entry by the entry's resource and name.

import type { LedgerEntry } from "./entry.ts";
import type { Holder } from "./holder.ts";

/** One change to one entry of the ledger. */
export type Edit = Update | Allocation | Preparation | Showing | Ending | Forgetting;

/** The entry says something new, as after a replug. Its holders stay. */
interface Update {
  readonly type: "update";
  readonly entry: LedgerEntry;
}

/** The kubelet has allocated some IDs. Their containers may not start until this is on disk. */
export interface Allocation {
  readonly type: "allocate";
  readonly entry: LedgerEntry;
  readonly ids: readonly string[];
}

/** A ResourceClaim has been given some IDs. Its containers may not start until this is on disk. */
interface Preparation {
  readonly type: "prepare";
  readonly entry: LedgerEntry;
  readonly ids: readonly string[];
}

/**
 * The kubelet shows that a pod holds an ID. That brings back a grant which seemed to have ended.
 */
interface Showing {
  readonly type: "see";
  readonly entry: LedgerEntry;
  readonly id: string;
  /** Undefined if the ID was in the checkpoint or a start check, which name no pod. */
  readonly holder: Holder | undefined;
  /** The latest moment, by the clock, at which the ID may have been allocated. */
  readonly grantedAt: number;
}

/** No pod holds these IDs any more. With no other ID and no claim left, the grant ends. */
export interface Ending {
  readonly type: "end";
  readonly entry: LedgerEntry;
  readonly ids: readonly string[];
}

/** The entry leaves this process's memory. Its file, if it has one, is left alone. */
export interface Forgetting {
  readonly type: "forget";
  readonly entry: LedgerEntry;
}
