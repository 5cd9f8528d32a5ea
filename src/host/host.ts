// The way into this folder: one object with all the caches of the host, and the timers that poll
// them. A scan or a search for a grant runs inside `track`, which is how the caches learn whom to
// wake.
//
// /dev is watched with inotify. Sysfs gives no events, and Node.js does not report lost ones, so
// some things are polled:
//
// - Every 30 s: the watches, the cached directories and links, and the list of each bus. What would
//   be too much to read at once takes turns: the drivers of PCI functions, the members of
//   subsystems, and what is built on disks.
// - Every 5 s: the network interfaces while a resource depends on them, and the drivers in IOMMU
//   groups that have a device file.
//
// Every cached directory takes one inotify watch, and a poll closes those that nothing reads any
// more. All of /dev is watched only once a resource needs sysfs to be followed. If the host has no
// watches left, the file system adapter polls in their place.

import type { Clock } from "../core/clock.ts";
import { attempt } from "../core/errors.ts";
import type { FileReader } from "../core/file_system.ts";
import { asPrefix, segments } from "../core/paths.ts";
import type { HostContext } from "./cache.ts";
import { Devices } from "./devices.ts";
import { ListedDevices } from "./listed.ts";
import { MdevBus } from "./mdev.ts";
import { watchNodes } from "./node_events.ts";
import { PartedList, type ReadPart } from "./parted_list.ts";
import { PciBus } from "./pci.ts";
import type { Reader, Scope } from "./readers.ts";
import { SlowAttributes } from "./slow_attributes.ts";
import { SlowReads } from "./slow_reads.ts";
import { Subsystems } from "./subsystems.ts";
import { Sysfs } from "./sysfs.ts";
import { Timers } from "../core/timers.ts";
import { HostTree } from "./tree.ts";
import { UsbBus } from "./usb.ts";

/** How often to look for changes whose events were lost, and for those in sysfs that can wait. */
const SLOW_POLL_MS = 30_000;
/**
 * How often to look at what changes with no event: network interfaces, and drivers in a VFIO group.
 */
const POLL_MS = 5000;
/**
 * A container is refused its start only after a poll, in case an event was lost. Many can be about
 * to be refused at once, so those that ask within this long share one poll.
 */
const SHARED_POLL_MS = 1000;
/**
 * A list of up to this many names is read whole. Each part of a list has a reader of its own, and
 * over hundreds of resources those would take megabytes.
 */
const SHORT_LIST = 64;

/** Options for a {@linkcode Host}. */
export interface HostOptions {
  readonly fs: FileReader;
  /** Where the host's /dev and /sys are mounted. */
  readonly hostRoot: string;
  readonly clock: Clock;
  /** The paths for which what is under `hostRoot` is not the host's, as in a container. */
  readonly unseen?: RegExp | undefined;
}

/**
 * The one view of /dev and /sys that every resource and grant reads. It remembers what each reader
 * read, rereads only what an event concerns, and wakes only the readers that would see a
 * difference.
 *
 * Its owner calls `refresh` before each round of reading, waits for `usb.reads`, the queue of all
 * attributes that can block, before it believes the result, and calls `close` at the end. No call
 * blocks on a device.
 */
export class Host {
  readonly tree: HostTree;
  readonly sys: Sysfs;
  readonly usb: UsbBus;
  readonly pci: PciBus;
  readonly mdev: MdevBus;
  readonly devices: Devices;
  readonly subsystems: Subsystems;
  readonly slowAttributes: SlowAttributes;
  readonly listed: ListedDevices;
  /**
   * What its caches share. A cache outside this folder, such as that of udev's records, is made
   * from it too.
   */
  readonly context: HostContext;
  readonly #unseen: RegExp | undefined;
  readonly #isWatched: boolean;
  readonly #clock: Clock;
  readonly #timers: Timers;
  readonly #scope: Scope = { reader: undefined };
  readonly #deferred = new Set<() => void>();
  #polledAt = -Infinity;

