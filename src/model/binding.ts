import type { GrantedResponse, LedgerEntry } from "./entry.ts";
import type { Hardware } from "./hardware.ts";

/** A grant that has not ended, with its hardware as it is now if a container may have that. */
export interface Binding {
  readonly entry: LedgerEntry;
  readonly hardware: Hardware | undefined;
  /** Whether it is surely unplugged or replaced, and not merely unreadable or short of a node. */
  readonly away: boolean;
}

/** One ID of a grant that has not ended, as a running container may have it. */
export interface HeldShare {
  readonly entry: LedgerEntry;
  readonly response: GrantedResponse;
  /** As much of the hardware as is there, even while it is settling or lacks a node that it needs. */
  readonly present: Hardware | undefined;
}
