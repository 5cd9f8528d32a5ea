import { basename, segments } from "../core/paths.ts";
import { PCI_ADDRESS, usbDeviceAbove, UUID } from "./names.ts";
import type { Sysfs } from "./sysfs.ts";

// The IDs that pods hold are made from what this file returns. A change to it strands them.

/** A name from the device tree, which begins with the device's address: "fe200000.gpio". */
const ADDRESSED = /^[\da-f]{4,}\.[a-z]/;

/** Linux 6.5 put these two directories between a UART and its ttys. The last number is the tty's rank. */
const SERIAL_CORE = /\/([^/]+:\d+)\/(\1\.(\d+))\/tty\//;

/** What the kernel counts up as devices arrive, each with what is left of the name without it. */
const COUNTED = [
  [/^(sd|vd|xvd)[a-z]+(\d*)$/, "$1$2"],
  [/^(\w{4}:\w{4}:\w{4})\.\w+$/, "$1"], // A HID device.
  [/^((?:i[23]c|v4l|mlx\d|[A-Za-z_:.-])*)(?:\d+$|\d{1,3}(?=[:._-]|[npcD]\d))/, "$1"],
] as const;

/**
 * Where a device is, without the numbers that can differ after a replug or a reboot. It starts at the
 * nearest PCI function or addressed device, or just below the nearest USB device.
 *
 * @param sys If given, siblings that differ only by number are told apart: "host", "host+1".
 */
export function placeOf(directory: string, sys?: Sysfs): string {
  const names = segments(directory).slice(2), usb = usbDeviceAbove(directory);
  const core = SERIAL_CORE.exec(directory), line = Number(core?.[3] ?? 0);
  const isCore = (name: string): boolean => name === core?.[1] || name === core?.[2];
  // A virtual device has no parent to be known by, so its name is all that there is.
  if (names[0] === "virtual" && !usb) return names.slice(1).join("/");
  const anchor = names.findLastIndex((name) => usb ? name === usb : isFixed(name) && !isCore(name));
  return names.flatMap((name, i) => {
    if (i < anchor || (i === anchor && usb) || isCore(name)) return [];
    if (usb && name.startsWith(`${usb}:`)) return `if${/\d*$/.exec(name)?.[0]}`;
    const stem = i === anchor ? name : uncounted(name);
    if (stem === name || sys === undefined) return stem;
    const parent = `/sys/devices/${names.slice(0, i).join("/")}`;
    const rank = core && i === names.length - 1
      ? line
      : sys.subdirectories(parent, (other) => uncounted(other) === stem)
        .findIndex((other) => basename(other) === name);
    return rank > 0 ? `${stem}+${rank}` : stem;
  }).join("/");
}

/** A place as {@linkcode placeOf} gives it when it does not tell siblings apart. */
export function withoutRanks(place: string): string {
  return place.replace(/\+\d+(?=\/|$)/g, "");
}

function isFixed(name: string): boolean {
  return PCI_ADDRESS.test(name) || ADDRESSED.test(name) || UUID.test(name);
}

function uncounted(name: string): string {
  const [form, rest] = COUNTED.find(([form]) => form.test(name)) ?? [];
  return form ? name.replace(form, rest ?? "") : name;
}
