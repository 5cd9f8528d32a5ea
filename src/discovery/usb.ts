import { messageOf, quote } from "../core/errors.ts";
import type { Hardware, Part } from "../core/hardware.ts";
import type { HostTree } from "./host_tree.ts";
import { collisionIn, nodeAt, toPart } from "./parts.ts";
import type { Miss, Scanner } from "./scan.ts";
import { describeSelector, judge, nearMiss } from "./selectors.ts";
import type { NodeKind, UsbSelector, UsbSource } from "./spec.ts";
import { numaOf } from "./sysfs.ts";
import { nameOf, serialOf, type UsbDevice, usbDevices } from "./usb_devices.ts";
import { interfacesOf, type UsbNode } from "./usb_nodes.ts";
import { Settling } from "./usb_settling.ts";

/** A device that a selector matched. */
export interface UsbMatch {
  readonly device: UsbDevice;
  readonly serial: string | undefined;
  /** The selectors that it meets. */
  readonly selectors: readonly UsbSelector[];
  /** Why its serial is not known. If set, it may not meet those selectors after all. */
  readonly unreadable?: string;
}

/** Each physical device is one device, named by its port or its serial. */
export function usbScanner(source: UsbSource): Scanner {
  const settling = new Settling();
  return async ({ tree, clock }) => {
    watchUsb(tree);
    const sys = tree.unwatched();
    const misses: Miss[] = [], hardware: Hardware[] = [], reserved: Hardware[] = [];
    const matches = await matchUsb(sys, source.selectors, misses);
    const identities = matches.map((match) => identityOf(match, source));
    let againInMs: number | undefined;

    for (const [i, { device, serial, unreadable }] of matches.entries()) {
      const identity = identities[i];
      const miss = (reason: string) => misses.push({ subject: subjectOf(device), reason });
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
          miss(doubt ?? lack ?? "its drivers are still making its nodes");
          reserved.push(found);
        } else {
          hardware.push({
            ...found,
            ...numaOf(sys, device.directory),
            label: `${await nameOf(sys, device)} (${device.vendor}:${device.product})`.trim(),
            facts: { port: device.port, ...serial !== undefined && { serial } },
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

/** Looks wherever a USB device's nodes appear, since /sys gives no events. */
export function watchUsb(tree: HostTree): void {
  for (const directory of ["/dev", "/dev/snd", "/dev/input", "/dev/usb"]) tree.list(directory);
  for (const bus of tree.list("/dev/bus/usb")) tree.list(`/dev/bus/usb/${bus}`);
}

/** The devices that meet any selector. Those that nearly do go to `misses`. */
export async function matchUsb(
  sys: HostTree,
  selectors: readonly UsbSelector[],
  misses: Miss[],
): Promise<UsbMatch[]> {
  const matches: UsbMatch[] = [];
  const heard = new Set<UsbSelector>();
  for (const device of usbDevices(sys, misses)) {
    const { vendor, product, name, port } = device;
    const ports = [name, port, name.split("-")[1]];
    const verdictsFor = (serial: string | undefined, unknown: boolean) =>
      selectors.map((selector) =>
        judge(selector, (key, wanted) => {
          if (key === "serial") return unknown || wanted === serial;
          return key === "port" ? ports.includes(wanted) : wanted === device[key];
        })
      );
    // Reading a serial takes the device's lock, so strangers are left alone.
    if (verdictsFor(undefined, true).every(({ passed }) => passed.length === 0)) continue;
    let serial: string | undefined, unreadable: string | undefined;
    try {
      serial = await serialOf(sys, device);
    } catch (error) {
      unreadable = messageOf(error);
    }

    const verdicts = verdictsFor(serial, unreadable !== undefined);
    const met = selectors.filter((_, i) => verdicts[i]?.failed.length === 0);
    const [nearest] = verdicts.toSorted((a, b) => b.passed.length - a.passed.length);
    if (met.length > 0) {
      for (const selector of met) heard.add(selector);
      matches.push({ device, serial, selectors: met, ...unreadable && { unreadable } });
    } else if (nearest && nearest.passed.length > 0 && !device.hub) {
      const reason = nearMiss(nearest, { vendor, product, serial, port });
      misses.push({ subject: subjectOf(device), reason });
    }
  }
  for (const selector of selectors.filter((selector) => !heard.has(selector))) {
    misses.push({ subject: describeSelector(selector), reason: "no USB device matches" });
  }
  return matches;
}

function subjectOf({ name, vendor, product }: UsbDevice): string {
  return `USB ${name} (${vendor}:${product})`;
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
): { parts: Part[]; lack: string | undefined } {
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
