import { messageOf } from "../core/errors.ts";
import type { HostTree } from "../host/tree.ts";
import type { Miss } from "../kinds/kind.ts";
import type { Suggestion } from "./suggestions.ts";
import { nameOf, serialOf, usbDevices } from "../host/usb.ts";
import { interfacesOf, type UsbInterface } from "../host/usb_nodes.ts";

/** Interface classes that the host may be relying on, or that hold secrets. */
const RISKY_CLASSES: Readonly<Record<string, string>> = {
  "08": "it is a disk",
  "03": "it may be a keyboard, a mouse or a security key",
  "0b": "it is a smart card reader",
  "e0": "the host may be using it for Bluetooth or a network",
};

/** One resource for each USB device: by serial where that tells it apart, and by port otherwise. */
export async function suggestUsb(sys: HostTree, misses: Miss[]): Promise<Suggestion[]> {
  const found = [];
  for (const device of usbDevices(sys, misses).filter(({ hub }) => !hub)) {
    try {
      const serial = await serialOf(sys, device), name = await nameOf(sys, device);
      const interfaces = interfacesOf(sys, device);
      found.push({ device, serial, name, interfaces, risk: riskOf(sys, interfaces) });
    } catch (error) {
      misses.push({
        subject: `USB ${device.name}`,
        reason: `it cannot be read: ${messageOf(error)}`,
      });
    }
  }

  return found.map(
    ({ device: { vendor, product, port, node }, serial, name, interfaces, risk }, _, all) => {
      const unique = serial !== undefined &&
        all.filter((other) => other.serial === serial).length === 1;
      const nodes = interfaces.flatMap(({ nodes }) => nodes);
      const ttys = nodes.filter(({ kind }) => kind === "tty").length;
      const how = unique
        ? ""
        : `; by port, since its serial is ${serial ? "not unique" : "missing"}`;
      const now = nodes.map(({ path }) => path).join(", ") || node;
      return {
        name: name || `usb-${vendor}-${product}`,
        about: `${name || "USB device"} (${vendor}:${product}), now ${now}${how}`,
        keys: { usb: { vendor, product, ...unique ? { serial } : { port } } },
        ttys,
        risk,
      };
    },
  );
}

function riskOf(sys: HostTree, interfaces: readonly UsbInterface[]): string | undefined {
  for (const { directory, nodes } of interfaces) {
    const risk =
      RISKY_CLASSES[sys.read(`${directory}/bInterfaceClass`)?.trim().toLowerCase() ?? ""];
    if (risk) return risk;
    if (nodes.some(({ kind }) => kind === "block")) return RISKY_CLASSES["08"];
    if (sys.entry(directory, "net")) return "the host may be using it for a network";
  }
  return undefined;
}
