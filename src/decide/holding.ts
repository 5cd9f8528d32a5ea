// Whether a grant keeps a device file from someone else. Both the bindings and the offers ask this,
// so that an exclusive device is never in two pods.

import { intersects } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import type { Hardware } from "../model/hardware.ts";
import { exclude } from "../model/reach.ts";

/** Someone who wants some device files. */
export interface Wish extends Pick<Hardware, "count"> {
  /** All that it would have access to. */
  readonly numbers: readonly number[];
  /**
   * Set for hardware that surely is a pod's own already, to its `directReach`. Only that must then be
   * free. Two held disks may come to be under one volume, and neither yields to the other for that.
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
    return direct ? intersects(binding.direct, direct) : intersects(binding.holds, numbers);
  });
}
