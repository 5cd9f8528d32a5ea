// A device's place is its path in sysfs, without the numbers that the kernel hands out in order of
// arrival. So ".../0000:04:00.0/drm/renderD129" is at "0000:04:00.0/drm/renderD" after any reboot.
// Siblings that differ only by such a number are told apart by their rank among them, as in "video"
// and "video+1".
//
// The IDs that pods hold are made from what this file returns. After a change to it, those IDs
// would stand for nothing.

import { basename, dirname, segments } from "../core/paths.ts";
import { groupBy } from "../core/values.ts";
import { PCI_ADDRESS, usbDeviceAbove, UUID } from "./names.ts";
import type { Sysfs } from "./sysfs.ts";

/** A name from the device tree, which begins with the device's address: "fe200000.gpio". */
const ADDRESSED = /^[\da-f]{4,}\.[a-z]/;

/**
 * Linux 6.5 put these two directories between a UART and its ttys. The last number is the tty's
 * rank.
 */
const SERIAL_CORE = /\/([^/]+:\d+)\/(\1\.(\d+))\/tty\//;

/** What the kernel counts up as devices arrive, each with what is left of the name without it. */
const COUNTED = [
  [/^(sd|vd|xvd|dasd)[a-z]+(\d*)$/, "$1$2"],
  [/^(\w{4}:\w{4}:\w{4})\.\w+$/, "$1"], // A HID device.
  // Any other name loses its first number: renderD129, nvme3n2, pcmC2D7p. Some words have a digit.
  [/^((?:i[23]c|v4l|mlx\d|[A-Za-z_:.-])*)(?:\d+$|\d{1,3}(?=[:._-]|[npcD]\d))/, "$1"],
] as const;

/** One name in a place. */
interface Step {
  readonly stem: string;
  /** The directory that it stands for, if that had a number which the stem lacks. */
  readonly counted?: string;
}

/**
 * Where a device is, without the numbers that can differ after a replug or a reboot. It starts at
 * the nearest PCI function or addressed device, or just below the nearest USB device.
 */
export function placeOf(directory: string): string {
  return stepsOf(directory).map(({ stem }) => stem).join("/");
}

/**
 * Tells apart the siblings that differ only by number. It lists each parent once and never again,
 * so make one for each look at the host.
 */
export class Ranks {
  readonly #sys: Sysfs;
  /** The children of each directory that has been listed, by their stems and in order of number. */
  readonly #parents = new Map<string, Map<string, string[]>>();

  constructor(sys: Sysfs) {
    this.#sys = sys;
  }

  /**
   * The place with each rank after the first, as in "host+1", and how many siblings there are at
   * each step. A rank names the same device only for as long as those counts stay.
   */
  of(directory: string): { place: string; siblings: string } {
    const line = SERIAL_CORE.exec(directory)?.[3];
    const counts: number[] = [];
    const names = stepsOf(directory).map(({ stem, counted }) => {
      if (counted === undefined) return stem;
      const siblings = this.#childrenOf(dirname(counted)).get(stem) ?? [];
      const rank = line && counted === directory ? Number(line) : siblings.indexOf(counted);
      counts.push(siblings.length);
      return rank > 0 ? `${stem}+${rank}` : stem;
    });
    return { place: names.join("/"), siblings: counts.join() };
  }

  #childrenOf(parent: string): Map<string, string[]> {
    const known = this.#parents.get(parent);
    if (known) return known;
    const children = this.#sys.subdirectories(parent, () => true);
    const byStem = groupBy(children, (child) => uncounted(basename(child)));
    this.#parents.set(parent, byStem);
    return byStem;
  }
}

/** The UART that a directory of the serial core stands for, or else the directory. */
export function pastSerialCore(directory: string): string {
  return SERIAL_CORE.test(`${directory}/tty/`) ? dirname(dirname(directory)) : directory;
}

/** The steps of a place, from the directory's names below /sys/devices. */
function stepsOf(directory: string): Step[] {
  const names = segments(directory).slice(2);
  const usb = usbDeviceAbove(directory);
  // A virtual device has no parent to be known by, so its name is all that there is.
  if (names[0] === "virtual" && !usb) return names.slice(1).map((stem) => ({ stem }));
  const core: readonly string[] = SERIAL_CORE.exec(directory)?.slice(1, 3) ?? [];
  // The place starts at the last name that is the same at every boot.
  const anchor = names.findLastIndex((name) =>
    usb ? name === usb : isFixed(name) && !core.includes(name)
  );
  // On a hypervisor's or firmware's own bus, as in "vbd-51728", the number is an address.
  const lastKept = anchor >= 0 || names[0] === "platform" ? anchor : 1;
  return names.flatMap((name, i): Step | [] => {
    if (i < anchor || (i === anchor && usb) || core.includes(name)) return [];
    // An interface is named after its device's port, as "1-3:1.0". Only its own number is kept.
    if (usb && name.startsWith(`${usb}:`)) return { stem: `if${/\d*$/.exec(name)?.[0]}` };
    const stem = i <= lastKept ? name : uncounted(name);
    if (stem === name) return { stem };
    return { stem, counted: `/sys/devices/${names.slice(0, i + 1).join("/")}` };
  });
}

/** A ranked place as {@linkcode placeOf} gives it. */
export function withoutRanks(place: string): string {
  return place.replace(/\+\d+(?=\/|$)/g, "");
}

function isFixed(name: string): boolean {
  return PCI_ADDRESS.test(name) || ADDRESSED.test(name) || UUID.test(name);
}

/** A name in sysfs without the number that the kernel counts up. */
export function uncounted(name: string): string {
  const [form, rest] = COUNTED.find(([form]) => form.test(name)) ?? [];
  return form ? name.replace(form, rest ?? "") : name;
}
