// Renders the daemon's metrics in Prometheus' text format. Each is computed from the daemon's
// present state when it is asked for. Any pod can read them, so no label has a serial, a device ID
// or a pod's name.

import { printable } from "../core/errors.ts";
import { MultiMap } from "../core/values.ts";
import type { Binding } from "../model/binding.ts";
import type { Daemon, Served } from "./daemon.ts";

type Sample = readonly [value: number, labels?: Readonly<Record<string, string>>];

/** What the metrics describe. */
interface Observed {
  readonly version: string;
  readonly daemon: Daemon;
  readonly reloads: { readonly ok: number; readonly failed: number; readonly current: boolean };
  readonly memory: { readonly rss: number; readonly heapUsed: number };
}

/**
 * How many values the label `model` has for one resource. The rest count as "other", since a USB
 * device chooses its own IDs and there could be any number.
 */
const MAX_MODELS = 20;

/** The body of /metrics. A metric with no sample is left out. */
export function renderMetrics({ version, daemon, reloads, memory }: Observed): string {
  const lines: string[] = [], { resources, cluster, inventory } = daemon;
  const family = (name: string, help: string, samples: readonly Sample[]): void => {
    if (samples.length === 0) return;
    const type = name.endsWith("_total") ? "counter" : "gauge";
    lines.push(`# HELP ${name} ${help}`, `# TYPE ${name} ${type}`);
    for (const [value, labels = {}] of samples) {
      const pairs = Object.entries(labels).map(([key, text]) => `${key}=${escaped(text)}`).join(
        ",",
      );
      lines.push(`${name}${pairs && `{${pairs}}`} ${value}`);
    }
  };
  const split = (label: string, values: Readonly<Record<string, number>>): Sample[] =>
    Object.entries(values).map(([word, value]) => [value, { [label]: word }]);
  const each = (measure: (resource: Served) => number | Sample[], among = resources): Sample[] =>
    among.flatMap((resource) => {
      const measured = measure(resource);
      const samples: Sample[] = typeof measured === "number" ? [[measured]] : measured;
      return samples.map((
        [value, labels],
      ): Sample => [value, { resource: nameOf(resource), ...labels }]);
    });
  const count = ({ plugin }: Served, health: boolean): number =>
    plugin.snapshot.offers.reduce(
      (sum, { ids, healthy }) => sum + (healthy === health ? ids.length : 0),
      0,
    );
  const healthy = (resource: Served): number => count(resource, true);

  family("nodeplug_build_info", "The version that is running.", [[1, { version }]]);
  family(
    "nodeplug_devices",
    "Devices in the kubelet's list.",
    each((r) => split("health", { healthy: healthy(r), unhealthy: count(r, false) })),
  );
  family("nodeplug_hardware", "Devices that are there, by model, each once.", each(modelsOf));
  inventory.recount();
  const held = new MultiMap<string, Binding>();
  for (const grant of inventory.snapshot.bindings) held.add(grant.entry.spec.name, grant);
  family(
    "nodeplug_held_hardware",
    "Devices that pods hold, each once.",
    each((r) => {
      const all = held.get(nameOf(r)), away = all.filter(({ away }) => away).length;
      return split("state", { present: all.length - away, away });
    }),
  );
  family(
    "nodeplug_withheld_hardware",
    "Devices that match and cannot be offered.",
    each(withheldBy),
  );
  family(
    "nodeplug_devices_lost_total",
    "Times that hardware turned unhealthy.",
    each((r) => r.log.losses),
  );
  family(
    "nodeplug_misses",
    "Near matches and hardware that is held back.",
    each((r) => r.plugin.snapshot.misses.length),
  );
  family(
    "nodeplug_registered",
    "1 while the kubelet has the list, or knows the DRA driver.",
    each((r) => +(daemon.statusOf(nameOf(r))?.state === "registered")),
  );
  family(
    "nodeplug_standby",
    "1 while another instance serves the resource.",
    each((r) => +(daemon.statusOf(nameOf(r))?.state === "standby")),
  );
  family(
    "nodeplug_registrations_total",
    "Registrations with the kubelet.",
    each((r) => r.plugin.counts.registrations),
  );
  family(
    "nodeplug_allocations_total",
    "Containers given devices.",
    each((r) => r.plugin.counts.allocations),
  );
  family(
    "nodeplug_failures_total",
    "Refused calls and failed writes.",
    each((r) =>
      split("step", {
        ...r.plugin.counts.failures,
        ...r.plugin.snapshot.spec.hooks && r.plugin.counts.hookFailures,
      })
    ),
  );
  family(
    "nodeplug_stale_containers",
    "Containers that have not restarted since their device was given other numbers.",
    each((r) => daemon.stale.count(nameOf(r))),
  );
  const { follower } = daemon, following = resources.filter((r) => r.plugin.snapshot.spec.follow);
  family(
    "nodeplug_following",
    "1 while nodeplug has what it needs to follow a replug.",
    each(() => +(follower !== undefined && follower.problem === undefined), following),
  );
  family(
    "nodeplug_followed_containers",
    "Running holders, by whether a replug reaches them.",
    each((r) => split("state", follower?.count(nameOf(r)) ?? {}), following),
  );
  family(
    "nodeplug_evictions_total",
    "Pods removed because their device was away.",
    each(
      (r) => cluster?.evictor.counts.get(nameOf(r)) ?? 0,
      resources.filter((r) => r.plugin.snapshot.spec.evictAfterMs),
    ),
  );
  family(
    "nodeplug_prepare_failures_total",
    "ResourceClaims that could not be prepared.",
    [...cluster?.drivers ?? []].map(([driver, { failures }]) => [failures, { driver }]),
  );
  family(
    "nodeplug_stranded_claims",
    "Prepared ResourceClaims whose pods cannot end, as the kubelet does not have their driver.",
    [...cluster?.drivers ?? []].map((
      [driver, { stranded }],
    ) => [stranded.list().length, { driver }]),
  );
  family(
    "nodeplug_api_requests_total",
    "Requests to the API server.",
    split("result", cluster?.api.requests ?? {}),
  );
  family(
    "nodeplug_api_problem",
    "1 for each present problem with the API server.",
    cluster?.api.problems.list().map(({ cause, right = "" }) => [1, { cause, right }]) ?? [],
  );
  family(
    "nodeplug_scans_total",
    "Looks at the host.",
    each((r) => split("result", inventory.scans(nameOf(r)))),
  );
  family(
    "nodeplug_reloads_total",
    "Edits of the config.",
    split("result", { ok: reloads.ok, failed: reloads.failed }),
  );
  family("nodeplug_config_current", "0 while the config file is broken.", [[+reloads.current]]);
  family("process_resident_memory_bytes", "Resident memory.", [[memory.rss]]);
  family("nodejs_heap_size_used_bytes", "JavaScript heap in use.", [[memory.heapUsed]]);

  // So that dashboards made for generic-device-plugin go on working.
  const generic = resources.filter(({ plugin }) => plugin.snapshot.spec.policy.genericMetrics);
  family("generic_device_plugin_devices", "Healthy devices.", each(healthy, generic));
  family(
    "generic_device_plugin_allocations_total",
    "Containers given devices.",
    each((r) => r.plugin.counts.allocations, generic),
  );
  family(
    "generic_device_plugin_restarts_total",
    "Registrations after the first.",
    each((r) => Math.max(0, r.plugin.counts.registrations - 1), generic),
  );
  return `${lines.join("\n")}\n`;
}

function nameOf({ plugin }: Served): string {
  return plugin.snapshot.spec.name;
}

/** How much of a resource's hardware is found and has no healthy offer. */
function withheldBy({ plugin: { snapshot } }: Served): number {
  const offered = new Set(snapshot.offers.filter(({ healthy }) => healthy).map(({ name }) => name));
  return Math.max(0, snapshot.matched - offered.size);
}

/** A resource's present hardware, by its USB or PCI IDs, an mdev's type or a disk's model. */
function modelsOf({ plugin }: Served): Sample[] {
  const counts = new Map<string, number>();
  for (
    const hardware of new Set(plugin.snapshot.offers.flatMap(({ hardware }) => hardware ?? []))
  ) {
    const own = hardware.keys?.model ?? hardware.traits?.type ?? "";
    const model = counts.has(own) || counts.size < MAX_MODELS ? own : "other";
    counts.set(model, (counts.get(model) ?? 0) + 1);
  }
  return [...counts].map(([model, count]) => [count, { model }]);
}

function escaped(text: string): string {
  return `"${printable(text).replace(/["\\]/g, "\\$&")}"`;
}
