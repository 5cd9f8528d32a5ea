// Serial adapters behind hubs, as a test rack has them.
import type { Entry } from "./host.ts";
import { type Machine, offering, times } from "./machine.ts";
import { card, cardAt, device } from "./sysfs.ts";

const HUB_PORTS = 7;
/** With their sticks and the root hub that is 65 devices, of the 127 that a bus can number. */
const BUS_HUBS = 8;

const ROOT_HUB = { vendor: "1d6b", product: "0002", class: "09", driver: "hub" };
const HUB = { vendor: "05e3", product: "0610", class: "09", driver: "hub" };
const FTDI = { vendor: "0403", product: "6001", class: "ff", driver: "ftdi_sio" };
const BENCH_STICKS = 4;

type Model = typeof HUB;

/** Where a device is. A root hub's `ports` are "0". */
interface Place {
  readonly directory: string;
  readonly bus: number;
  readonly ports: string;
  readonly number: number;
}

function rootPlace(index: number): Place {
  const bus = index + 1;
  return { directory: `${cardAt(index)}/usb${bus}`, bus, ports: "0", number: 1 };
}

function below({ directory, bus, ports: above }: Place, port: number, number: number): Place {
  const ports = above === "0" ? `${port}` : `${above}.${port}`;
  return { directory: `${directory}/${bus}-${ports}`, bus, ports, number };
}

function hubPlace(index: number): Place {
  const port = index % BUS_HUBS;
  return below(rootPlace(Math.floor(index / BUS_HUBS)), port + 1, 2 + port * (HUB_PORTS + 1));
}

/** The directory of a device's one interface. */
function interfaceOf({ directory, bus, ports }: Place): string {
  return `${directory}/${bus}-${ports}:1.0`;
}

function usbDevice(place: Place, model: Model, serial?: string): Entry[] {
  const { bus, number } = place, hub = model.driver === "hub";
  const [BUSNUM = "", DEVNUM = ""] = [bus, number].map((n) => String(n).padStart(3, "0"));
  return [
    ...device(place.directory, {
      subsystem: "bus/usb",
      driver: "usb",
      node: [`bus/usb/${BUSNUM}/${DEVNUM}`, 189, (bus - 1) * 128 + number - 1],
      files: {
        authorized: 1,
        bConfigurationValue: 1,
        bDeviceClass: hub ? model.class : "00",
        bcdDevice: "0600",
        busnum: bus,
        devnum: number,
        devpath: place.ports,
        idVendor: model.vendor,
        idProduct: model.product,
        manufacturer: "Bench",
        product: hub ? "Hub" : "Serial adapter",
        speed: hub ? 480 : 12,
        ...serial && { serial },
      },
      uevent: { DEVTYPE: "usb_device", BUSNUM, DEVNUM },
    }),
    ...device(interfaceOf(place), {
      subsystem: "bus/usb",
      driver: model.driver,
      files: {
        authorized: 1,
        bInterfaceClass: model.class,
        bInterfaceNumber: "00",
        bInterfaceProtocol: hub ? "00" : "ff",
        bInterfaceSubClass: hub ? "00" : "ff",
      },
      uevent: { DEVTYPE: "usb_interface" },
    }),
  ];
}

/** The controllers and hubs that give `ports` ports. */
export function hubs(ports: number): Entry[] {
  const count = Math.ceil(ports / HUB_PORTS);
  return [
    ...times(Math.ceil(count / BUS_HUBS), (i) => [
      ...card(i, "1b36:000d:0c0330", "xhci_hcd"),
      ...usbDevice(rootPlace(i), ROOT_HUB),
    ]),
    ...times(count, (i) => usbDevice(hubPlace(i), HUB)),
  ].flat();
}

/** Serials have one length, so that files that hold them compare by size. */
export function serial(index: number): string {
  return `FT${String(index).padStart(6, "0")}`;
}

/** An adapter in one of the ports of {@linkcode hubs}. Its bus file comes before its tty. */
export function stick(
  index: number,
  identity: { serial: string } & Partial<Model> = { serial: serial(index) },
): Entry[] {
  const hub = hubPlace(Math.floor(index / HUB_PORTS)), port = index % HUB_PORTS + 1;
  const place = below(hub, port, hub.number + port), model = { ...FTDI, ...identity };
  const tty = `ttyUSB${index}`, line = `${interfaceOf(place)}/${tty}`;
  return [
    ...usbDevice(place, model, identity.serial),
    ...device(line, {
      subsystem: "bus/usb-serial",
      driver: model.driver,
      files: { port_number: 0 },
    }),
    ...device(`${line}/tty/${tty}`, {
      subsystem: "class/tty",
      node: [tty, 188, index],
      links: { device: line },
    }),
  ];
}

/** Sticks in one resource, or in a resource each. */
export function sticks(count: number, { bySerial = false } = {}): Machine {
  const usb = { vendor: FTDI.vendor, product: FTDI.product };
  const own = (i: number) => ({ usb: { ...usb, serial: serial(i) } });
  return {
    fixed: hubs(count),
    devices: times(count, stick),
    resources: offering(count, bySerial ? own : { usb }),
  };
}

/** Hubs that are each one device. A hot-plug is of a stick that the last one cannot do without. */
export function benches(count: number): Machine {
  const nodes = times(BENCH_STICKS, (i) => `p${i + 1}-if0-tty0`);
  return {
    fixed: hubs(count * HUB_PORTS),
    devices: times(count, (hub) => times(BENCH_STICKS, (i) => stick(hub * HUB_PORTS + i))).flat(),
    resources: offering(count, { hub: { vendor: HUB.vendor }, nodes }),
  };
}
