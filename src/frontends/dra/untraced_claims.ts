// A claim's allocation names the place where its device was, and only the ledger knows where that
// device has moved to since. If that record is damaged, the device is published as free in its new
// place. So until the claim has been recorded again or its pod has gone, no new claim of the
// resource is prepared.

import { Code, RpcError } from "../../core/errors.ts";
import type { Inventory } from "../../inventory/inventory.ts";
import type { ApiClient } from "../../kube/api_client.ts";
import { getClaim } from "../../kube/resource_claims.ts";
import { claimsIn } from "../../model/binding.ts";
import type { HolderSource } from "../../model/holder.ts";
import { allocatedTo } from "./allocation.ts";

/** Whom {@linkcode assertNoUntracedClaim} asks. */
interface Sources {
  readonly driver: string;
  readonly api: ApiClient;
  readonly inventory: Inventory;
  readonly holders: HolderSource;
}

/** Says that a running pod may have the device. Each check for that asks the API server. */
export class UntracedClaimError extends RpcError {}

/**
 * Checks that a new claim cannot be given a running pod's device. It asks nobody unless a file is
 * damaged.
 *
 * @throws {UntracedClaimError} If another claim is in use whose record for one of `resources` is
 *   damaged.
 */
export async function assertNoUntracedClaim(
  { uid, resources }: { uid: string; resources: readonly string[] },
  { driver, api, inventory, holders }: Sources,
  signal: AbortSignal,
): Promise<void> {
  const damaged = resources.flatMap((resource) => inventory.damagedOf(resource));
  // With no way to ask the kubelet, a file whose claim ended long ago would stop the resource for
  // good.
  if (damaged.length === 0 || holders.run() === undefined) return;
  const devices = new Set(damaged.map((name) => name.toLowerCase()));

  for (const { namespace, pod, claim: name, drivers } of await holders.claimUsers()) {
    const other = drivers.includes(driver) && await getClaim(api, { namespace, name }, signal);
    if (!other || other.metadata.uid === uid) continue;
    if (claimsIn(inventory.snapshot.bindings, other.metadata.uid).length > 0) continue;
    if (!allocatedTo(other, driver).some(({ device }) => devices.has(device))) continue;
    const message = "The device may be that of a record that is damaged. The pod starts once " +
      `pod ${namespace}/${pod} has been deleted`;
    throw new UntracedClaimError(Code.FailedPrecondition, message);
  }
}
