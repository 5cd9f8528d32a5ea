import { basename } from "../../src/core/paths.ts";
import { MemoryHost } from "../../testing.ts";
import { CONTROLLER, morph, nodeTree, usbTree } from "./fixtures.ts";

const MAJORS = { drm: 226, tty: 188, sound: 116, input: 13, video4linux: 81, block: 8, gpio: 254 };
const BUSES = new Set(["pci", "platform", "scsi", "gpio", "media", "spi", "i2c", "amba"]);

/** Builds the trees that a kernel makes for devices. Each method returns a way to undo its work. */
export class Machine {
  #minors = new Map();

  constructor(host = new MemoryHost()) {
    this.host = host;
  }

  /** A device of any subsystem. `node` is its path under /dev, and `files` are its attributes. */
  device(directory, subsystem, { driver, node, files = {}, hardware } = {}) {
    const { host } = this, isBus = BUSES.has(subsystem);
    const home = isBus ? `/sys/bus/${subsystem}` : `/sys/class/${subsystem}`;
    const index = `${home}${isBus ? "/devices" : ""}/${basename(directory)}`;
    host.link(`${directory}/subsystem`, home);
    for (const [name, text] of Object.entries(files)) {
      host.write(`${directory}/${name}`, `${text}\n`);
    }
    if (driver) host.link(`${directory}/driver`, `${home}/drivers/${driver}`);
    if (hardware) host.link(`${directory}/device`, hardware);
    host.link(index, directory);
    // As in a kernel, a name has the same numbers each time that it is used.
    if (!this.#minors.has(node)) this.#minors.set(node, this.#minors.size + 100);
    const type = subsystem === "block" ? "block" : "char", major = MAJORS[subsystem] ?? 240;
    const tree = node
      ? nodeTree(directory, `/dev/${node}`, major, this.#minors.get(node), type)
      : {};
    morph(host, {}, tree);
    return () => {
      for (const path of [...Object.keys(tree).reverse(), index, directory]) host.unplug(path);
    };
  }

  /** Nodes below a directory, as `{ subsystem: [path under /dev, …] }`. */
  nodes(directory, nodes) {
    return all(
      Object.entries(nodes).flatMap(([subsystem, names]) =>
        names.map((node) =>
          this.device(`${directory}/${subsystem}/${basename(node)}`, subsystem, { node })
        )
      ),
    );
  }

  /** A PCI function with the nodes that its driver made. */
  pci(address, { id = "1002:73bf", code = "030000", driver, numa = -1, nodes = {}, ...more }) {
    const directory = pciDirectory(address), [vendor, device] = id.split(":");
    const files = { vendor: `0x${vendor}`, device: `0x${device}`, class: `0x${code}` };
    if (more.physfn) this.host.link(`${directory}/physfn`, `../${more.physfn}`);
    return all([
      this.device(directory, "pci", { driver, files: { ...files, numa_node: numa } }),
      ...more.netdev ? [this.device(`${directory}/net/${more.netdev}`, "net")] : [],
      this.nodes(directory, nodes),
    ]);
  }

  /** A GPU whose nodes have the number `n`. */
  gpu(address, n, options = {}) {
    const nodes = { drm: [`dri/card${n}`, `dri/renderD${128 + n}`] };
    return this.pci(address, { driver: "amdgpu", nodes, ...options });
  }

  /** A USB device in the port `chain`, below the hubs that the chain names. See `usbTree`. */
  usb(chain, { hub = false, interfaces = [], ...device }) {
    const { bus = 1 } = device, directory = usbPlace(chain, device);
    const flat = `/usb${bus}/${bus}-${chain}`, nested = directory.slice(directory.indexOf("/usb"));
    const tree = JSON.parse(JSON.stringify(usbTree(chain, device)).replaceAll(flat, nested));
    if (hub) this.host.write(`${directory}/bDeviceClass`, "09\n");
    for (const [i, code] of interfaces.entries()) {
      for (const [j, file] of ["Class", "SubClass", "Protocol"].entries()) {
        this.host.write(
          `${directory}/${bus}-${chain}:1.${i}/bInterface${file}`,
          code.split("/")[j],
        );
      }
    }
    morph(this.host, {}, tree);
    return () => {
      const outside = Object.keys(tree).filter((path) => !path.startsWith("/sys/devices/"));
      for (const path of [...outside.reverse(), directory]) this.host.unplug(path);
    };
  }
}

export const pciDirectory = (address) => `/sys/devices/pci0000:00/${address}`;

/** The directory of the USB device in a port, below the hubs that the chain names. */
export function usbPlace(chain, { bus = 1, controller = CONTROLLER } = {}) {
  const ports = String(chain).split(".");
  const names = ports.map((_, i) => `${bus}-${ports.slice(0, i + 1).join(".")}`);
  return `${controller}/usb${bus}/${names.join("/")}`;
}

/** One function that undoes several things, the last first. */
export const all = (undos) => () => undos.toReversed().forEach((undo) => undo());
