// Explains a config with no daemon: it looks at the host once, as a daemon would, and changes
// nothing. It cannot know of free devices that were unplugged earlier, which a daemon lists as gone
// for an hour.

import type { Config } from "../config/config.ts";
import type { Clock } from "../core/clock.ts";
import { linkTargets } from "../delivery/link_targets.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import type { Hooks } from "../frontends/hooks.ts";
import { Inventory } from "../inventory/inventory.ts";
import { holderSource } from "../kube/pod_resources.ts";
import { claimsByOwnIds } from "../model/binding.ts";
import type { Offer } from "../model/snapshot.ts";
import { explainView } from "./explainer.ts";
import { type Explanation, explanationOf } from "./explanation.ts";

/** How long to wait for the first answers of a program's `devices` and `health` hooks. */
const FIRST_ANSWERS_MS = 11_000;
/** A dry run's inventory has no listener, and so tells nobody of a change. It is polled. */
const LOOK_EVERY_MS = 20;

/**
 * What a config would do on this host. Of a program's hooks it runs `devices` and `health`, and
 * never another.
 */
export async function explain(config: Config, options: DaemonOptions): Promise<Explanation> {
  const { resources, rules } = config;
  const inventory = new Inventory({
    ...options,
    holderSource: holderSource(options),
    linkTargets: (resource, name) => linkTargets(resource, name, options),
  });
  // A `release` hook, which may wipe a device, is started only by `hooks.update()`, and only for a
  // resource that `owns` says is this instance's. A dry run never calls the first, and owns
  // nothing.
  const hooks = options.createHooks?.({
    ...options,
    inventory,
    owns: () => false,
    deliver() {},
    onFailure() {},
  });
  try {
    await inventory.configure(resources, rules);
    if (hooks) await firstAnswers(inventory, hooks, options.clock);
    const needsApi = options.events || resources.some((spec) => spec.dra ?? spec.evictAfterMs);
    const apiProblems = needsApi
      ? await (await import("./cluster.ts")).findApiProblems(resources, options)
      : [];
    const followed = resources.filter(({ follow }) => follow).map(({ name }) => name);
    const claims = () => claimsByOwnIds(inventory.snapshot.bindings);
    const obstacles = followed.length > 0
      ? await (await import("../follow/dry_run.ts")).findObstacles(followed, { ...options, claims })
      : undefined;
    const view = {
      config,
      inventory,
      obstacles,
      apiProblems,
      claimProblems: [],
      daemon: undefined,
    };
    return await explanationOf(await explainView({ ...view, statusOf: () => undefined }, options));
  } finally {
    await hooks?.close();
    inventory.close();
  }
}

/**
 * Waits until each source has given a list and each device's health is known, or the time is up.
 */
async function firstAnswers(inventory: Inventory, hooks: Hooks, clock: Clock): Promise<void> {
  const isBeingChecked = ({ condition }: Offer): boolean => condition?.isPassing === true;
  const isWaiting = (): boolean =>
    hooks.unready().length > 0 ||
    [...inventory.snapshot.resources.values()].some(({ offers }) => offers.some(isBeingChecked));
  const end = clock.now() + FIRST_ANSWERS_MS;
  while (isWaiting() && clock.now() < end) {
    await new Promise<void>((resolve) => clock.after(LOOK_EVERY_MS, resolve));
  }
}
