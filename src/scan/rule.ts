// The shape of a row in the table of hardware that `scan` knows: when the row applies, and what
// resource is then written.

import type { Keys } from "./entry.ts";

/** What a rule can ask about hardware. */
export type Fact =
  /** The vendor's and product's IDs, as "0403:6001". */
  | "id"
  /** A PCI class such as "030000", or a USB interface such as "ff/42/01". */
  | "class"
  /** The classes of all the functions that come with it in its IOMMU group. */
  | "group"
  /** Its drivers. For a device on a board, also its name. */
  | "driver"
  /** A USB device's maker and product, in lower case. */
  | "label"
  /** A device file's path below /dev. */
  | "node"
  /** A device file's kind, such as "tty" or "block". */
  | "kind"
  /** One of the {@linkcode Trait}s. */
  | "is";

/** What sysfs tells of hardware beyond its IDs. */
export type Trait =
  /** A second device file with the same major and minor number as another. */
  | "alias"
  /** A render node that AMD's compute driver has a GPU or a partition for. */
  | "computing"
  | "console"
  | "driverless"
  | "hub"
  | "network"
  | "no-iommu"
  | "partition"
  /** A /dev/ttyS* with no UART behind it. */
  | "phantom"
  | "root-hub"
  | "virtual"
  | "virtual-function";

/** Globs for some facts, with spaces between them. Each fact must match one of its globs. */
export type Condition = { readonly [fact in Fact]?: string };

interface Common {
  readonly about: string;
  /** It matches if any one does. */
  readonly when: Condition | readonly Condition[];
  /** Whether it is the last resort for hardware that no other rule knows. */
  readonly unknown?: true;
}

/** Hardware that gets a resource. */
interface Written extends Common {
  /** How the resource's name begins. */
  readonly name: string;
  /** Why the resource is commented out. Without it, the hardware is known to be safe. */
  readonly risk?: string;
  readonly listed?: undefined;
  /** The device files to give, as in a config. Those that the hardware lacks are not written. */
  readonly nodes?: readonly string[];
  /** The paths that it needs. Those that the host lacks are not written. */
  readonly with?: readonly string[];
  readonly count?: number;
  /** Set if its programs find it by udev's names, links or data. */
  readonly udev?: true;
  /**
   * "card0" makes a sound card card 0. "serial" gives the ttys a path that follows the resource's
   * name, and is for ports that are not on USB, since udev gives those no link in
   * /dev/serial/by-id.
   */
  readonly place?: "serial" | "card0";
  /** Selects device files by their paths, even if the hardware behind them could be selected. */
  readonly byPath?: true;
  /** Whether files that are selected by their paths are one device together, and not one each. */
  readonly together?: true;
  /** The selectors of a USB device that changes its IDs. All such devices are one pool. */
  readonly usb?: readonly Readonly<Record<string, string | readonly string[]>>[];
  /** Set for a USB device whose serial changes too, so that only its port tells which it is. */
  readonly byPort?: true;
  /** More keys for a VFIO resource. */
  readonly keys?: Keys;
}

/** Hardware that is only listed. */
interface Listed extends Common, Partial<Record<Exclude<keyof Written, Shared>, undefined>> {
  /** Why it has no resource. */
  readonly listed: string;
}

type Shared = keyof Common | "listed";

/** One row of what scan knows. */
export type Rule = Written | Listed;
