import { busNode } from "./fixtures.ts";
import { all, pciDirectory, usbPlace } from "./machine.ts";
import { Things } from "./things.ts";

/** The ports for sticks. The last two are behind the hub. */
export const PORTS = ["1", "2", "3", "4.1", "4.2"];
export const RADIOS = { duo: 2, x: 1, y: 1 };
export const GPUS = ["0000:01:00.0", "0000:02:00.0"];
export const DISKS = ["eui.A", "eui.B"];
const SLOTS = ["0000:05:00.0", "0000:06:00.0", "0000:07:00.0"];

/** A host with GPUs, disks, a hub and sticks, which knows the physical parts behind each node. */
export class Lab extends Things {
  #addresses = 0;

  constructor() {
    super();
    this.host.plug("/dev/kfd");
    this.#place("hub", {}, () => this.#hub());
    for (const [i, name] of Object.keys(RADIOS).entries()) this.plug(name, [0, 3, 4][i]);
    for (const name of [...GPUS, ...DISKS]) this.plug(name, 0);
  }

  /** Plugs a thing in, at the first free place from `from`, with the lowest free numbers. */
  plug(name, from) {
    if (this.things.has(name)) return;
    const free = (places, key) =>
      places.map((_, i) => places[(from + i) % places.length])
        .find((place) => ![...this.things.values()].some((thing) => thing[key] === place));
    if (name in RADIOS) {
      const port = free(PORTS, "port");
      this.#place(name, { port }, () => this.#stick(name, port));
    } else if (GPUS.includes(name)) {
      const [n] = this.#numbers((n) => `/dev/dri/card${n}`, 1);
      const parts = { [`/dev/dri/card${n}`]: ["card"], [`/dev/dri/renderD${128 + n}`]: ["render"] };
      this.#place(name, {}, () => ({ parts, undo: this.gpu(name, n) }));
    } else {
      const slot = free(SLOTS, "slot");
      this.#place(name, { slot }, () => this.#disk(name, slot));
    }
  }

  /** Takes the driver off a stick's first interface, as libusb does. */
  detach(name) {
    const thing = this.things.get(name);
    const [path] =
      Object.entries(thing?.parts ?? {}).find(([, parts]) => `${parts}` === `${name}/radio0`) ??
        [];
    if (!path) return;
    const { minor } = this.host.entry(path), face = `${usbPlace(thing.port)}/1-${thing.port}:1.0`;
    for (
      const gone of [path, `/sys/dev/char/188:${minor}`, `/sys/class/tty/ttyUSB${minor}`, face]
    ) {
      this.host.unplug(gone);
    }
    delete thing.parts[path];
  }

  /** Makes every node anew, in an order that `shift` picks. */
  boot(shift) {
    const things = [...this.things.values()].filter(({ name }) => name !== "hub");
    for (const { name } of things) this.unplug(name);
    this.unplug("hub");
    this.#place("hub", {}, () => this.#hub());
    for (const { name, port, slot } of shift % 2 ? things.reverse() : things) {
      this.plug(name, Math.max(PORTS.indexOf(port), SLOTS.indexOf(slot), 0));
    }
    this.newBoot();
  }

  #place(name, where, make) {
    const { parts, undo } = make();
    for (const path in parts) parts[path] = parts[path].map((part) => `${name}/${part}`);
    this.add({ name, ...where, parts, undo });
  }

  #numbers(pathOf, count) {
    return [0, 1, 2, 3, 4].filter((n) => !this.host.entry(pathOf(n))).slice(0, count);
  }

  #address() {
    for (;;) {
      const number = this.#addresses++ % 7 + 2;
      if (!this.host.entry(busNode(number))) return number;
    }
  }

  #hub() {
    const number = this.#address(), undo = this.usb("4", { hub: true, vendor: "05e3", number });
    return { parts: { [busNode(number)]: ["ports"] }, undo };
  }

  #stick(name, port) {
    const ttys = this.#numbers((n) => `/dev/ttyUSB${n}`, RADIOS[name]), number = this.#address();
    const parts = Object.fromEntries(ttys.map((n, i) => [`/dev/ttyUSB${n}`, [`radio${i}`]]));
    parts[busNode(number)] = ["bus", ...Object.values(parts).flat()];
    for (const [i, n] of ttys.entries()) {
      const directory = `${usbPlace(port)}/1-${port}:1.${i}/ttyUSB${n}/tty/ttyUSB${n}`;
      this.host.link(`/sys/class/tty/ttyUSB${n}`, directory);
    }
    this.usb(port, { number, ttys, serial: name, product: name === "duo" ? "6010" : "6001" });
    // A tty that was detached may have given its number to another stick by now.
    const undo = () => {
      for (const path of Object.keys(parts)) {
        const { major, minor } = this.host.entry(path);
        this.host.unplug(path);
        this.host.unplug(`/sys/dev/char/${major}:${minor}`);
        if (major === 188) this.host.unplug(`/sys/class/tty/ttyUSB${minor}`);
      }
      for (const path of [`/sys/bus/usb/devices/1-${port}`, usbPlace(port)]) this.host.unplug(path);
    };
    return { parts, undo };
  }

  #disk(wwid, slot) {
    const [n] = this.#numbers((n) => `/dev/nvme${n}n1`, 1), node = `nvme${n}n1`;
    const directory = `${pciDirectory(slot)}/nvme/nvme${n}/${node}`;
    const undo = all([
      this.pci(slot, { id: "144d:a808", code: "010802", driver: "nvme" }),
      this.device(directory, "block", { node, files: { wwid } }),
      this.device(`${directory}/${node}p1`, "block", { node: `${node}p1` }),
    ]);
    return { parts: { [`/dev/${node}`]: ["table", "p1"], [`/dev/${node}p1`]: ["p1"] }, undo };
  }
}
