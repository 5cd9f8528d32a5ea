import { messageOf } from "../core/errors.ts";
import type { HostTree } from "../host/tree.ts";
import type { Miss } from "./kind.ts";
import { describeSelector, judge, nearMiss } from "./select.ts";
import type { UsbSelector } from "../model/spec.ts";
import { serialOf, type UsbDevice, usbDevices } from "../host/usb.ts";

/** A device that a selector matched. */
export interface UsbMatch {
  readonly device: UsbDevice;
  readonly serial: string | undefined;
  /** The selectors that it meets. */
  readonly selectors: readonly UsbSelector[];
  /** Why its serial is not known. If set, it may not meet those selectors after all. */
  readonly unreadable?: string;
}

/** Looks wherever a USB device's nodes appear, since /sys gives no events. */
export function watchUsb(tree: HostTree): void {
  for (const directory of ["/dev", "/dev/snd", "/dev/input", "/dev/usb"]) tree.list(directory);
  for (const bus of tree.list("/dev/bus/usb")) tree.list(`/dev/bus/usb/${bus}`);
}

/**
 * The devices that meet any selector. Those that nearly do go to `misses`.
 *
 * @param recall Stands in for a device that does not answer.
 */
export async function matchUsb(
  sys: HostTree,
  selectors: readonly UsbSelector[],
  misses: Miss[],
  recall?: (device: UsbDevice) => { readonly serial: string | undefined } | undefined,
): Promise<UsbMatch[]> {
  const matches: UsbMatch[] = [];
  const heard = new Set<UsbSelector>();
  for (const device of usbDevices(sys, misses)) {
    const { vendor, product, name, port } = device;
    const ports = [name, port, name.split("-")[1]];
    const verdictsFor = (serial: string | undefined, unknown: boolean) =>
      selectors.map((selector) =>
        judge(selector, (key, wanted) => {
          if (key === "serial") return unknown || wanted === serial;
          return key === "port" ? ports.includes(wanted) : wanted === device[key];
        })
      );
    // Reading a serial takes the device's lock, so strangers are left alone.
    if (verdictsFor(undefined, true).every(({ passed }) => passed.length === 0)) continue;
    let serial: string | undefined, unreadable: string | undefined;
    try {
      serial = await serialOf(sys, device);
    } catch (error) {
      const known = recall?.(device);
      if (known) serial = known.serial;
      else unreadable = messageOf(error);
    }

    const verdicts = verdictsFor(serial, unreadable !== undefined);
    const met = selectors.filter((_, i) => verdicts[i]?.failed.length === 0);
    const [nearest] = verdicts.toSorted((a, b) => b.passed.length - a.passed.length);
    if (met.length > 0) {
      for (const selector of met) heard.add(selector);
      matches.push({ device, serial, selectors: met, ...unreadable && { unreadable } });
    } else if (nearest && nearest.passed.length > 0 && !device.hub) {
      const reason = nearMiss(nearest, { vendor, product, serial, port });
      misses.push({ subject: subjectOf(device), reason });
    }
  }
  for (const selector of selectors.filter((selector) => !heard.has(selector))) {
    misses.push({ subject: describeSelector(selector), reason: "no USB device matches" });
  }
  return matches;
}

/** How a miss names a device. */
export function subjectOf({ name, vendor, product }: UsbDevice): string {
  return `USB ${name} (${vendor}:${product})`;
}
