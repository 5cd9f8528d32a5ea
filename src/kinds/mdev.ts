import { quote } from "../core/errors.ts";
import type { Host } from "../host/host.ts";
import type { MediatedDevice } from "../host/mdev.ts";
import type { IommuGroup } from "../host/pci.ts";
import type { Hardware } from "../model/hardware.ts";
import type { MdevSource } from "../model/spec.ts";
import { GONE, type Kind, memo } from "./kind.ts";
import { unreadableMisses } from "./select.ts";
import { groupPaths } from "./vfio.ts";

/** Each mediated device of a wanted type is one device, named by its UUID. */
export const mdev: Kind<MdevSource> = {
  scan(host, source) {
    const misses = unreadableMisses(host.mdev, "mdev"), hardware: Hardware[] = [];
    const devices = host.mdev.devices((device) => isWanted(device, source.types));
    const describe = describer(host, source);
    for (const device of devices) {
      const found = describe(device), { name, problem: reason } = found;
      if (reason) misses.push({ subject: `mdev ${name}`, reason, name });
      else hardware.push(found);
    }
    for (const wanted of source.types.filter((type) => !devices.some((d) => isWanted(d, [type])))) {
      const others = new Set(host.mdev.devices(() => true).map(({ type }) => quote(type)));
      const reason = `no mediated device has this type; the host has ${
        [...others].join(", ") || "none"
      }`;
      misses.push({ subject: `type ${wanted}`, reason });
    }
    return { hardware, misses };
  },

  find(host, source, { name }) {
    const device = host.mdev.get(name);
    if (device === undefined) return { problem: GONE, suspects: [] };
    const hardware = describer(host, source)(device), selected = isWanted(device, source.types);
    return { hardware, keys: [{ address: name }], sure: true, selected };
  },
};

function isWanted({ type, typeName }: MediatedDevice, types: readonly string[]): boolean {
  return types.includes(type) || (typeName !== undefined && types.includes(typeName));
}

function describer({ pci }: Host, source: MdevSource): (device: MediatedDevice) => Hardware {
  const built = memo(
    source,
    (_: MediatedDevice) => ({}) as { group?: IommuGroup; found?: Hardware },
  );
  return (device) => {
    const { name, type, typeName, numa } = device, last = built(device);
    const group = device.group === undefined ? undefined : pci.group(device.group);
    if (last.found && last.group === group) return last.found;
    const { paths = [], lack } = group
      ? groupPaths(group, source.permissions)
      : { lack: "it is in no IOMMU group; is its VFIO driver loaded?" };
    if (group) last.group = group;
    return last.found = {
      name,
      count: 1,
      paths,
      numa,
      problem: lack,
      label: typeName ? `${typeName} (${type})` : type,
      attributes: { address: name },
      variables: { MDEV_PCI_RESOURCE: name },
    };
  };
}
