import type { Device } from "../core/device.ts";
import { checkAllocated, Turns } from "./hook_rules.ts";
import type { Hooks } from "./service.ts";

/**
 * An author's hooks, with what `allocate` returns checked and the runs of `preStart` kept apart.
 */
export function guardedHooks<D extends Device>(plugin: Hooks<D>): Hooks<D> {
  const turns = new Turns();
  return {
    resource: plugin.resource,
    ...plugin.prefer && { prefer: plugin.prefer.bind(plugin) },
    ...plugin.allocate && {
      async allocate(devices, signal) {
        const grant = await plugin.allocate?.(devices, signal);
        checkAllocated(grant);
        return grant;
      },
    },
    ...plugin.preStart && {
      async preStart(devices, signal) {
        const endTurn = await turns.take(devices.map(({ id }) => id), signal);
        try {
          await plugin.preStart?.(devices, signal);
        } finally {
          endTurn();
        }
      },
    },
  };
}
