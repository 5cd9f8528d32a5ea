// A kind is one way of selecting hardware, such as `usb` or `path`. This file has what each kind
// must provide. A kind only finds the devices that may be a pod's, and leaves the choice among them
// to `identify`, so that all kinds follow one rule.

import { equal, sharedEnds } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import type { Finding, Granted } from "../model/finding.ts";
import type { Hardware } from "../model/hardware.ts";
import type { Scan } from "../model/scan.ts";

/** How one kind of resource finds hardware. Both functions only read the host, and may throw. */
export interface Kind<S> {
  /** All that the source selects now. */
  scan(host: Host, source: S): Scan;
  /** What has become of one piece of granted hardware. It reads that alone, not the whole bus. */
  find(host: Host, source: S, granted: Granted): Finding;
}

/** The problem of a device that is simply away. */
export const GONE = "it is gone. The container starts once it is back";

/**
 * `after`, with the objects of `before` in place of those that are equal to them. Later steps skip
 * hardware that is the same object as last time.
 */
export function reuse(
  before: readonly Hardware[],
  after: readonly Hardware[],
): readonly Hardware[] {
  const [head, tail] = sharedEnds(before, after);
  const end = after.length - tail;
  // Nothing was replaced, only added or removed.
  if (head + tail === Math.min(before.length, after.length)) return after;
  const known = new Map(before.slice(head, before.length - tail).map((old) => [old.name, old]));
  const middle = after.slice(head, end).map((hardware) => {
    const old = known.get(hardware.name);
    return old && equal(old, hardware) ? old : hardware;
  });
  return after.slice(0, head).concat(middle, after.slice(end));
}
