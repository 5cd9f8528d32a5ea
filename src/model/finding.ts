import type { HostNode } from "../core/host_node.ts";
import type { GrantedPath } from "./entry.ts";
import type { Hardware, Keys } from "./hardware.ts";

/** What the ledger knows of granted hardware. */
export interface Granted {
  readonly name: string;
  readonly keys: readonly Keys[];
  readonly paths: readonly GrantedPath[];
  /** Those of its nodes that have lasted since it was last seen. */
  readonly nodes: readonly HostNode[];
}

/** Granted hardware that is there, or the reason that it is not. */
export type Finding = Found | Missing;

export interface Found {
  readonly hardware: Hardware;
  readonly keys: readonly Keys[];
  /** Whether it is the same physical device, and not merely what the rule accepts in its place. */
  readonly sure: boolean;
  /** Whether the source offers it, under the kind of ID that it was granted by. */
  readonly selected: boolean;
  /** Whether the hardware's problem will pass in a moment. */
  readonly settling?: boolean;
  /** The numbers of the nodes that would give access to a granted one that is away. */
  readonly suspects?: readonly number[];
}

export interface Missing {
  readonly hardware?: undefined;
  readonly keys?: readonly Keys[];
  /** What happened to the device, and what to do. */
  readonly problem: string;
  /** The numbers of the nodes of whatever shares a key with it, and so may be it. */
  readonly suspects: readonly number[];
  /** Set if something could not be read, so that it may well be there. */
  readonly unsure?: boolean | undefined;
}
