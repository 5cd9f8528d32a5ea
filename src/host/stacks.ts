// What a drive's device file gives access to, which is called its stack. For sda that is its
// partitions, the volumes built on them, and its other protocols, such as sg0. It is read from
// sysfs, which gives no events, so this file also works out which of its answers a change under
// /dev may have outdated.

import { attempt } from "../core/errors.ts";
import type { NodeEntry } from "../core/file_system.ts";
import { nodeNumber } from "../core/host_node.ts";
import { basename, dirname } from "../core/paths.ts";
import { MultiMap } from "../core/values.ts";
import { DemandCache } from "./cache.ts";
import {
  controllersOf,
  disksUnder,
  multipathNamespaces,
  protocolsOf,
  volumesOn,
} from "./storage.ts";
import type { Sysfs } from "./sysfs.ts";

/** The kernel links a volume to its disks just after it makes the volume's device file. */
const LINKED_MS = 100;
/** By then a tool has loaded a new volume's table, and restacked others, as a snapshot does. */
const RESTACKED_MS = 2000;
/**
 * How many stacks are read again at each slow poll, which is every 30 s. On a larger host they take
 * turns.
 */
const STACKS_PER_POLL = 16;

/** The device files of volumes. Making one can change what lies on any disk. */
const VOLUME = /^\/dev\/(dm-|md|bcache|drbd)[\w-]*\d$/;
/** Directories below a drive that hold many files and no device. */
const BARREN = /^(power|queue|mq|trace|integrity|holders|slaves|statistics|md|hwmon\d*)$/;

/** One device of the kernel, with its other protocols and all that is built on them. */
interface Stack {
  /** The numbers of their device files, as `nodeNumber` gives them. */
  readonly numbers: readonly number[];
  /** The names of their directories, such as "sda1", and of those where one more could appear. */
  readonly names: readonly string[];
}

/**
 * The stack of each device file that a reader has asked about.
 *
 * A reader wakes when its stack changes: at once if a device file comes or goes with the change,
 * and otherwise (as when a disk joins a volume that exists) at a slow poll, or when the reader is
 * invalidated. Nothing is watched until the first question. What cannot be read is left out.
 */
export class Stacks extends DemandCache<Stack> {
  /** The keys of the stacks that have each name and each number. */
  readonly #keys = new MultiMap<string | number, string>();
  /** The keys that the slow poll has yet to read in this round. */
  #round: string[] = [];
  #started = false;

  of(entry: NodeEntry): Stack {
    this.#start();
    return this.get(keyOf(entry));
  }

  /** Reads some stacks again, and lets go of those that nobody reads. */
  poll(): void {
    this.prune();
    if (this.#round.length < STACKS_PER_POLL) this.#round.push(...this.values.keys());
    for (const key of this.#round.splice(0, STACKS_PER_POLL)) this.touch(key);
  }

  protected override readValue(key: string): Stack {
    const { sys } = this.context;
    const directory = attempt(() => sys.link(dirname(key), basename(key)));
    if (directory === undefined) return { numbers: [], names: [] };
    return readStack(sys, directory);
  }

  protected override stored(key: string, before?: Stack, after?: Stack): void {
    for (const part of partsOf(before)) this.#keys.remove(part, (other) => other === key);
    for (const part of partsOf(after)) this.#keys.add(part, key);
  }

  #start(): void {
    if (this.#started) return;
    this.#started = true;
    const { timers, onNodeChange } = this.context;
    onNodeChange((path) => {
      const look = (): void => void attempt(() => this.#touchAround(path));
      look();
      timers.set(`stack ${path}`, LINKED_MS, look);
      if (VOLUME.test(path) && !timers.has("stacks")) {
        timers.set("stacks", RESTACKED_MS, () => this.touchAll());
      }
    });
  }

  /** Has those stacks read again that the device file at `path` was part of, or may now be. */
  #touchAround(path: string): void {
    const { sys } = this.context;
    const parts: (string | number)[] = [basename(path)];
    const entry = sys.node(path)?.entry;
    if (entry) {
      if (this.values.has(keyOf(entry))) this.touch(keyOf(entry));
      // Sysfs outlives a partition's device file, and any new one may be given its number.
      parts.push(nodeNumber(entry));
      const directory = sys.deviceOf(entry);
      if (directory) {
        const bases = [...disksUnder(sys, directory), ...controllersOf(sys, directory)];
        parts.push(...directory.split("/"), ...bases.map(basename));
      }
    }
    for (const part of parts) for (const key of this.#keys.get(part)) this.touch(key);
  }
}

/** The path of a device's link in sysfs. */
function keyOf({ type, major, minor }: NodeEntry): string {
  return `/sys/dev/${type}/${major}:${minor}`;
}

function partsOf(stack: Stack | undefined): (string | number)[] {
  return stack ? [...stack.names, ...stack.numbers] : [];
}

function readStack(sys: Sysfs, start: string): Stack {
  const roots = protocolsOf(start);
  const names = new Set(roots.map(basename));
  const numbers: number[] = [];
  // The loop also visits what is added to the set while it runs.
  const directories = new Set(roots);
  for (const directory of directories) {
    attempt(() => {
      const next = sys.subdirectories(directory, (name) => !BARREN.test(name));
      const number = numberAt(sys, directory);
      if (number !== undefined) {
        numbers.push(number);
        names.add(basename(directory));
        const elsewhere = [...volumesOn(sys, directory), ...multipathNamespaces(sys, directory)];
        for (const other of elsewhere) names.add(basename(other));
        next.push(...elsewhere);
      }
      for (const other of next) directories.add(other);
    });
  }
  return { numbers: numbers.sort((a, b) => a - b), names: [...names].sort() };
}

/** The number of the device file that a directory of sysfs stands for, if it stands for one. */
function numberAt(sys: Sysfs, directory: string): number | undefined {
  const text = sys.isFile(`${directory}/dev`) ? sys.read(`${directory}/dev`) : undefined;
  if (text === undefined) return undefined;
  const [major = 0, minor = 0] = text.split(":").map(Number);
  const isBlock = sys.link("/sys/dev/block", text) === directory ||
    sys.linkName(directory, "subsystem") === "block";
  return nodeNumber({ type: isBlock ? "block" : "char", major, minor });
}
