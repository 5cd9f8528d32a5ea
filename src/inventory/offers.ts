import type { Device } from "../core/device.ts";
import type { Hardware, Share } from "../model/hardware.ts";
import { deviceListProblem } from "../core/names.ts";
import { SURE_TO_FIT } from "../core/protocol.ts";
import { shareIds } from "./ids.ts";
import type { ResourceSnapshot } from "./snapshot.ts";

/** How long hardware that has vanished stays listed, so that its pods' status shows the loss. */
const LINGER_MS = 60 * 60_000;

const NO_NUMA: readonly number[] = [];

/** A device as the daemon lists it. */
export interface SlotDevice extends Device, Share {
  readonly healthy: boolean;
}

/** Hardware whose health is news. With no `problem`, it has become available. */
export interface Change {
  readonly hardware: Hardware;
  readonly problem: string | undefined;
  /** Whether it was healthy before. */
  readonly lost: boolean;
}

interface Unit {
  readonly hardware: Hardware;
  readonly problem: string | undefined;
  readonly devices: readonly SlotDevice[];
  readonly goneAt: number | undefined;
}

/** A resource's list of devices: its hardware's shares, and those of what has lately gone. */
export class Roster {
  #units = new Map<string, Unit>();
  #source = "";
  devices: readonly SlotDevice[] = [];

  /**
   * Takes a new survey, and returns what changed.
   *
   * @param fault Makes all of it unhealthy.
   */
  update(
    { spec, hardware: present, misses }: ResourceSnapshot,
    now: number,
    fault?: string,
  ): Change[] {
    const source = JSON.stringify([spec.format, spec.source]);
    const edited = source !== this.#source;
    const before = this.#units, units = new Map<string, Unit>(), changes: Change[] = [];
    const add = (hardware: Hardware, problem: string | undefined, goneAt?: number): void => {
      const old = before.get(hardware.identity);
      if (old === undefined || old.problem !== problem) {
        changes.push({ hardware, problem, lost: old !== undefined && old.problem === undefined });
      }
      const kept = !edited && old?.devices.length === hardware.count;
      if (kept && old.hardware === hardware && old.problem === problem) {
        return void units.set(hardware.identity, old);
      }
      const ids = kept ? old.devices.map(({ id }) => id) : shareIds(spec, hardware);
      const numa = hardware.numa === undefined ? NO_NUMA : [hardware.numa];
      const devices = ids.map((id) => ({ id, healthy: !problem, hardware, numa }));
      units.set(hardware.identity, { hardware, problem, devices, goneAt });
    };

    for (const hardware of present) add(hardware, fault ?? hardware.problem);
    const staying = units.size;
    const reasons = new Map(misses.map((miss) => [miss.identity ?? miss.subject, miss.reason]));
    // What an edit removes goes at once.
    for (const { hardware, goneAt = now } of edited ? [] : before.values()) {
      if (units.has(hardware.identity) || now - goneAt >= LINGER_MS) continue;
      add(hardware, reasons.get(hardware.identity) ?? "it is gone", goneAt);
    }
    this.#source = source;
    this.#units = units;
    this.#list();
    if (
      units.size > staying && this.devices.length > SURE_TO_FIT && deviceListProblem(this.devices)
    ) {
      this.#units = new Map([...units].slice(0, staying)); // The list would be too large with them.
      this.#list();
    }
    return changes;
  }

  /** When the next vanished hardware is due to leave the list. Infinity if there is none. */
  nextExpiry(): number {
    let first = Infinity;
    for (const { goneAt = Infinity } of this.#units.values()) first = Math.min(first, goneAt);
    return first + LINGER_MS;
  }

  /** The hardware that now has this identity, or why there is none to be had. */
  find(identity: string): { hardware: Hardware; problem: string | undefined } | undefined {
    return this.#units.get(identity);
  }

  #list(): void {
    const devices = [];
    for (const unit of this.#units.values()) {
      for (const device of unit.devices) devices.push(device);
    }
    this.devices = devices;
  }
}
