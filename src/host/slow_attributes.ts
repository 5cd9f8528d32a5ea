// The attributes in sysfs that can block their reader, such as a virtio disk's serial. This file knows
// which they are, and keeps their last answers, so that a scan can use them without ever waiting.

import { attempt, messageOf } from "../core/errors.ts";
import { basename } from "../core/paths.ts";
import { equal } from "../core/values.ts";
import { isUsbDevice } from "./names.ts";
import { Askers, type Scope } from "./readers.ts";
import { NO_ANSWER, type SlowReads } from "./slow_reads.ts";
import type { Sysfs } from "./sysfs.ts";

/** How many devices one poll looks for, to forget those that have gone. They take turns. */
const DEVICES_PER_POLL = 8;

const VIRTIO_DISK = /\/block\/vd[a-z]+$/;
/**
 * The attributes that the kernel answers from a copy in memory. Any other may be a request to the device,
 * as a sensor's value or a link's speed is, or take a lock that the device or its user can hold.
 */
const COPIED = new Set([
  ..."name type index dev modalias phys uniq sfnum numa_node".split(" "),
  ..."vendor device class revision subsystem_vendor subsystem_device sriov_vf_device".split(" "),
  ..."idVendor idProduct bcdDevice bInterfaceNumber bInterfaceClass id/vendor id/product".split(
    " ",
  ),
  ..."model serial wwid vpd_pg80 size ro removable partition dm/name dm/uuid".split(" "),
]);
/** These are the hardware's own registers and memory. They hold no text, and are never read. */
const BINARY = /^(config|vpd|rom|resource\d.*|descriptors)$/;

/** Whether a read of this attribute of the device at `directory` can block. */
export function mayBlock(directory: string, name: string): boolean {
  // A virtio disk is asked for its serial at each read, and a USB device's lock is taken for it.
  if (name === "serial") return VIRTIO_DISK.test(directory) || isUsbDevice(directory);
  return !COPIED.has(name);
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
    const plug = isUsbDevice(directory)
      ? attempt(() => sys.read(`${directory}/devnum`))
      : attempt(() => sys.node(`/dev/${basename(directory)}`)?.entry.stamp);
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
