// Reads what the host's udev knows of device files, from /run/udev/data and sysfs. It reads through
// the host's caches, so a scan or a search that asks here is run again when udev writes one of
// those files.
//
// udev gets to a device some time after the kernel has made its device file. Until then the
// database has nothing of it, or even has the record of the last device with those numbers. So a
// new device file is *awaited* until udev has written its record, or for a short time at most. If
// udevd still has events in its queue by then, the file is *late*: pods get it, but not a record
// that may be another device's.

import { attempt, messageOf } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { basename, dirname, join } from "../core/paths.ts";
import type { Directory } from "../host/directory.ts";
import type { Host } from "../host/host.ts";
import { above } from "../host/names.ts";
import { Askers } from "../host/readers.ts";
import type { Hardware } from "../model/hardware.ts";
import { ownNodes } from "../model/reach.ts";
import type { Scan } from "../model/scan.ts";
import { linkDirectoryOf, type UdevDevice, type UdevRecord } from "../model/udev.ts";
import { MAX_RECORD_BYTES, type Parsed, parseRecord } from "./records.ts";

const DATA = "/run/udev/data";
/** udevd keeps this file for as long as it has events to handle. */
const QUEUE = "/run/udev/queue";
/**
 * udev usually takes tens of milliseconds. A slow rule must not keep a device from pods for long.
 */
const AWAIT_MS = 2000;
/**
 * What the container runtime and the kubelet put in a container's /dev. No link may take their
 * place.
 */
const RUNTIMES_OWN =
  /^\/dev\/(pts|shm|mqueue|fd|core|console|ptmx|std(in|out|err)|termination-log)(\/|$)/;

/** udev's database on one host. It lasts as long as the host does, and its methods never throw. */
export class UdevDatabase {
  readonly #host: Host;
  readonly #data: Directory;
  /**
   * The stamp of each device file that is known, by its path. It tells a new file from a changed
   * one.
   */
  readonly #stamps = new Map<string, number>();
  /** The names of the records that are awaited. */
  readonly #awaited = new Set<string>();
  /**
   * Those that udev has not written since their device files were made, whether awaited or late.
   */
  readonly #unwritten = new Set<string>();
  readonly #waiting: Askers<string>;

