// The devices that sysfs lists under /sys/bus and /sys/class, which `sysfs` resources select from.
// A subsystem is read once someone asks about it. Sysfs gives no events, so after that a member is
// read again when a device file below it comes or goes, and otherwise in its turn at the host's
// slow poll, which is every 30 s.

import { isGlob, textMatcher } from "../core/glob.ts";
import { basename } from "../core/paths.ts";
import { Bus } from "./bus.ts";
import { DemandCache, type HostContext } from "./cache.ts";
import type { Devices } from "./devices.ts";
import { attributeHolders, type Identity, identityOf } from "./identity.ts";
import { above } from "./names.ts";
import { placeOf } from "./place.ts";
import type { SlowAttributes } from "./slow_attributes.ts";

/** How many members of one subsystem a slow poll reads again. On a larger host they take turns. */
const MEMBERS_PER_POLL = 8;

/** One device of a bus or a class. */
export interface Member extends Identity {
  readonly name: string;
  readonly subsystem: string;
  readonly directory: string;
  /** Its own driver, or that of the hardware behind it. */
  readonly driver: string | undefined;
  /** Its path in sysfs without the numbers that the kernel counts up, so like siblings share it. */
  readonly place: string;
  /** The attributes that it rests on and that can block. They are unread until someone wants it. */
  readonly slow: readonly { readonly directory: string; readonly name: string }[];
}

/** What a {@linkcode Subsystem} reads. */
interface SubsystemOptions {
  /** The directory that has a link to each member. */
  readonly index: string;
  readonly attributes: readonly string[];
  readonly slowAttributes: SlowAttributes;
}

/**
 * The members of one bus or class, with some of their attributes. Each member is one object until
 * something about it changes, and that wakes the readers whose tests it passes.
 */
class Subsystem extends Bus<Member> {
  readonly #name: string;
  readonly #attributes: readonly string[];
  readonly #slowAttributes: SlowAttributes;
  /** The members that the slow poll has yet to read in this round. */
  readonly #round: string[] = [];

  constructor(context: HostContext, { index, attributes, slowAttributes }: SubsystemOptions) {
    super(context, index, /^/);
    this.#name = basename(index.replace(/\/devices$/, ""));
    this.#attributes = attributes;
    this.#slowAttributes = slowAttributes;
  }

  /**
   * The members that pass `test`. Any of those that is unread is asked, and changes when it
   * answers.
   */
  override devices(test: (member: Member) => boolean): Member[] {
    const members = super.devices(test);
    for (const { unread, slow } of members) {
      if (unread === undefined) continue;
      for (const { directory, name } of slow) this.#slowAttributes.ask(directory, name);
    }
    return members;
  }

  /** Rereads the members that a device file at `directory` lies below. */
  nodeChanged(directory: string): void {
    for (const at of above(directory)) {
      const name = basename(at);
      if (this.values.has(name) || this.context.sys.link(this.index, name) === at) this.touch(name);
    }
  }

  /** Rereads the members that rest on a slow attribute of the device at `directory`. */
  answered(directory: string): void {
    this.reread(({ slow }) => slow.some((attribute) => attribute.directory === directory));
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
    const { sys } = this.context;
    const slow: Member["slow"][number][] = [];
    const identity = identityOf(sys, directory, {
      attributes: this.#attributes,
      ask: (directory, name) => {
        slow.push({ directory, name });
        return this.#slowAttributes.known(directory, name);
      },
    });
    const drivers = attributeHolders(sys, directory).map((at) => sys.linkName(at, "driver"));
    return {
      ...identity,
      name,
      subsystem: this.#name,
      directory,
      driver: drivers.find((driver) => driver),
      place: placeOf(directory),
      slow,
    };
  }
}

/** The names in /sys/bus and /sys/class. */
class Listings extends DemandCache<string[]> {
  protected override readValue(directory: string): string[] {
    return this.context.sys.list(directory).sort();
  }
}

/**
 * The buses and classes that someone has asked about. All who ask for one with the same attributes
 * share one {@linkcode Subsystem}, which is kept until a poll finds that nobody reads it.
 */
export class Subsystems {
  readonly #context: HostContext;
  readonly #devices: Devices;
  readonly #slowAttributes: SlowAttributes;
  readonly #listings: Listings;
  readonly #subsystems = new Map<string, Subsystem>();
  #started = false;

  constructor(context: HostContext, devices: Devices, slowAttributes: SlowAttributes) {
    this.#context = context;
    this.#devices = devices;
    this.#slowAttributes = slowAttributes;
    this.#listings = new Listings(context);
  }

  /** Those that any of the globs names. One that is named in full need not exist yet. */
  named(globs: readonly string[], attributes: readonly string[]): Subsystem[] {
    this.#start();
    const namesIn = (parent: string): string[] =>
      globs.flatMap((glob) =>
        isGlob(glob) ? this.#listings.get(parent).filter(textMatcher(glob)) : glob
      );
    const indexes = new Set([
      ...namesIn("/sys/bus").map((name) => `/sys/bus/${name}/devices`),
      ...namesIn("/sys/class").map((name) => `/sys/class/${name}`),
    ]);
    return [...indexes].map((index) => {
      const key = [index, ...attributes].join("\0");
      const subsystem = this.#subsystems.get(key) ??
        new Subsystem(this.#context, { index, attributes, slowAttributes: this.#slowAttributes });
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

  /** Following /dev takes watches, so it begins only once a `sysfs` resource needs it. */
  #start(): void {
    if (this.#started) return;
    this.#started = true;
    this.#devices.onChange((directory) => {
      this.#listings.touchAll();
      for (const subsystem of this.#subsystems.values()) subsystem.nodeChanged(directory);
    });
    this.#slowAttributes.onAnswer((directory) => {
      for (const subsystem of this.#subsystems.values()) subsystem.answered(directory);
    });
  }
}
