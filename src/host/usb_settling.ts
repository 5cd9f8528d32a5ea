import type { UsbDevice } from "./usb.ts";
import type { UsbInterface } from "./usb_nodes.ts";

/** For the nodes of one driver, which follow each other within milliseconds. */
const SHORT_MS = 100;
/** For a driver that has yet to load, or like usb-storage to wait a second before it looks. */
const LONG_MS = 1500;

/**
 * Tells when a USB device's nodes have stopped changing. A pod that is admitted between the bus
 * node and the tty would lack the tty for good, and the kernel does not say what is still to come.
 */
export class Settling {
  #known: Map<string, { shape: string; since: number }> | undefined;
  #seen = new Map<string, { shape: string; since: number }>();

  /** Milliseconds until the device counts as settled. What the first scan finds already is. */
  remaining(device: UsbDevice, interfaces: readonly UsbInterface[], now: number): number {
    const paths = interfaces.flatMap(({ nodes }) => nodes.map(({ path }) => path));
    const shape = [device.node, ...paths].join();
    const before = this.#known?.get(device.directory);
    const since = !this.#known ? -Infinity : before?.shape === shape ? before.since : now;
    const driven = paths.length > 0 && interfaces.every(({ driver }) => driver !== undefined);
    const remaining = Math.max(0, since + (driven ? SHORT_MS : LONG_MS) - now);
    this.#seen.set(device.directory, { shape, since: remaining > 0 ? since : -Infinity });
    return remaining;
  }

  /** Ends a scan, and forgets the devices that it did not see. */
  finish(): void {
    this.#known = this.#seen;
    this.#seen = new Map();
  }
}
