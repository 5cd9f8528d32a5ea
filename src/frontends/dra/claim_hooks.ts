// Calls a program's hooks for a claim. The kubelet says nothing when a claim's containers start, so
// all that a device plugin does at an Allocate and before each start is done here, at the prepare.

import { groupBy } from "../../core/values.ts";
import type { Inventory } from "../../inventory/inventory.ts";
import { type ClaimGrant, ownIds } from "../../model/entry.ts";
import { assertNoHooks, type HeldId, heldIds, type Hooks } from "../hooks.ts";

interface ClaimHooksOptions {
  readonly inventory: Inventory;
  readonly hooks: Hooks | undefined;
  /** What the ledger has of the claim now. */
  readonly recorded: () => readonly ClaimGrant[];
  /** Whether containers run with the claim already, so that it is too late to wait or to refuse. */
  readonly isInUse: boolean;
  readonly signal: AbortSignal;
}

/**
 * Runs the inventory's check of a claim between the hooks that go before it and after it.
 *
 * @throws {RpcError} If a device is not ready, which is worth waiting for. A hook's failure is
 *   another error.
 */
export async function withHooks(
  check: () => Promise<void>,
  options: ClaimHooksOptions,
): Promise<void> {
  const { inventory, hooks, recorded, isInUse, signal } = options;
  const held = (grants = recorded()): HeldId[] =>
    grants.flatMap(({ entry, response }) =>
      heldIds(inventory.snapshot, entry.spec.name, ownIds(response))
    );
  if (hooks === undefined) {
    if (!isInUse) assertNoHooks(held());
    return await check();
  }

  if (!isInUse) await hooks.awaitReady(held, signal);
  await check();
  hooks.enter(held(), { isInUse });
  const hooked = recorded().filter(({ entry }) => entry.spec.hooks);
  const requests = groupBy(
    hooked,
    ({ entry, response }) => `${entry.spec.name} ${response.claim.request}`,
  );
  for (const request of requests.values()) {
    // After a reboot the kubelet prepares the claim again, and its containers get what they had.
    const extra = request[0].response.extra
      ? undefined
      : await hooks.allocate(held(request), signal);
    if (extra) await inventory.grants.add(request[0], extra);
  }
  if (isInUse) return;
  // One after another, a few slow ones would never fit in the 45 s that the kubelet allows a
  // prepare.
  await Promise.all([...requests.values()].map((request) => hooks.preStart(held(request), signal)));
}
