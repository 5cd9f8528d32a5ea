import { messageOf, quote } from "../core/errors.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { HostTree } from "../host/tree.ts";
import { collisionIn, nodeAt, toPart } from "./device_path.ts";
import type { Miss, Scanner } from "./kind.ts";
import type { NodeKind, UsbSource } from "../model/spec.ts";
import { numaOf } from "../host/sysfs.ts";
import { nameOf, type UsbDevice } from "../host/usb.ts";
import { matchUsb, subjectOf, type UsbMatch, watchUsb } from "./usb_matching.ts";
import { interfacesOf, type UsbNode } from "../host/usb_nodes.ts";
import { Settling } from "../host/usb_settling.ts";

/** How soon to ask again for a serial that could not be read. */
const DOUBT_MS = 1000;

/** What a device said of itself. */
interface Strings {
  readonly serial: string | undefined;
  readonly name: string;
}

/** Each physical device is one device, named by its port or its serial. */
export function usbScanner(source: UsbSource): Scanner {
  const settling = new Settling();
  let strings = new Map<string, Strings>();
  return async ({ tree, clock }) => {
    watchUsb(tree);
    const sys = tree.unwatched();
    const misses: Miss[] = [], hardware: Hardware[] = [], reserved: Hardware[] = [];
    const before = strings,
      keyOf = (device: UsbDevice): string =>
        `${device.directory} ${nodeAt(tree, device.node)?.leaves[0]?.entry.stamp}`;
    strings = new Map();
    // A device that is busy, as during a reset, has the serial that it last gave on this node.
    const matches = await matchUsb(
      sys,
      source.selectors,
      misses,
      (device) => before.get(keyOf(device)),
    );
    const identities = matches.map((match) => identityOf(match, source));
    let againInMs: number | undefined;

    for (const [i, { device, serial, unreadable }] of matches.entries()) {
      const identity = identities[i];
      const miss = (reason: string) =>
        misses.push({ subject: subjectOf(device), reason, identity });
      const twin = matches.find((other, j) =>
        j !== i && (identities[j] === identity ||
          (identity !== device.port && serial !== undefined && other.serial === serial))
      );
      try {
        if (device.hub) {
          miss("it is a hub; select the devices behind it");
          continue;
        }
        const interfaces = interfacesOf(sys, device);
        const nodes = [{ path: device.node, kind: "bus", role: "bus" }]
          .concat(interfaces.flatMap(({ nodes }) => nodes));
        const { parts, lack } = partsOf(tree, nodes, source);
        const wait = settling.remaining(device, interfaces, clock.now());
        if (wait > 0) againInMs = Math.min(wait, againInMs ?? wait);
        const found = { identity: identity ?? device.port, count: source.count, parts };
        const doubt = unreadable && (identity === undefined || needsSerial(source))
          ? `its serial cannot be read: ${unreadable}`
          : undefined;

        if (identity === undefined && !doubt) {
          miss("it has no serial to be known by; select it by port");
        } else if (twin && identity !== undefined) {
          const what = identity === device.port ? "port" : `serial ${quote(serial ?? "")}`;
          miss(`USB ${twin.device.name} has the same ${what}; select them by port`);
        } else if (doubt || lack || wait > 0) {
          if (doubt) againInMs ??= DOUBT_MS;
          miss(doubt ?? lack ?? "its drivers are still making its nodes");
          reserved.push(found);
        } else {
          const name = before.get(keyOf(device))?.name ?? await nameOf(sys, device);
          strings.set(keyOf(device), { serial, name });
          hardware.push({
            ...found,
            ...numaOf(sys, device.directory),
            label: `${name} (${device.vendor}:${device.product})`.trim(),
            attributes: { port: device.port, ...serial !== undefined && { serial } },
            variables: { USB_RESOURCE: `${device.bus}:${device.number}` },
          });
        }
      } catch (error) {
        miss(`it cannot be read: ${messageOf(error)}`);
      }
    }
    settling.finish();
    return { hardware, misses, reserved, againInMs };
  };
}

function needsSerial({ selectors }: UsbSource): boolean {
  return selectors.some(({ serial }) => serial !== undefined);
}

function identityOf(match: UsbMatch, { identity }: UsbSource): string | undefined {
  // A selector with both a serial and a port tells clones apart, and only the port can name them.
  const named = match.selectors.some(({ serial, port }) => serial !== undefined && !port);
  if ((identity ?? (named ? "serial" : "port")) === "port") return match.device.port;
  return match.serial && `serial-${match.serial}`;
}

function partsOf(
  tree: HostTree,
  nodes: readonly UsbNode[],
  { containerPaths, permissions }: UsbSource,
): { parts: DevicePath[]; lack: string | undefined } {
  let lack: string | undefined;
  const parts = nodes.flatMap(({ path, kind, role }) => {
    const origin = nodeAt(tree, path);
    if (origin === undefined) lack ??= `${path} has not appeared`;
    const containerPath = Object.hasOwn(containerPaths, kind)
      ? containerPaths[kind as NodeKind]
      : undefined;
    return origin ? { ...toPart(origin, { containerPath, permissions }), role } : [];
  });
  const named = Object.keys(containerPaths);
  if (named.length > 0 && !nodes.some(({ kind }) => named.includes(kind))) {
    lack ??= `it has no ${named.join(" or ")} node for containerPath; is its driver loaded?`;
  }
  return { parts, lack: lack ?? collisionIn(parts) };
}
