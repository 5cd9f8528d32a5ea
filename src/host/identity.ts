// What a device in sysfs says of itself: its serial, wwid and model, and any attribute that a
// selector names. Nothing here blocks. An attribute that could is taken from slow_attributes.ts, or
// left out.

import { attempt } from "../core/errors.ts";
import { basename, dirname } from "../core/paths.ts";
import { isUsbDevice, pciFunctionAbove, scsiDeviceAbove, subfunctionAbove } from "./names.ts";
import { pastSerialCore } from "./place.ts";
import { type Answer, canBlock } from "./slow_attributes.ts";
import type { Sysfs } from "./sysfs.ts";

/** What a device says of itself that outlives its place. A partition has its disk's. */
export interface Identity {
  readonly serial: string | undefined;
  /** Its wwid, or a mapped volume's UUID. */
  readonly wwid: string | undefined;
  /** The serial on a SCSI device's page 0x80. It tells apart two drives that report one wwid. */
  readonly unitSerial: string | undefined;
  /** The subfunction that it is or belongs to, by its parent and `sfnum`: "0000:03:00.0/sf88". */
  readonly subfunction: string | undefined;
  readonly model: string | undefined;
  /** Its number, if it is a partition. */
  readonly partition: string | undefined;
  /** The values of the attributes that were asked for. One that it lacks reads "". */
  readonly attributes: Readonly<Record<string, string | undefined>>;
  /** Why its serial, or one of those attributes, is not known. Such an attribute is undefined. */
  readonly unread: string | undefined;
}

/** Gives the last answer of an attribute that can block. */
type AskSlowly = (directory: string, name: string) => Answer;

/**
 * The identity of the device at a directory of sysfs, with the values of some of its attributes.
 */
export function identityOf(
  sys: Sysfs,
  directory: string,
  { attributes, ask }: { attributes: readonly string[]; ask: AskSlowly },
): Identity {
  let unread: string | undefined;
  const read = (directories: readonly string[], name: string): string | undefined => {
    const answer = answerOf(sys, directories, name, ask);
    unread ??= answer.unread;
    return answer.unread ? undefined : answer.text ?? "";
  };
  const partition = partitionOf(sys, directory);
  // A USB device's serial is among its strings, which are read once for all its parts.
  const owners = withHardware(sys, partition ? dirname(directory) : directory)
    .filter((owner) => !isUsbDevice(owner));
  const wwid = read(owners, "wwid") || read(owners, "dm/uuid") || undefined;
  const serial = read(owners, "serial") || undefined;
  const model = read(owners, "model") || undefined;
  const holders = attributes.length > 0 ? attributeHolders(sys, directory) : [];
  const values = Object.fromEntries(attributes.map((name) => [name, read(holders, name)]));
  return {
    serial,
    wwid,
    unitSerial: wwid && unitSerialOf(sys, owners),
    subfunction: subfunctionOf(sys, directory),
    model,
    partition,
    attributes: values,
    unread,
  };
}

/**
 * The directory of a device, and that of the hardware behind it if it has a `device` link. The disk
 * sda, for example, has its wwid in the directory of its SCSI device.
 */
export function withHardware(sys: Sysfs, directory: string): string[] {
  const hardware = attempt(() => sys.link(directory, "device"));
  return hardware ? [directory, hardware] : [directory];
}

/**
 * Where a selector looks for a device's attributes and driver: in its directory, then its
 * hardware's.
 */
export function attributeHolders(sys: Sysfs, directory: string): string[] {
  const [, linked] = withHardware(sys, directory);
  // A class keeps its members in a directory of its own name, just below their hardware.
  const parent = dirname(directory);
  const isInClass = (): boolean =>
    sys.link(`/sys/class/${basename(parent)}`, basename(directory)) === directory ||
    sys.linkName(directory, "subsystem") === basename(parent);
  const hardware = linked ?? (isInClass() ? dirname(parent) : undefined);
  return hardware ? [directory, pastSerialCore(hardware)] : [directory];
}

/** The first of the directories' attributes of this name. One that can block counts as missing. */
export function attributeOf(
  sys: Sysfs,
  directories: readonly string[],
  name: string,
): string | undefined {
  return answerOf(sys, directories, name, () => ({})).text;
}

/** The number of the partition at a directory of sysfs, if it is one. */
export function partitionOf(sys: Sysfs, directory: string): string | undefined {
  // A partition lies in its disk's directory, and is named after it: sda1, or nvme0n1p1.
  const disk = dirname(directory);
  const name = basename(directory);
  if (!name.startsWith(basename(disk))) return undefined;
  const number = /^p?(\d+)$/.exec(name.slice(basename(disk).length))?.[1];
  return number && sys.exists(`${disk}/dev`) ? number : undefined;
}

function answerOf(
  sys: Sysfs,
  directories: readonly string[],
  name: string,
  ask: AskSlowly,
): Answer {
  for (const directory of directories) {
    const path = `${directory}/${name}`;
    if (!attempt(() => sys.isFile(path))) continue;
    // An error is no fault here: the wwid of a SCSI disk that has none is a file that cannot be
    // read.
    const answer = canBlock(directory, name)
      ? ask(directory, name)
      : { text: attempt(() => sys.read(path)) };
    if (answer.text ?? answer.unread) return answer;
  }
  return {};
}

/**
 * The kernel keeps a copy of the page, so this asks nothing of the drive. It has a header of 4
 * bytes.
 */
function unitSerialOf(sys: Sysfs, owners: readonly string[]): string | undefined {
  const scsiDevices = owners.filter((owner) => scsiDeviceAbove(owner) === owner);
  const page = attributeOf(sys, scsiDevices, "vpd_pg80");
  return page?.slice(4).replace(/[^!-~]/g, "") || undefined;
}

function subfunctionOf(sys: Sysfs, directory: string): string | undefined {
  const subfunction = subfunctionAbove(directory);
  const number = subfunction && attributeOf(sys, [subfunction], "sfnum");
  return number && `${pciFunctionAbove(directory)}/sf${number}`;
}
