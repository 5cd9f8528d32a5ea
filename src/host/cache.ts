// The base of all that is kept of sysfs. Sysfs gives no events, so whoever suspects a change, after
// an event under /dev or at a poll, "touches" a value. Touched values are read again together at
// the host's next refresh, and readers wake only for those that turn out to differ. A reader is one
// computation over the host, such as a resource's scan, and waking it has it run again.

import { attempt } from "../core/errors.ts";
import { equal } from "../core/values.ts";
import { type Interest, type Scope, Source } from "./readers.ts";
import type { Sysfs } from "./sysfs.ts";
import type { Timers } from "../core/timers.ts";

/** What the caches of one host share. */
export interface HostContext {
  readonly sys: Sysfs;
  readonly scope: Scope;
  readonly timers: Timers;
  /** Has `reread` called at the host's next refresh, and asks for one. */
  readonly defer: (reread: () => void) => void;
  /** Starts following the device files under /dev, since /sys gives no events. */
  readonly onNodeChange: (listener: (path: string) => void) => void;
}

/**
 * Values from sysfs by name.
 *
 * Each is one object until it is read again and found to differ, so later steps can compare by
 * identity. Between a touch and the next refresh, a question still gets the old value.
 */
export abstract class Cache<T> extends Source<T> {
  protected readonly context: HostContext;
  protected readonly values = new Map<string, T>();
  readonly #stale = new Set<string>();

  constructor(context: HostContext) {
    super(context.scope);
    this.context = context;
  }

  /** Has one value read again at the host's next refresh. */
  touch(name: string): void {
    this.#stale.add(name);
    this.context.defer(this.#refresh);
  }

  /**
   * Reads one value from sysfs. Undefined drops it. It must not throw, or the refresh would stop.
   */
  protected abstract read(name: string): T | undefined;

  protected set(name: string, value: T | undefined): void {
    const before = this.values.get(name);
    if (equal(before, value)) return;
    if (value === undefined) this.values.delete(name);
    else this.values.set(name, value);
    this.changed(name, before, value);
  }

  /** Wakes the readers that saw the old value, and those that would see the new one. */
  protected changed(name: string, before: T | undefined, after: T | undefined): void {
    for (const reader of [...this.readersOf(name, before), ...this.readersOf(name, after)]) {
      reader.wake();
    }
  }

  protected override reread(interest: Interest<T>): void {
    if (typeof interest === "string") return this.touch(interest);
    for (const [name, value] of this.values) if (interest(value)) this.touch(name);
  }

  readonly #refresh = (): void => {
    for (const name of this.#stale) {
      this.#stale.delete(name);
      this.set(name, this.read(name));
    }
  };
}

/**
 * A cache that holds a value only while some reader asks for it.
 *
 * {@linkcode get} reads a value that is not held, and throws if that fails. A value that no reader
 * wants is dropped when it is next touched, so the owner calls {@linkcode prune} now and then.
 */
export abstract class DemandCache<T> extends Cache<T> {
  get(name: string): T {
    this.note(name);
    if (!this.values.has(name)) {
      const value = this.readValue(name);
      this.values.set(name, value);
      this.stored(name, undefined, value);
    }
    return this.values.get(name) as T;
  }

  /** Lets go of the values that nobody reads any more. */
  prune(): void {
    const wanted = this.wanted();
    for (const [name, value] of this.values) if (!wanted(name, value)) this.touch(name);
  }

  touchAll(): void {
    for (const name of this.values.keys()) this.touch(name);
  }

  protected abstract readValue(name: string): T;

  /** Is told each value that comes, changes or goes, for a subclass to index. */
  protected stored(_name: string, _before: T | undefined, _after: T | undefined): void {}

  protected override changed(name: string, before: T | undefined, after: T | undefined): void {
    this.stored(name, before, after);
    super.changed(name, before, after);
  }

  protected override read(name: string): T | undefined {
    // After a failure the readers ask again, and their scans report it.
    return this.readersOf(name).length > 0 ? attempt(() => this.readValue(name)) : undefined;
  }
}
