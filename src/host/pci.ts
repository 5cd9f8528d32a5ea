// The PCI functions of the host, for the pci and vfio kinds. Much that matters about a function
// changes with no event under /dev, such as its driver and its network interfaces, so this bus also
// polls.

import { attempt } from "../core/errors.ts";
import { difference, equal, MultiMap } from "../core/values.ts";
import { WatchedBus } from "./bus.ts";
import type { HostContext } from "./cache.ts";
import type { Devices } from "./devices.ts";
import {
  devicesIn,
  groupAt,
  Groups,
  IOMMUFD,
  type IommuGroup,
  isForeign,
  VFIO_CONTAINER,
  VFIO_DEVICES,
  type VfioDevice,
  vfioDeviceAt,
} from "./iommu.ts";
import { PCI_ADDRESS, pciFunctionAbove } from "./names.ts";
import { Askers, type Interest } from "./readers.ts";
import type { Sysfs } from "./sysfs.ts";

/**
 * How many functions have their driver read at each slow poll, which is every 30 s. On a larger
 * host they take turns.
 */
const DRIVERS_PER_POLL = 64;
const INTERFACES = "/sys/class/net";

/**
 * One PCI function. Its uevent and driver_override are never read, since those reads can block
 * while a driver is being unbound.
 */
export interface PciFunction extends VfioDevice {
  /** Its address. */
  readonly name: string;
  readonly directory: string;
  readonly vendor: string;
  readonly device: string;
  /** Six hex digits: class, subclass and interface. */
  readonly class: string;
  readonly driver: string | undefined;
  readonly group: string | undefined;
  /** The names of its network interfaces, apart from any that a pod has taken. */
  readonly netdev: readonly string[];
  /** If it is a virtual function, the address and the interfaces of its physical one. */
  readonly physfn: readonly string[];
  readonly numa: number | undefined;
}

/**
 * The PCI functions, and the IOMMU groups that someone has asked about.
 *
 * A function is read again at once when a device file below it, or its group's device file, comes
 * or goes. Any other change waits for a poll. The host calls {@linkcode poll} every 30 s, and
 * {@linkcode pollQuickly} every 5 s for as long as {@linkcode needsPolling} holds.
 */
export class PciBus extends WatchedBus<PciFunction> {
  readonly #devices: Devices;
  /** The functions in each IOMMU group. */
  readonly #members = new MultiMap<string, PciFunction>();
  readonly #groups = new Groups(this.context, this.#members);
  /**
   * The readers that must hear of network interfaces, which have no device file to tell of them.
   */
  readonly #askers = new Askers<never>(this.context.scope);
  /** The names of the network interfaces at the last quick poll. */
  #interfaces: string[] | undefined;
  /** The wanted functions whose drivers the slow poll has yet to read in this round. */
  #round: PciFunction[] = [];

  constructor(context: HostContext, devices: Devices) {
    super(context, "/sys/bus/pci/devices", PCI_ADDRESS);
    this.#devices = devices;
  }

  group(name: string): IommuGroup {
    this.load();
    return this.#groups.get(name);
  }

  /** Has network interfaces polled for as long as the running reader lasts. */
  followInterfaces(): void {
    this.#askers.add(() => false);
    this.#interfaces ??= [];
  }

  /** Whether {@linkcode pollQuickly} has anything to read. */
  get needsPolling(): boolean {
    return this.#groups.polled.size > 0 || !this.#askers.unread;
  }

