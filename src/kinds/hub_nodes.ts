// Puts a hub and all that is behind it together as one piece of hardware. Each device file gets a
// role that begins with its port on the hub, such as "p2-if0-tty0", so it keeps that role through a
// replug.

import { memo } from "../core/memo.ts";
import { byNumber, MultiMap } from "../core/values.ts";
import type { DeviceNode } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import type { HubSource } from "../model/spec.ts";
import { type Choice, choose } from "./node_choice.ts";
import { deviceKeys } from "./usb_candidates.ts";
import { matchOf, usbLabel, usbTraits } from "./usb_rules.ts";

/** A hub with all that is behind it, as one resource would give it. */
interface Description {
  readonly choice: Choice;
  /** A USB 3 hub is two devices, one on each generation's bus. */
  readonly halves: readonly UsbDevice[];
  readonly behind: readonly Behind[];
  /** Why it cannot be told whether the resource selects it, or which hub it is. */
  readonly doubt: string | undefined;
}

/** A device behind a hub. */
export interface Behind {
  readonly device: UsbDevice;
  /** How its roles begin: "p2.1-" in port 1 of the hub that is in port 2. */
  readonly prefix: string;
}

/** Describes any of `hubs`. Finding what is behind them all takes two passes over the bus. */
export function hubDescriber(
  { usb }: Host,
  source: HubSource,
  hubs: readonly UsbDevice[],
): (hub: UsbDevice) => Description {
  // The hubs in the same sockets as `hubs`, which adds the other half of each USB 3 hub.
  const sockets = new Set(hubs.map(({ sockets }) => sockets[0]));
  const allHalves = usb.withStrings((other) =>
    other.hub && other.sockets.some((socket) => sockets.has(socket))
  );
  const inSocket = new MultiMap<string, UsbDevice>();
  for (const half of allHalves) {
    for (const socket of half.sockets) inSocket.add(socket, half);
  }

  const names = new Set(allHalves.map(({ name }) => name));
  const hubsAbove = ({ name }: UsbDevice): string[] =>
    namesAbove(name).filter((above) => names.has(above));
  const behind = new MultiMap<string, UsbDevice>();
  for (const device of usb.withStrings((device) => hubsAbove(device).length > 0)) {
    for (const name of hubsAbove(device)) behind.add(name, device);
  }

  return (hub) => {
    const halves = inSocket.get(hub.sockets[0] ?? "")
      .toSorted((a, b) => Number(isSuperSpeed(a)) - Number(isSuperSpeed(b)));
    const devices = halves.flatMap(({ name }) => behind.get(name));
    // The arguments are only for the memo, which describes the hub anew when any of them has
    // changed.
    const build = (..._: [UsbDevice, ...UsbDevice[]]) => describe(source, hub, { halves, devices });
    return memo(source, build)(hub, ...halves, ...devices);
  };
}

/** The names of the hubs that a device is behind: "1-3" and "1-3.1" for "1-3.1.4". */
function namesAbove(name: string): string[] {
  return Array.from(name.matchAll(/\./g), ({ index }) => name.slice(0, index));
}

function describe(
  source: HubSource,
  hub: UsbDevice,
  { halves, devices }: Record<"halves" | "devices", readonly UsbDevice[]>,
): Description {
  const prefixes = halves.map(({ name }) => `${name}.`);
  const behind = devices.map((device) => {
    const hubPart = prefixes.find((prefix) => device.name.startsWith(prefix)) ?? "";
    return { device, prefix: `p${device.name.slice(hubPart.length)}-` };
  }).sort((a, b) => byNumber(a.prefix, b.prefix));
  const all = [...halves.map((device) => ({ device, prefix: "" })), ...behind];
  const { byPort, doubt } = matchOf(source, hub);
  // A USB 3 hub has one ID whichever half is selected.
  const port = hub.aliases.find((alias) => alias.includes("-usbv2-")) ?? hub.port;
  const subject = {
    nodes: all.flatMap(({ device, prefix }) => benchNodes(device, prefix)),
    // If the config has no `nodes`, only time tells that the hub has found all its devices.
    settled: all.every(({ device }) =>
      device.settled || device.problem !== undefined || (device.hub && source.nodes !== undefined)
    ),
    problem: hub.problem,
  };
  const choice = choose(subject, source, {
    name: port,
    numa: hub.numa,
    label: usbLabel(hub),
    keys: deviceKeys(hub, { byPort }),
    attributes: { port },
    traits: { ...usbTraits(hub), port },
  });
  return { choice, halves, behind, doubt };
}

/**
 * The device files of a hub or of a device behind it, with roles that begin with `prefix`. A hub's
 * own file gets the kind "hub": it switches the ports, and gives no access to what is in them.
 */
function benchNodes(device: UsbDevice, prefix: string): DeviceNode[] {
  const hubRole = `${prefix}hub${isSuperSpeed(device) ? 3 : ""}`;
  return nodesOf(device).map((node) =>
    device.hub && node.kind === "bus"
      ? { ...node, kind: "hub", role: hubRole }
      : { ...node, role: prefix + node.role }
  );
}

function isSuperSpeed({ port }: UsbDevice): boolean {
  return port.includes("-usbv3-");
}