  /**
   * @param onStale Is told when {@linkcode refresh} has work. Without it, the host is read once.
   */
  constructor({ fs, hostRoot, clock, unseen }: HostOptions, onStale?: () => void) {
    const root = asPrefix(hostRoot), listeners: ((path: string) => void)[] = [];
    this.#clock = clock;
    this.#unseen = unseen;
    this.#isWatched = onStale !== undefined;
    this.#timers = new Timers(clock);
    this.sys = new Sysfs(fs, root);
    this.tree = new HostTree({ fs, root, scope: this.#scope, watched: this.#isWatched });
    const context: HostContext = this.context = {
      sys: this.sys,
      scope: this.#scope,
      timers: this.#timers,
      defer: (reread) => {
        this.#deferred.add(reread);
        onStale?.();
      },
      onNodeChange: (listener) => {
        listeners.push(listener);
        // Watching all of /dev starts with the first listener, so a config of plain paths is spared
        // it.
        if (listeners.length > 1 || !onStale) return;
        watchNodes(this.tree, this.sys, (path) => listeners.forEach((tell) => tell(path)));
      },
    };
    const reads = new SlowReads(clock);
    this.slowAttributes = new SlowAttributes(context, clock, reads);
    this.usb = new UsbBus(context, clock, reads);
    this.devices = new Devices(context);
    this.subsystems = new Subsystems(context, this.devices, this.slowAttributes);
    this.pci = new PciBus(context, this.devices);
    this.mdev = new MdevBus(context);
    this.listed = new ListedDevices(this.#scope);
    if (onStale) this.#pollSlowly();
  }

  /** Runs `work`, and notes all that it reads as what `reader` rests on. */
  track<T>(reader: Reader, work: () => T): T {
    const scope = this.#scope;
    const { reader: outer, unclaimed } = scope;
    // The lists of its last run are kept for this one to claim. Any that it does not are let go.
    scope.unclaimed = reader.lists;
    reader.lists = undefined;
    reader.release();
    reader.stale = false;
    scope.reader = reader;
    try {
      return work();
    } finally {
      scope.unclaimed?.forEach((list) => list.release());
      scope.reader = outer;
      scope.unclaimed = unclaimed;
      this.#pollQuickly();
    }
  }

  /**
   * Reads a list of names in parts, and keeps each part's result for the running reader's next run.
   *
   * @param key Gives all that `read` depends on, apart from the host.
   */
  inParts<R>(names: readonly string[], key: () => string, read: ReadPart<R>): R[] {
    const { reader, unclaimed } = this.#scope;
    if (!reader || !this.#isWatched || names.length <= SHORT_LIST) return [read(names, [])];
    const lists = reader.lists ??= new Map();
    const name = key();
    const list: PartedList<R> = lists.get(name) ?? unclaimed?.get(name) ?? new PartedList(reader);
    lists.set(name, list);
    unclaimed?.delete(name);
    return list.read(names, read, (part, work) => this.track(part, work));
  }

  /** Whether the host surely has nothing at `path`. Often only its /dev and /sys can be seen. */
  lacks(path: string): boolean {
    if (this.#unseen?.test(path)) return false;
    const has = (path: string): boolean => this.tree.resolve(path) !== undefined;
    // Its absence means something if its top directory is mounted, or the whole host is.
    const isVisible = (): boolean => has(`/${segments(path)[0]}`) || has("/etc");
    return attempt(() => !has(path) && isVisible()) ?? false;
  }

  /** Whether {@linkcode refresh} has work. */
  get stale(): boolean {
    return this.#deferred.size > 0;
  }

  /** Rereads the devices that events have concerned. */
  refresh(): void {
    for (const reread of this.#deferred) {
      this.#deferred.delete(reread);
      reread();
    }
  }

  /** Looks for changes whose events were lost. Node does not report an overflow of inotify. */
  poll(): void {
    if (this.#clock.now() - this.#polledAt < SHARED_POLL_MS) return;
    this.#polledAt = this.#clock.now();
    this.tree.poll();
    for (const bus of [this.usb, this.pci, this.mdev, this.subsystems]) bus.poll();
    this.devices.prune();
    this.slowAttributes.poll();
  }

  close(): void {
    this.#timers.close();
    this.tree.close();
  }

  #pollSlowly(): void {
    this.#timers.set("poll", SLOW_POLL_MS, () => {
      this.#pollSlowly();
      this.poll();
    });
  }

  #pollQuickly(): void {
    if (!this.pci.needsPolling || this.#timers.has("quick poll")) return;
    this.#timers.set("quick poll", POLL_MS, () => {
      this.pci.pollQuickly();
      this.#pollQuickly();
    });
  }
}
