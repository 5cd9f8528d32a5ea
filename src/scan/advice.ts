// Says which path to type into a program's settings. A USB device keeps the kernel's name in its
// pod, such as /dev/ttyUSB0. That name can change at each replug or reboot, so it is the wrong one
// to type.

import { printable } from "../core/errors.ts";
import type { Entry, Part } from "./entry.ts";

/** The lines of a comment on where a pod finds an entry's device. Most entries have none. */
export function whereToOpen({ name, config, hardware }: Entry): string[] {
  if (!config?.udev || !config.usb) return [];
  const [{ links = [] }] = hardware as [Part];
  if (hardware.length === 1 && links.length > 0) {
    // A link's name is made of the device's own text. Each has a line to itself, to be copied
    // whole.
    const which = links.length > 1 ? "one of these" : "this one";
    return [`If your program asks for a path, give it ${which}:`, ...links.map(printable)];
  }
  if (!hardware.every(({ nodes }) => nodes.some((path) => path.startsWith("/dev/tty")))) return [];
  // No one link will do: a pod may get any device of a pool, and a host with no udev makes no
  // links.
  return [
    `If your program asks for a path, give it /dev/${name}-0, and add this key:`,
    `containerPath: { tty: "/dev/${name}-{index}" }`,
  ];
}
