// Does for a made-up host what udevd does: it makes a serial port's links, and writes a record of
// each device. The records have about as many lines and bytes as those of systemd 252.
import * as fs from "node:fs";
import { basename, dirname } from "node:path";
import type { Entry, Host } from "./host.ts";

const DATA = "/run/udev/data";

/** What udevd keeps of one device. */
interface Kept {
  readonly id: string;
  readonly links: readonly Entry[];
  readonly text: string;
}

/**
 * Returns a function that does udevd's work for some entries, once they have been plugged in. A
 * device comes before its parts, and its record after its links. Each record is written under
 * another name, and renamed.
 */
export function prepareUdev(host: Host, entries: readonly Entry[]): () => void {
  const devices = keptOf(entries), data = host.root + DATA;
  fs.mkdirSync(data, { recursive: true });
  return () => {
    for (const { id, links, text } of devices) {
      host.plug(links);
      fs.writeFileSync(`${data}/.#${id}`, text);
      fs.renameSync(`${data}/.#${id}`, `${data}/${id}`);
    }
  };
}

/** Removes the links and records of entries that have been unplugged. */
export function undoUdev(host: Host, entries: readonly Entry[]): void {
  for (const { id, links } of keptOf(entries).reverse()) {
    fs.unlinkSync(`${host.root}${DATA}/${id}`);
    host.unplug(links);
  }
}

/** Every directory of sysfs that has a `subsystem` link is a device. */
function keptOf(entries: readonly Entry[]): Kept[] {
  const attributes = new Map(
    entries.flatMap((entry) => "content" in entry ? [[entry.path, entry.content.trim()]] : []),
  );
  return entries.flatMap((entry) => {
    if (!("target" in entry) || basename(entry.path) !== "subsystem") return [];
    const directory = dirname(entry.path), name = basename(directory);
    const subsystem = basename(entry.target), numbers = attributes.get(`${directory}/dev`);
    const id = numbers === undefined
      ? `+${subsystem}:${name}`
      : `${subsystem === "block" ? "b" : "c"}${numbers}`;
    // A tty is four levels below its stick: 1-1/1-1:1.0/ttyUSB0/tty/ttyUSB0.
    const stick = subsystem === "tty" ? directory.split("/").slice(0, -4).join("/") : directory;
    const serial = attributes.get(`${stick}/serial`) ?? name;
    const place = `pci-0000:01:00.0-usb-0:${basename(stick)}:1.0`;
    const links = subsystem !== "tty" ? [] : [
      `serial/by-id/usb-Bench_Serial_adapter_${serial}-if00-port0`,
      `serial/by-path/${place}-port0`,
    ];
    const properties = [
      ...numbers === undefined ? [] : identity(serial),
      `ID_PATH=${place}`,
      `ID_PATH_TAG=${place.replace(/[:.]/g, "_")}`,
    ];
    const tags = numbers === undefined ? [] : [subsystem === "tty" ? "systemd" : "seat"];
    const lines = [
      ...links.map((link) => `S:${link}`),
      "I:41239236",
      ...properties.map((property) => `E:${property}`),
      ...tags.flatMap((tag) => [`G:${tag}`, `Q:${tag}`]),
      "V:1",
    ];
    return {
      id,
      links: links.map((link) => ({ path: `/dev/${link}`, target: `/dev/${name}` })),
      text: `${lines.join("\n")}\n`,
    };
  });
}

/** udev has most of these properties twice, once with "USB" in the name. */
function identity(serial: string): string[] {
  const twice = [
    "MODEL=Serial_adapter",
    "MODEL_ENC=Serial\\x20adapter",
    "MODEL_ID=6001",
    `SERIAL=Future_Technology_Devices_International_Serial_adapter_${serial}`,
    `SERIAL_SHORT=${serial}`,
    "VENDOR=Future_Technology_Devices_International",
    "VENDOR_ENC=Future\\x20Technology\\x20Devices\\x20International",
    "VENDOR_ID=0403",
    "REVISION=0600",
    "TYPE=generic",
  ];
  return [
    "ID_BUS=usb",
    ...["ID_", "ID_USB_"].flatMap((prefix) => twice.map((property) => prefix + property)),
    "ID_USB_INTERFACES=:ffffff:",
    "ID_USB_INTERFACE_NUM=00",
    "ID_USB_DRIVER=ftdi_sio",
  ];
}