  /**
   * Reads again the interfaces, and the drivers in groups whose device file would not tell of a
   * change.
   */
  pollQuickly(): void {
    for (const group of this.#groups.polled) {
      for (const member of this.#members.get(group)) this.#checkDriver(member);
    }
    if (!this.#askers.unread) attempt(() => this.#pollInterfaces());
  }

  /**
   * Also reads again the drivers of the functions that some reader has asked for. Few drivers make
   * a device file, so most bind with no event.
   */
  override poll(): void {
    super.poll();
    this.#groups.prune();
    if (this.#round.length === 0) {
      const wanted = this.wanted();
      this.#round = [...this.values.values()].filter((member) => wanted(member.name, member));
    }
    for (const member of this.#round.splice(0, DRIVERS_PER_POLL)) this.#checkDriver(member);
  }

  protected override start(): void {
    super.start();
    this.#devices.onChange((directory) => this.#touchAbove(directory));
  }

  protected override readDevice(name: string, directory: string): PciFunction {
    const { sys } = this.context;
    const hex = (file: string): string =>
      sys.attribute(`${directory}/${file}`, /^0x[\da-f]{4,6}$/i).slice(2);
    const driver = sys.linkName(directory, "driver");
    const physfn = sys.linkName(directory, "physfn");
    return {
      name,
      directory,
      vendor: hex("vendor"),
      device: hex("device"),
      class: hex("class"),
      driver,
      group: sys.linkName(directory, "iommu_group"),
      netdev: driver && !isVfioDriver(driver) ? interfacesOf(sys, directory, driver) : [],
      physfn: physfn ? [physfn, ...this.values.get(physfn)?.netdev ?? []] : [],
      numa: sys.numa(directory),
      ...vfioDeviceAt(sys, directory),
    };
  }

  protected override nodeChanged(path: string): void {
    if (path === VFIO_CONTAINER || path === IOMMUFD) this.#groups.touchAll();
    if (path.startsWith(VFIO_DEVICES)) this.reread((f) => VFIO_DEVICES + f.vfioName === path);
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
    const bound = this.#members.get(group).some(isVfio);
    return bound === !!this.context.sys.node(path) || isForeign(this.context, group, PCI_ADDRESS);
  }

  protected override changed(name: string, before?: PciFunction, after?: PciFunction): void {
    super.changed(name, before, after);
    if (before?.group) this.#members.remove(before.group, (member) => member === before);
    if (after?.group) this.#members.add(after.group, after);
    if (this.loading) return;
    for (const group of [before?.group, after?.group]) if (group) this.#groups.touch(group);
    // A virtual function can be selected by the interfaces of its physical one.
    if (!equal(before?.netdev ?? [], after?.netdev ?? [])) {
      this.reread(({ physfn }) => physfn[0] === name);
    }
  }

  /**
   * Before a container starts, its function is read again. Whether its IOMMU group can be used
   * depends on the drivers of the other members, so those are read again too.
   */
  protected override reread(interest: Interest<PciFunction>): void {
    super.reread(interest);
    const group = typeof interest === "string" ? this.values.get(interest)?.group : undefined;
    if (group === undefined) return;
    for (const { name } of this.#members.get(group)) this.touch(name);
  }

  #touchAbove(directory: string | undefined): void {
    // A USB device tells nothing new of its controller.
    const address = directory && pciFunctionAbove(directory);
    if (address && !directory.includes(`${address}/usb`)) this.touch(address);
  }

  #pollInterfaces(): void {
    const { sys } = this.context;
    const before = this.#interfaces ?? [];
    this.#interfaces = sys.list(INTERFACES).sort();
    const { removed, added } = difference(before, this.#interfaces);
    if (removed.length > 0) this.reread(({ netdev }) => netdev.some((n) => removed.includes(n)));
    for (const name of added) {
      const directory = sys.link(INTERFACES, name);
      const known = this.values.get(pciFunctionAbove(directory ?? "") ?? "");
      if (!known?.netdev.includes(name)) this.#touchAbove(directory);
    }
  }

  #checkDriver({ name, directory, driver }: PciFunction): void {
    if (attempt(() => this.context.sys.linkName(directory, "driver")) !== driver) this.touch(name);
  }
}

/** A virtio card has its interfaces one level further down than any other. */
function interfacesOf(sys: Sysfs, directory: string, driver: string): string[] {
  const parents = driver === "virtio-pci"
    ? sys.subdirectories(directory, (name) => name.startsWith("virtio"))
    : [directory];
  return parents.flatMap((at) => sys.exists(`${at}/net`) ? sys.list(`${at}/net`) : []).sort();
}

/** Whether `driver` is vfio-pci or a maker's variant of it, such as mlx5_vfio_pci. */
function isVfioDriver(driver: string | undefined): boolean {
  return /(^|[-_])vfio[-_]pci$/.test(driver ?? "");
}

/**
 * Whether it is a VFIO device. A vGPU's function is one although it stays on its maker's driver.
 */
export function isVfio({ driver, vfioName }: PciFunction): boolean {
  return isVfioDriver(driver) || (driver !== undefined && vfioName !== undefined);
}

/**
 * Whether its class is that of bridges. An IOMMU group is named after its lowest address that is
 * not a bridge's.
 */
export function isBridge(member: PciFunction): boolean {
  return member.class.startsWith("06");
}
