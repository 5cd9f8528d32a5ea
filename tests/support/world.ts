import { busNode, detach, plugPci, plugUsb } from "./fixtures.ts";
import { Things } from "./things.ts";

/** The sticks there are, all of one model, with their serials. Two share one, and two have none. */
export const SERIALS = { a: "A", b: "B", c: "C", clone: "C", blank: undefined, blank2: undefined };
export const CARDS = ["0000:01:00.0", "0000:02:00.0"];
const PORTS = [1, 2, 3, 4, 5, 6, 7];

/** A host with USB sticks and VFIO cards, which numbers them as a kernel does. */
export class World extends Things {
  #shift = 0;

  constructor(sticks) {
    super();
    sticks.forEach((name, i) => this.plug(name, i));
    this.#plugCards(0);
  }

  /** Plugs a stick into the first free port from `from`, with the lowest free tty. */
  plug(name, from) {
    if (this.things.has(name)) return;
    const serial = SERIALS[name], place = this.freePlace(PORTS, from);
    const tty = this.freeNumber((n) => `/dev/ttyUSB${n}`);
    const addressOf = (n) => (from + this.#shift + n) % PORTS.length + 2;
    const address = addressOf(this.freeNumber((n) => busNode(addressOf(n))));
    const unplugUsb = plugUsb(this.host, place, { number: address, ttys: [tty], serial });
    const undo = () => {
      this.detach(name);
      // The tty's number may be another stick's by now.
      const { unplug } = this.host;
      this.host.unplug = (path) =>
        /^\/dev\/tty|char\/188/.test(path) || unplug.call(this.host, path);
      unplugUsb();
      delete this.host.unplug;
    };
    const parts = {
      [`/dev/ttyUSB${tty}`]: [`${name}/tty`],
      [busNode(address)]: [`${name}/bus`, `${name}/tty`],
    };
    const look = serial?.toLowerCase() ?? "blank", isNamed = serial !== undefined;
    this.add({ name, look, isNamed, place, tty, address, parts, undo });
    this.#link(look);
  }

  /** Takes the driver off a stick, as libusb does. */
  detach(name) {
    const stick = this.things.get(name);
    if (stick?.tty === undefined) return;
    const { tty } = stick;
    stick.tty = undefined;
    delete stick.parts[`/dev/ttyUSB${tty}`];
    this.#link(stick.look);
    detach(this.host, stick.place, tty);
  }

  /** Makes every node anew, with the sticks in another order and the groups renumbered by `shift`. */
  boot(shift) {
    const sticks = this.all().filter(({ name }) => name in SERIALS);
    if (shift % 2) sticks.reverse();
    for (const { name } of this.all()) this.unplug(name);
    this.#shift++;
    for (const { name, place } of sticks) this.plug(name, place - 1);
    this.#plugCards(shift >> 1);
    this.newBoot();
  }

  /** udev makes a link from the model and the serial, so twins have one, and the last to come gets it. */
  #link(look) {
    const last = this.all().findLast((stick) => stick.look === look && stick.tty !== undefined);
    if (last) this.host.link(`/dev/by-id/${look}`, `../ttyUSB${last.tty}`);
    else this.host.unplug(`/dev/by-id/${look}`);
  }

  #plugCards(shift) {
    for (const [i, name] of CARDS.entries()) {
      const group = (i + shift) % 2, path = `/dev/vfio/${group}`;
      plugPci(this.host, name, { group });
      const undo = () => this.host.unplug(path);
      this.add({
        name,
        isNamed: true,
        place: name,
        group,
        parts: { [path]: [`${name}/group`] },
        undo,
      });
    }
  }
}
