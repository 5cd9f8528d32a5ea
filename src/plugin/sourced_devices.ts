import type { Clock } from "../core/clock.ts";
import type { Device } from "../core/device.ts";
import { messageOf, printable, quote } from "../core/errors.ts";
import { grantProblem, mergeGrants } from "../core/grant.ts";
import { byId, equal } from "../core/values.ts";
import { DeviceList } from "./device_list.ts";
import type { Row } from "./list_encoding.ts";
import type { Catalog } from "./service.ts";

const NO_NUMA: readonly number[] = [];

/**
 * Is told that a device has turned unhealthy or has a new reason, or with no reason that it is
 * healthy again.
 */
type HealthListener = (id: string, reason: string | undefined) => void;

/** The devices that a plugin's source last gave. */
export class SourcedDevices<D extends Device> implements Catalog<D> {
  readonly list: DeviceList;
  #devices = new Map<string, D>();
  /** The devices of the last checked list that no container runtime could deliver. */
  #undeliverable = new Set<D>();
  #rows: readonly (Row & { readonly ids: readonly string[] })[] = [];
  #failed = false;
  /**
   * Why each device of the last list was unhealthy, by its ID. The reasons are copied here because
   * a source may change its objects in place, and a change could then not be seen.
   */
  #reasons = new Map<string, string>();
  readonly #onHealth: HealthListener;

  constructor(clock: Clock, onHealth: HealthListener) {
    this.#onHealth = onHealth;
    this.list = new DeviceList(clock, (id) => this.#devices.has(id));
  }

  get listed(): boolean {
    return this.list.encoded.value !== undefined;
  }

  get(id: string): D | undefined {
    return this.#devices.get(id);
  }

  isHealthy(device: D): boolean {
    return !this.#failed && device.healthy !== false && !this.#undeliverable.has(device);
  }

  reasonFor(device: D): string | undefined {
    if (this.#failed) return "its source has failed";
    const reason = this.#undeliverable.has(device) ? whyUndeliverable(device) : device.reason;
    return reason ? printable(messageOf(reason)) : undefined;
  }

  /**
   * Notes the devices whose Allocate could only fail a pod, and says what is wrong with the first.
   */
  check(devices: readonly D[]): string | undefined {
    let first: string | undefined;
    this.#undeliverable = new Set(devices.filter((device) => {
      const problem = whyUndeliverable(device);
      if (problem) first ??= `in the device ${quote(device.id)}, ${problem}`;
      return problem;
    }));
    return first;
  }

  replace(devices: readonly D[]): void {
    // Each message makes the kubelet rewrite its checkpoint. Sorting keeps the same devices in
    // another order from causing one.
    const sorted = devices.toSorted(byId);
    this.#devices = new Map(sorted.map((device) => [device.id, device]));
    this.#failed = false;
    this.#publish();
    this.#tellHealth(sorted);
  }

  /** Turns every device unhealthy until the next list. */
  fail(): void {
    this.#failed = true;
    if (this.listed) this.#publish();
  }

  #tellHealth(devices: readonly D[]): void {
    const before = this.#reasons;
    this.#reasons = new Map(
      devices.filter((device) => !this.isHealthy(device))
        .map((device) => [device.id, this.reasonFor(device) ?? "its source gives no reason"]),
    );
    for (const [id, reason] of this.#reasons) {
      if (reason !== before.get(id)) this.#onHealth(id, reason);
    }
    for (const id of before.keys()) {
      if (this.#devices.has(id) && !this.#reasons.has(id)) this.#onHealth(id, undefined);
    }
  }

  #publish(): void {
    const before = this.#rows;
    let at = 0;
    // A row that stays the same object is not encoded again. Both lists are in order of ID.
    this.#rows = Array.from(this.#devices, ([id, device]) => {
      const { numa } = device, healthy = this.isHealthy(device);
      while ((before[at]?.ids[0] ?? id) < id) at++;
      const old = before[at];
      const nodes = numa?.length ? numa.filter((node) => node >= 0) : NO_NUMA;
      const isSame = old?.ids[0] === id && old.healthy === healthy && equal(old.numa, nodes);
      return isSame ? old : { ids: [id], healthy, numa: nodes };
    });
    this.list.replace(this.#rows);
  }
}

/**
 * Why no container could be given a device, such as that its path is relative, or else undefined.
 */
export function whyUndeliverable(device: Device): string | undefined {
  try {
    const { nodes = [], mounts = [] } = device, problem = grantProblem(device);
    // Merging throws if two of its own paths meet in the container.
    if (!problem && Math.max(nodes.length, mounts.length) > 1) mergeGrants([device]);
    return problem;
  } catch (error) {
    return messageOf(error).replace(/^Both/, "both");
  }
}
