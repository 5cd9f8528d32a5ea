import type { Clock } from "../core/clock.ts";
import type { Hardware } from "../model/hardware.ts";
import type { HostTree } from "../host/tree.ts";

/** Something that a resource nearly matched, or matched and held back. */
export interface Miss {
  readonly subject: string;
  readonly reason: string;
  /** The identity that it would have, if that is known and is not the subject. */
  readonly identity?: string | undefined;
}

/** What one look at the host found for one resource. */
export interface Scan {
  readonly hardware: readonly Hardware[];
  readonly misses: readonly Miss[];
  /** Hardware that is not ready to be offered, but that no other resource may take meanwhile. */
  readonly reserved?: readonly Hardware[];
  /** When to look again even if nothing changes. */
  readonly againInMs?: number | undefined;
}

/** What a scan may use. */
export interface ScanContext {
  /** The host's files, remembered between scans and watched. */
  readonly tree: HostTree;
  readonly clock: Clock;
}

/** Looks for one resource's hardware. If it throws, nothing is known about any of it. */
export type Scanner = (context: ScanContext) => Scan | Promise<Scan>;
