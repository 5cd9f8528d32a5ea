// The device files of any device of the kernel, by its directory in sysfs. The `pci` and `sysfs`
// kinds read these. Sysfs gives no events, so each change under /dev is traced back to the devices
// that it concerns, and only those are read again.
//
// A new device is not offered until it has settled, which is when its newest device file is 100 ms
// old. One that is itself a device file, such as a tty, has no more to come and settles at once,
// unless it is a disk, an NVMe controller or a USB device.

import { attempt, messageOf } from "../core/errors.ts";
import { MultiMap } from "../core/values.ts";
import { DemandCache } from "./cache.ts";
import { type DeviceNode, nodesBelow } from "./device_nodes.ts";
import { above, subfunctionAbove, UUID } from "./names.ts";
import { Stacks } from "./stacks.ts";
import { controllersOf } from "./storage.ts";

/**
 * How long a device file counts as new. One driver makes its files within milliseconds of each
 * other, and at an unplug sysfs follows /dev as quickly.
 */
const SETTLE_MS = 100;
/**
 * How much later to look one last time, if sysfs still did not agree with /dev about a device file.
 */
const LATE_MS = 2000;

/** Any device of the kernel, with the device files at and below it. */
export interface KernelDevice {
  /** Its directory in sysfs. */
  readonly name: string;
  readonly nodes: readonly DeviceNode[];
  /**
   * The device files of the subfunctions and mediated devices below it, which are devices of their
   * own. Release 0.2.0 gave them with their parent, so a running pod may hold them under these
   * roles.
   */
  readonly formerNodes: readonly DeviceNode[];
  /**
   * Whether its driver has stopped making device files. A pod that came earlier would lack some for
   * good.
   */
  readonly settled: boolean;
  /** Why its device files are not known. */
  readonly problem: string | undefined;
}

/**
 * Where a device file was last seen: its own directory in sysfs, and that of a device that has it.
 */
interface Sighting {
  readonly directory: string;
  readonly device: string;
}

/**
 * The device files below each directory of sysfs that a reader has asked about.
 *
 * A reader, such as a resource's scan, is woken when its device gains or loses a device file, and
 * when the device settles. A device that cannot be read has a `problem`, so `get` does not throw.
 * Nothing is watched until the first use.
 */
export class Devices extends DemandCache<KernelDevice> {
  /** What the device files of drives give access to. */
  readonly stacks: Stacks = new Stacks(this.context);
  /** By the path of each device file. Once the file has gone, nothing else tells whose it was. */
  readonly #sightings = new MultiMap<string, Sighting>();
  /** The paths of the device files that have only just appeared. */
  readonly #fresh = new Set<string>();
  readonly #listeners: ((directory: string) => void)[] = [];
  readonly #nodeListeners: (() => void)[] = [];
  #started = false;

  override get(directory: string): KernelDevice {
    this.#start();
    return super.get(directory);
  }

  /**
   * Reports the directory in sysfs of each device file that comes, and of each known one that goes.
   */
  onChange(listener: (directory: string) => void): void {
    this.#start();
    this.#listeners.push(listener);
  }

  /**
   * Reports that some device file has come or gone, at once and again when sysfs has had time to
   * follow.
   */
  onNode(listener: () => void): void {
    this.#start();
    this.#nodeListeners.push(listener);
  }

  /** The host calls this at its slow poll, every 30 s. The stacks of drives are polled with it. */
  override prune(): void {
    super.prune();
    this.stacks.poll();
  }

  protected override readValue(name: string): KernelDevice {
    try {
      const all = nodesBelow(this.context.sys, [name], { prefix: "dev", byBranch: true });
      const nodes = all.filter((node) => !isOfChild(node, name));
      const formerNodes = all.filter((node) => isOfChild(node, name));
      const settled = this.#hasSettled(name, nodes);
      return { name, nodes, formerNodes, settled, problem: undefined };
    } catch (error) {
      const problem = `it cannot be read: ${messageOf(error)}`;
      return { name, nodes: [], formerNodes: [], settled: false, problem };
    }
  }

  protected override stored(device: string, before?: KernelDevice, after?: KernelDevice): void {
    for (const { path } of allNodesOf(before)) {
      this.#sightings.remove(path, (sighting) => sighting.device === device);
    }
    for (const { path, directory } of allNodesOf(after)) {
      this.#sightings.add(path, { directory, device });
    }
  }

  #hasSettled(name: string, nodes: readonly DeviceNode[]): boolean {
    if (!nodes.some(({ path }) => this.#fresh.has(path))) return true;
    // A device that was settled stays so when it gains a device file, such as a partition.
    const before = this.values.get(name);
    const settledNodes = before?.settled ? before.nodes : [];
    const stamps = new Set(settledNodes.map(({ node }) => node?.entry.stamp));
    if (nodes.some(({ node }) => node && stamps.has(node.entry.stamp))) return true;
    // A device that is itself a device file has no more to come, unless it is a disk, an NVMe
    // controller or a USB device.
    const mayGrow = nodes.some(({ kind }) => kind === "block" || kind === "nvme" || kind === "bus");
    return !mayGrow && nodes[0]?.directory === name;
  }

  #start(): void {
    if (this.#started) return;
    this.#started = true;
    const { timers, onNodeChange } = this.context;
    onNodeChange((path) => {
      const before = this.#sightings.get(path);
      const timer = `device ${path}`;
      this.#fresh.add(path);
      this.#trace(path, before);
      timers.set(timer, SETTLE_MS, () => {
        this.#fresh.delete(path);
        if (!this.#trace(path, before)) timers.set(timer, LATE_MS, () => this.#trace(path, before));
      });
    });
  }

  /**
   * Rereads the devices that had a device file, or may have it now. Returns whether sysfs agrees
   * with /dev.
   */
  #trace(path: string, before: readonly Sighting[]): boolean {
    const { sys } = this.context;
    const node = attempt(() => sys.node(path));
    const now = node && attempt(() => sys.deviceOf(node.entry));
    const sightings = [...before, ...this.#sightings.get(path)];
    const directories = new Set(sightings.map(({ directory }) => directory));
    if (now !== undefined) directories.add(now);
    for (const { device } of sightings) this.touch(device);
    for (const directory of directories) {
      const controllers = attempt(() => controllersOf(sys, directory)) ?? [];
      for (const device of [directory, ...controllers].flatMap(above)) {
        if (this.values.has(device)) this.touch(device);
      }
      for (const listener of this.#listeners) attempt(() => listener(directory));
    }
    for (const listener of this.#nodeListeners) listener();
    if (node) return now !== undefined;
    return !before.some(({ directory }) => attempt(() => sys.exists(directory)));
  }
}

/** Whether a device file is that of a subfunction or a mediated device that lies below `device`. */
function isOfChild({ directory }: DeviceNode, device: string): boolean {
  if (!directory.startsWith(`${device}/`)) return false;
  const below = directory.slice(device.length + 1);
  const steps = below.split("/");
  // On Hyper-V a UUID names a device of the VM's bus, so only VFIO's device files count as a
  // mediated one's.
  const isMediated = UUID.test(steps[0] ?? "") && steps[1] === "vfio-dev";
  return isMediated || subfunctionAbove(below) !== undefined;
}

function allNodesOf(device: KernelDevice | undefined): DeviceNode[] {
  return device ? [...device.nodes, ...device.formerNodes] : [];
}
