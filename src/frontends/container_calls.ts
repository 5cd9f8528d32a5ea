// Answers the kubelet's two calls about one container: its Allocate, and the check before each of
// its starts. The inventory decides, and a program's hooks have their say before and after it.

import type { Grant } from "../core/device.ts";
import { mergeGrants } from "../core/grant.ts";
import { place } from "../delivery/container_view.ts";
import type { Delivery } from "../delivery/delivery.ts";
import { respond, udevGrant } from "../delivery/response.ts";
import type { Member } from "../delivery/restart.ts";
import type { Inventory } from "../inventory/inventory.ts";
import type { Hardware } from "../model/hardware.ts";
import type { ResourceSnapshot } from "../model/snapshot.ts";
import { assertNoHooks, type HeldId, heldIds, type Hooks } from "./hooks.ts";

/** What a call has of the resource that it is for. This instance must own that. */
export interface CallContext {
  /** The resource as it is now. An edit of the config may come while a call waits. */
  readonly resource: () => ResourceSnapshot;
  readonly inventory: Inventory;
  readonly delivery: Delivery;
  readonly hooks: Hooks | undefined;
  readonly signal: AbortSignal;
}

/**
 * Grants some IDs to a container, and returns the response.
 *
 * @throws If the pod cannot have them, which fails it for good.
 */
export async function allocate(ids: readonly string[], context: CallContext): Promise<Grant> {
  const { resource, inventory, delivery, hooks, signal } = context;
  const { name, cdi: wanted } = resource().spec;
  const cdi = delivery.modeFor(wanted);
  const { hardware, set } = await inventory.grants.allocate({ resource: name, ids, cdi }, place);

  const { spec } = resource();
  const { snapshot } = inventory;
  const { layout } = delivery;
  const held = spec.udev ?? spec.hooks ? heldIds(snapshot, name, ids) : [];
  const members = membersWithUdev(hardware, held);
  const udev = members.length > 0 ? udevGrant(members, { ids, layout, snapshot }) : undefined;
  // A runtime refuses a CDI name that has no spec, as when the CDI directory is full. So the name
  // is left out then, unless the container needs it for its device files or for their owner.
  const goesWithout = cdi === "also" && !spec.ownership && delivery.lacksSpec(set);
  const grant = respond(spec, hardware, { layout, cdi: goesWithout ? undefined : cdi, set, udev });
  const extra = spec.hooks && await hooks?.allocate(held, signal);
  return extra ? mergeGrants([grant, extra]) : grant;
}

/**
 * Resolves if a container may start, with its files in place.
 *
 * @throws With what happened and what to do. The kubelet tries again later.
 */
export async function checkStart(ids: readonly string[], context: CallContext): Promise<void> {
  const { resource, inventory, delivery, hooks, signal } = context;
  const { spec: { name }, leftover } = resource();
  const held = (): HeldId[] => heldIds(inventory.snapshot, name, ids);
  // A wipe may restart the device, so the check of its hardware comes after that.
  if (hooks) await hooks.awaitReady(held, signal);
  else if (leftover) assertNoHooks(held());
  delivery.ensure(await inventory.startCheck.container(name, ids, signal));
  hooks?.enter(held());
  await hooks?.preStart(held(), signal);
}

/**
 * Only the binding has what udev knows, but the response must be of the paths that were granted.
 */
function membersWithUdev(granted: readonly Hardware[], held: readonly HeldId[]): Member[] {
  return granted.flatMap((hardware) => {
    const bound = held.find(({ bound }) => bound.entry.name === hardware.name)?.bound;
    if (!bound?.response.udev) return [];
    const { spec, response, present } = bound;
    const paths = hardware.paths.map((path) =>
      present?.paths.find((now) => now.path === path.path) ?? path
    );
    return { spec, response, hardware: { ...hardware, paths } };
  });
}
