// A piece of hardware is one thing that a container can be given, with its device files. A scan of
// the host finds it, and an Allocate response or a CDI spec hands it over. It is all plain data
// that never changes. Paths are the host's, without the host root.

import type { Mount } from "../core/device.ts";
import type { HostNode } from "../core/host_node.ts";
import type { Keys } from "./keys.ts";
import type { UdevDevice } from "./udev.ts";

/** One path of a piece of hardware: a device file, a link to one or a directory of them. */
export interface DevicePath {
  /** The path as it was matched. */
  readonly path: string;
  /** The path with its links resolved. */
  readonly target: string;
  /** The device files at or under `target`. */
  readonly nodes: readonly HostNode[];
  /** The numbers of other device files that these give access to, such as a disk's partitions. */
  readonly covers?: readonly number[];
  readonly containerPath: string;
  /** Whether `{index}` in the container path is to be counted up within a container. */
  readonly indexed?: boolean;
  readonly permissions: string;
  /** What sort of device file it is, such as "tty". */
  readonly kind?: string;
  /**
   * Which of the hardware's device files it is, such as "if0-tty0", whatever number the kernel
   * gives it. If set, the kubelet is given a link, which nodeplug repoints at a replug.
   */
  readonly role?: string;
  /**
   * Whether the config names this role, so that a container must not start without it. On a path
   * from `with`, it says that the path is a second way to the device itself.
   */
  readonly required?: boolean;
  /**
   * Whether programs look for it by the host's present path, as libusb does for the files in
   * /dev/bus/usb.
   */
  readonly moves?: boolean;
  /** Whether its container may have other hardware at `path`, and so must not get this there. */
  readonly isNameTaken?: boolean;
  /** Whether the config has dropped it, so that it is only for the shares that were granted it. */
  readonly retained?: boolean;
  /**
   * Whether the config says that the hardware can do without it, so that its pods restart if it
   * goes.
   */
  readonly optional?: boolean;
  /** The granted link that has gone, if this is the device file that it led to. */
  readonly standsFor?: string;
  /** Whether it comes from the resource's `with`, and so does not tell which device this is. */
  readonly shared?: boolean;
  /**
   * What udev knows of its device files. It is read only for hardware that a pod was given with
   * `udev`.
   */
  readonly udev?: readonly UdevDevice[];
}

/** One piece of hardware, which may be shared under several device IDs. */
export interface Hardware {
  /** What its IDs, links and CDI names are made from. Unique within a resource. */
  readonly name: string;
  /** How many containers may hold it at once. */
  readonly count: number;
  /**
   * Set if its shares carry on from those of other hardware, and are not numbered from 0. That
   * happens in generic-device-plugin's format, when two groups have the same paths.
   */
  readonly continues?: { readonly name: string; readonly share: number } | undefined;
  readonly paths: readonly DevicePath[];
  /**
   * Numbers that stand for what it gives access to beyond its paths, such as a whole PCI function.
   */
  readonly covers?: readonly number[] | undefined;
  readonly mounts?: readonly Mount[];
  /** Why it is unhealthy. */
  readonly problem?: string | undefined;
  readonly numa?: number | undefined;

  // The rest describes it, each field for a different reader. `usb`, `hub`, `pci`, `sysfs`, `vfio`
  // and `mdev` fill them in. The kinds that go by paths fill in none, as their scans do not read
  // sysfs.

  /** For people, in `explain`. Its wording may change. */
  readonly label?: string;
  /** For the ledger: the evidence of which device it is, spelt as it is stored. */
  readonly keys?: Keys;
  /** For its container, in the resource's own environment variable. */
  readonly attributes?: Readonly<Record<string, string | readonly string[] | undefined>>;
  /** For DRA selectors, the library and any rule that needs a fact, such as `traits.serial`. */
  readonly traits?: Traits;
  /** Values for the variables that other software reads, by prefix, such as `PCI_RESOURCE`. */
  readonly variables?: Readonly<Record<string, string>>;
}

/** A device's values for its kind's selector keys, and as `sysfs` its directory there. */
export type Traits = Readonly<Record<string, string | undefined>>;

/** Something that a resource nearly matched, or matched and held back. */
export interface Miss {
  readonly subject: string;
  readonly reason: string;
  /** The name that it would have as hardware, if that is known and is not the subject. */
  readonly name?: string | undefined;
  /** The hardware that is held back, if it could be made out. */
  readonly hardware?: Hardware | undefined;
  /** Whether an earlier resource has it, which a config may well intend. */
  readonly isTaken?: boolean | undefined;
  /** Whether it is only a hint, or will pass in a moment, so that the log can do without it. */
  readonly minor?: boolean | undefined;
  /** Whether it could not be read, and so may be any device. */
  readonly unsure?: true;
}

/**
 * Whether a path from `with` leads to something that a resource's devices have in common, such as
 * /dev/kfd, and not to the device that it comes with.
 */
export function isCommon({ shared, required }: DevicePath): boolean {
  return shared === true && !required;
}
