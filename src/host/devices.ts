import { attempt, messageOf } from "../core/errors.ts";
import { basename } from "../core/paths.ts";
import { DemandCache } from "./cache.ts";
import { type DeviceNode, nodesBelow } from "./device_nodes.ts";
import { Models } from "./models.ts";
import type { Sysfs } from "./sysfs.ts";

/** The nodes of one driver follow each other within milliseconds, and so does sysfs at an unplug. */
const SETTLE_MS = 100;
/** When to look once more at a node that sysfs did not know. */
const LATE_MS = 2000;
const NVME_SUBSYSTEMS = "/sys/devices/virtual/nvme-subsystem/";

/** Any device of the kernel, with the nodes at and below it. */
export interface KernelDevice {
  /** Its directory in sysfs. */
  readonly name: string;
  readonly nodes: readonly DeviceNode[];
  /** The disks that its NVMe controllers reach, and that multipath keeps elsewhere in sysfs. */
  readonly namespaces: readonly DeviceNode[];
  /** Whether its driver has stopped making nodes. A pod that came earlier would lack some for good. */
  readonly settled: boolean;
  /** Why its nodes are not known. */
  readonly problem: string | undefined;
}

/** The nodes below each directory of sysfs that someone has asked about. */
export class Devices extends DemandCache<KernelDevice> {
  /** The directory in sysfs of each node that was last seen below a device. */
  readonly #directories = new Map<string, string>();
  /** The nodes that have only just appeared. */
  readonly #fresh = new Set<string>();
  readonly #models = new Models();
  readonly #listeners: ((directory: string) => void)[] = [];
  readonly #nodeListeners: (() => void)[] = [];
  #started = false;

  override get(directory: string): KernelDevice {
    this.#start();
    return super.get(directory);
  }

  /** Reports the directory in sysfs of each node that comes, and of each known one that goes. */
  onChange(listener: (directory: string) => void): void {
    this.#start();
    this.#listeners.push(listener);
  }

  /** Reports that some node has come or gone, at once and again when sysfs has had time to follow. */
  onNode(listener: () => void): void {
    this.#start();
    this.#nodeListeners.push(listener);
  }

  protected override readValue(name: string): KernelDevice {
    try {
      const { sys } = this.context;
      const nodes = nodesBelow(sys, [name], { prefix: "dev", byBranch: true });
      const namespaces = nodes.flatMap((node) =>
        node.kind === "nvme" ? namespacesOf(sys, node) : []
      );
      return {
        name,
        nodes,
        namespaces,
        settled: this.#hasSettled(name, nodes),
        problem: undefined,
      };
    } catch (error) {
      const problem = `it cannot be read: ${messageOf(error)}`;
      return { name, nodes: [], namespaces: [], settled: false, problem };
    }
  }

  protected override stored(before?: KernelDevice, after?: KernelDevice): void {
    for (const { path, directory } of before?.nodes ?? []) {
      // A device above or below this one may have the node too.
      const isKept = above(directory).some((at) =>
        this.values.get(at)?.nodes.some((node) => node.path === path)
      );
      if (!isKept && this.#directories.get(path) === directory) this.#directories.delete(path);
    }
    for (const { path, directory } of after?.nodes ?? []) this.#directories.set(path, directory);
  }

  #hasSettled(name: string, nodes: readonly DeviceNode[]): boolean {
    const roles = nodes.map(({ role }) => role), before = this.values.get(name);
    const model = attempt(() => this.context.sys.read(`${name}/modalias`)) ?? name;
    if (!nodes.some(({ path }) => this.#fresh.has(path))) {
      if (nodes.length > 0) this.#models.note(model, roles, true);
      return true;
    }
    // A device that was settled stays so when it gains a node, such as a partition.
    const stamps = new Set(
      before?.settled ? before.nodes.map(({ node }) => node?.entry.stamp) : [],
    );
    if (nodes.some(({ node }) => node && stamps.has(node.entry.stamp))) return true;
    // A disk's partitions come after it, and the model does not tell how many.
    if (nodes.some(({ kind }) => kind === "block" || kind === "nvme")) return false;
    return nodes[0]?.directory === name || this.#models.isComplete(model, roles);
  }

  #start(): void {
    if (this.#started) return;
    this.#started = true;
    const { timers, onNodeChange } = this.context;
    onNodeChange((path) => {
      const before = this.#directories.get(path), timer = `device ${path}`;
      this.#fresh.add(path);
      this.#trace(path, before);
      timers.set(timer, SETTLE_MS, () => {
        this.#fresh.delete(path);
        if (!this.#trace(path, before)) timers.set(timer, LATE_MS, () => this.#trace(path, before));
      });
    });
  }

  /** Rereads the devices above a node's old and new places. Returns whether sysfs agrees with /dev. */
  #trace(path: string, before: string | undefined): boolean {
    const { sys } = this.context, node = attempt(() => sys.node(path));
    const now = node && attempt(() => sys.deviceOf(node.entry));
    for (const directory of new Set([before, now, this.#directories.get(path)])) {
      if (directory === undefined) continue;
      for (const at of above(directory)) if (this.values.has(at)) this.touch(at);
      if (directory.startsWith(NVME_SUBSYSTEMS)) {
        this.reread(({ nodes }) => nodes.some(({ kind }) => kind === "nvme"));
      }
      for (const listener of this.#listeners) attempt(() => listener(directory));
    }
    for (const listener of this.#nodeListeners) listener();
    return node ? now !== undefined : !before || !attempt(() => sys.exists(before));
  }
}

/** A controller's path to a namespace is named after the subsystem, which takes its first's number. */
function namespacesOf(sys: Sysfs, { directory }: DeviceNode): DeviceNode[] {
  const [path] = sys.subdirectories(directory, (name) => /^nvme\d+c\d+n/.test(name));
  const number = /\d+/.exec(basename(path ?? directory))?.[0];
  return nodesBelow(sys, [`${NVME_SUBSYSTEMS}nvme-subsys${number}`], { prefix: "dev" });
}

/** A directory of sysfs, and those of the devices above it. */
export function above(directory: string): string[] {
  const all = [];
  for (let at = directory; at.startsWith("/sys/devices/"); at = at.slice(0, at.lastIndexOf("/"))) {
    all.push(at);
  }
  return all;
}
