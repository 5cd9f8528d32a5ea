// The attributes in sysfs that can block their reader, such as a virtio disk's serial. This file
// knows which they are, and keeps their last answers, so that a scan can use them without ever
// waiting. An attribute is read on the main thread only if the kernel is known to answer it from
// memory.

import type { Clock } from "../core/clock.ts";
import { attempt, codeOf, messageOf } from "../core/errors.ts";
import { basename } from "../core/paths.ts";
import { equal } from "../core/values.ts";
import { isUsbDevice, PCI_ADDRESS } from "./names.ts";
import { Askers, type Scope } from "./readers.ts";
import { NO_ANSWER, type SlowReads } from "./slow_reads.ts";
import type { Sysfs } from "./sysfs.ts";

/** How many devices each poll checks, so as to forget those that have gone. They take turns. */
const DEVICES_PER_POLL = 8;
/**
 * A new answer wakes the scans, and they have the attribute read again. A sensor's value differs
 * each time, so no scan would ever end. An attribute that changes twice in a row is left alone for
 * this long.
 */
const REST_MS = 10_000;

const VIRTIO_DISK = /\/block\/vd[a-z]+$/;
/**
 * The attributes that the kernel answers from a copy in memory. Any other may be a request to the
 * device, as a sensor's value or a link's speed is, or take a lock that the device or its user can
 * hold.
 */
const COPIED = new Set([
  "name type index dev modalias phys uniq sfnum numa_node",
  "vendor device class revision subsystem_vendor subsystem_device sriov_vf_device",
  "idVendor idProduct bcdDevice bInterfaceNumber bInterfaceClass id/vendor id/product",
  "model wwid vpd_pg80 size ro removable partition dm/name dm/uuid",
].flatMap((names) => names.split(" ")));
/** A PCI function's own registers and memory. */
const PCI_BINARY = /^(config|vpd|rom|resource\d.*)$/;
/**
 * The errors by which a driver says that an attribute has no value, as `speed` has none with the
 * link down.
 */
const NO_VALUE: readonly unknown[] = ["EINVAL", "ENODATA", "ENOTSUP", "ENXIO", "EACCES"];

/** Whether a read of this attribute of the device at `directory` can block. */
export function canBlock(directory: string, name: string): boolean {
  // A virtio disk is asked for its serial at each read, and a USB device's lock is taken for it.
  if (name === "serial") return VIRTIO_DISK.test(directory) || isUsbDevice(directory);
  return !COPIED.has(name);
}

/** Whether an attribute holds no text, and so is never read. */
function isBinary(directory: string, name: string): boolean {
  if (name === "descriptors") return isUsbDevice(directory);
  return PCI_BINARY.test(name) && PCI_ADDRESS.test(basename(directory));
}

/** What an attribute reads. With neither field, it is missing or empty. */
export interface Answer {
  readonly text?: string | undefined;
  /** Why its text is not known. */
  readonly unread?: string | undefined;
}

const UNANSWERED: Answer = { unread: NO_ANSWER };

/** The last read of one attribute. */
interface Reading {
  readonly answer: Answer;
  /** Whether the answer differs from the one before. */
  readonly isNew?: boolean;
  /** It is not read again before this time. */
  readonly restsUntil?: number;
}

/** What has been asked of one device since it was plugged in. */
interface Asked {
  readonly plug: string;
  readonly readings: Map<string, Reading>;
  /** The attributes that are to be read, or read again. */
  readonly due: Set<string>;
}

/**
 * The last answers of the attributes that {@linkcode canBlock}. No call waits: an attribute is
 * unread until its answer comes, and then the readers that asked are woken. A device is asked one
 * thing at a time, and its answers are never taken for those of the next device in its directory.
 */
export class SlowAttributes {
  readonly #sys: Sysfs;
  readonly #clock: Clock;
  readonly #reads: SlowReads;
  readonly #askers: Askers<string>;
  readonly #devices = new Map<string, Asked>();
  readonly #listeners: ((directory: string) => void)[] = [];

  constructor({ sys, scope }: { sys: Sysfs; scope: Scope }, clock: Clock, reads: SlowReads) {
    this.#sys = sys;
    this.#clock = clock;
    this.#reads = reads;
    this.#askers = new Askers(scope);
  }

  /** Reports the directory of each device whose answers change. */
  onAnswer(listener: (directory: string) => void): void {
    this.#listeners.push(listener);
  }

  /**
   * The last answer. It is read again, for next time, if it was asked for before and may have
   * changed.
   */
  known(directory: string, name: string): Answer {
    if (isBinary(directory, name)) return {};
    const asked = this.#askedOf(directory);
    const reading = asked?.readings.get(name);
    if (asked === undefined || reading === undefined) return UNANSWERED;
    const { answer, restsUntil = -Infinity } = reading;
    const isFinal = name === "serial" && answer.unread === undefined;
    if (!isFinal && this.#clock.now() >= restsUntil) this.#read(directory, asked, name);
    return answer;
  }

  /** Like `known`, but also reads an attribute for the first time, and wakes the running reader. */
  ask(directory: string, name: string): Answer {
    this.#askers.add(directory);
    const asked = this.#askedOf(directory) ??
      { plug: this.#plugOf(directory), readings: new Map(), due: new Set() };
    this.#devices.set(directory, asked);
    if (!asked.readings.has(name)) asked.readings.set(name, { answer: UNANSWERED });
    return this.known(directory, name);
  }

  /** Forgets some of the devices that have gone. */
  poll(): void {
    for (const [directory, asked] of [...this.#devices].slice(0, DEVICES_PER_POLL)) {
      // One that is still there goes to the back of the line.
      this.#devices.delete(directory);
      if (attempt(() => this.#sys.exists(directory))) this.#devices.set(directory, asked);
    }
  }

  #askedOf(directory: string): Asked | undefined {
    const asked = this.#devices.get(directory);
    return asked && asked.plug === this.#plugOf(directory) ? asked : undefined;
  }

  /** A value that differs each time that a device is plugged in at `directory`. */
  #plugOf(directory: string): string {
    const sys = this.#sys;
    const plug = isUsbDevice(directory)
      ? attempt(() => sys.read(`${directory}/devnum`))
      : attempt(() => sys.node(`/dev/${basename(directory)}`)?.entry.stamp);
    // Most directories have neither, such as a USB interface's. The kernel makes each anew at a
    // plug.
    return `${directory} ${plug} ${attempt(() => sys.inode(directory))}`;
  }

  #read(directory: string, { plug, readings, due }: Asked, name: string): void {
    due.add(name);
    let hasChanged = false;
    this.#reads.start(plug, {
      run: async () => {
        // The loop also reaches the names that fall due while it waits.
        for (const next of due) {
          const answer = await this.#sys.readSlow(`${directory}/${next}`).then(
            (text): Answer => ({ text }),
            (error): Answer => NO_VALUE.includes(codeOf(error)) ? {} : { unread: messageOf(error) },
          );
          due.delete(next);
          const before = readings.get(next), isNew = !equal(before?.answer, answer);
          const restMs = isNew && before?.isNew ? REST_MS : 0;
          readings.set(next, { answer, isNew, restsUntil: this.#clock.now() + restMs });
          hasChanged ||= isNew;
        }
      },
      publish: () => {
        if (!hasChanged) return;
        for (const listener of this.#listeners) listener(directory);
        for (const reader of this.#askers.of(directory, directory)) reader.wake();
      },
    });
  }
}
