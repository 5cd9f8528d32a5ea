// What the free hardware of a `sysfs` resource is called. Pods hold IDs that are made from these
// names, so they must not change.
//
// - A device goes by its wwid, or else its serial. A partition adds "-part1" to its disk's.
// - One with neither goes by its place, such as "fe201000.serial/tty/ttyAMA". That is its path in
//   sysfs from the nearest PCI function, USB port or addressed device, without the numbers that the
//   kernel counts up. Siblings that differ only by those add "+1", "+2".
// - A subfunction goes by its `sfnum` under its PCI function: "0000:03:00.0/sf88".
// - Two devices with one serial or wwid go by their places. But if they seem to be two paths to one
//   drive, neither is offered.

import { quote } from "../core/errors.ts";
import { MultiMap } from "../core/values.ts";
import type { Host } from "../host/host.ts";
import { scsiDeviceAbove } from "../host/names.ts";
import type { Member } from "../host/subsystems.ts";
import { agree, conflict, type Evidence } from "../model/evidence.ts";
import { memberId, memberPlace } from "../model/keys.ts";

/** The name of a device that has no wwid or serial of its own, or shares them with another. */
export function placeName(evidence: Evidence): string {
  const { subfunction } = evidence;
  const place = memberPlace(evidence);
  // Subfunctions can be made in any order, so their `sfnum` stands in for their rank.
  return subfunction ? place.replace(/^.*\.sf\.(\+\d+)?/, subfunction) : place;
}

/** How a member is offered, given the others that show its wwid or serial. */
interface Naming {
  /** Set if it has to go by its place. */
  readonly byPlace: boolean;
  /** Why it cannot be offered at all. */
  readonly refusal?: string;
}

/**
 * Returns the naming of each of `members`, or undefined for one that is only a hidden path to
 * another.
 */
export function namer(
  host: Host,
  members: readonly Member[],
): (member: Member) => Naming | undefined {
  const hasNodes = ({ directory }: Member): boolean => host.devices.get(directory).nodes.length > 0;
  const alike = new MultiMap<string, Member>();
  for (const member of members) {
    const key = keyOf(member);
    if (key !== undefined && hasNodes(member)) alike.add(key, member);
  }
  return (member) => {
    // The modes of one tape drive, such as st0 and nst0, are not twins of each other.
    const twins = alike.get(keyOf(member) ?? "")
      .filter((other) => member.wwid ? driveOf(other) !== driveOf(member) : other !== member);
    if (twins.length === 0) return { byPlace: false };
    // Under multipath, each hidden path to an NVMe disk has the disk's wwid and no device file.
    if (!hasNodes(member)) return undefined;
    const path = member.wwid && twins.find((twin) => areOneDrive(host, member, twin));
    if (!path) return { byPlace: true };
    const wwid = quote(memberId(member.wwid, member.partition) ?? "");
    return {
      byPlace: true,
      refusal: `${path.name} has the same wwid, ${wwid}; select one of them`,
    };
  };
}

function keyOf({ subsystem, wwid, serial, partition }: Member): string | undefined {
  const id = memberId(wwid ?? serial, partition);
  return id && `${subsystem} ${id}`;
}

/** A SCSI device has the device files of all its protocols, such as st0 and sg0, below it. */
function driveOf({ directory }: Member): string {
  return scsiDeviceAbove(directory) ?? directory;
}

/**
 * Whether two devices with one wwid are paths to one drive. Their serials tell, if they have any.
 * Failing that two disks are taken to be, since multipath is common and two writers ruin a disk.
 */
function areOneDrive(host: Host, a: Member, b: Member): boolean {
  if (conflict(a.unitSerial, b.unitSerial)) return false;
  if (agree(a.unitSerial, b.unitSerial)) return true;
  if (conflict(a.serial, b.serial)) return false;
  return host.devices.get(driveOf(a)).nodes.some(({ kind }) => kind === "block" || kind === "nvme");
}
