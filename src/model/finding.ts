// The question and the answer of a search for hardware that a pod was granted. The code for each
// kind of resource, such as `usb` or `path`, is given a `Granted` and returns a `Finding`. A
// finding says only what the host shows. Whether the pod may have the hardware also depends on
// other grants and resources, and is decided later.

import type { HostNode } from "../core/host_node.ts";
import type { GrantedPath } from "./entry.ts";
import type { Hardware } from "./hardware.ts";
import type { Keys } from "./keys.ts";

/** What the ledger knows of granted hardware. */
export interface Granted {
  readonly name: string;
  readonly keys: readonly Keys[];
  readonly paths: readonly GrantedPath[];
  /** Those of its device files that have lasted since it was last seen. */
  readonly nodes: readonly HostNode[];
}

/** Granted hardware that is there, or the reason that it is not. */
export type Finding = Found | Missing;

/**
 * Hardware that a grant stands for. It may have a problem of its own, such as a lost device file.
 */
export interface Found {
  readonly hardware: Hardware;
  /** What to know it by from now on. */
  readonly keys: readonly Keys[];
  /**
   * Whether it is the same physical device. If not, it is one that the resource accepts in its
   * place, such as another stick in the same port under `identity: port`.
   */
  readonly sure: boolean;
  /**
   * Set if a path is taken only because the granted device is nowhere to be seen. That device may
   * yet turn up, as when two sticks are plugged back in one after the other. So `keys` and the new
   * device files should replace the recorded ones only once a container has started on them.
   */
  readonly presumed?: boolean;
  /**
   * Whether the resource's config still selects it, and under the same sort of ID as it was granted
   * by.
   */
  readonly selected: boolean;
  /** Whether the hardware's problem will pass in a moment. */
  readonly settling?: boolean;
  /** The numbers of the device files that would give access to a granted one that is away. */
  readonly suspects?: readonly number[];
}

/** Why there is nothing that a grant's pod may be given. */
export interface Missing {
  readonly hardware?: undefined;
  /** What to know it by from now on, which differs once a second device has shown its name. */
  readonly keys?: readonly Keys[];
  /** What happened to the device, and what to do. */
  readonly problem: string;
  /**
   * The numbers of the device files of whatever shares a name or a place with it, and so may be it.
   */
  readonly suspects: readonly number[];
  /**
   * Set if it may well be there: something could not be read, it has only lost its driver, or its
   * pod still has its device files.
   */
  readonly unsure?: boolean | undefined;
}
