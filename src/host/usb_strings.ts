import { Changes } from "../core/changes.ts";
import type { Clock } from "../core/clock.ts";
import { messageOf } from "../core/errors.ts";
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

interface Read {
  /** What is known so far. */
  strings: UsbStrings;
  readonly publish: (strings: UsbStrings) => void;
}

/**
 * Reads USB strings, which take the device's lock and so can block for good. Each device has one
 * read in flight, and one that is stuck is given up on without being cancelled.
 */
export class StringReads {
  readonly #sys: Sysfs;
  readonly #clock: Clock;
  readonly #inFlight = new Set<string>();
  readonly #awaited = new Set<Read>();
  readonly #changes = new Changes();

  constructor(sys: Sysfs, clock: Clock) {
    this.#sys = sys;
    this.#clock = clock;
  }

  /** Whether a read is under way that has not been given up on. */
  get busy(): boolean {
    return this.#awaited.size > 0;
  }

  /** Starts reading unless this `plug` of a device is being read. `publish` may be called twice. */
  start(plug: string, directory: string, publish: Read["publish"]): void {
    if (this.#inFlight.has(plug)) return;
    const read: Read = { strings: { unknown: "it does not answer" }, publish };
    this.#inFlight.add(plug);
    this.#awaited.add(read);
    void this.#read(directory, read).then(() => {
      this.#inFlight.delete(plug);
      this.#finish(read);
    });
  }

  /** Waits for the reads, but gives up on them all once none has ended for `patienceMs`. */
  async finished(patienceMs: number, signal: AbortSignal): Promise<void> {
    while (this.busy) {
      const before = this.#awaited.size;
      // Time is counted in ticks, so that a busy or throttled process does not blame the devices.
      const tick = (left: number): void => {
        if (left > 0) cancel = this.#clock.after(1, () => tick(left - 1));
        else for (const read of this.#awaited) this.#finish(read);
      };
      let cancel = this.#clock.after(1, () => tick(patienceMs - 1));
      await this.#changes.until(() => this.#awaited.size !== before, signal).finally(() =>
        cancel()
      );
    }
  }

  #finish(read: Read): void {
    this.#awaited.delete(read);
    read.publish(read.strings);
    this.#changes.notify();
  }

  async #read(directory: string, read: Read): Promise<void> {
    try {
      const serial = await this.#sys.readSlow(`${directory}/serial`);
      read.strings = { serial };
      const product = await this.#sys.readSlow(`${directory}/product`) ?? "";
      const maker = await this.#sys.readSlow(`${directory}/manufacturer`) ?? "";
      const label = product.startsWith(maker) ? product : `${maker} ${product}`.trim();
      read.strings = { serial, label, product };
    } catch (error) {
      if (read.strings.unknown) read.strings = { unknown: messageOf(error) };
    }
  }
}
