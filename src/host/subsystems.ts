import { isGlob, textMatcher } from "../core/glob.ts";
import { basename, dirname } from "../core/paths.ts";
import { Bus } from "./bus.ts";
import { DemandCache, type HostContext } from "./cache.ts";
import { above, type Devices } from "./devices.ts";
import { attributeOf, type Identity, identityOf, partitionOf, withHardware } from "./identity.ts";
import { pastSerialCore, placeOf } from "./place.ts";

/** How many members of one subsystem a slow poll reads again. On a larger host they take turns. */
const MEMBERS_PER_POLL = 8;

/** One device of a bus or a class. */
export interface Member extends Identity {
  readonly name: string;
  readonly subsystem: string;
  readonly directory: string;
  /** Its own driver, or that of the hardware behind it. */
  readonly driver: string | undefined;
  /** Its place, which siblings that differ only by number share. */
  readonly place: string;
  /** Those that were asked for. */
  readonly attributes: Readonly<Record<string, string | undefined>>;
}

/** The members of one bus or class, with some of their attributes. */
export class Subsystem extends Bus<Member> {
  readonly #name: string;
  readonly #attributes: readonly string[];
  readonly #round: string[] = [];

  constructor(context: HostContext, index: string, attributes: readonly string[]) {
    super(context, index, /^/);
    this.#name = basename(index.replace(/\/devices$/, ""));
    this.#attributes = attributes;
  }

  /** Rereads the members that a node at `directory` lies below. */
  nodeChanged(directory: string): void {
    for (const at of above(directory)) {
      const name = basename(at);
      if (this.values.has(name) || this.context.sys.link(this.index, name) === at) this.touch(name);
    }
  }

  /** Also reads some members again, since no event tells of a driver or an attribute. */
  override poll(): void {
    super.poll();
    if (this.#round.length < MEMBERS_PER_POLL) {
      for (const name of this.values.keys()) this.#round.push(name);
    }
    for (const name of this.#round.splice(0, MEMBERS_PER_POLL)) this.touch(name);
  }

  protected override readDevice(name: string, directory: string): Member {
    const { sys } = this.context, subsystem = this.#name, places = withHardware(sys, directory);
    // A class keeps its members in a directory of its own name, just below their hardware.
    if (places.length === 1 && basename(dirname(directory)) === subsystem) {
      places.push(dirname(dirname(directory)));
    }
    if (places[1]) places[1] = pastSerialCore(places[1]);
    const { wwid, serial, model } = identityOf(sys, directory);
    const partition = subsystem === "block" ? partitionOf(sys, directory) : undefined;
    const own = (id: string | undefined): string | undefined =>
      id && id.replace(/\s+/g, "_") + (partition ? `-part${partition}` : "");
    return {
      name,
      subsystem,
      directory,
      driver: places.map((at) => sys.linkName(at, "driver")).find((driver) => driver),
      place: placeOf(directory),
      wwid: own(wwid),
      serial: own(serial),
      model,
      attributes: Object.fromEntries(
        this.#attributes.map((attribute) => [attribute, attributeOf(sys, places, attribute)]),
      ),
    };
  }
}

/** The names in /sys/bus and /sys/class. */
class Listings extends DemandCache<string[]> {
  protected override readValue(directory: string): string[] {
    return this.context.sys.list(directory).sort();
  }
}

/** The buses and classes that someone has asked about. */
export class Subsystems {
  readonly #context: HostContext;
  readonly #devices: Devices;
  readonly #listings: Listings;
  readonly #subsystems = new Map<string, Subsystem>();
  #started = false;

  constructor(context: HostContext, devices: Devices) {
    this.#context = context;
    this.#devices = devices;
    this.#listings = new Listings(context);
  }

  /** Those that any of the globs names. One that is named in full need not exist yet. */
  named(globs: readonly string[], attributes: readonly string[]): Subsystem[] {
    this.#start();
    const indexes = ["/sys/bus", "/sys/class"].flatMap((parent) =>
      globs.flatMap((glob) =>
        isGlob(glob) ? this.#listings.get(parent).filter(textMatcher(glob)) : glob
      ).map((name) => parent === "/sys/bus" ? `${parent}/${name}/devices` : `${parent}/${name}`)
    );
    return [...new Set(indexes)].map((index) => {
      const key = [index, ...attributes].join("\0");
      const subsystem = this.#subsystems.get(key) ??
        new Subsystem(this.#context, index, attributes);
      this.#subsystems.set(key, subsystem);
      return subsystem;
    });
  }

  /** Lets go of those that nobody reads, and looks in the rest for what came with no event. */
  poll(): void {
    this.#listings.touchAll();
    for (const [key, subsystem] of this.#subsystems) {
      if (subsystem.unread) this.#subsystems.delete(key);
      else subsystem.poll();
    }
  }

  #start(): void {
    if (this.#started) return;
    this.#started = true;
    this.#devices.onChange((directory) => {
      this.#listings.touchAll();
      for (const subsystem of this.#subsystems.values()) subsystem.nodeChanged(directory);
    });
  }
}
