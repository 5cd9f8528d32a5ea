// Writes the selector for a pool of USB devices. It must match no other device on the host, and
// should go on matching when a device is moved to another port.

import { groupBy } from "../core/values.ts";
import { type UsbDevice, usbModel } from "../host/usb.ts";
import { meets } from "../kinds/select.ts";
import { USB_RULES } from "../kinds/usb_rules.ts";
import { isFactorySerial } from "../model/factory_serial.ts";
import { type Keys, oneOrMore, withLists } from "./entry.ts";
import { globFor } from "./needs.ts";
import type { Rule } from "./rule.ts";

type Selector = Readonly<Record<string, string | readonly string[]>>;

/** The devices that a pool's selector could also match, indexed by their strings. */
export class Rivals {
  readonly #all: readonly UsbDevice[];
  readonly #serials: Map<string | undefined, UsbDevice[]>;
  readonly #names: Map<string | undefined, UsbDevice[]>[];

  constructor(all: readonly UsbDevice[]) {
    this.#all = all;
    this.#serials = groupBy(all, ({ strings }) => strings?.serial);
    this.#names = (["label", "product"] as const)
      .map((key) => groupBy(all, ({ strings }) => strings?.[key]?.toLowerCase()));
  }

  /** Those that may have one of the names. With no names, all of them. */
  named(names: readonly (string | undefined)[] | undefined): readonly UsbDevice[] {
    if (names === undefined) return this.#all;
    const keys = [...new Set(names), undefined];
    return [...new Set(this.#names.flatMap((index) => keys.flatMap((k) => index.get(k) ?? [])))];
  }

  /** The glob for a device's serial, if it seems to be that device's alone. */
  trustedSerial({ strings: { serial } = {} }: UsbDevice): string | undefined {
    const isOwn = serial && !isFactorySerial(serial) && this.#serials.get(serial)?.length === 1;
    return isOwn ? globFor(serial) : undefined;
  }
}

/**
 * The keys that select a pool, and none of the other `rivals`. A lone device is selected by its
 * serial if that can be trusted. No port is named unless nothing else tells two devices apart.
 */
export function usbSelection(
  rule: Rule,
  pool: readonly UsbDevice[],
  rivals: Rivals,
): Keys {
  const [first] = pool as [UsbDevice], { vendor, product } = first;
  const serial = !rule.usb && pool.length === 1 && rivals.trustedSerial(first);
  if (serial) return { usb: { vendor, product, serial } };

  const labels = pool.map(({ strings }) => strings?.label?.toLowerCase());
  const globs = labels.map(globFor);
  const name = !rule.usb && globs.every((glob) => glob !== undefined) && oneOrMore(globs);
  const selectors = rule.usb ?? [{ vendor, product, ...name && { name } } as Selector];
  const parsed = selectors.map(withLists);
  const members = new Set(pool);
  const strangers = rivals.named(name ? labels : undefined).filter((device) =>
    !members.has(device) && meets(USB_RULES, parsed, device) !== false
  );
  const models = new Set(pool.map(usbModel));
  const exclude = [...groupBy(strangers, usbModel)].flatMap(([id, devices]): Selector[] => {
    const [{ vendor, product }] = devices as [UsbDevice];
    if (!models.has(id)) return [{ vendor, product }];
    return devices.map((device): Selector => {
      const serial = rivals.trustedSerial(device);
      return serial ? { serial } : { port: device.port };
    });
  });
  // Some makers give every unit one serial, such as 0001. If the device were known by that, a pod
  // would take any unit of the model for its own. So it is known by its port, if that has a lasting
  // name.
  const hasFactorySerial = pool.some(({ strings }) =>
    strings?.serial && isFactorySerial(strings.serial)
  );
  const byPort = (rule.byPort || hasFactorySerial) && !pool.some(({ byArrival }) => byArrival);
  return {
    usb: rule.usb ?? selectors[0],
    exclude: exclude.length > 0 ? exclude : undefined,
    identity: byPort ? "port" : undefined,
  };
}
