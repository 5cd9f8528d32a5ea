import { attempt } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { byName, MultiMap } from "../core/values.ts";
import { Bus, Cache, type HostContext } from "./bus.ts";
import type { Interest } from "./readers.ts";

/** The form of a full PCI address. */
export const PCI_ADDRESS = /^[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.[0-7]$/;
/** The node that every user of a VFIO group also needs. */
export const VFIO_CONTAINER = "/dev/vfio/vfio";

/** Up to this many groups, it costs next to nothing to poll the drivers in all of them. */
const FEW_GROUPS = 16;
/** How many drivers one slow poll reads. On a larger host the functions take turns. */
const DRIVERS_PER_POLL = 64;

/** One PCI function. Its uevent and driver_override are never read: an unbind can block them. */
export interface PciFunction {
  /** Its address. */
  readonly name: string;
  readonly directory: string;
  readonly vendor: string;
  readonly device: string;
  /** Six hex digits: class, subclass and interface. */
  readonly class: string;
  readonly driver: string | undefined;
  readonly group: string | undefined;
  /** The address of its physical function, if it is a virtual one. */
  readonly physfn: string | undefined;
  readonly numa: number | undefined;
}

/** An IOMMU group and its nodes, which are never opened: a group in use would refuse. */
export interface IommuGroup {
  readonly name: string;
  /** Its PCI functions, in order of address. */
  readonly members: readonly PciFunction[];
  /** A member that could not be read, if there is one. */
  readonly unread: string | undefined;
  readonly node: HostNode | undefined;
  readonly container: HostNode | undefined;
  /** Whether the kernel made the group up, with no IOMMU to stop the device reading all memory. */
  readonly noIommu: boolean;
}

/** The group whose node is at `path`, if that is a group's node. */
export function groupAt(path: string): string | undefined {
  return /^\/dev\/vfio\/(?:noiommu-)?(\d+)$/.exec(path)?.[1];
}

/** The names of the devices in a group, as sysfs has them now. */
export function devicesIn({ sys }: Pick<HostContext, "sys">, group: string): string[] {
  return sys.list(`/sys/kernel/iommu_groups/${group}/devices`).sort();
}

/** Whether sysfs shows that a group is another bus's, since none of its devices has this form. */
export function isForeign(context: HostContext, group: string, form: RegExp): boolean {
  const names = devicesIn(context, group);
  return names.length > 0 && !names.some((name) => form.test(name));
}

/** The PCI functions, and the IOMMU groups that someone has asked about. */
export class PciBus extends Bus<PciFunction> {
  readonly #members = new MultiMap<string, PciFunction>();
  readonly #groups = new Groups(this.context, this.#members);
  /** The wanted functions whose drivers the slow poll has yet to read in this round. */
  #round: PciFunction[] = [];

  constructor(context: HostContext) {
    super(context, "pci", PCI_ADDRESS);
  }

  group(name: string): IommuGroup {
    this.load();
    return this.#groups.get(name);
  }

  /** Whether {@linkcode pollDrivers} has anything to read. */
  get needsPolling(): boolean {
    return this.#groups.polled.size > 0;
  }

  /** Reads again the drivers in the groups whose node would not tell of a change. */
  pollDrivers(): void {
    for (const group of this.#groups.polled) {
      for (const member of this.#members.get(group)) this.#checkDriver(member);
    }
  }

  /** Also reads again the drivers of wanted functions, since few drivers make a node. */
  override poll(): void {
    super.poll();
    this.#groups.prune();
    if (this.#round.length === 0) {
      const wanted = this.wanted();
      this.#round = [...this.values.values()].filter((member) => wanted(member.name, member));
    }
    for (const member of this.#round.splice(0, DRIVERS_PER_POLL)) this.#checkDriver(member);
  }

  protected override readDevice(name: string, directory: string): PciFunction {
    const { sys } = this.context;
    const hex = (file: string): string =>
      sys.attribute(`${directory}/${file}`, /^0x[\da-f]{4,6}$/i).slice(2);
    return {
      name,
      directory,
      vendor: hex("vendor"),
      device: hex("device"),
      class: hex("class"),
      driver: sys.linkName(directory, "driver"),
      group: sys.linkName(directory, "iommu_group"),
      physfn: sys.linkName(directory, "physfn"),
      numa: sys.numa(directory),
    };
  }

  protected override nodeChanged(path: string): void {
    if (path === VFIO_CONTAINER) this.#groups.touchAll();
    const group = groupAt(path);
    if (group === undefined) return;
    this.context.defer(this.relist);
    for (const { name } of this.#members.get(group)) this.touch(name);
    for (const name of devicesIn(this.context, group)) this.touch(name);
    this.#groups.touch(group);
  }

  protected override explains(path: string): boolean {
    const group = groupAt(path);
    if (group === undefined) return true;
    const bound = this.#members.get(group).some(({ driver }) => isVfioDriver(driver));
    return bound === !!this.context.sys.node(path) || isForeign(this.context, group, PCI_ADDRESS);
  }

  protected override changed(name: string, before?: PciFunction, after?: PciFunction): void {
    super.changed(name, before, after);
    if (before?.group) this.#members.remove(before.group, (member) => member === before);
    if (after?.group) this.#members.add(after.group, after);
    for (const group of [before?.group, after?.group]) {
      if (group && !this.loading) this.#groups.touch(group);
    }
  }

  /** A start check rereads its group, which must include the other members' drivers. */
  protected override reread(interest: Interest<PciFunction>): void {
    super.reread(interest);
    const group = typeof interest === "string" && this.values.get(interest)?.group;
    for (const { name } of group ? this.#members.get(group) : []) this.touch(name);
  }

  #checkDriver({ name, directory, driver }: PciFunction): void {
    if (attempt(() => this.context.sys.linkName(directory, "driver")) !== driver) this.touch(name);
  }
}

class Groups extends Cache<IommuGroup> {
  /** The groups that have a node and a PCI function. */
  readonly #bound = new Set<string>();
  /** The groups that have a node and several functions. */
  readonly #crowded = new Set<string>();
  readonly #members: MultiMap<string, PciFunction>;

  constructor(context: HostContext, members: MultiMap<string, PciFunction>) {
    super(context);
    this.#members = members;
  }

  get(name: string): IommuGroup {
    this.note(name);
    if (!this.values.has(name)) this.values.set(name, this.#readGroup(name));
    return this.values.get(name) as IommuGroup;
  }

  /**
   * The groups whose drivers to poll. A node stays while any member is bound, so a crowded group
   * changes with no event. A lone member does so only in a tree that no kernel made.
   */
  get polled(): ReadonlySet<string> {
    return this.#bound.size > FEW_GROUPS ? this.#crowded : this.#bound;
  }

  /** Lets go of the groups that nobody reads any more. */
  prune(): void {
    const wanted = this.wanted();
    for (const [name, group] of this.values) if (!wanted(name, group)) this.touch(name);
  }

  touchAll(): void {
    for (const name of this.values.keys()) this.touch(name);
  }

  protected override read(name: string): IommuGroup | undefined {
    this.#bound.delete(name);
    this.#crowded.delete(name);
    // After a failure the readers ask again, and their scans report it.
    const wanted = this.readersOf(name).length > 0;
    return wanted ? attempt(() => this.#readGroup(name)) : undefined;
  }

  #readGroup(name: string): IommuGroup {
    const { sys } = this.context;
    const members = this.#members.get(name).toSorted(byName);
    const unread = devicesIn(this.context, name)
      .find((device) => PCI_ADDRESS.test(device) && !members.some(({ name }) => name === device));
    const unsafe = sys.node(`/dev/vfio/noiommu-${name}`);
    const node = unsafe ?? sys.node(`/dev/vfio/${name}`);
    if (node && members.length > 0) this.#bound.add(name);
    if (node && members.length > 1) this.#crowded.add(name);
    return { name, members, unread, node, container: sys.node(VFIO_CONTAINER), noIommu: !!unsafe };
  }
}

/** Whether `driver` is vfio-pci or a maker's variant of it, such as mlx5_vfio_pci. */
export function isVfioDriver(driver: string | undefined): boolean {
  return driver === "vfio-pci" || /(^|[-_])vfio[-_]pci$/.test(driver ?? "");
}

/** Whether it is a bridge of any kind, which VFIO never passes through. */
export function isBridge(member: PciFunction): boolean {
  return member.class.startsWith("06");
}
