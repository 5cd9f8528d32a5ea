// The `mdev` kind: a mediated device, such as a share of a GPU, which a pod reaches through VFIO.
// Whoever makes one chooses its UUID, so that outlives a reboot while its IOMMU group's number does
// not.

import { quote } from "../core/errors.ts";
import { memo } from "../core/memo.ts";
import type { Host } from "../host/host.ts";
import type { IommuGroup } from "../host/iommu.ts";
import type { MediatedDevice } from "../host/mdev.ts";
import type { Evidence } from "../model/evidence.ts";
import type { Hardware, Miss } from "../model/hardware.ts";
import { cardKeys, evidenceIn } from "../model/keys.ts";
import type { MdevKey, MdevSource } from "../model/spec.ts";
import { cardEvidence } from "./evidence.ts";
import { identify } from "./identify.ts";
import type { Kind } from "./kind.ts";
import { isSelected, type Rules, select } from "./select.ts";
import { suspectsOf } from "./suspects.ts";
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
    const misses: Miss[] = [];
    const hardware: Hardware[] = [];
    const selected = select(host.mdev, RULES, source);
    const describe = describer(host, source);
    for (const device of selected.devices) {
      const found = describe(device);
      const { name, problem: reason } = found;
      if (reason) misses.push({ subject: RULES.subject(device), reason, name });
      else hardware.push(found);
    }
    for (const miss of selected.misses) {
      const hint = miss.reason === RULES.none ? `; the host has ${typesOn(host)}` : "";
      misses.push({ ...miss, reason: miss.reason + hint });
    }
    return { hardware, misses };
  },

  find(host, source, granted) {
    // The only candidate is the device with its UUID, which may have been made anew as another
    // type.
    const before = evidenceIn({ ...granted.keys[0], address: granted.name });
    const there = host.mdev.get(granted.name);
    const candidates = there
      ? [{ device: there, evidence: evidenceOf(there), nodes: [], lasted: false }]
      : [];
    const found = identify(before, candidates);
    if (!found.device) return { problem: found.problem, suspects: suspectsOf(host, before) };
    const { device } = found;
    const choice = asGranted(source, describer(host, source)(device), granted.paths);
    const hardware = describer(host, choice)(device);
    // While a device file is missing, only a config that names no `nodes` surely still suits the
    // pod.
    const hasSameNodes = hardware.problem ? !source.nodes : choice === source;
    const selected = isSelected(RULES, source, device) && hasSameNodes;
    return { hardware, keys: [cardKeys(found.evidence)], sure: true, selected };
  },
};

function typesOn(host: Host): string {
  const types = new Set(host.mdev.devices(() => true).map(({ type }) => type));
  return [...types].map(quote).join(", ") || "none";
}

function evidenceOf({ name, type }: MediatedDevice): Evidence {
  return cardEvidence(name, type);
}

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
      keys: cardKeys(evidenceOf(device)),
      attributes: { address: name },
      traits: { type, uuid: name, sysfs: device.directory },
      variables: { MDEV_PCI_RESOURCE: name },
    };
  });
  return (device) =>
    build(device, device.group === undefined ? undefined : pci.group(device.group));
}
