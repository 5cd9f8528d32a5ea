import type { Host } from "../host/host.ts";
import type { Sysfs } from "../host/sysfs.ts";
import type { UsbDevice } from "../host/usb.ts";
import type { Miss } from "../model/hardware.ts";
import type { Suggestion } from "./suggestions.ts";

const PATIENCE_MS = 500;

/** Interface classes that the host may be relying on, or that hold secrets. */
const RISKY_CLASSES: Readonly<Record<string, string>> = {
  "08": "it is a disk",
  "03": "it may be a keyboard, a mouse or a security key",
  "0b": "it is a smart card reader",
  "e0": "the host may be using it for Bluetooth or a network",
};

/** One resource for each USB device: by serial where that tells it apart, and by port otherwise. */
export async function suggestUsb({ usb, sys }: Host, misses: Miss[]): Promise<Suggestion[]> {
  const all = (): UsbDevice[] => usb.withStrings(({ hub }) => !hub);
  all();
  await usb.reads.finished(PATIENCE_MS, new AbortController().signal);
  const devices = all().filter(({ name, problem, strings }) => {
    const reason = problem ?? (strings?.unknown && `it cannot be read: ${strings.unknown}`);
    if (reason) misses.push({ subject: `USB ${name}`, reason });
    return !reason;
  });

  return devices.map((device) => {
    const { vendor, product, port, busPath, nodes, strings: { serial, label } = {} } = device;
    const unique = serial !== undefined &&
      devices.filter(({ strings }) => strings?.serial === serial).length === 1;
    const how = unique ? "" : `; by port, since its serial is ${serial ? "not unique" : "missing"}`;
    const now = nodes.map(({ path }) => path).join(", ") || busPath;
    return {
      name: label || `usb-${vendor}-${product}`,
      about: `${label || "USB device"} (${vendor}:${product}), now ${now}${how}`,
      keys: { usb: { vendor, product, ...unique ? { serial } : { port } } },
      ttys: nodes.filter(({ kind }) => kind === "tty").length,
      risk: riskOf(sys, device),
    };
  });
}

function riskOf(sys: Sysfs, { interfaces, nodes }: UsbDevice): string | undefined {
  for (const { directory } of interfaces) {
    const risk = RISKY_CLASSES[sys.read(`${directory}/bInterfaceClass`)?.toLowerCase() ?? ""];
    if (risk) return risk;
    if (sys.isDirectory(`${directory}/net`)) return "the host may be using it for a network";
  }
  return nodes.some(({ kind }) => kind === "block") ? RISKY_CLASSES["08"] : undefined;
}
