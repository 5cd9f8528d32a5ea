// Whether the pods of some grant keep a device file from someone else. This is asked both before a
// pod gets its hardware back after a replug, and before hardware is offered to new pods, so that an
// exclusive device is never in two pods.

import { intersects } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import type { Hardware } from "../model/hardware.ts";
import { exclude } from "../model/reach.ts";

/** Someone who wants some device files. */
interface Wish extends Pick<Hardware, "count"> {
  /** All that it would have access to. */
  readonly numbers: readonly number[];
  /**
   * Set if the hardware surely is a pod's own already, to the numbers of its device files without
   * what is built on them. Such hardware yields only to a grant that has one of the same device
   * files, or where one is built on the other, as a volume is on a disk. Two disks with a RAID over
   * both stay with their pods. So do sr0 and sg0 of one drive, which release 0.2.0 granted
   * separately.
   */
  readonly direct?: readonly number[] | undefined;
  /** Whether a device file that only may be a missing device's is kept from it too. */
  readonly heedsSuspects: boolean;
}

/** The first of `bindings` that stands in the way of a wish. */
export function firstInTheWay(bindings: readonly Binding[], wish: Wish): Binding | undefined {
  const { numbers, direct, count, heedsSuspects } = wish;
  return bindings.find((binding) => {
    // What came through `with` is shared with everyone who does not want it alone.
    if (count === 1 && intersects(binding.companions, numbers)) return true;
    if (!exclude(binding.entry, wish)) return false;
    if (heedsSuspects && intersects(binding.suspects, numbers)) return true;
    if (direct === undefined) return intersects(binding.holds, numbers);
    const isBuiltOnIt = intersects(binding.holds, direct);
    const isUnderIt = intersects(binding.direct, numbers);
    return intersects(binding.direct, direct) || isBuiltOnIt !== isUnderIt;
  });
}
