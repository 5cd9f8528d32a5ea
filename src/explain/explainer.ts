// Works out an explanation, which is the data that `explain --json` prints, for the daemon and for
// a dry run alike. It is made from the inventory's snapshot of what each resource offers, and from
// the kubelet's list of which pod holds what.

import { type Config, warningsOf } from "../config/config.ts";
import { mergeGrants } from "../core/grant.ts";
import { asPrefix } from "../core/paths.ts";
import { MultiMap } from "../core/values.ts";
import { place } from "../delivery/container_view.ts";
import { Layout } from "../delivery/layout.ts";
import { directGrant } from "../delivery/response.ts";
import type { Obstacles } from "../follow/dry_run.ts";
import type { DaemonOptions } from "../frontends/environment.ts";
import { Sysfs } from "../host/sysfs.ts";
import type { Inventory } from "../inventory/inventory.ts";
import { boundId, staleIdsIn } from "../model/binding.ts";
import type { Hardware } from "../model/hardware.ts";
import { type Holder, holderKey, holdersOf } from "../model/holder.ts";
import type { Offer, ResourceSnapshot } from "../model/snapshot.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { adviceFor } from "./advice.ts";
import type {
  ExplainedDevice,
  ExplainedResource,
  ExplainedUdev,
  Explanation,
  Outline,
} from "./explanation.ts";
import { listHardware, sortOfMiss } from "./hardware.ts";
import { findHolders, sortHolders } from "./holders.ts";

/** What is to be explained: a dry run's inventory, or the daemon's. */
export interface View extends Pick<Explanation, "daemon" | "apiProblems" | "claimProblems"> {
  readonly config: Config;
  readonly inventory: Inventory;
  readonly obstacles: Obstacles | undefined;
  readonly statusOf: (resource: string) => ExplainedResource["status"];
}

/** Asks the kubelet who holds what, and gives an explanation that is worked out as it is read. */
export async function explainView(view: View, options: DaemonOptions): Promise<Outline> {
  const { inventory, config, daemon, apiProblems, claimProblems } = view;
  const { holders, monitors, holdersUnknown } = await findHolders(inventory, options);
  const resources = [...inventory.snapshot.resources.values()].filter(({ leftover }) => !leftover);
  const usesDra = resources.some(({ spec }) => spec.dra);
  const { explainDra } = usesDra ? await import("./cluster.ts") : { explainDra: undefined };
  const summary = {
    daemon,
    skipped: [...config.skipped ?? [], ...inventory.unserved],
    warnings: warningsOf(config),
    ...sortHolders(holders, resources, inventory),
    stale: holdersOf(staleIdsIn(inventory.snapshot.bindings), holders),
    apiProblems,
    claimProblems,
    holdersUnknown,
  };
  const byId = new MultiMap<string, Holder>();
  for (const holder of holders) byId.add(holderKey(holder), holder);

  function* outlined(): Outline["resources"] {
    for (const snapshot of resources) {
      const { name, dra: driver } = snapshot.spec,
        dra = driver ? explainDra?.(name, driver) : undefined;
      const resource = { ...explainResource(snapshot, view, options), dra };
      const udev = snapshot.spec.udev && inventory.udev;
      // It is bound and not a closure, since a closure would keep the whole inventory of a dry run
      // in memory while its devices are printed.
      yield { resource, devices: devicesOf.bind(undefined, snapshot, byId, { ...options, udev }) };
    }
  }
  const holdersOfId = (resource: string, id: string): readonly Holder[] =>
    byId.get(holderKey({ resource, id })).filter((holder) => !monitors.has(holder));
  const hardware = listHardware(inventory.snapshot, {
    host: inventory.host,
    holdersOf: holdersUnknown === undefined ? holdersOfId : undefined,
  });
  return { summary, resources: outlined(), hardware };
}

function* devicesOf(
  { spec, offers }: ResourceSnapshot,
  byId: MultiMap<string, Holder>,
  options: DaemonOptions & { readonly udev: Inventory["udev"] },
): Generator<ExplainedDevice> {
  const layout = Layout.of(spec.name, options);
  for (const offer of offers) {
    const { hardware } = offer, ids = [...offer.ids];
    const holders = ids.flatMap((id) => byId.get(holderKey({ resource: spec.name, id })));
    if (hardware === undefined) continue;
    const udev = options.udev && explainUdev(options.udev, hardware);
    yield { ids, ...explainDevice(offer, hardware, { spec, layout }), udev, holders };
  }
}

function explainResource(
  { spec, offers, misses }: ResourceSnapshot,
  { inventory, obstacles, statusOf, config }: View,
  { fs, hostRoot }: DaemonOptions,
): Omit<ExplainedResource, "devices" | "dra"> {
  const count = (some: readonly Offer[]): number =>
    some.reduce((sum, { ids }) => sum + ids.length, 0);
  const absent = offers.filter(({ hardware }) => !hardware).map(
    ({ ids: [subject = ""], problem }) => {
      const was = boundId(inventory.snapshot.bindings, spec.name, subject)
        ? "it is granted"
        : "it was here";
      return { subject, reason: `${was}, but ${problem}`, sort: "hardware" as const };
    },
  );
  return {
    name: spec.name,
    format: spec.policy.format,
    status: statusOf(spec.name),
    cdi: spec.cdi === "only",
    follow: spec.follow && obstacles && {
      ...obstacles,
      leftAlone: obstacles.leftAlone.filter(({ resource }) => resource === spec.name),
    },
    capacity: count(offers.filter(({ hardware }) => hardware)),
    allocatable: count(offers.filter(({ healthy }) => healthy)),
    misses: [
      ...absent,
      ...misses.map((miss) => ({
        subject: miss.subject,
        reason: miss.reason,
        sort: sortOfMiss(miss),
      })),
    ],
    advice: adviceFor({ spec, offers }, {
      sys: new Sysfs(fs, asPrefix(hostRoot)),
      hasCdi: config.hasCdi,
      hasUdev: inventory.udev?.exists,
    }),
  };
}

function explainUdev(
  database: NonNullable<Inventory["udev"]>,
  hardware: Hardware,
): ExplainedUdev[] {
  const missing = database.exists ? "udev has no record of it yet" : "this host has no udev";
  return database.describe(hardware).paths.flatMap(({ nodes, udev }) =>
    nodes.map(({ path }) => {
      const device = udev?.find(({ node }) => node.path === path);
      const { record, problem = record ? undefined : missing } = device ??
        { problem: "sysfs does not show it" };
      return { path, links: record?.links ?? [], problem };
    })
  );
}

function explainDevice(
  { problem: reason, condition, numa: [numa] }: Offer,
  hardware: Hardware,
  { spec, layout }: { spec: ResourceSpec; layout: Layout },
): Omit<ExplainedDevice, "ids" | "udev" | "holders"> {
  const placements = place([hardware]), preview = directGrant(spec, [hardware], layout);
  const { mounts, env } = mergeGrants([{ ...preview, nodes: [] }]);
  const nodes = preview.nodes.map((node, i) => {
    const { target = node.path, kind, role } = placements[i]?.path ?? {};
    return { ...node, target, kind, role };
  });
  const health = reason ? "Unhealthy" : "Healthy";
  return {
    label: hardware.label,
    health,
    reason,
    condition: condition?.reason,
    numa,
    container: { nodes, mounts, env },
  };
}
