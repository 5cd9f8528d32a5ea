// Whether a grant keeps a device file from someone else. Both the bindings and the offers ask this,
// so that an exclusive device is never in two pods.

import type { Binding } from "../model/binding.ts";
import type { Hardware } from "../model/hardware.ts";
import { exclude } from "../model/reach.ts";

/** Someone who wants some device files. */
export interface Wish extends Pick<Hardware, "count"> {
  /** All that it would have access to. */
  readonly numbers: readonly number[];
  /**
   * For hardware that is granted already, those of `numbers` that it is itself given. Two held disks
   * may come to be under one volume, as when their pod makes it, and neither then yields to the other.
   */
  readonly files?: readonly number[] | undefined;
  /** Whether a device file that only may be a missing device's is kept from it too. */
  readonly heedsSuspects: boolean;
}

/** The first of `bindings` that stands in the way of a wish. */
export function holderAmong(bindings: readonly Binding[], wish: Wish): Binding | undefined {
  const { numbers, files = numbers, count, heedsSuspects } = wish;
  return bindings.find((binding) => {
    const { entry, holds, suspects, shares } = binding;
    // What came through `with` is shared with everyone who does not want it alone.
    if (count === 1 && meet(shares, numbers)) return true;
    if (!exclude(entry, wish)) return false;
    const isTaken = meet(holds, files) || meet(binding.files, numbers);
    return isTaken || (heedsSuspects && meet(suspects, numbers));
  });
}

/** Whether two lists have a number in common. */
export function meet(some: readonly number[], others: readonly number[]): boolean {
  return some.some((number) => others.includes(number));
}
