// Names the port that a USB device is plugged into. The kernel's own name, such as "1-3.1", begins
// with a bus number that can differ after a reboot, so a port is named after its controller
// instead.

import { basename, dirname, segments } from "../core/paths.ts";
import type { Sysfs } from "./sysfs.ts";

/** Controllers that the kernel numbers in the order of probing. Their parent's name is fixed. */
const NUMBERED = /\.auto$|^ci_hdrc\.\d+$/;
/** The name of the hub that stands for one bus of a controller. */
const ROOT_HUB = /^usb\d+$/;

/** Where a USB device is plugged in. */
export interface UsbPort {
  /** Its controller and chain of ports, such as "0000:00:04.0-usbv2-3.1". IDs are made from it. */
  readonly port: string;
  /** Names of the socket that outlive a reboot: this half's, then that of its other generation. */
  readonly sockets: readonly string[];
  /** Everything that a selector may call the socket. */
  readonly aliases: readonly string[];
  /** Whether ports are handed out in order of arrival, as by usbip, and so identify nothing. */
  readonly byArrival: boolean;
}

/** The numbered controller above a device, and the parent whose name it may go by. */
export function numberedControllerOf(
  directory: string,
): { parent: string; controller: string } | undefined {
  const names = segments(directory);
  const root = names.findLastIndex((step) => ROOT_HUB.test(step));
  const fixed = names.slice(0, root).findLastIndex((step) => !NUMBERED.test(step));
  const isControllerFixed = fixed >= root - 1;
  if (isControllerFixed) return undefined;
  const parent = `/${names.slice(0, fixed + 1).join("/")}/`;
  return { parent, controller: `${parent}${names[fixed + 1]}/` };
}

/** Names the port of the device `name`, such as "1-3.1", whose directory in sysfs is given. */
export function portOf(sys: Sysfs, name: string, directory: string): UsbPort {
  const own = halfOf(sys, name, directory);
  const [, hub, number] = /^(.*)[-.](\d+)$/.exec(name) ?? [];
  const parent = basename(dirname(directory));
  // If the device has no link to its port, that is looked for in the interface of its hub.
  const socket = sys.link(directory, "port") ??
    `${dirname(directory)}/${parent === hub ? hub : `${hub}-0`}:1.0/${parent}-port${number}`;
  // A port's peer is named "usb2-port1" on a root hub, and "2-3-port1" on another.
  const peer = sys.link(socket, "peer");
  const peerName = basename(peer ?? "").replace(/^usb(\d+)-port/, "$1-").replace("-port", ".");
  const halves = peer ? [own, halfOf(sys, peerName, peer)] : [own];
  return {
    port: own.port,
    sockets: halves.map(({ socket }) => socket),
    aliases: [...new Set(halves.flatMap(({ port, socket, others }) => [port, socket, ...others]))],
    byArrival: directory.includes("/vhci_hcd"),
  };
}

/**
 * A USB 3 socket is two ports, one on the USB 2 bus and one on the USB 3 bus. These are the names
 * of one.
 */
function halfOf(
  sys: Sysfs,
  name: string,
  directory: string,
): { port: string; socket: string; others: string[] } {
  const names = segments(directory);
  const root = names.findLastIndex((step) => ROOT_HUB.test(step));
  if (root < 0) throw new Error("it is under no root hub");
  const path = (length: number): string => `/${names.slice(0, length).join("/")}`;
  // A controller has one bus for each generation, and both number their ports from 1.
  const speed = Number(sys.read(`${path(root + 1)}/speed`));
  const chain = name.split("-")[1] ?? "0";
  const portOn = (at: number): string => `${names[at]}-usbv${speed >= 5000 ? 3 : 2}-${chain}`;
  const above = names.slice(0, root);
  // Device IDs cannot change, so `port` passes over only the controllers that end in ".auto".
  // `socket` passes over all that the kernel numbers.
  const named = above.findLastIndex((step) => !step.endsWith(".auto"));
  const fixed = above.findLastIndex((step) => !NUMBERED.test(step));
  // A parent cannot stand for its controller if it has two.
  const hasBus = (child: string): boolean =>
    sys.list(`${path(fixed + 1)}/${child}`).some((step) => ROOT_HUB.test(step));
  const hasTwin = fixed < root - 1 && sys.list(path(fixed + 1))
    .some((child) => child !== names[fixed + 1] && NUMBERED.test(child) && hasBus(child));
  return {
    port: portOn(hasTwin ? root - 1 : named),
    socket: portOn(hasTwin ? root - 1 : fixed),
    others: [portOn(named), name, chain],
  };
}
