// The attributes in sysfs that can block their reader, such as a virtio disk's serial. This file knows
// which they are, and keeps their last answers, so that a scan can use them without ever waiting.

import { attempt, messageOf } from "../core/errors.ts";
import { basename } from "../core/paths.ts";
import { equal } from "../core/values.ts";
import { isUsbDevice, PCI_ADDRESS } from "./names.ts";
import { Askers, type Scope } from "./readers.ts";
import { NO_ANSWER, type SlowReads } from "./slow_reads.ts";
import type { Sysfs } from "./sysfs.ts";

/** How many devices one poll looks for, to forget those that have gone. They take turns. */
const DEVICES_PER_POLL = 8;

const VIRTIO_DISK = /\/block\/vd[a-z]+$/;
/** These are requests to a virtio disk. */
const OF_VIRTIO_DISK = /^(serial|cache_type)$/;
/** These take a USB device's lock. */
const OF_USB_DEVICE =
  /^(serial|product|manufacturer|configuration|descriptors|bNumInterfaces|bmAttributes|bMaxPower|bConfigurationValue|power\/usb3_hardware_lpm_u[12])$/;
/** These take a PCI function's lock, which an unbind holds for as long as a VM uses the function. */
const OF_PCI_FUNCTION = /^(uevent|config|vpd|rom|resource\d.*)$/;
/** These are the hardware's own registers and memory. They hold no text, and are never read. */
const BINARY = /^(config|vpd|rom|resource\d.*|descriptors)$/;

/** Whether a read of this attribute of the device at `directory` can block. */
export function mayBlock(directory: string, name: string): boolean {
  // On every bus that has it, this takes the device's lock.
  if (name === "driver_override") return true;
  if (VIRTIO_DISK.test(directory)) return OF_VIRTIO_DISK.test(name);
  if (PCI_ADDRESS.test(basename(directory))) return OF_PCI_FUNCTION.test(name);
  return OF_USB_DEVICE.test(name) && isUsbDevice(directory);
}

/** What an attribute reads. With neither field, it is missing or empty. */
export interface Answer {
  readonly text?: string | undefined;
  /** Why its text is not known. */
  readonly unread?: string | undefined;
}

const UNANSWERED: Answer = { unread: NO_ANSWER };

/** What has been asked of one device since it was plugged in. */
interface Asked {
  readonly plug: string;
  readonly answers: Map<string, Answer>;
  /** The attributes that are to be read, or read again. */
  readonly due: Set<string>;
}

/**
 * The last answers of the attributes that {@linkcode mayBlock}. No call waits: an attribute is unread
 * until its answer comes, and then the readers that asked are woken. A device is asked one thing at a
 * time, and its answers are never taken for those of the next device in its directory.
 */
export class SlowAttributes {
  readonly #sys: Sysfs;
  readonly #reads: SlowReads;
  readonly #askers: Askers<string>;
  readonly #devices = new Map<string, Asked>();
  readonly #listeners: ((directory: string) => void)[] = [];

  constructor({ sys, scope }: { sys: Sysfs; scope: Scope }, reads: SlowReads) {
    this.#sys = sys;
    this.#reads = reads;
    this.#askers = new Askers(scope);
  }

  /** Reports the directory of each device whose answers change. */
  onAnswer(listener: (directory: string) => void): void {
    this.#listeners.push(listener);
  }

  /** The last answer. It is read again, for next time, if it was asked for before and may have changed. */
  known(directory: string, name: string): Answer {
    if (BINARY.test(name)) return {};
    const asked = this.#askedOf(directory);
    const answer = asked?.answers.get(name);
    if (asked === undefined || answer === undefined) return UNANSWERED;
    const isFinal = name === "serial" && answer.unread === undefined;
    if (!isFinal) this.#read(directory, asked, name);
    return answer;
  }

  /** Like `known`, but also reads an attribute for the first time, and wakes the running reader. */
  ask(directory: string, name: string): Answer {
    this.#askers.add(directory);
    const asked = this.#askedOf(directory) ??
      { plug: this.#plugOf(directory), answers: new Map(), due: new Set() };
    this.#devices.set(directory, asked);
    if (!asked.answers.has(name)) asked.answers.set(name, UNANSWERED);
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
    const plug = VIRTIO_DISK.test(directory)
      ? attempt(() => sys.node(`/dev/${basename(directory)}`)?.entry.stamp)
      : attempt(() => sys.read(`${directory}/devnum`));
    return `${directory} ${plug}`;
  }

  #read(directory: string, { plug, answers, due }: Asked, name: string): void {
    due.add(name);
    let hasChanged = false;
    this.#reads.start(plug, {
      run: async () => {
        // The loop also reaches the names that fall due while it waits.
        for (const next of due) {
          const answer = await this.#sys.readSlow(`${directory}/${next}`).then(
            (text): Answer => ({ text }),
            (error): Answer => ({ unread: messageOf(error) }),
          );
          due.delete(next);
          hasChanged ||= !equal(answers.get(next), answer);
          answers.set(next, answer);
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
