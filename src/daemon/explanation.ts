import type { Config } from "../config/config.ts";
import type { FullGrant } from "../core/device.ts";
import { messageOf } from "../core/errors.ts";
import { mergeGrants } from "../core/grant.ts";
import { safeName } from "../core/ids.ts";
import { place } from "../delivery/container_view.ts";
import { Layout } from "../delivery/layout.ts";
import { directGrant } from "../delivery/response.ts";
import type { Obstacles } from "../follow/dry_run.ts";
import { Sysfs } from "../host/sysfs.ts";
import { Inventory } from "../inventory/inventory.ts";
import { UNOFFERED } from "../inventory/resource.ts";
import type { ApiProblem } from "../kube/api_problems.ts";
import { holderSource } from "../kube/pod_resources.ts";
import type { Holder } from "../model/grant.ts";
import type { Miss } from "../model/hardware.ts";
import type { ResourceSnapshot } from "../model/snapshot.ts";
import { adviceFor } from "./advice.ts";
import type { DaemonOptions } from "./daemon.ts";
import type { ExplainedDra } from "./explain_cluster.ts";
import { holdersOf } from "./stale_holders.ts";

/** One node in a container. Its kind and role are what `nodes` and `containerPath` can call it. */
export type ExplainedNode = FullGrant["nodes"][number] & {
  readonly target: string;
  readonly kind: string | undefined;
  readonly role: string | undefined;
};

/** One piece of hardware, with all its shares. */
export interface ExplainedDevice {
  readonly ids: readonly string[];
  readonly label: string | undefined;
  readonly health: "Healthy" | "Unhealthy";
  readonly reason: string | undefined;
  readonly numa: number | undefined;
  /** What a container that holds only this would find. */
  readonly container: Pick<FullGrant, "mounts" | "env"> & {
    readonly nodes: readonly ExplainedNode[];
  };
  readonly holders: readonly Holder[];
}

export interface ExplainedResource {
  readonly name: string;
  readonly format: string;
  readonly cdi: boolean;
  /** Undefined unless it has `dra`. */
  readonly dra: ExplainedDra | undefined;
  /** Undefined unless it has `follow`. */
  readonly follow: Obstacles | undefined;
  readonly capacity: number;
  readonly allocatable: number;
  readonly devices: readonly ExplainedDevice[];
  readonly misses: readonly Miss[];
  readonly advice: readonly string[];
}

/** What a config would do on this host. It is the output of `explain --json`. */
export interface Explanation {
  readonly resources: readonly ExplainedResource[];
  readonly skipped: NonNullable<Config["skipped"]>;
  readonly warnings: readonly string[];
  /** IDs that pods hold in the config's domains, and that it would not offer. */
  readonly stranded: readonly Holder[];
  /** IDs that pods hold and that the config would offer, but whose device is not to be had now. */
  readonly away: readonly Holder[];
  /** IDs whose containers have not restarted since their devices were given other numbers. */
  readonly stale: readonly Holder[];
  /** What pods hold in other domains: another plugin's devices, or an older config's. */
  readonly others: readonly Holder[];
  /** What would keep `dra`, `evictAfter` or Events from working. */
  readonly apiProblems: readonly ApiProblem[];
  /** Why it is not known who holds what, if it is not. */
  readonly holdersUnknown: string | undefined;
}

