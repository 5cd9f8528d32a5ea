// How selectors apply to USB devices, for the `usb` and `hub` kinds. A device's serial and names
// are read off the main thread, so a selector that goes by them may not know yet whether it
// matches.

import type { Host } from "../host/host.ts";
import { type UsbDevice, usbModel } from "../host/usb.ts";
import type { Traits } from "../model/hardware.ts";
import type { Selection, UsbKey } from "../model/spec.ts";
import { meets, type Rules, select, type Selected } from "./select.ts";

/** How selectors apply to USB devices. */
export const USB_RULES: Rules<UsbDevice, UsbKey> = {
  bus: "USB",
  none: "no USB device matches",
  naming: ["port", "serial"],
  valuesOf(device, key) {
    if (key === "vendor" || key === "product") return device[key];
    if (key === "port") return device.aliases;
    if (key === "interface") return device.interfaces.map(({ code }) => code);
    const { strings } = device;
    if (strings === undefined || strings.unknown !== undefined) return undefined;
    if (key === "serial") return strings.serial ?? [];
    const { label, product = "" } = strings;
    if (label === undefined) return undefined;
    // A name matches with or without its maker's before it, and in any case.
    return [label, product].filter((name) => name).map((name) => name.toLowerCase());
  },
  isNear: ({ hub }, passed) => !hub && passed.length > 0,
  subject: (device) => `USB ${device.name} (${usbModel(device)})`,
};

/** The USB devices that are selected, or may be once their strings can be read. */
export function selectUsb(
  { usb }: Host,
  selection: Selection<UsbKey>,
  rules = USB_RULES,
): Selected<UsbDevice> {
  return select(usb, rules, selection, (test) => usb.withStrings(test));
}

/** What `explain` calls a device, such as "FTDI FT232R (0403:6001)". */
export function usbLabel(device: UsbDevice): string {
  return `${device.strings?.label ?? ""} (${usbModel(device)})`.trim();
}

/** A device's values for the selector keys that have one. */
export function usbTraits({ vendor, product, port, strings, directory }: UsbDevice): Traits {
  return { vendor, product, port, serial: strings?.serial, name: strings?.label, sysfs: directory };
}

/** What a resource's selectors make of one device. */
interface UsbMatch {
  /** Whether its name, as free hardware, is its serial. */
  readonly bySerial: boolean;
  /** Whether the resource takes it for being in its port, whichever physical device that is. */
  readonly byPort: boolean;
  /** Why it cannot be told whether the resource selects it, or which device it is. */
  readonly doubt: string | undefined;
}

/** Applies a resource's `identity` and selectors to a device. */
export function matchOf(
  { selectors, exclude, identity }: Selection<UsbKey> & { identity?: string | undefined },
  device: UsbDevice,
): UsbMatch {
  const met = selectors.filter((selector) => meets(USB_RULES, [selector], device) !== false);
  // A selector with both a serial and a port tells clones apart, and only the port can name them.
  const bySerial = identity ? identity === "serial" : met.some((s) => s.serial && !s.port);
  const byPort = met.length > 0 && !bySerial && (identity === "port" || met.some((s) => s.port));
  const isUnsure = [selectors, exclude].some((some) =>
    meets(USB_RULES, some, device) === undefined
  );
  return { bySerial, byPort, doubt: doubtOf(device, { isUnsure, byPort }) };
}

/** @param match.isUnsure Whether a selector or `exclude` rests on a string that is not known. */
function doubtOf(
  { strings }: UsbDevice,
  { isUnsure, byPort }: { isUnsure: boolean; byPort: boolean },
): string | undefined {
  if (!strings?.unknown) return isUnsure ? "its name cannot be read" : undefined;
  // Only a device that goes by its port can be granted without its serial being recorded.
  return isUnsure || !byPort ? `its serial cannot be read: ${strings.unknown}` : undefined;
}
