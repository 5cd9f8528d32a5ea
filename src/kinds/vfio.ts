import type { Hardware } from "../model/hardware.ts";
import type { HostTree } from "../host/tree.ts";
import { groupNodes, watchGroups } from "./iommu_group.ts";
import {
  isBridge,
  isVfioDriver,
  PCI_ADDRESS,
  type PciFunction,
  pciFunctions,
} from "../host/pci.ts";
import type { Miss, Scanner } from "./kind.ts";
import { describeSelector, judge, nearMiss } from "./select.ts";
import type { PciSelector, VfioSource } from "../model/spec.ts";
import { numaOf } from "../host/sysfs.ts";

/** Drivers that do no DMA of their own, so that the kernel lets the group be used. */
const HARMLESS_DRIVERS = ["pci-stub", "pcieport"];

/** Each IOMMU group with a matching function is one device, healthy while the group is viable. */
export function vfioScanner(source: VfioSource): Scanner {
  return ({ tree }) => {
    watchGroups(tree);
    const sys = tree.unwatched();
    const misses: Miss[] = [], hardware: Hardware[] = [], reserved: Hardware[] = [];
    const functions = pciFunctions(sys, misses);
    const matched = matchPci(functions, source.selectors, misses);
    const seen = new Set<string>();

    for (const first of matched) {
      const { group, driver, address } = first;
      const miss = (reason: string) =>
        misses.push({ subject: subjectOf(first), reason, identity: address });
      if (!isVfioDriver(driver)) {
        miss(`it is bound to ${driver ?? "no driver"}, not to vfio-pci`);
      } else if (group === undefined) {
        miss("it is in no IOMMU group; is the IOMMU enabled?");
      } else if (!seen.has(group)) {
        seen.add(group);
        const members = functions.filter((member) => member.group === group);
        const { parts, noIommu, lack } = groupNodes(tree, group, source.permissions);
        const passed = members.filter((member) => !isBridge(member));
        const identity = source.identity === "group" ? group : (passed[0] ?? first).address;
        const problem = unviable(members);
        const found: Hardware = {
          identity,
          count: 1,
          parts,
          ...numaOf(sys, first.directory),
          ...problem && { problem },
          label: `${first.vendor}:${first.device} in IOMMU group ${group}`,
          attributes: {
            address,
            addresses: members.filter((m) => isVfioDriver(m.driver)).map((m) => m.address),
          },
          variables: { PCI_RESOURCE: address, PCIDEVICE: address },
        };
        const unread = unreadMember(sys, group, members);
        if (noIommu && !source.allowNoIommu) {
          miss("no IOMMU confines it, so a pod could read all memory; set allowNoIommu to accept");
        } else if (lack || unread) {
          // With a member unknown, the group's lowest address is unknown too.
          miss(lack ?? `${unread} in the same group cannot be read`);
          reserved.push(found);
        } else hardware.push(found);
      }
    }
    return { hardware, misses, reserved };
  };
}

function matchPci(
  functions: readonly PciFunction[],
  selectors: readonly PciSelector[],
  misses: Miss[],
): PciFunction[] {
  const heard = new Set<PciSelector>();
  const matched = functions.filter((candidate) => {
    const verdicts = selectors.map((selector) => {
      const verdict = judge(
        selector,
        (key, wanted) =>
          key === "class" ? candidate.class.startsWith(wanted) : candidate[key] === wanted,
      );
      if (verdict.failed.length === 0) heard.add(selector);
      return verdict;
    });
    if (verdicts.some(({ failed }) => failed.length === 0)) return true;
    // A host has dozens of functions from one vendor, and most were never meant.
    const near = verdicts.find(({ passed }) =>
      passed.some((key) => key === "address" || key === "device") ||
      (passed.length > 0 && isVfioDriver(candidate.driver))
    );
    if (near) misses.push({ subject: subjectOf(candidate), reason: nearMiss(near, candidate) });
    return false;
  });
  for (const selector of selectors.filter((selector) => !heard.has(selector))) {
    misses.push({ subject: describeSelector(selector), reason: "no PCI function matches" });
  }
  return matched;
}

function subjectOf({ address, vendor, device }: PciFunction): string {
  return `PCI ${address} (${vendor}:${device})`;
}

function unreadMember(
  sys: HostTree,
  group: string,
  members: readonly PciFunction[],
): string | undefined {
  return sys.list(`/sys/kernel/iommu_groups/${group}/devices`)
    .find((name) => PCI_ADDRESS.test(name) && !members.some(({ address }) => address === name));
}

function unviable(members: readonly PciFunction[]): string | undefined {
  const blocking = members.filter(({ driver }) =>
    driver !== undefined && !isVfioDriver(driver) && !HARMLESS_DRIVERS.includes(driver)
  );
  return blocking.map(({ address, driver }) => `${address} in the same group is bound to ${driver}`)
    .join("; ") || undefined;
}
