// What drivers have made of one USB device: its interfaces, and the device files below each. A
// file's role begins with the number of its interface, as in "if1-tty0", since that survives a
// replug.

import { basename } from "../core/paths.ts";
import { type DeviceNode, mayHoldNodes, nodesBelow } from "./device_nodes.ts";
import type { Sysfs } from "./sysfs.ts";

const CLASS_FILES = ["bInterfaceClass", "bInterfaceSubClass", "bInterfaceProtocol"];

/** One interface of a USB device. */
export interface UsbInterface {
  readonly directory: string;
  /** Its class, subclass and protocol, such as "ff/42/01". */
  readonly code: string;
  readonly driver: string | undefined;
}

/** What drivers have made of a USB device. */
export interface UsbFunctions {
  readonly interfaces: readonly UsbInterface[];
  /** Whether it has device files, and a driver on every interface. */
  readonly driven: boolean;
  /** Its device files, apart from the one in /dev/bus/usb. */
  readonly nodes: readonly DeviceNode[];
}

/**
 * Reads the device `name`'s interfaces and device files. Devices behind a hub are not the hub's.
 */
export function functionsOf(sys: Sysfs, name: string, directory: string): UsbFunctions {
  const children = sys.subdirectories(directory, mayHoldNodes);
  const interfaces = children.filter((child) => basename(child).startsWith(`${name}:`))
    .map((child) => interfaceAt(sys, child));
  // Some drivers, such as dvb-usb, put their device files beside the interfaces. A name such as
  // "1-2:1.0" or "1-2.3" is that of an interface, or of a device behind a hub.
  const beside = children.filter((child) => !/^\d+-[\d.:]+$/.test(basename(child)));
  const nodes = [
    ...interfaces.flatMap(({ directory }) =>
      nodesBelow(sys, [directory], { prefix: `if${/\d*$/.exec(directory)?.[0]}` })
    ),
    ...nodesBelow(sys, beside, { prefix: "dev" }),
  ];
  return { interfaces, driven: nodes.length > 0 && interfaces.every((face) => face.driver), nodes };
}

function interfaceAt(sys: Sysfs, directory: string): UsbInterface {
  const codes = CLASS_FILES.map((file) => sys.read(`${directory}/${file}`) ?? "00");
  return {
    directory,
    code: codes.join("/").toLowerCase(),
    driver: sys.linkName(directory, "driver"),
  };
}
