import { quote } from "../core/errors.ts";
import { memo } from "../core/memo.ts";
import type { Host } from "../host/host.ts";
import type { IommuGroup } from "../host/iommu.ts";
import type { MediatedDevice } from "../host/mdev.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import type { MdevKey, MdevSource } from "../model/spec.ts";
import { GONE, type Kind } from "./kind.ts";
import { isSelected, type Rules, select } from "./select.ts";
import { asGranted, vfioNodes } from "./vfio_nodes.ts";

const RULES: Rules<MediatedDevice, MdevKey> = {
  bus: "mdev",
  none: "no mediated device matches",
  naming: ["uuid", "type"],
  valuesOf: ({ name, type, typeName }, key) =>
    key === "uuid" ? name : typeName === undefined ? type : [type, typeName],
  isNear: (_, passed) => passed.length > 0,
  subject: ({ name }) => `mdev ${name}`,
};

/** Each mediated device of a wanted type is one device, named by its UUID. */
export const mdev: Kind<MdevSource> = {
  scan(host, source) {
    const misses: Miss[] = [], hardware: Hardware[] = [];
    const selected = select(host.mdev, RULES, source), describe = describer(host, source);
    for (const device of selected.devices) {
      const found = describe(device), { name, problem: reason } = found;
      if (reason) misses.push({ subject: RULES.subject(device), reason, name });
      else hardware.push(found);
    }
    for (const miss of selected.misses) {
      const types = miss.reason === RULES.none && host.mdev.devices(() => true).map((d) => d.type);
      const others = types &&
        `; the host has ${[...new Set(types)].map(quote).join(", ") || "none"}`;
      misses.push({ ...miss, reason: miss.reason + (others || "") });
    }
    return { hardware, misses };
  },

  find(host, source, { name, paths: granted }) {
    const device = host.mdev.get(name);
    if (device === undefined) return { problem: GONE, suspects: [] };
    const choice = asGranted(source, describer(host, source)(device), granted);
    const hardware = describer(host, choice)(device);
    const selected = isSelected(RULES, source, device) &&
      (hardware.problem ? !source.nodes : choice === source);
    return { hardware, keys: [{ address: name }], sure: true, selected };
  },
};

function describer({ pci }: Host, source: MdevSource): (device: MediatedDevice) => Hardware {
  const build = memo(source, (device: MediatedDevice, group: IommuGroup | undefined): Hardware => {
    const { name, type, typeName, numa } = device;
    const { paths = [], covers = [], lack } = group
      ? vfioNodes(group, [device], source)
      : { lack: "it is in no IOMMU group; is its VFIO driver loaded?" };
    return {
      name,
      count: 1,
      paths,
      covers,
      numa,
      problem: lack,
      label: typeName ? `${typeName} (${type})` : type,
      attributes: { address: name },
      traits: { type, uuid: name, sysfs: device.directory },
      variables: { MDEV_PCI_RESOURCE: name },
    };
  });
  return (device) =>
    build(device, device.group === undefined ? undefined : pci.group(device.group));
}
