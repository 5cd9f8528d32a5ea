import { segments } from "../core/paths.ts";
import type { HostTree } from "./tree.ts";
import type { Miss } from "../kinds/kind.ts";
import { attribute, devicesOn } from "./sysfs.ts";

const HUB_CLASS = "09";

/** What sysfs tells of a USB device without asking the device. */
export interface UsbDevice {
  /** The kernel's name, such as "1-3.1". Its bus number can differ after a reboot. */
  readonly name: string;
  readonly directory: string;
  /** Its controller and chain of ports, such as "0000:00:04.0-usbv2-3.1". */
  readonly port: string;
  readonly vendor: string;
  readonly product: string;
  readonly bus: number;
  readonly number: number;
  readonly hub: boolean;
  /** Its node under /dev/bus/usb. */
  readonly node: string;
}

/** Every USB device, hubs included. One that cannot be read goes to `misses`. */
export function usbDevices(sys: HostTree, misses: Miss[]): UsbDevice[] {
  return devicesOn(sys, { label: "USB", names: /^(usb\d+|\d+-[\d.]+)$/, read: readDevice }, misses);
}

function readDevice(sys: HostTree, name: string, directory: string): UsbDevice {
  const hex = (file: string): string => attribute(sys, `${directory}/${file}`, /^[\da-f]{4}$/i);
  const decimal = (file: string): number => +attribute(sys, `${directory}/${file}`, /^\d{1,3}$/);
  const bus = decimal("busnum"), number = decimal("devnum");
  const pad = (value: number): string => String(value).padStart(3, "0");
  return {
    name,
    directory,
    port: portOf(sys, name, directory),
    vendor: hex("idVendor"),
    product: hex("idProduct"),
    bus,
    number,
    hub: name.startsWith("usb") || sys.read(`${directory}/bDeviceClass`)?.trim() === HUB_CLASS,
    node: `/dev/bus/usb/${pad(bus)}/${pad(number)}`,
  };
}

function portOf(sys: HostTree, name: string, directory: string): string {
  const names = segments(directory);
  const root = names.findLastIndex((step) => /^usb\d+$/.test(step));
  if (root < 0) throw new Error("it is under no root hub");
  // Names like "xhci-hcd.0.auto" are numbered in the order of probing; their parent's is fixed.
  const controller = names.slice(0, root).findLast((step) => !step.endsWith(".auto"));
  // A controller has one bus for each generation, and both number their ports from 1.
  const speed = Number(sys.read(`/${names.slice(0, root + 1).join("/")}/speed`));
  return `${controller}-usbv${speed >= 5000 ? 3 : 2}-${name.split("-")[1] ?? 0}`;
}

/** The device's serial, or undefined if it has none. Rejects if the device does not answer. */
export async function serialOf(sys: HostTree, device: UsbDevice): Promise<string | undefined> {
  return (await sys.readSlow(`${device.directory}/serial`))?.trim() || undefined;
}

/** The maker's and product's names as the device gives them, or "" if it does not. */
export async function nameOf(sys: HostTree, { directory }: UsbDevice): Promise<string> {
  try {
    const product = (await sys.readSlow(`${directory}/product`))?.trim() ?? "";
    const maker = (await sys.readSlow(`${directory}/manufacturer`))?.trim() ?? "";
    return product.startsWith(maker) ? product : `${maker} ${product}`.trim();
  } catch {
    return "";
  }
}
