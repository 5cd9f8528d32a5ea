import type { Device } from "../core/device.ts";
import { grantProblem } from "../core/grant.ts";
import { abortable } from "../core/waiting.ts";
import type { Hooks } from "./service.ts";

/** An author's hooks, with what `allocate` returns checked and the runs of `preStart` kept apart. */
export function guardedHooks<D extends Device>(plugin: Hooks<D>): Hooks<D> {
  /** The last run for each device, while it lasts. A hook can outlive its deadline. */
  const running = new Map<string, Promise<unknown>>();
  return {
    resource: plugin.resource,
    ...plugin.prefer && { prefer: plugin.prefer.bind(plugin) },
    ...plugin.allocate && {
      async allocate(devices, signal) {
        const grant = await plugin.allocate?.(devices, signal),
          problem = grant && grantProblem(grant);
        if (problem) throw new TypeError(`In what the allocate hook returned, ${problem}`);
        return grant;
      },
    },
    ...plugin.preStart && {
      async preStart(devices, signal) {
        for (
          let earlier;
          (earlier = devices.map(({ id }) => running.get(id)).find((run) => run));
        ) {
          await abortable(earlier, signal);
        }
        const run = (async () => await plugin.preStart?.(devices, signal))();
        const over = run.catch(() => {}).then(() =>
          devices.forEach(({ id }) => running.delete(id))
        );
        for (const { id } of devices) running.set(id, over);
        await run;
      },
    },
  };
}
