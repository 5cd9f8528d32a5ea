// Tells when a USB device that has been plugged in has all its device files. Its file in
// /dev/bus/usb comes first, and each driver adds its own later. A pod that is admitted in between
// would lack those for good, and the kernel does not say what is still to come. So a device is
// offered only once it has been still for a while, and how long that is depends on what it has so
// far. A driver that takes longer than these times is waited for only if the resource's `nodes` or
// `containerPath` names its device file.

import type { Clock } from "../core/clock.ts";
import { attempt } from "../core/errors.ts";
import type { Sysfs } from "./sysfs.ts";
import type { UsbDevice } from "./usb.ts";
import type { UsbInterface } from "./usb_nodes.ts";

/** The usual wait. One driver makes its device files within milliseconds of each other. */
export const SHORT_MS = 100;
/**
 * The wait while an interface has no driver, or its driver has made no device file. A module may
 * have yet to load, and a hub finds its devices in turn.
 */
const LONG_MS = 1500;
/**
 * The wait for storage that has no disk yet. usb-storage waits a second before it looks for a disk,
 * which may then have to spin up.
 */
const STORAGE_MS = 5000;

const STORAGE_DRIVER = /^(usb-storage|uas|ums-.+)$/;

/**
 * Times the USB devices that have not settled yet.
 *
 * The bus calls {@linkcode remaining} each time that it reads such a device, and must read it again
 * when that time is up. It calls {@linkcode forget} at an unplug. What one device has shown is
 * never used for another, since a driver may have been installed or removed between the two.
 */
export class Settling {
  readonly #clock: Clock;
  /** The devices that are being waited for, by name, each with what it last looked like. */
  readonly #waiting = new Map<string, { readonly shape: string; readonly since: number }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /**
   * How soon to look at a new device again, or 0 if it has settled. `shape` differs with any
   * change.
   */
  remaining(device: UsbDevice, shape: string): number {
    const now = this.#clock.now();
    const known = this.#waiting.get(device.name);
    const since = known?.shape === shape ? known.since : now;
    const still = now - since;
    const wait = waitFor(device);
    if (still >= wait) {
      this.forget(device.name);
      return 0;
    }
    this.#waiting.set(device.name, { shape, since });
    // No event tells that a driver has taken an interface which has no device file, so look early
    // once.
    return (still < SHORT_MS ? SHORT_MS : wait) - still;
  }

  forget(name: string): void {
    this.#waiting.delete(name);
  }
}

/**
 * Whether a device that is there at the first look at the bus may still be gaining device files.
 * One that has long been plugged in is offered at once, and so is any on a kernel that does not
 * tell.
 */
export function isNewlyPlugged(sys: Sysfs, directory: string): boolean {
  const milliseconds = attempt(() => sys.read(`${directory}/power/connected_duration`));
  return milliseconds !== undefined && Number(milliseconds) < STORAGE_MS;
}

/** For how long a device must be still. */
function waitFor({ driven, interfaces, nodes }: UsbDevice): number {
  const nodesOf = ({ directory }: UsbInterface) =>
    nodes.filter((node) => node.directory.startsWith(`${directory}/`));
  const lacksDisk = (face: UsbInterface): boolean =>
    STORAGE_DRIVER.test(face.driver ?? "") && !nodesOf(face).some(({ kind }) => kind === "block");
  if (interfaces.some(lacksDisk)) return STORAGE_MS;
  // A driver that has made no device file may be waiting for another module, as usbhid does for the
  // driver of a gamepad. It is enough that it has made one somewhere: a modem's data interface
  // never has its own.
  const productive = new Set(
    interfaces.filter((face) => nodesOf(face).length > 0).map(({ driver }) => driver),
  );
  return driven && interfaces.every(({ driver }) => productive.has(driver)) ? SHORT_MS : LONG_MS;
}
