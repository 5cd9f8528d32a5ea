import { MemoryHost } from "../../testing.ts";
import { busNode, detach, plugPci, plugUsb } from "./fixtures.ts";

/** The sticks there are, with their serials. Two share one, and one has none. */
export const SERIALS = { a: "A", b: "B", c: "C", clone: "C", blank: undefined };
export const CARDS = ["0000:01:00.0", "0000:02:00.0"];

/** A host that knows which physical thing is behind each node, and numbers them as a kernel does. */
export class World {
  host = new MemoryHost();
  /** Each stick that is plugged in. One object stands for one plug. */
  sticks = new Map();
  cards = [];
  #boots = 0;

  constructor() {
    ["a", "b", "c", "blank"].forEach((name, i) => this.plug(name, i));
    this.boot(0);
  }

  /** Plugs a stick into the first free port from `from`, with the lowest free tty. */
  plug(name, from) {
    if (this.sticks.has(name)) return;
    const free = (key, first) =>
      [0, 1, 2, 3, 4, 5].map((i) => (first + i) % 6)
        .find((n) => ![...this.sticks.values()].some((stick) => stick[key] === n));
    const stick = { name, serial: SERIALS[name], slot: free("slot", from), tty: free("tty", 0) };
    stick.address = free("address", from + this.#boots);
    const device = { number: stick.address + 2, ttys: [stick.tty], serial: stick.serial };
    stick.unplug = plugUsb(this.host, stick.slot + 1, device);
    this.sticks.set(name, stick);
    this.host.link(`/dev/by-id/${name}`, `../ttyUSB${stick.tty}`);
  }

  unplug(name) {
    const stick = this.sticks.get(name);
    if (!stick) return;
    this.detach(name);
    // The tty's number may be another stick's by now.
    const { unplug } = this.host;
    this.host.unplug = (path) => /^\/dev\/tty|char\/188/.test(path) || unplug.call(this.host, path);
    stick.unplug();
    delete this.host.unplug;
    this.sticks.delete(name);
  }

  detach(name) {
    const stick = this.sticks.get(name);
    if (stick?.tty === undefined) return;
    this.host.unplug(`/dev/by-id/${name}`);
    detach(this.host, stick.slot + 1, stick.tty);
    stick.tty = undefined;
  }

  /** Makes every node anew, with the sticks in another order and the groups renumbered by `shift`. */
  boot(shift) {
    const sticks = [...this.sticks.values()];
    if (shift % 2) sticks.reverse();
    for (const { name } of sticks) this.unplug(name);
    this.#boots++;
    for (const { name, slot } of sticks) this.plug(name, slot);
    this.host.unplug("/dev/vfio");
    this.cards = CARDS.map((name, i) => ({ name, group: (i + (shift >> 1)) % 2 }));
    for (const { name, group } of this.cards) plugPci(this.host, name, { group });
    this.host.unplug("/run/cdi");
    this.host.plug("/run/cdi", { type: "dir" });
  }

  /** The stick or card behind a node. */
  at(path) {
    return this.cards.find(({ group }) => path === `/dev/vfio/${group}`) ??
      [...this.sticks.values()].find(({ tty, address }) =>
        path === `/dev/ttyUSB${tty}` || path === busNode(address + 2)
      );
  }
}
