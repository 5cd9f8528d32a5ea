import { nodeNumber } from "../core/host_node.ts";
import {
  type IommuGroup,
  isBridge,
  isVfioDriver,
  type PciFunction,
  VFIO_CONTAINER,
} from "../host/pci.ts";
import type { DevicePath, Hardware, Miss } from "../model/hardware.ts";
import type { PciSelector, VfioSource } from "../model/spec.ts";
import { nodePath } from "./device_path.ts";
import { GONE, type Kind, memo } from "./kind.ts";
import { meets, type Rules, select } from "./select.ts";

/** Drivers that do no DMA of their own, so that the kernel lets the group be used. */
const HARMLESS_DRIVERS = ["pci-stub", "pcieport"];

const RULES: Rules<PciFunction, keyof PciSelector> = {
  bus: "PCI",
  none: "no PCI function matches",
  passes: (device, key, wanted) =>
    key === "class" ? device.class.startsWith(wanted) : RULES.valueOf(device, key) === wanted,
  // A host has dozens of functions from one vendor, and most were never meant.
  isNear: ({ driver }, passed) =>
    passed.some((key) => key === "address" || key === "device" || isVfioDriver(driver)),
  valueOf: (device, key) => key === "address" ? device.name : device[key],
  subject: ({ name, vendor, device }) => `PCI ${name} (${vendor}:${device})`,
};

/** Each IOMMU group with a matching function is one device, healthy while the group is viable. */
export const vfio: Kind<VfioSource> = {
  scan({ pci }, source) {
    const misses: Miss[] = [], hardware: Hardware[] = [], reserved: Hardware[] = [];
    const describe = describer(source);
    for (const member of select(pci, { rules: RULES, selectors: source.selectors, misses })) {
      const miss = (reason: string) =>
        misses.push({ subject: RULES.subject(member), reason, name: member.name });
      // An unbound function's group is read too, so that its drivers are polled once it has a node.
      const group = member.group === undefined ? undefined : pci.group(member.group);
      const unbound = whyUnbound(member);
      if (unbound || !group) miss(unbound ?? "");
      else {
        const { first, found, unsafe, unready } = describe(group);
        if (first.name !== member.name) continue;
        if (unsafe ?? unready) miss(unsafe ?? unready ?? "");
        if (!unsafe) (unready ? reserved : hardware).push(found);
      }
    }
    return { hardware, misses, reserved };
  },

  find(host, source, { name, keys: [keys = {}] }) {
    const member = host.pci.get(keys.address ?? name);
    if (member === undefined) return { problem: GONE, suspects: [] };
    const group = member.group === undefined ? undefined : host.pci.group(member.group);
    const model = `${member.vendor}:${member.device}`;
    const problem = (keys.model ?? model) === model
      ? whyUnbound(member)
      : `another device (${model}) is at its address. Delete the pod`;
    if (problem || !group) return { problem: problem ?? GONE, suspects: numbersOfGroup(group) };
    const { found, matches, unsafe, unready } = describer(source)(group);
    return {
      hardware: unsafe ?? unready ? { ...found, problem: unsafe ?? unready } : found,
      keys: [{ address: member.name, model }],
      sure: true,
      selected: matches && !unsafe && found.name.includes(":") === name.includes(":"),
    };
  },
};

/** The paths by which a container uses a group, and the one that is missing if any is. */
export function groupPaths(
  { name, node, container }: IommuGroup,
  permissions: string,
): { paths: DevicePath[]; lack: string | undefined } {
  const missing = !node ? `/dev/vfio/${name}` : !container ? VFIO_CONTAINER : undefined;
  return {
    paths: (node ? [node, container] : []).flatMap((n) => n ? nodePath(n, { permissions }) : []),
    lack: missing && `${missing} does not exist`,
  };
}

function numbersOfGroup(group: IommuGroup | undefined): number[] {
  return group?.node ? [nodeNumber(group.node.entry)] : [];
}

function whyUnbound({ driver, group }: PciFunction): string | undefined {
  if (!isVfioDriver(driver)) return `it is bound to ${driver ?? "no driver"}, not to vfio-pci`;
  return group === undefined ? "it is in no IOMMU group; is the IOMMU enabled?" : undefined;
}

interface Description {
  /** The function that stands for the group. */
  readonly first: PciFunction;
  readonly found: Hardware;
  readonly matches: boolean;
  readonly unsafe: string | undefined;
  readonly unready: string | undefined;
}

function describer(source: VfioSource): (group: IommuGroup) => Description {
  return memo(source, (group: IommuGroup): Description => {
    const { members, unread, noIommu } = group;
    const bound = members.filter(({ driver }) => isVfioDriver(driver));
    const matched = bound.find((member) => source.selectors.some((s) => meets(RULES, s, member)));
    const first = matched ?? bound[0] as PciFunction, address = first.name;
    const model = `${first.vendor}:${first.device}`;
    const { paths, lack } = groupPaths(group, source.permissions);
    const blocking = members.filter(({ driver }) =>
      driver !== undefined && !isVfioDriver(driver) && !HARMLESS_DRIVERS.includes(driver)
    );
    const lowest = members.find((member) => !isBridge(member)) ?? first;
    return {
      first,
      matches: matched !== undefined,
      found: {
        name: source.identity === "group" ? group.name : lowest.name,
        count: 1,
        paths,
        numa: first.numa,
        problem: blocking.map(({ name, driver }) =>
          `${name} in the same group is bound to ${driver}`
        )
          .join("; ") || undefined,
        label: `${model} in IOMMU group ${group.name}`,
        keys: { address, model },
        attributes: { address, addresses: bound.map(({ name }) => name) },
        variables: { PCI_RESOURCE: address, PCIDEVICE: address },
      },
      unsafe: noIommu && !source.allowNoIommu
        ? "no IOMMU confines it, so a pod could read all memory; set allowNoIommu to accept"
        : undefined,
      // With a member unknown, the group's lowest address is unknown too.
      unready: lack ?? (unread && `${unread} in the same group cannot be read`),
    };
  });
}