  constructor(host: Host) {
    this.#host = host;
    this.#waiting = new Askers(host.context.scope);
    this.#data = host.tree.directory(DATA);
    this.#data.listeners.add((id) => {
      if (this.#unwritten.has(id) && attempt(() => this.#read(id))?.isFinished) {
        this.#unwritten.delete(id);
        this.#stopAwaiting(id);
      }
    });
    host.context.onNodeChange((path) => this.#noteNode(path));
  }

  /** Whether the host runs udev, as far as nodeplug can see. */
  get exists(): boolean {
    return attempt(() => this.#host.tree.resolve(DATA)) !== undefined;
  }

  get #isBusy(): boolean {
    return attempt(() => this.#host.tree.resolve(QUEUE)) !== undefined;
  }

  /** The hardware, with what udev knows of each of its device files. */
  describe(hardware: Hardware): Hardware {
    // The device files of one device have most of their parents in common.
    const known = new Map<string, UdevRecord | undefined>();
    const parentAt = (directory: string): UdevRecord | undefined => {
      if (!known.has(directory)) known.set(directory, attempt(() => this.#parentAt(directory)));
      return known.get(directory);
    };
    const paths = hardware.paths.map((path) => ({
      ...path,
      udev: path.nodes.flatMap((node) => attempt(() => this.#deviceOf(node, parentAt)) ?? []),
    }));
    return { ...hardware, paths };
  }

  /**
   * The scan, with the hardware that udev is still working on reserved and not yet offered.
   *
   * @param before The last scan. What that offered stays offered when it gains a device file.
   */
  holdBack(scan: Scan, before: Scan): Scan {
    if (this.#awaited.size === 0) return scan;
    const offered = new Set(before.hardware.map(({ name }) => name));
    const awaited = new Set(
      scan.hardware.filter(({ name, paths }) =>
        !offered.has(name) && ownNodes(paths).some((node) => this.#isAwaited(idOf(node)))
      ),
    );
    if (awaited.size === 0) return scan;
    const reason = "udev has not finished with it";
    return {
      ...scan,
      hardware: scan.hardware.filter((hardware) => !awaited.has(hardware)),
      reserved: [...awaited, ...scan.reserved ?? []],
      misses: [
        ...[...awaited].map(({ name }) => ({ subject: name, reason, minor: true })),
        ...scan.misses,
      ],
    };
  }

  #deviceOf(
    node: HostNode,
    parentAt: (directory: string) => UdevRecord | undefined,
  ): UdevDevice | undefined {
    const { sys } = this.#host;
    if (!this.#stamps.has(node.path)) this.#stamps.set(node.path, node.entry.stamp);
    const directory = sys.deviceOf(node.entry);
    const subsystem = directory && sys.linkName(directory, "subsystem");
    if (!directory || !subsystem) return undefined;
    const uevent = sys.read(`${directory}/uevent`)?.split("\n") ?? [];
    const bare = { node, directory, subsystem, uevent, record: undefined, problem: undefined };
    if (!this.exists) return { ...bare, parents: [], state: "ready" };
    if (this.#isAwaited(idOf(node))) return { ...bare, parents: [], state: "awaited" };
    if (this.#isLate(idOf(node))) return { ...bare, parents: [], state: "late" };

    const parents = above(dirname(directory)).flatMap((parent) => parentAt(parent) ?? []);
    try {
      const { record, isFinished = false } = this.#read(idOf(node)) ?? {};
      const links = record?.links.filter((link) => this.#mayGive(link, node)) ?? [];
      const state = isFinished ? "ready" : "late";
      return { ...bare, record: record && { ...record, links }, parents, state };
    } catch (error) {
      return { ...bare, parents, state: "ready", problem: messageOf(error) };
    }
  }

  /** The record of the device at a directory of sysfs. Not every directory there is a device. */
  #parentAt(directory: string): UdevRecord | undefined {
    const { sys } = this.#host;
    const subsystem = sys.linkName(directory, "subsystem");
    if (subsystem === undefined) return undefined;
    const numbers = sys.read(`${directory}/dev`);
    const id = numbers === undefined
      ? `+${subsystem}:${basename(directory)}`
      : (subsystem === "block" ? "b" : "c") + numbers;
    const record = this.#read(id)?.record;
    return record && { ...record, links: [] };
  }

  /** @throws If the file is too large, or cannot be read. */
  #read(id: string): Parsed | undefined {
    if (id.includes("/") || this.#data.child(id)?.entry.type !== "file") return undefined;
    const text = this.#host.tree.read(join(DATA, id), { maxBytes: MAX_RECORD_BYTES });
    return text === undefined ? undefined : parseRecord(id, text);
  }

  /**
   * Whether a container may have a link that a record names. The host has to bear it out, since a
   * rule can make a link's name out of anything that a device says, such as "null".
   */
  #mayGive(link: string, node: HostNode): boolean {
    const { tree } = this.#host;
    const parent = dirname(link);
    const found = tree.resolve(parent);
    if (RUNTIMES_OWN.test(link) || found?.path !== parent || found.entry.type !== "dir") {
      return false;
    }
    // Two sticks with no serial have one name in by-id, and the host's link leads to only one of
    // them. Each container has such a directory to itself, so there each stick can have its link.
    const directory = linkDirectoryOf(link);
    if (directory !== undefined) return directory === parent;
    return link !== node.path && tree.resolve(link)?.path === node.path;
  }

  /** Whether a record is awaited. If it is, the running reader is woken when it no longer is. */
  #isAwaited(id: string): boolean {
    if (!this.#awaited.has(id)) return false;
    this.#waiting.add(id);
    return true;
  }

  /**
   * Whether udevd has yet to get to a record. With its queue empty it has, even if no event told of
   * that.
   */
  #isLate(id: string): boolean {
    if (!this.#unwritten.has(id)) return false;
    if (!this.#isBusy) {
      this.#unwritten.delete(id);
      return false;
    }
    this.#waiting.add(id);
    return true;
  }

  /**
   * Events come in the order in which things happened, so udev's write for a new file is still to
   * come.
   */
  #noteNode(path: string): void {
    const node = attempt(() => this.#host.sys.node(path));
    if (node === undefined) return void this.#stamps.delete(path);
    if (this.#stamps.get(path) === node.entry.stamp) return;
    this.#stamps.set(path, node.entry.stamp);
    if (!this.exists) return;
    const id = idOf(node);
    this.#awaited.add(id);
    this.#unwritten.add(id);
    this.#host.context.timers.set(`udev ${id}`, AWAIT_MS, () => {
      if (!this.#isBusy) this.#unwritten.delete(id);
      this.#stopAwaiting(id);
    });
  }

  #stopAwaiting(id: string): void {
    this.#awaited.delete(id);
    this.#host.context.timers.clear(`udev ${id}`);
    for (const reader of this.#waiting.of(id, id)) reader.wake();
  }
}

/** The name of a device file's record. */
function idOf({ entry: { type, major, minor } }: HostNode): string {
  return `${type[0]}${major}:${minor}`;
}
