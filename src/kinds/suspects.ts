// While a pod's device is missing, nodeplug offers nothing that might be it. For example, if the pod's
// stick leaves port 3 and another is plugged in there, the new one is withheld until the first is back
// or the pod has ended. This file finds those suspects, for every kind.

import { nodeNumber } from "../core/host_node.ts";
import type { Host } from "../host/host.ts";
import type { MediatedDevice } from "../host/mdev.ts";
import { PCI_ADDRESS, UUID } from "../host/names.ts";
import { isVfio, type PciFunction } from "../host/pci.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import { type Evidence, hasOwnName, mayBe, sharePort } from "../model/evidence.ts";
import type { Candidate } from "./identify.ts";
import { numbersOf } from "./node_choice.ts";
import { functionNumber } from "./pci_rules.ts";
import { usbRelatives } from "./usb_candidates.ts";

/**
 * The numbers of the device files of whatever shares a name or a place with a missing device.
 *
 * @param candidates What the kind found in its search. Another resource could reach the same hardware
 *   as a USB device or a PCI function, so those are looked for here.
 */
export function suspectsOf(
  host: Host,
  missing: Evidence,
  candidates: readonly Candidate[] = [],
): number[] {
  const alike = candidates.filter(({ evidence }) => mayBe(missing, evidence));
  return [
    ...alike.flatMap(({ nodes }) => nodes.map(({ entry }) => nodeNumber(entry))),
    ...usbSuspects(host, missing),
    ...functionSuspects(host, missing),
  ];
}

function usbSuspects(host: Host, missing: Evidence): number[] {
  const { usb, place } = missing;
  // One disk of an enclosure is known by its own name, and says nothing about the other bays.
  if (usb === undefined || (place !== undefined && hasOwnName(missing))) return [];
  // A device that does not answer may have any serial, but hardly if another vendor made it.
  const isPlausible = (device: UsbDevice): boolean =>
    !device.strings?.unknown || sharePort(usb, device) || !!usb.model?.startsWith(device.vendor);
  return usbRelatives(host, usb).filter(isPlausible)
    .flatMap((device) => numbersOf(nodesOf(device)));
}

function functionSuspects(host: Host, { address = "", place }: Evidence): number[] {
  if (UUID.test(address)) return groupSuspects(host, host.mdev.get(address));
  const member = PCI_ADDRESS.test(address) ? host.pci.get(address) : undefined;
  // A function's other parts, such as a controller's other disks, are not the missing one. But a
  // function that has gone to VFIO has taken all its parts along.
  if (member === undefined || (place !== undefined && !isVfio(member))) return [];
  return [
    functionNumber(address),
    ...numbersOf(host.devices.get(member.directory).nodes),
    ...groupSuspects(host, member),
  ];
}

/** The device files through which VFIO gives a PCI function or a mediated device. */
function groupSuspects(host: Host, device: PciFunction | MediatedDevice | undefined): number[] {
  const groupNode = device?.group === undefined ? undefined : host.pci.group(device.group).node;
  return [groupNode, device?.cdev].flatMap((node) => node ? nodeNumber(node.entry) : []);
}
