import { quote } from "../core/errors.ts";
import type { Hardware } from "../model/hardware.ts";
import type { HostTree } from "../host/tree.ts";
import { groupNodes, watchGroups } from "./iommu_group.ts";
import type { Miss, Scanner } from "./kind.ts";
import type { MdevSource } from "../model/spec.ts";
import { devicesOn, linkName, numaOf } from "../host/sysfs.ts";

/** A mediated device, such as a share of a GPU. */
export interface MediatedDevice {
  readonly uuid: string;
  readonly directory: string;
  /** Such as "nvidia-35". */
  readonly type: string;
  /** What its driver calls the type, such as "GRID T4-1Q". */
  readonly name: string | undefined;
  readonly group: string | undefined;
}

/** Every mediated device. One that cannot be read goes to `misses`. */
export function mediatedDevices(sys: HostTree, misses: Miss[]): MediatedDevice[] {
  return devicesOn(sys, { label: "mdev", names: /^[\da-f-]{36}$/, read: readDevice }, misses);
}

function readDevice(sys: HostTree, uuid: string, directory: string): MediatedDevice {
  const type = linkName(sys, directory, "mdev_type");
  if (type === undefined) throw new Error("mdev_type is missing");
  const name = sys.read(`${directory}/mdev_type/name`)?.trim();
  return { uuid, directory, type, name, group: linkName(sys, directory, "iommu_group") };
}

/** Each mediated device of a wanted type is one device, named by its UUID. */
export function mdevScanner({ types, permissions }: MdevSource): Scanner {
  return ({ tree }) => {
    watchGroups(tree);
    const sys = tree.unwatched();
    const misses: Miss[] = [], hardware: Hardware[] = [];
    const devices = mediatedDevices(sys, misses);
    const isOf = ({ type, name }: MediatedDevice, wanted: string): boolean =>
      wanted === type || wanted === name;

    for (const device of devices.filter((d) => types.some((wanted) => isOf(d, wanted)))) {
      const { uuid, directory, type, name, group } = device;
      const { parts = [], lack } = group === undefined
        ? { lack: "it is in no IOMMU group; is its VFIO driver loaded?" }
        : groupNodes(tree, group, permissions);
      if (lack) misses.push({ subject: `mdev ${uuid}`, reason: lack });
      else {
        hardware.push({
          identity: uuid,
          count: 1,
          parts,
          ...numaOf(sys, directory),
          label: name ? `${name} (${type})` : type,
          attributes: { address: uuid },
          variables: { MDEV_PCI_RESOURCE: uuid },
        });
      }
    }
    const others = [...new Set(devices.map(({ type }) => quote(type)))].join(", ") || "none";
    for (const wanted of types.filter((wanted) => !devices.some((d) => isOf(d, wanted)))) {
      const reason = `no mediated device has this type; the host has ${others}`;
      misses.push({ subject: `type ${wanted}`, reason });
    }
    return { hardware, misses };
  };
}
