import { quote } from "../core/errors.ts";
import type { Host } from "../host/host.ts";
import { nodesOf, type UsbDevice } from "../host/usb.ts";
import type { Granted } from "../model/finding.ts";
import type { Keys } from "../model/hardware.ts";
import { GONE } from "./kind.ts";
import { hasGrantedNode, numbersOf } from "./node_choice.ts";

/** The family of a hub's keys. */
export const HUB = "hub";

/** What a resource's config says about a device. */
export interface UsbRule {
  /** Whether one of its selectors matches the device. */
  matches(device: UsbDevice): boolean;
  /** Whether it takes the device for being in its port, whichever physical device that is. */
  byPort(device: UsbDevice): boolean;
}

/** The granted device, or why there is none. Either way, what it is known by from now on. */
export type UsbVerdict =
  & { readonly keys: Keys }
  & (
    | { readonly device: UsbDevice; readonly sure: boolean }
    | { readonly device?: undefined; readonly problem: string; readonly unsure: boolean }
  );

/** The keys of a device as it is now. */
export function usbKeys({ sockets, strings, vendor, product, hub }: UsbDevice): Keys {
  const family = hub ? HUB : undefined;
  return { port: sockets[0], serial: strings?.serial, model: `${vendor}:${product}`, family };
}

/** Tells which device a grant stands for, by the rules in docs/identity.md. */
export function identifyUsb(host: Host, granted: Granted, rule: UsbRule): UsbVerdict {
  const [keys = {}] = granted.keys;
  // A pod that was not given the bus node has only a driver's node to know its device by.
  const isGranted = (device: UsbDevice): boolean =>
    granted.nodes.some(({ path, entry: { stamp } }) =>
        path === device.busPath && stamp === device.busNode?.entry.stamp
      ) && device.hub === (keys.family === HUB) ||
    (isInPort(device, keys) && device.strings?.serial === keys.serial &&
      hasGrantedNode(device.nodes, granted));
  // Factory serials such as "0001" are shared by makers that have nothing to do with each other.
  const fits = (device: UsbDevice): boolean =>
    `${device.vendor}:${device.product}` === keys.model || rule.matches(device);
  const related = host.usb
    .withStrings((d) => isGranted(d) || (shareKey(d, keys) && (isInPort(d, keys) || fits(d))))
    .filter(({ busNode }) => busNode);
  const inPort = related.filter((device) => isInPort(device, keys));
  const alike = related.filter((device) =>
    !device.strings?.unknown && device.strings?.serial === keys.serial && fits(device)
  );
  const cloned = keys.cloned ?? (keys.serial !== undefined && alike.length > 1 || undefined);

  const unread = inPort.find(({ strings }) => strings?.unknown);
  const unmoved = related.find(isGranted);
  const same = unmoved ??
    (keys.serial !== undefined && !cloned && !unread
      ? alike[0]
      : alike.find((device) => inPort.includes(device) && !device.byArrival));
  // An ID from before the ledger tells only a port, so whatever matches there is taken for it.
  const unseen = keys.model === undefined && keys.port !== undefined;
  const device = unmoved ??
    inPort.find((device) => unseen ? rule.matches(device) : rule.byPort(device)) ??
    (keys.byPort ? undefined : same);
  if (device === undefined) {
    return {
      keys: { ...keys, cloned },
      problem: absence({ ...keys, cloned }, { inPort, alike, rule }),
      unsure: related.some(({ strings }) => strings?.unknown),
    };
  }
  const sure = device === same, byPort = rule.byPort(device) || undefined;
  const now = device.strings?.unknown && sure ? keys : usbKeys(device);
  return { device, sure, keys: { ...now, byPort, cloned: sure ? cloned : undefined } };
}

/** The numbers of the nodes of every device that may be a missing one. */
export function usbSuspects({ usb }: Host, keys: Keys): number[] {
  const mayBe = (device: UsbDevice): boolean =>
    !device.strings?.unknown || isInPort(device, keys) || !!keys.model?.startsWith(device.vendor);
  return usb.withStrings((device) => shareKey(device, keys)).filter(mayBe)
    .flatMap((device) => numbersOf(nodesOf(device)));
}

function shareKey(device: UsbDevice, keys: Keys): boolean {
  const { hub, strings } = device;
  const maySerial = !strings || strings.unknown !== undefined || strings.serial === keys.serial;
  return hub === (keys.family === HUB) &&
    (isInPort(device, keys) || (keys.serial !== undefined && maySerial));
}

function isInPort({ sockets, aliases }: UsbDevice, { port = "", model }: Keys): boolean {
  return (model === undefined ? aliases : sockets).includes(port);
}

function absence(
  { serial, byPort, cloned }: Keys,
  { inPort: [other], alike, rule }: { inPort: UsbDevice[]; alike: UsbDevice[]; rule: UsbRule },
): string {
  if (other?.strings?.unknown) {
    return `the serial of the device in its port cannot be read: ${other.strings.unknown}`;
  }
  if (other && !byPort && rule.matches(other)) {
    const { model, serial: now } = usbKeys(other);
    const what = alike.includes(other)
      ? "its port is numbered in order of arrival, and it has no serial of its own"
      : `another device (${model}, ${now ? `serial ${quote(now)}` : "no serial"}) is in its port`;
    return `${what}. Plug the granted one in, delete the pod, or set identity: port to take ` +
      "whatever is in that port";
  }
  if (cloned && alike.length > 0) {
    return `two devices have shown the serial ${
      quote(serial ?? "")
    }, so it is known by its port, ` +
      "which is empty. Plug it in there, or delete the pod";
  }
  return GONE;
}
