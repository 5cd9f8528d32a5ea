// Gathers the evidence of which physical device something is, for any device file or directory of
// sysfs: its serial or wwid, its model, its attributes and its place. Every kind of resource
// gathers it here, so none can overlook what another would compare.

import { attempt } from "../core/errors.ts";
import type { HostNode } from "../core/host_node.ts";
import { basename, dirname } from "../core/paths.ts";
import type { Host } from "../host/host.ts";
import { identityOf, partitionOf } from "../host/identity.ts";
import { devicesIn, groupAt } from "../host/iommu.ts";
import { isVirtual, pciFunctionAbove, usbDeviceAbove } from "../host/names.ts";
import { Ranks, uncounted, withoutRanks } from "../host/place.ts";
import { NO_ANSWER } from "../host/slow_reads.ts";
import { disksUnder } from "../host/storage.ts";
import { type UsbDevice, usbModel } from "../host/usb.ts";
import { type Evidence, hasOwnName } from "../model/evidence.ts";
import { memberId } from "../model/keys.ts";

/** How much to gather. */
interface Gathering {
  /** The attributes to read, if a selector goes by any. */
  readonly attributes?: readonly string[];
  /**
   * Tells like siblings apart. Passing the same one for many directories saves listing their
   * parents again.
   */
  readonly ranks?: Ranks | undefined;
}

/** The evidence of the device at a directory of sysfs. It never waits: what is slow is `unread`. */
export function evidenceAt(host: Host, directory: string, gathering: Gathering = {}): Evidence {
  const { attributes = [], ranks = new Ranks(host.sys) } = gathering;
  const identity = identityOf(host.sys, directory, {
    attributes,
    ask: (owner, name) => host.slowAttributes.ask(owner, name),
  });
  const own: Evidence = {
    ...identity,
    ...ranks.of(directory),
    partition: identity.partition ?? "",
    attributes: attributes.length > 0 ? identity.attributes : undefined,
    bases: basesOf(host, directory),
  };

  const usbName = usbDeviceAbove(directory);
  if (usbName !== undefined) {
    const device = host.usb.answered(usbName) ?? host.usb.get(usbName);
    const whole = device ? usbEvidence(device) : { usb: {}, unread: NO_ANSWER };
    const part = hasOwnName(own) ? partAt(directory) : withoutRanks(own.place ?? "");
    return { ...own, ...whole, bus: "usb", part, unread: own.unread ?? whole.unread };
  }
  const address = pciFunctionAbove(directory);
  const bus = isVirtual(directory) ? "virtual" : "other";
  const card = address &&
    cardAt(host, directory.slice(0, directory.lastIndexOf(address)) + address);
  return { ...own, bus, address, card, part: partAt(directory) };
}

/** The evidence of the device behind a device file. It is empty if sysfs does not show one. */
export function evidenceOfNode(host: Host, { path, entry }: HostNode, ranks?: Ranks): Evidence {
  const group = groupAt(path);
  if (group !== undefined) {
    // In sysfs a VFIO group is a virtual device, which says nothing of the hardware in it.
    const [address] = devicesIn(host, group);
    if (address === undefined) return {};
    const directory = host.sys.link(`/sys/kernel/iommu_groups/${group}/devices`, address);
    return cardEvidence(address, directory && cardAt(host, directory));
  }
  const directory = host.sys.deviceOf(entry);
  if (directory === undefined) return {};
  // Programs make virtual keyboards and pads as they start, so only the name tells one from
  // another.
  const attributes = directory.startsWith("/sys/devices/virtual/input/") ? ["name"] : [];
  return evidenceAt(host, directory, { attributes, ranks });
}

/** The evidence of a whole USB device, from what the host has cached of it. */
export function usbEvidence(device: UsbDevice): Evidence {
  const { sockets, aliases, byArrival, strings } = device;
  const model = usbModel(device);
  return {
    bus: "usb",
    usb: { serial: strings?.serial, model, port: sockets[0], sockets, aliases, byArrival },
    unread: strings ? strings.unknown : NO_ANSWER,
  };
}

/** The evidence of a whole PCI function or mediated device. `card` is its IDs, or its type. */
export function cardEvidence(address: string, card: string | undefined): Evidence {
  return { bus: "other", address, card };
}

/**
 * The names of the disks, partitions and volumes that a device is built on, if it is built on any.
 */
function basesOf({ sys, slowAttributes }: Host, start: string): string[] | undefined {
  const ask = (owner: string, name: string) => slowAttributes.ask(owner, name);
  const names = new Set<string>();
  // The loop also visits what is added to the set while it runs.
  const directories = new Set([start]);
  for (const directory of directories) {
    const isVolume = directory.startsWith("/sys/devices/virtual/block/");
    const disks = isVolume ? attempt(() => disksUnder(sys, directory)) ?? [] : [];
    for (const base of partitionOf(sys, directory) ? [dirname(directory)] : disks) {
      directories.add(base);
      const { wwid, serial, partition } = identityOf(sys, base, { attributes: [], ask });
      for (const name of [wwid, serial]) if (name) names.add(memberId(name, partition) as string);
    }
  }
  return names.size > 0 ? [...names].sort() : undefined;
}

/** The vendor and device IDs of the PCI function at a directory, if it is one. */
function cardAt({ sys }: Host, directory: string): string | undefined {
  const id = (file: string): string => sys.attribute(`${directory}/${file}`, /^0x/).slice(2);
  return attempt(() => `${id("vendor")}:${id("device")}`);
}

/**
 * A device's name without the number that the kernel counts up: "sd1" for sdb1, and "nvmen2" for
 * nvme0n2. A name that is an address, such as "2:0:0:0", says where the device is and not which
 * part.
 */
function partAt(directory: string): string {
  const name = basename(directory);
  if (/[.:]/.test(name)) return "";
  // A tape drive has a device for each of its modes, such as nst0 and nst0a.
  return uncounted(name).replace(/^(n?st)\d+/, "$1");
}
