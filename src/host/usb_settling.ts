import type { Clock } from "../core/clock.ts";
import { Models } from "./models.ts";
import type { UsbDevice } from "./usb.ts";
import type { UsbInterface } from "./usb_nodes.ts";

/** The nodes of one driver follow each other within milliseconds. */
export const SHORT_MS = 100;
/** A driver may have yet to load, usb-storage waits a second, and a hub finds its devices in turn. */
const LONG_MS = 1500;

/** Tells when a USB device that has been plugged in has all its nodes. */
export class Settling {
  readonly #clock: Clock;
  readonly #models = new Models();
  /** The devices that are being waited for, by name, each with what it last looked like. */
  readonly #waiting = new Map<string, { readonly shape: string; readonly since: number }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Notes a device that is not new. One with no driver may have had it detached, so it proves less. */
  note(device: UsbDevice): void {
    this.#models.note(
      modelOf(device),
      partsOf(device),
      device.driven && device.interfaces.every(isBound),
    );
  }

  /** How soon to look at a new device again, or 0 if it has settled. `shape` differs with any change. */
  remaining(device: UsbDevice, shape: string): number {
    const { name, hub, driven, interfaces, nodes } = device, now = this.#clock.now();
    const known = this.#waiting.get(name), since = known?.shape === shape ? known.since : now;
    const model = modelOf(device), parts = partsOf(device);
    const left = Math.max(0, since + (driven ? SHORT_MS : LONG_MS) - now);
    this.#waiting.delete(name);
    // One with no interface is not configured, as after an error, and the next may well be.
    this.#models.note(model, parts, left === 0 && interfaces.length > 0);
    // A model does not tell a disk's partitions, or what is behind a hub. While a hub is finding its
    // devices, each is waited for, so that the hub is not offered between two of them.
    const isPredictable = !hub && !nodes.some(({ kind }) => kind === "block") &&
      ![...this.#waiting.values()].some(({ since }) => now - since < LONG_MS);
    if (left === 0 || (isPredictable && this.#models.isComplete(model, parts))) return 0;
    this.#waiting.set(name, { shape, since });
    // No event tells of an interface that has no node.
    return now - since < SHORT_MS ? Math.min(left, since + SHORT_MS - now) : left;
  }

  forget(name: string): void {
    this.#waiting.delete(name);
  }
}

/** A program that claims an interface shows as the driver "usbfs". */
function isBound({ driver }: UsbInterface): boolean {
  return driver !== undefined && driver !== "usbfs";
}

function modelOf({ vendor, product, release }: UsbDevice): string {
  return `${vendor}:${product}:${release}`;
}

/** An interface goes by its number, since those before it may be gone already at an unplug. */
function partsOf({ interfaces, nodes }: UsbDevice): string[] {
  const faces = interfaces.flatMap((face) => {
    const number = face.directory.slice(face.directory.lastIndexOf(":") + 1);
    return [`${number} ${face.code}`, ...isBound(face) ? [`${number} bound`] : []];
  });
  return [...faces, ...nodes.map(({ role }) => role)];
}
