// The scheduler's part in DRA: it reads the slices, gives devices to claims, and takes them back.

import type { Clock } from "../core/clock.ts";
import type { MemoryApiServer } from "./api_server.ts";
import { Claim } from "./claim.ts";
import type { Drivers } from "./drivers.ts";
import type { PoolDevice } from "./slice_store.ts";

/** A published device, with its resource and its hardware's ID. */
interface ClaimableDevice extends PoolDevice {
  readonly resource: string;
  readonly id: string;
}

/** A device for a claim. */
interface ChosenDevice extends Pick<PoolDevice, "driver" | "pool" | "name"> {
  /** The request that it is for. Defaults to "dev". */
  readonly request?: string;
  readonly adminAccess?: boolean;
}

/** What {@linkcode Claims} works with. */
interface ClaimsOptions {
  readonly api: MemoryApiServer;
  readonly drivers: Drivers;
  readonly clock: Clock;
}

/** The cluster's ResourceClaims. */
export class Claims {
  /** The claims that have devices. */
  readonly allocated = new Set<Claim>();
  readonly #options: ClaimsOptions;
  #made = 0;

  constructor(options: ClaimsOptions) {
    this.#options = options;
  }

  /** The devices of every whole pool. */
  published(): ClaimableDevice[] {
    return this.#options.api.slices.devices().map((one) => ({
      ...one,
      resource: one.attributes.resource?.string ?? "",
      id: one.attributes.id?.string ?? "",
    }));
  }

  /** The published devices that no claim has. Admin access takes nothing from other claims. */
  free(): ClaimableDevice[] {
    const taken = [...this.allocated].flatMap(({ results }) => results)
      .filter(({ adminAccess }) => !adminAccess).map(({ pool, device }) => `${pool} ${device}`);
    return this.published().filter(({ pool, name }) => !taken.includes(`${pool} ${name}`));
  }

  /**
   * Gives a claim some devices, and reserves it for no pod yet. Without a `uid`, it is a new claim.
   */
  allocate(
    devices: readonly ChosenDevice[],
    { name, uid = `claim-uid-${++this.#made}` }: { name: string; uid?: string | undefined },
  ): Claim {
    const results = devices.map(({ driver, pool, name: device, request = "dev", adminAccess }) => (
      { request, driver, pool, device, ...adminAccess && { adminAccess } }
    ));
    const status = { allocation: { devices: { results } }, reservedFor: [] };
    const claim = new Claim({ metadata: { name, uid }, status }, this.#options);
    this.#options.api.resourceclaims.set(name, claim.object);
    this.allocated.add(claim);
    return claim;
  }

  /** Takes a claim's devices back. It stays in the API server, and can be allocated again. */
  deallocate(claim: Claim): void {
    this.allocated.delete(claim);
    this.#options.api.resourceclaims.set(claim.name, { metadata: claim.object.metadata });
  }

  /** Deletes a claim from the API server. The node is not told. */
  delete(claim: Claim): void {
    this.allocated.delete(claim);
    this.#options.api.resourceclaims.delete(claim.name);
  }
}
