// A USB device's serial and names. Reading them takes the device's lock, which a stuck driver may
// hold for good, so they are read through the queue in slow_reads.ts.

import { messageOf } from "../core/errors.ts";
import { NO_ANSWER, type SlowRead } from "./slow_reads.ts";
import type { Sysfs } from "./sysfs.ts";

/** What a USB device says of itself. */
export interface UsbStrings {
  readonly serial?: string | undefined;
  /** Its maker's and product's names. */
  readonly label?: string;
  readonly product?: string;
  /** Why the serial is not known. If set, the device may have any serial. */
  readonly unknown?: string;
}

/** The read of the strings of the device at `directory`. `publish` may be called twice. */
export function stringsRead(
  sys: Sysfs,
  directory: string,
  publish: (strings: UsbStrings) => void,
): SlowRead {
  let strings: UsbStrings = { unknown: NO_ANSWER };
  return {
    async run() {
      try {
        // The serial comes first, since it is of use even if the names never come.
        const serial = await sys.readSlow(`${directory}/serial`);
        strings = { serial };
        const product = await sys.readSlow(`${directory}/product`) ?? "";
        const maker = await sys.readSlow(`${directory}/manufacturer`) ?? "";
        const label = product.startsWith(maker) ? product : `${maker} ${product}`.trim();
        strings = { serial, label, product };
      } catch (error) {
        if (strings.unknown) strings = { unknown: messageOf(error) };
      }
    },
    publish: () => publish(strings),
  };
}
