import { memo } from "../core/memo.ts";
import { byNumber, MultiMap } from "../core/values.ts";
import type { DeviceNode } from "../host/device_nodes.ts";
import type { Host } from "../host/host.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import type { HubSource } from "../model/spec.ts";
import { type Choice, choose } from "./node_choice.ts";
import { deviceKeys } from "./usb_candidates.ts";
import { matchOf, usbTraits } from "./usb_rules.ts";

/** A hub with all that is behind it, as one resource would give it. */
export interface Description {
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
  const sockets = new Set(hubs.map(({ sockets }) => sockets[0]));
  const inSocket = new MultiMap<string, UsbDevice>(), behind = new MultiMap<string, UsbDevice>();
  const all = usb.withStrings((other) => other.hub && other.sockets.some((s) => sockets.has(s)));
  for (const half of all) for (const socket of half.sockets) inSocket.add(socket, half);
  const names = new Set(all.map(({ name }) => name));
  const hubsAbove = ({ name }: UsbDevice): string[] =>
    Array.from(name.matchAll(/\./g), ({ index }) => name.slice(0, index)).filter((n) =>
      names.has(n)
    );
  for (const device of usb.withStrings((device) => hubsAbove(device).length > 0)) {
    for (const name of hubsAbove(device)) behind.add(name, device);
  }
  return (hub) => {
    const halves = inSocket.get(hub.sockets[0] ?? "")
      .toSorted((a, b) => +isSuperSpeed(a) - +isSuperSpeed(b));
    const devices = halves.flatMap(({ name }) => behind.get(name));
    const build = (..._: [UsbDevice, ...UsbDevice[]]) => describe(source, hub, { halves, devices });
    return memo(source, build)(hub, ...halves, ...devices);
  };
}

function describe(
  source: HubSource,
  hub: UsbDevice,
  { halves, devices }: Record<"halves" | "devices", readonly UsbDevice[]>,
): Description {
  const prefixes = halves.map(({ name }) => `${name}.`);
  const behind = devices.map((device) => {
    const { length } = prefixes.find((at) => device.name.startsWith(at)) ?? "";
    return { device, prefix: `p${device.name.slice(length)}-` };
  }).sort((a, b) => byNumber(a.prefix, b.prefix));
  const all = [...halves.map((device) => ({ device, prefix: "" })), ...behind];
  const { byPort, doubt } = matchOf(source, hub), { vendor, product, strings } = hub;
  const port = hub.aliases.find((alias) => alias.includes("-usbv2-")) ?? hub.port;
  const subject = {
    nodes: all.flatMap(({ device, prefix }) => benchNodes(device, prefix)),
    // With no list of nodes, only time tells that the hub has found all its devices.
    settled: all.every(({ device }) =>
      device.settled || device.problem !== undefined || (device.hub && source.nodes !== undefined)
    ),
    problem: hub.problem,
  };
  const choice = choose(subject, source, {
    name: port,
    numa: hub.numa,
    label: `${strings?.label ?? ""} (${vendor}:${product})`.trim(),
    keys: deviceKeys(hub, { byPort }),
    attributes: { port },
    traits: { ...usbTraits(hub), port },
  });
  return { choice, halves, behind, doubt };
}

/** A hub's own node switches its ports, and gives no access to what is in them. */
function benchNodes(device: UsbDevice, prefix: string): DeviceNode[] {
  const own = { kind: "hub", role: `${prefix}hub${isSuperSpeed(device) ? 3 : ""}` };
  return nodesOf(device).map((node) => (
    { ...node, role: prefix + node.role, ...device.hub && node.kind === "bus" && own }
  ));
}

function isSuperSpeed({ port }: UsbDevice): boolean {
  return port.includes("-usbv3-");
}
