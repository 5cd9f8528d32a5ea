// What the worlds of the property tests have in common: they know the physical thing behind every
// device number, which the daemon can only infer.
import { Machine } from "./machine.ts";

/**
 * A host that knows what is really plugged into it. One object in `things` stands for one plug, so
 * a thing that comes back is a new object with the same name. It has:
 *
 * - `name`, its true identity, which the host's files need not show;
 * - `look`, all that those files say of it apart from where it is. Twins have one look;
 * - `isNamed`, whether that look has a serial or the like in it;
 * - `place`, its port or slot;
 * - `parts`, which gives each of its device files the physical parts that it reaches. The first is
 *   the file's own. Two files overlap if they have a part in common.
 */
export class Things extends Machine {
  things = new Map();
  #boots = 0;
  #time = 0;

  constructor() {
    super();
    this.newBoot();
  }

  add(thing) {
    const { name } = thing;
    this.things.set(name, Object.assign(thing, { look: name, ...thing, came: ++this.#time }));
    return thing;
  }

  unplug(name) {
    const thing = this.things.get(name);
    if (!thing) return;
    thing.undo();
    thing.went = ++this.#time;
    this.things.delete(name);
  }

  /** Gives the kernel another boot ID, and empties /run. */
  newBoot() {
    this.host.write("/proc/sys/kernel/random/boot_id", `boot-${++this.#boots}\n`);
    this.host.unplug("/run/cdi");
    this.host.plug("/run/cdi", { type: "dir" });
  }

  all() {
    return [...this.things.values()];
  }

  /** The first of `places` that nothing is in, counting round from the one at `from`. */
  freePlace(places, from) {
    return places.map((_, i) => places[(from + i) % places.length])
      .find((place) => !this.all().some((thing) => thing.place === place));
  }

  /** The lowest number whose file does not exist, which is the one that a kernel gives out. */
  freeNumber(pathOf) {
    for (let n = 0;; n++) if (!this.host.entry(pathOf(n))) return n;
  }

  /** Each device file there is. Its `stamp` differs from that of an earlier one of its number. */
  files() {
    return this.all().flatMap((thing) =>
      Object.entries(thing.parts).map(([path, parts]) => {
        const { type, major, minor, stamp } = this.host.entry(path);
        return { path, number: `${type[0]} ${major}:${minor}`, stamp, thing, parts };
      })
    );
  }

  at(path) {
    return this.files().find((node) => node.path === path);
  }

  /** Whether some device file is that of this part. */
  has(part) {
    return this.files().some(({ parts: [own] }) => own === part);
  }
}

export const overlap = (a, b) => a.parts.some((part) => b.parts.includes(part));
