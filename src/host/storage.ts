// How sysfs ties together the device files of one drive. A disk's partitions lie below it, but its
// volumes, its other protocols (such as sg0 beside sda) and the namespaces of a multipath NVMe
// drive lie elsewhere, and only links and names lead to them. These functions read sysfs as it is
// now, and keep nothing.

import { basename, dirname } from "../core/paths.ts";
import type { Sysfs } from "./sysfs.ts";

/** With native multipath, which most distributions turn on, NVMe namespaces are kept here. */
const NVME_SUBSYSTEMS = "/sys/devices/virtual/nvme-subsystem";
const NVME_CONTROLLER = /^nvme(\d+)$/;
/** A controller's hidden path to a namespace: "nvme0c3n1" leads from nvme3 to nvme0n1. */
const NVME_PATH = /^nvme(\d+)c\d+n(\d+)$/;
/** A namespace has a block device, "nvme0n1", and a character device, "ng0n1". */
const NVME_NAMESPACE = /^(?:nvme|ng)(\d+)n(\d+)$/;
/** One protocol of a SCSI unit, as in "0:0:0:0/block/sda" and "0:0:0:0/scsi_generic/sg0". */
const SCSI_PROTOCOL = /^(.*\/\d+:\d+:\d+:\d+)\/[^/]+\/[^/]+$/;
/** Raw flash has a second, read-only device beside it: "mtd0" and "mtd0ro". */
const FLASH = /^(mtd\d+)(?:ro)?$/;

/**
 * The directories that stand for the same storage as `directory`, itself among them. Some may not
 * exist. A partition has only its own, since its disk's other protocols reach more than it does.
 */
export function protocolsOf(directory: string): string[] {
  const unit = SCSI_PROTOCOL.exec(directory)?.[1];
  if (unit !== undefined) return [unit];
  const parent = dirname(directory);
  const name = basename(directory);
  const [, subsystem, namespace] = NVME_NAMESPACE.exec(name) ?? [];
  if (subsystem && namespace) return namespaceDirectories(parent, subsystem, namespace);
  const flash = FLASH.exec(name)?.[1];
  return flash ? [`${parent}/${flash}`, `${parent}/${flash}ro`] : [directory];
}

/** The volumes that are built directly on a disk or a partition, such as LUKS, LVM and md. */
export function volumesOn(sys: Sysfs, directory: string): string[] {
  return linkedFrom(sys, `${directory}/holders`);
}

/** The disks and partitions that a volume is built on directly. */
export function disksUnder(sys: Sysfs, directory: string): string[] {
  return linkedFrom(sys, `${directory}/slaves`);
}

/** The controllers of the multipath NVMe subsystem that `directory` is, or lies in. */
export function controllersOf(sys: Sysfs, directory: string): string[] {
  if (!directory.startsWith(`${NVME_SUBSYSTEMS}/`)) return [];
  const number = /\d+/.exec(directory)?.[0] ?? "";
  const subsystem = subsystemDirectory(number);
  return sys.list(subsystem).filter((name) => NVME_CONTROLLER.test(name))
    .flatMap((name) => sys.link(subsystem, name) ?? []);
}

/**
 * The directories of the namespaces that an NVMe controller reaches through multipath. Some may not
 * exist. There are none if `directory` is not a controller's.
 */
export function multipathNamespaces(sys: Sysfs, directory: string): string[] {
  const own = NVME_CONTROLLER.exec(basename(directory))?.[1];
  if (own === undefined) return [];
  const paths = sys.subdirectories(directory, (name) => NVME_PATH.test(name));
  if (paths.length > 0) {
    return paths.flatMap((path) => {
      const [, subsystem = "", namespace = ""] = NVME_PATH.exec(basename(path)) ?? [];
      return namespaceDirectories(subsystemDirectory(subsystem), subsystem, namespace);
    });
  }
  // A subsystem takes the number of its first controller. While no other has joined it, all of its
  // namespaces are that controller's, even if sysfs shows no path to them.
  const subsystem = subsystemDirectory(own);
  if (controllersOf(sys, subsystem).some((other) => other !== directory)) return [];
  return sys.subdirectories(subsystem, (name) => NVME_NAMESPACE.test(name));
}

function subsystemDirectory(number: string): string {
  return `${NVME_SUBSYSTEMS}/nvme-subsys${number}`;
}

function namespaceDirectories(parent: string, subsystem: string, namespace: string): string[] {
  return ["nvme", "ng"].map((protocol) => `${parent}/${protocol}${subsystem}n${namespace}`);
}

function linkedFrom(sys: Sysfs, directory: string): string[] {
  return sys.list(directory).flatMap((name) => sys.link(directory, name) ?? []);
}
