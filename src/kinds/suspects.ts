// While a pod's device is missing, nodeplug offers nothing that might be it. For example, if the
// pod's stick leaves port 3 and another is plugged in there, the new one is withheld until the
// first is back or the pod has ended. This file finds those suspects, for every kind.
//
// While a pod's volume or partition is missing, the disks, partitions and volumes that it was built
// on are withheld too, as far as they have a wwid or a serial. Its siblings stay free.

import { nodeNumber } from "../core/host_node.ts";
import { basename } from "../core/paths.ts";
import { presentNumbers } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import type { MediatedDevice } from "../host/mdev.ts";
import { PCI_ADDRESS, UUID } from "../host/names.ts";
import { isVfio, type PciFunction } from "../host/pci.ts";
import type { Member } from "../host/subsystems.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import { type Evidence, hasOwnName, mayBe, sharePort } from "../model/evidence.ts";
import { memberId } from "../model/keys.ts";
import type { Candidate } from "./identify.ts";
import { functionNumber } from "./pci_rules.ts";
import { membersOf } from "./sysfs_rules.ts";
import { usbRelatives } from "./usb_candidates.ts";

/**
 * The numbers of the device files of whatever shares a name or a place with a missing device.
 *
 * @param candidates What the kind found in its search. Another resource could reach the same
 *   hardware as a USB device or a PCI function, so those are looked for here.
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
    ...baseSuspects(host, missing),
  ];
}

/**
 * A volume that is not active, as just after a reboot, still has its data on its disks. A pod that
 * was given one of those would have the volume too. Other volumes on them do not reach it, and stay
 * free.
 */
function baseSuspects(host: Host, { bases }: Evidence): number[] {
  if (bases === undefined) return [];
  const isBase = ({ wwid, serial, partition }: Member): boolean =>
    [wwid, serial].some((name) => bases.includes(memberId(name, partition) ?? ""));
  return membersOf(host, ["block"], []).devices(isBase).flatMap(({ directory }) =>
    // A disk's other partitions lie below it, and are no more the missing one than before.
    presentNumbers(
      host.devices.get(directory).nodes.filter(({ path }) =>
        basename(path) === basename(directory)
      ),
    )
  );
}

function usbSuspects(host: Host, missing: Evidence): number[] {
  const { usb, place } = missing;
  // One disk of an enclosure is known by its own name, and says nothing about the other bays.
  if (usb === undefined || (place !== undefined && hasOwnName(missing))) return [];
  // A device that does not answer may have any serial, but hardly if another vendor made it.
  const isPlausible = (device: UsbDevice): boolean =>
    !device.strings?.unknown || sharePort(usb, device) || !!usb.model?.startsWith(device.vendor);
  return usbRelatives(host, usb).filter(isPlausible)
    .flatMap((device) => presentNumbers(nodesOf(device)));
}

function functionSuspects(host: Host, { address = "", place }: Evidence): number[] {
  if (UUID.test(address)) return groupSuspects(host, host.mdev.get(address));
  const member = PCI_ADDRESS.test(address) ? host.pci.get(address) : undefined;
  // A function's other parts, such as a controller's other disks, are not the missing one. But a
  // function that has gone to VFIO has taken all its parts along.
  if (member === undefined || (place !== undefined && !isVfio(member))) return [];
  return [
    functionNumber(address),
    ...presentNumbers(host.devices.get(member.directory).nodes),
    ...groupSuspects(host, member),
  ];
}

/** The device files through which VFIO gives a PCI function or a mediated device. */
function groupSuspects(host: Host, device: PciFunction | MediatedDevice | undefined): number[] {
  const groupNode = device?.group === undefined ? undefined : host.pci.group(device.group).node;
  return [groupNode, device?.cdev].flatMap((node) => node ? nodeNumber(node.entry) : []);
}
