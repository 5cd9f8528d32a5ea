// The mediated devices of the host, for the mdev kind. Each is a share of a parent device that an
// administrator has made, is named by a UUID, and has an IOMMU group of its own.

import { basename } from "../core/paths.ts";
import { WatchedBus } from "./bus.ts";
import type { HostContext } from "./cache.ts";
import {
  devicesIn,
  groupAt,
  isForeign,
  VFIO_DEVICES,
  type VfioDevice,
  vfioDeviceAt,
} from "./iommu.ts";
import { UUID } from "./names.ts";

/** A mediated device, such as a share of a GPU. */
export interface MediatedDevice extends VfioDevice {
  /** Its UUID. */
  readonly name: string;
  readonly directory: string;
  /** Such as "nvidia-35". */
  readonly type: string;
  /** What its driver calls the type, such as "GRID T4-1Q". */
  readonly typeName: string | undefined;
  readonly group: string | undefined;
  readonly numa: number | undefined;
}

/** The mediated devices. It hears of one when its device file comes or goes under /dev/vfio. */
export class MdevBus extends WatchedBus<MediatedDevice> {
  constructor(context: HostContext) {
    super(context, "/sys/bus/mdev/devices", UUID);
  }

  protected override readDevice(name: string, directory: string): MediatedDevice {
    const { sys } = this.context;
    const type = sys.link(directory, "mdev_type");
    if (type === undefined) throw new Error("mdev_type is missing");
    return {
      name,
      directory,
      type: basename(type),
      typeName: sys.read(`${type}/name`),
      group: sys.linkName(directory, "iommu_group"),
      numa: sys.numa(directory),
      ...vfioDeviceAt(sys, directory),
    };
  }

  protected override nodeChanged(path: string): void {
    if (path.startsWith(VFIO_DEVICES)) {
      this.context.defer(this.relist);
      this.reread(({ vfioName }) => vfioName === undefined || VFIO_DEVICES + vfioName === path);
    }
    const group = groupAt(path);
    if (group === undefined) return;
    this.context.defer(this.relist);
    this.reread((device) => device.group === group || device.group === undefined);
    for (const name of devicesIn(this.context, group)) this.touch(name);
  }

  protected override explains(path: string): boolean {
    const group = groupAt(path);
    if (group === undefined || isForeign(this.context, group, UUID)) return true;
    const known = [...this.values.values()].some((device) => device.group === group);
    return known === !!this.context.sys.node(path);
  }
}
