import type { Config } from "../config/config.ts";
import { linkTargets } from "../delivery/link_targets.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import { Inventory } from "../inventory/inventory.ts";
import { holderSource } from "../kube/pod_resources.ts";
import { claimsByOwnIds } from "../model/binding.ts";
import { explainView } from "./explainer.ts";
import { type Explanation, explanationOf } from "./explanation.ts";

/** What a config would do on this host. It scans once, and writes nothing. */
export async function explain(config: Config, options: DaemonOptions): Promise<Explanation> {
  const { resources, rules } = config;
  const inventory = new Inventory({
    ...options,
    holderSource: holderSource(options),
    linkTargets: (resource, name) => linkTargets(resource, name, options),
  });
  try {
    await inventory.configure(resources, rules);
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
    return explanationOf(await explainView({ ...view, statusOf: () => undefined }, options));
  } finally {
    inventory.close();
  }
}
