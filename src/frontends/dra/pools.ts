// Makes an allocation say which hardware the scheduler chose.
//
// An allocation is only a pool's name and a device's, and a device's name often stands for a place,
// such as a USB port. Say that a claim selects a Pixel, and another phone takes its port before the
// prepare. If that phone were published under the same two names, the prepare could not tell that
// it is another.
//
// So one pair of names is only ever given to one piece of hardware. The first that is published in
// a place is in the resource's main pool, and a file remembers which it was. Any other hardware in
// that place is in a pool of its own, which is named after its serial or model.
//
// It is the pool that differs, and not the device's name, for the sake of release 0.2.0. That
// release stores a claim's pool but works out the device's name from its ID, so after a rollback it
// still knows these claims. And hardware that it published keeps its names after an upgrade.
//
// The file is the resource's places.json: {"version":1,"places":[[NAME,MARK],…]}, oldest first.
// NAME is the hardware's name, which stands for the place. A *mark* is what tells that hardware
// from any other there, such as its serial. Two USB devices that have no serial are not told apart.

import * as v from "valibot";
import { attempt, messageOf } from "../../core/errors.ts";
import { Layout } from "../../delivery/layout.ts";
import type { ClaimGrant } from "../../model/entry.ts";
import type { Hardware } from "../../model/hardware.ts";
import { BY_SERIAL } from "../../model/ids.ts";
import type { Offer, ResourceSnapshot } from "../../model/snapshot.ts";
import type { ResourceSpec } from "../../model/spec.ts";
import type { Environment } from "../environment.ts";
import { mainPool, ownPool } from "./names.ts";

const VERSION = 1;
/**
 * How many places with nothing in them are remembered. A claim is prepared long before they turn
 * over.
 */
const MAX_EMPTY_PLACES = 1000;
const fileSchema = v.object({
  version: v.literal(VERSION),
  places: v.array(v.tuple([v.string(), v.string()])),
});

/** The mark of the hardware that has each place in the main pool, by the hardware's name. */
type Places = Map<string, string>;

/** Pools by the name of the hardware. */
export type ClaimedPools = ReadonlyMap<string, string>;

interface PoolsOptions {
  readonly environment: Environment;
  /** The claims that are prepared. */
  readonly claims: () => readonly ClaimGrant[];
}

/**
 * Says which pool each piece of hardware is in. `publish` is for the instance that owns the
 * resource, since it writes the resource's file. The file is read at each call, as another instance
 * may have owned it last.
 */
export class Pools {
  readonly #options: PoolsOptions;
  /** What could not be written, by resource. It stands in for the file until a write succeeds. */
  readonly #unsaved = new Map<string, Places>();

  constructor(options: PoolsOptions) {
    this.#options = options;
  }

  /** The pool that each piece of a resource's claimed hardware was allocated from. */
  claimed(resource: string): ClaimedPools {
    const claims = this.#options.claims().filter(({ entry }) => entry.spec.name === resource);
    return new Map(claims.map(({ entry, response }) => [entry.name, response.claim.pool]));
  }

  /**
   * The offers that can be allocated, by pool. Hardware that is the first in its place is noted as
   * that.
   */
  publish(
    node: string,
    { spec, offers }: ResourceSnapshot,
    claimed: ClaimedPools,
  ): Map<string, Offer[]> {
    const main = mainPool(node, spec.name), pools = new Map([[main, [] as Offer[]]]);
    const places = this.#read(spec.name);
    let isChanged = this.#unsaved.has(spec.name);
    for (const offer of offers) {
      // An absent or unhealthy device is left out, since a taint needs a feature gate.
      if (!offer.hardware || !offer.healthy) continue;
      const mark = markOf(spec, offer.hardware);
      // Claimed hardware stays in its claim's pool. In any other, the scheduler would take it for
      // free.
      const pool = claimed.get(offer.name) ??
        (hasMainPlace(places, offer.name, mark) ? main : ownPool(node, spec.name, mark ?? ""));
      if (pool === main && places.get(offer.name) !== mark) {
        if (mark === undefined) places.delete(offer.name);
        else places.set(offer.name, mark);
        isChanged = true;
      }
      const members = pools.get(pool) ?? [];
      members.push(offer);
      pools.set(pool, members);
    }
    if (isChanged) this.#write(spec.name, withoutOldest(places, offers));
    return pools;
  }

  /**
   * Whether `hardware` is what the scheduler chose when it allocated the hardware's place from
   * `pool`.
   */
  isChosen(
    hardware: Hardware,
    { node, spec, pool }: { node: string; spec: ResourceSpec; pool: string },
  ): boolean {
    const mark = markOf(spec, hardware);
    if (mark === undefined || pool === this.claimed(spec.name).get(hardware.name)) {
      return true;
    }
    return pool === mainPool(node, spec.name)
      ? hasMainPlace(this.#read(spec.name), hardware.name, mark)
      : pool === ownPool(node, spec.name, mark);
  }

  /** A file that is missing or damaged is started afresh from the hardware that is there now. */
  #read(resource: string): Places {
    const { fs } = this.#options.environment;
    const parse = () => v.parse(fileSchema, JSON.parse(fs.read(this.#path(resource)) ?? ""));
    return this.#unsaved.get(resource) ?? new Map(attempt(parse)?.places);
  }

  #write(resource: string, places: Places): void {
    const { fs, logger } = this.#options.environment;
    try {
      const text = JSON.stringify({ version: VERSION, places: [...places] });
      fs.write(this.#path(resource), `${text}\n`);
      this.#unsaved.delete(resource);
    } catch (error) {
      if (!this.#unsaved.has(resource)) {
        logger.warn("Cannot record which hardware is published", {
          resource,
          reason: messageOf(error),
        });
      }
      this.#unsaved.set(resource, places);
    }
  }

  #path(resource: string): string {
    return Layout.of(resource, this.#options.environment).placesFile;
  }
}

/**
 * Names that are never used again, such as the wwids of volumes that come and go, must not pile up.
 */
function withoutOldest(places: Places, offers: readonly Offer[]): Places {
  const listed = new Set(offers.map(({ name }) => name));
  const empty = [...places.keys()].filter((name) => !listed.has(name));
  const oldest = new Set(empty.slice(0, -MAX_EMPTY_PLACES));
  return new Map([...places].filter(([name]) => !oldest.has(name)));
}

function hasMainPlace(places: Places, name: string, mark: string | undefined): boolean {
  return mark === undefined || (places.get(name) ?? mark) === mark;
}

/**
 * What tells this hardware from other hardware that could have its name, or undefined if a claim
 * takes whatever has the name. Allocated claims hold a hash of it, so it must not change for the
 * same hardware.
 */
function markOf({ source: { kind } }: ResourceSpec, hardware: Hardware): string | undefined {
  const { keys: { serial, wwid, model, byPort } = {}, traits } = hardware;
  // A path's only attribute is the path, so whatever is there is what the scheduler chose.
  if (byPort || traits === undefined) return undefined;
  // A name that is a serial is no place, and no other hardware can take it.
  if (hardware.name === BY_SERIAL + serial) return undefined;
  // A USB device may change its model and stay the same device, as a Coral does when its firmware
  // loads.
  if (kind === "usb" || kind === "hub") return serial ?? "";
  // A serial comes first, because a wwid that two drives report can move from one to the other.
  return JSON.stringify([serial ?? wwid, model ?? traits.type]);
}
