// The devices of one bus or class, as a directory of links such as /sys/bus/usb/devices lists them.
// The USB, PCI and mdev buses and the subsystems of the sysfs kind extend these classes, and say
// how to read one device.

import { attempt, messageOf } from "../core/errors.ts";
import { byName, difference } from "../core/values.ts";
import { Cache, type HostContext } from "./cache.ts";
import { Askers } from "./readers.ts";

/**
 * The pauses before each further look, when a device file has come or gone and sysfs does not yet
 * agree. Sysfs usually follows within milliseconds, and the later looks are for a driver that is
 * slow to bind or to let go.
 */
const LOOK_AGAIN_MS = [100, 2000, 30_000];

/** What stands in for a device's name when the list of devices cannot be read. */
const WHOLE_BUS = "bus";

/**
 * The devices of one bus or class.
 *
 * It is read whole at its first use, and after that only the devices that `touch` marks as suspect.
 * No question throws: a device that cannot be read is left out, is named by {@linkcode unreadable},
 * and is tried again each time that the bus is listed.
 */
export abstract class Bus<T extends { readonly name: string }> extends Cache<T> {
  /** Whether the first reading is under way. */
  protected loading = false;
  /** The directory that has a link to each device. */
  protected readonly index: string;
  readonly #form: RegExp;
  readonly #errors = new Map<string, string>();
  readonly #errorReaders = new Askers<string>(this.context.scope);
  /** The names in the index when it was last listed. Undefined until the first use. */
  #listed: string[] | undefined;
  #sorted: T[] | undefined;

  /** @param form The form of the name of a device's link in the directory `index`. */
  constructor(context: HostContext, index: string, form: RegExp) {
    super(context);
    this.index = index;
    this.#form = form;
  }

  get(name: string): T | undefined {
    this.load();
    this.note(name);
    return this.values.get(name);
  }

  /** The devices that pass `test`, in order of name. */
  devices(test: (device: T) => boolean): T[] {
    this.load();
    this.note(test);
    this.#sorted ??= [...this.values.values()].sort(byName);
    return this.#sorted.filter(test);
  }

  /** Why each device that is left out of the others could not be read. */
  unreadable(): ReadonlyMap<string, string> {
    this.load();
    this.#errorReaders.add(() => true);
    return this.#errors;
  }

  /** Looks for devices that came or went with no event, and tries the unreadable ones again. */
  poll(): void {
    if (this.#listed) this.context.defer(this.relist);
  }

  /** It may throw, and the device is then unreadable. */
  protected abstract readDevice(name: string, directory: string): T;

  /** Is called before the first reading. */
  protected start(): void {}

  protected load(): void {
    if (this.#listed) return;
    this.start();
    this.loading = true;
    this.relist();
    this.loading = false;
  }

  /** Lists the index, and has each device read that has come, has gone or was unreadable. */
  protected readonly relist = (): void => {
    let listed: string[];
    try {
      listed = this.context.sys.list(this.index).sort();
    } catch (error) {
      this.#listed ??= [];
      return this.#setError(WHOLE_BUS, messageOf(error));
    }
    const { removed, added } = difference(this.#listed ?? [], listed);
    this.#listed = listed;
    // A USB interface is listed as "1-2:1.0", and is news about its device.
    for (const name of [...removed, ...added, ...this.#errors.keys()]) {
      const device = this.#form.test(name) ? name : name.split(":")[0] as string;
      if (!this.loading) this.touch(device);
      else if (device === name) this.set(name, this.read(name));
    }
  };

  protected override read(name: string): T | undefined {
    const { sys } = this.context;
    try {
      const directory = this.#form.test(name) ? sys.link(this.index, name) : undefined;
      const device = directory && sys.isDirectory(directory)
        ? this.readDevice(name, directory)
        : undefined;
      this.#setError(name, undefined);
      return device;
    } catch (error) {
      this.#setError(name, messageOf(error));
      return undefined;
    }
  }

  protected override set(name: string, device: T | undefined): void {
    const before = this.values.get(name);
    super.set(name, device);
    if (this.values.get(name) === before) return;
    this.#sorted = undefined;
    // A new device may have been found through its device file. The index is then listed again,
    // since a later listing shows a device to have gone only if the last one had it.
    if (!before && !this.loading && !this.#listed?.includes(name)) this.context.defer(this.relist);
  }

  #setError(name: string, error: string | undefined): void {
    if (this.#errors.get(name) === error) return;
    if (error === undefined) this.#errors.delete(name);
    else this.#errors.set(name, error);
    for (const reader of this.#errorReaders.of(name)) reader.wake();
  }
}

/**
 * A bus that hears of a plug or an unplug at once, because a device file comes or goes under /dev
 * with it. A subclass touches the devices that a path may concern, and is asked again until they
 * agree with /dev.
 */
export abstract class WatchedBus<T extends { readonly name: string }> extends Bus<T> {
  /** Is told each path under /dev that comes or goes, once the bus is in use. */
  protected abstract nodeChanged(path: string): void;

  /** Whether the cached devices agree with what is at `path`, or the path is not this bus's. */
  protected abstract explains(path: string): boolean;

  protected override start(): void {
    this.context.onNodeChange((path) => this.#follow(path, LOOK_AGAIN_MS));
  }

  /** Sysfs can change after the device file does, and no event tells when it has. */
  #follow(path: string, [pause, ...rest]: readonly number[]): void {
    const isExplained = (): boolean | undefined => attempt(() => this.explains(path));
    attempt(() => this.nodeChanged(path));
    if (pause === undefined || isExplained()) return;
    this.context.timers.set(`${this.index} ${path}`, pause, () => {
      if (!isExplained()) this.#follow(path, rest);
    });
  }
}
