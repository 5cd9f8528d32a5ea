// The devices that a program lists itself, since sysfs does not show them. Scans read them as they
// read the rest of the host, and so are woken when a list changes.

import type { Device } from "../core/device.ts";
import { Askers, type Scope } from "./readers.ts";

/** The latest list of each resource that has `devices`. */
export class ListedDevices {
  readonly #lists = new Map<string, ReadonlyMap<string, Device>>();
  readonly #readers: Askers<string>;

  constructor(scope: Scope) {
    this.#readers = new Askers(scope);
  }

  /** A resource's devices by their IDs. Undefined until its source has given a list. */
  get(resource: string): ReadonlyMap<string, Device> | undefined {
    this.#readers.add(resource);
    return this.#lists.get(resource);
  }

  set(resource: string, devices: readonly Device[]): void {
    this.#lists.set(resource, new Map(devices.map((device) => [device.id, device])));
    for (const reader of this.#readers.of(resource, resource)) reader.wake();
  }
}
