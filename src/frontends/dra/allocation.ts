// Turns what the scheduler has given to a claim into what the ledger is asked to record. An
// allocation names pools and devices, and the ledger knows resources and IDs.

import { Code, quote, RpcError } from "../../core/errors.ts";
import { byName, groupBy } from "../../core/values.ts";
import type { RequestPart } from "../../delivery/clashes.ts";
import type { Wanted } from "../../inventory/grants.ts";
import type { Inventory } from "../../inventory/inventory.ts";
import type { ResourceClaim } from "../../kube/resource_claims.ts";
import type { ClaimRequest } from "../../model/entry.ts";
import type { Hardware } from "../../model/hardware.ts";
import type { ResourceSpec } from "../../model/spec.ts";
import { byDeviceName, isPoolOf } from "./names.ts";
import type { Pools } from "./pools.ts";

/** One device of an allocation. */
interface Allocated {
  /** Without the name of a subrequest. */
  readonly request: string;
  readonly pool: string;
  /** Its name in the pool. */
  readonly device: string;
  readonly adminAccess?: boolean;
}

/** An allocated device, and the resource whose pool it is from. */
export interface Placed extends Allocated {
  readonly resource: string;
}

/** An allocated device whose ID is listed. It has no hardware if it has been unplugged. */
export interface Listed extends Placed {
  readonly spec: ResourceSpec;
  readonly id: string;
  readonly hardware: Hardware | undefined;
}

/** What an allocation is looked up in. */
interface Catalog {
  readonly node: string;
  readonly inventory: Pick<Inventory, "snapshot">;
  readonly pools: Pools;
}

/** One driver's devices in a claim's allocation. */
export function allocatedTo({ status }: ResourceClaim, driver: string) {
  return (status?.allocation?.devices?.results ?? []).filter((one) => one.driver === driver)
    .map((one) => ({ ...one, request: one.request.replace(/\/.*/, "") }));
}

/**
 * nodeplug takes no parameters. A claim that has some expects them to change what its pod gets, so
 * they must not be dropped in silence.
 *
 * @throws If the claim or its DeviceClass has opaque parameters for the driver.
 */
export function assertNoParameters({ status }: ResourceClaim, driver: string): void {
  const found = status?.allocation?.devices?.config?.find(({ opaque }) =>
    opaque?.driver === driver
  );
  if (found === undefined) return;
  const owner = found.source === "FromClass" ? "The claim's DeviceClass" : "The claim";
  throw new Error(
    `${owner} has opaque parameters for ${driver}, which takes none. Remove them and delete the ` +
      "pod. Settings such as owner, mode and env belong in nodeplug's config",
  );
}

/**
 * @throws If the pool is not this node's, as when a pod with a `nodeName` names another node's
 *   claim.
 */
export function withResource(allocated: Allocated, { node, inventory }: Catalog): Placed {
  const { pool } = allocated;
  const resource = [...inventory.snapshot.resources.keys()].find((name) =>
    isPoolOf(pool, node, name)
  );
  if (resource !== undefined) return { ...allocated, resource };
  throw new Error(`No resource in this node's config has the pool ${quote(pool)}. Delete the pod`);
}

/**
 * An allocated device as it is listed now, or the error to wait with if it is not, or is other
 * hardware.
 */
export function lookUp(placed: Placed, { node, inventory, pools }: Catalog): Listed | RpcError {
  const { resource, pool, device } = placed,
    { spec, offers } = inventory.snapshot.resources.get(resource) ?? {};
  const { ids = [], hardware } = offers?.find(({ ids }) => byDeviceName(ids).has(device)) ?? {};
  const id = byDeviceName(ids).get(device);
  if (spec === undefined || id === undefined) {
    const message = `The device ${quote(device)} is absent. The pod starts once it is back`;
    return new RpcError(Code.NotFound, message);
  }
  if (hardware && !pools.isChosen(hardware, { node, spec, pool })) {
    const message = `Other hardware has taken the place of ${quote(id)} since the claim was ` +
      "allocated. The pod starts once that device is back; to have another chosen, delete the pod";
    return new RpcError(Code.FailedPrecondition, message);
  }
  return { ...placed, spec, id, hardware };
}

/** The hardware that each request gets of each resource. Each such part is laid out by itself. */
export function partsOf(devices: readonly Listed[]): RequestPart[] {
  return [...groupBy(devices, partKey).values()].map((part) => (
    { request: part[0].request, spec: part[0].spec, hardware: hardwareOf(part) }
  ));
}

/** What to record for a claim: one item for each request and pool. */
export function wantedOf(
  devices: readonly Listed[],
  about: Omit<ClaimRequest, "request" | "pool" | "size" | "adminAccess">,
): Wanted[] {
  return [...groupBy(devices, partKey).values()].flatMap((part) => {
    const byPool = groupBy(part, ({ pool }) => pool), { request, resource } = part[0];
    const together = byPool.size > 1 ? hardwareOf(part).map(({ name }) => name) : undefined;
    const adminAccess = part[0].adminAccess || undefined;
    return [...byPool].map(([pool, own]) => ({
      resource,
      ids: own.map(({ id }) => id),
      claim: { ...about, request, pool, size: devices.length, together, adminAccess },
    }));
  });
}

function partKey({ request, resource }: Listed): string {
  return `${request} ${resource}`;
}

/** Two shares of one piece of hardware count once. */
function hardwareOf(devices: readonly Listed[]): Hardware[] {
  return [...new Set(devices.flatMap(({ hardware }) => hardware ?? []))].sort(byName);
}
