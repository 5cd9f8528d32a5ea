// What one look at the host finds for one resource, before anyone has asked who else wants it.

import type { Hardware, Miss } from "./hardware.ts";
import type { ResourceSpec } from "./spec.ts";

/** What one look at the host found for one resource. */
export interface Scan {
  readonly hardware: readonly Hardware[];
  readonly misses: readonly Miss[];
  /** Hardware that is not ready to be offered, but that no later resource may take meanwhile. */
  readonly reserved?: readonly Hardware[];
  /** The paths that come with all its hardware, each as shared hardware of its own. */
  readonly shared?: readonly Hardware[];
  /** Why none of its hardware can go to a new pod, if something that comes with it is missing. */
  readonly lack?: string;
}

/** The scan of a resource that has not been scanned. */
export const NO_SCAN: Scan = { hardware: [], misses: [] };

/**
 * All that a scan keeps from later resources, in the order in which its claims to device files are
 * settled.
 */
export function allHardwareIn({ shared = [], hardware, reserved = [] }: Scan): readonly Hardware[] {
  return shared.length + reserved.length > 0 ? shared.concat(hardware, reserved) : hardware;
}

/** A resource of the config, with its latest scan. It is one object until either changes. */
export interface Scanned {
  readonly spec: ResourceSpec;
  readonly scan: Scan;
}