/** Scans once, asks the kubelet once and writes nothing. */
export async function explain(config: Config, options: DaemonOptions): Promise<Explanation> {
  const source = holderSource(options), { socket } = source;
  let holdersUnknown: string | undefined = `no kubelet is to be seen at ${socket}`;
  let holders: readonly Holder[] = [];
  const list = async (): Promise<readonly Holder[]> => {
    try {
      holders = await source.list();
      holdersUnknown = undefined;
      return holders;
    } catch (error) {
      holdersUnknown = `${socket} did not answer: ${messageOf(error)}`;
      throw error;
    }
  };
  const inventory = new Inventory({ ...options, holderSource: { ...source, list } });
  await inventory.configure(config.resources, config.rules);
  inventory.close();

  const claims = inventory.claims.list();
  const users = claims.length > 0 ? await source.claimUsers().catch(() => []) : [];
  holders = holders.concat(
    claims.flatMap(({ entry: { spec }, response: { claim, ids } }) =>
      users.filter((user) => user.namespace === claim.namespace && user.claim === claim.name)
        .flatMap(({ namespace, pod, container }) =>
          ids.map((id) => ({ resource: spec.name, id, namespace, pod, container }))
        )
    ),
  );
  const needsApi = options.events || config.resources.some((spec) => spec.dra ?? spec.evictAfterMs);
  const cluster = needsApi ? await import("./explain_cluster.ts") : undefined;
  const apiProblems = await cluster?.findApiProblems(config.resources, options) ?? [];
  const followed = config.resources.filter(({ follow }) => follow).map(({ name }) => name);
  const obstacles = followed.length > 0
    ? await (await import("../follow/dry_run.ts")).findObstacles(followed, {
      ...options,
      claims: () => claims,
    })
    : undefined;
  const resources = [...inventory.snapshot.values()].filter(({ leftover }) => !leftover)
    .map((resource) => {
      const { name, dra: driver } = resource.spec,
        dra = driver ? cluster?.explainDra(name, driver) : undefined;
      return explainResource(resource, { holders, obstacles, dra }, options);
    });
  const placed = new Set(resources.flatMap(({ devices }) => devices.flatMap((d) => d.holders)));
  const domainOf = (name: string): string => name.slice(0, name.indexOf("/"));
  const shortName = (name: string): string => name.slice(name.indexOf("/"));
  const isAway = ({ resource, id }: Holder): boolean => {
    const offer = inventory.snapshot.get(resource)?.offers.find(({ ids }) => [...ids].includes(id));
    return offer !== undefined && offer.problem !== UNOFFERED &&
      resources.some(({ name }) => name === resource);
  };
  const away = holders.filter((holder) => !placed.has(holder) && isAway(holder));
  for (const holder of away) placed.add(holder);
  const stranded = holders.filter((holder) =>
    !placed.has(holder) &&
    resources.some(({ name }) =>
      domainOf(name) === domainOf(holder.resource) || shortName(name) === shortName(holder.resource)
    )
  );
  const others = holders.filter((holder) => !placed.has(holder) && !stranded.includes(holder));
  const { warnings = [] } = config, skipped = [...config.skipped ?? [], ...inventory.unserved];
  const stale = holdersOf(inventory.stale(), holders);
  return {
    resources,
    skipped,
    warnings,
    stranded,
    away,
    stale,
    others,
    apiProblems,
    holdersUnknown,
  };
}

function explainResource(
  { spec, offers, misses }: ResourceSnapshot,
  { holders, obstacles, dra }: Pick<ExplainedResource, "dra"> & {
    holders: readonly Holder[];
    obstacles: Obstacles | undefined;
  },
  options: DaemonOptions,
): ExplainedResource {
  const layout = new Layout(safeName(spec.name), options);
  const own = holders.filter(({ resource }) => resource === spec.name);
  const devices = offers.flatMap((offer): ExplainedDevice | [] => {
    const { hardware, problem: reason } = offer, ids = [...offer.ids];
    if (hardware === undefined) return [];
    const { label } = hardware, [numa] = offer.numa, placements = place([hardware]);
    const preview = directGrant(spec, [hardware], layout);
    const { mounts, env } = mergeGrants([{ ...preview, nodes: [] }]);
    const nodes = preview.nodes.map((node, i) => {
      const { target = node.path, kind, role } = placements[i]?.path ?? {};
      return { ...node, target, kind, role };
    });
    return {
      ids,
      label,
      health: reason ? "Unhealthy" : "Healthy",
      reason,
      numa,
      container: { nodes, mounts, env },
      holders: own.filter(({ id }) => ids.includes(id)),
    };
  });
  const count = (some: readonly ExplainedDevice[]): number =>
    some.reduce((sum, { ids }) => sum + ids.length, 0);
  return {
    name: spec.name,
    format: spec.policy.format,
    cdi: spec.cdi === "only",
    dra,
    follow: spec.follow && obstacles && {
      ...obstacles,
      leftAlone: obstacles.leftAlone.filter(({ resource }) => resource === spec.name),
    },
    capacity: count(devices),
    allocatable: count(devices.filter(({ reason }) => !reason)),
    devices,
    misses: [
      ...offers.flatMap(({ ids: [subject = ""], hardware, problem }) =>
        hardware ? [] : { subject, reason: `it is granted, but ${problem}` }
      ),
      ...misses.map(({ subject, reason }) => ({ subject, reason })),
    ],
    advice: adviceFor(
      { spec, offers },
      new Sysfs(options.fs, options.hostRoot.replace(/\/+$/, "")),
    ),
  };
}
