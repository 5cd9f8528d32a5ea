// IOMMU groups, and the device files that VFIO makes for them. A group is the smallest set of
// devices that the IOMMU can keep apart from all others, so the vfio and mdev kinds give out whole
// groups.

import type { HostNode } from "../core/host_node.ts";
import { byName, type MultiMap } from "../core/values.ts";
import { DemandCache, type HostContext } from "./cache.ts";
import { PCI_ADDRESS } from "./names.ts";
import type { PciFunction } from "./pci.ts";
import type { Sysfs } from "./sysfs.ts";

/** The device file that every user of a VFIO group also needs. */
export const VFIO_CONTAINER = "/dev/vfio/vfio";
/** The device file that every user of a VFIO device's own file also needs. */
export const IOMMUFD = "/dev/iommu";
/** Where the kernel puts each VFIO device's own device file. */
export const VFIO_DEVICES = "/dev/vfio/devices/";

/** Up to this many groups, it costs next to nothing to poll the drivers in all of them. */
const FEW_GROUPS = 16;

/**
 * An IOMMU group and its device files. nodeplug never opens those, as a group can be open only
 * once.
 */
export interface IommuGroup {
  readonly name: string;
  /** Its PCI functions, in order of address. */
  readonly members: readonly PciFunction[];
  /** A member that could not be read, if there is one. */
  readonly unread: string | undefined;
  readonly node: HostNode | undefined;
  readonly container: HostNode | undefined;
  readonly iommufd: HostNode | undefined;
  /** Whether the kernel made the group up, with no IOMMU to stop the device reading all memory. */
  readonly noIommu: boolean;
}

/** What VFIO has made of a PCI function or a mediated device. */
export interface VfioDevice {
  /** Its name in VFIO, such as "vfio3". Before Linux 6.1 it has none. */
  readonly vfioName: string | undefined;
  /** Its own device file, for iommufd. */
  readonly cdev: HostNode | undefined;
}

/** Reads what VFIO has made of the device at `directory`. */
export function vfioDeviceAt(sys: Sysfs, directory: string): VfioDevice {
  const parent = `${directory}/vfio-dev`;
  const [vfioName] = sys.exists(parent) ? sys.list(parent) : [];
  return { vfioName, cdev: vfioName ? sys.node(VFIO_DEVICES + vfioName) : undefined };
}

/** The group whose device file is at `path`, if there is such a group. */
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

/**
 * The IOMMU groups that someone has asked about.
 *
 * It watches nothing itself. The PCI bus owns it, keeps `members` true, and has a group read again
 * when one of its functions or its device files changes.
 */
export class Groups extends DemandCache<IommuGroup> {
  /** The groups that have a device file and a PCI function. */
  readonly #bound = new Set<string>();
  /** The groups that have a device file and several functions. */
  readonly #crowded = new Set<string>();
  readonly #members: MultiMap<string, PciFunction>;

  constructor(context: HostContext, members: MultiMap<string, PciFunction>) {
    super(context);
    this.#members = members;
  }

  /**
   * The groups whose members' drivers are polled. A group's device file stays while any member is
   * bound to VFIO, so in a group with several members a driver can change with no event. A lone
   * member takes the file along when it is unbound, except in a simulated /sys, so those groups are
   * polled only while there are few.
   */
  get polled(): ReadonlySet<string> {
    return this.#bound.size > FEW_GROUPS ? this.#crowded : this.#bound;
  }

  protected override readValue(name: string): IommuGroup {
    const { sys } = this.context;
    const members = this.#members.get(name).toSorted(byName);
    const unread = devicesIn(this.context, name)
      .find((device) => PCI_ADDRESS.test(device) && !members.some(({ name }) => name === device));
    const unsafe = sys.node(`/dev/vfio/noiommu-${name}`);
    return {
      name,
      members,
      unread,
      node: unsafe ?? sys.node(`/dev/vfio/${name}`),
      container: sys.node(VFIO_CONTAINER),
      iommufd: sys.node(IOMMUFD),
      noIommu: unsafe !== undefined,
    };
  }

  protected override stored(name: string, _before?: IommuGroup, after?: IommuGroup): void {
    this.#bound.delete(name);
    this.#crowded.delete(name);
    if (after === undefined) return;
    const hasNode = after.node !== undefined || after.members.some(({ cdev }) => cdev);
    if (!hasNode) return;
    if (after.members.length > 0) this.#bound.add(name);
    if (after.members.length > 1) this.#crowded.add(name);
  }
}
