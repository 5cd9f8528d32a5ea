// Measures the time from a plug until a watch shows the new ResourceSlice, and the memory that
// `dra` adds. `sudo npm run bench:dra` takes about five minutes, in the test cluster.
//
// The daemon serves a made-up host from a cgroup of 64Mi, once with `dra` and once without. Each
// time is the median of nine replugs. Beside it is the same time for a bare update, in which this
// process itself changes a copy of that slice. The benchmark fails if nodeplug adds over 25 ms to
// the bare update, if a change is not exactly one request, if there is any request in 10 s at rest,
// or if `dra` adds over 8 MiB of anonymous memory.
import { spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import process from "node:process";
import { createApiServer } from "../../src/adapters/node/api_server.ts";
import { Changes } from "../../src/core/changes.ts";
import { systemClock } from "../../src/core/clock.ts";
import { silentLogger } from "../../src/core/logger.ts";
import { ApiClient } from "../../src/kube/api_client.ts";
import { memoryCgroup } from "./cgroup.ts";
import { needTestCluster } from "./flags.ts";
import { Host } from "./host.ts";
import type { Machine } from "./machine.ts";
import { metric } from "./probes.ts";
import { printRow } from "./report.ts";
import { median, timed } from "./sampler.ts";
import { type Scenario, SCENARIOS } from "./scenarios.ts";
import { BARE_ENV, configOf } from "./subject.ts";
import { usageOf } from "./usage.ts";
import { bounded, interrupted as signal, sleep } from "./waiting.ts";

const TARGET = { ms: 25, moreMebibytes: 8, mebibytes: 64 } as const;
/** A resource that changes more than 20 times in a row has its writes paced. */
const ROUNDS = 9;
const REST_MS = { betweenPlugs: 300, idle: 10_000 } as const;
const KINDS = ["path", "pci", "vfio", "usb"];
const SLICES = "/apis/resource.k8s.io/v1/resourceslices";
const PROBES = "127.0.0.1:8099";

needTestCluster("bench:dra");
const kubeconfig = process.env.KUBECONFIG as string;
const server = createApiServer({ kubeconfig, env: {} });
const api = new ApiClient({
  server,
  clock: systemClock,
  logger: silentLogger,
  nodeName: "test-node",
});

/** The names of the slices that have changed, as a watch tells of them. */
const written: string[] = [], changes = new Changes(), done = new AbortController();
const changed = ({ name }: { name: string }): void => (written.push(name), changes.notify());
void api.follow(`${SLICES}?`, { listed() {}, changed }, done.signal);

/** The time from `work` until a watch has seen a slice change. */
async function untilWritten(work: () => unknown): Promise<number> {
  const { length } = written;
  const ms = await timed(async () => {
    await Promise.all([
      work(),
      bounded("write a slice", (s) => changes.until(() => written.length > length, s)),
    ]);
  });
  await sleep(REST_MS.betweenPlugs);
  return ms;
}

/** The same for this process's own update of a copy of a slice. */
async function bareUpdates(name: string): Promise<number[]> {
  type Slice = { spec: { devices: object[] } };
  const { spec, ...slice } = await api.call<Slice>("list resourceslices", `${SLICES}/${name}`, {
    signal,
  });
  const copy = (skipped: number) => ({
    ...slice,
    metadata: { name: "copy" },
    spec: { ...spec, driver: "copy.example", devices: spec.devices.slice(skipped) },
  });
  await untilWritten(() => api.call("create resourceslices", SLICES, { signal, body: copy(0) }));
  const waits = [];
  for (let round = 1; round <= ROUNDS; round++) {
    const options = { signal, body: copy(round % 2), brief: true };
    waits.push(
      await untilWritten(() => api.call("update resourceslices", `${SLICES}/copy`, options)),
    );
  }
  await api.call("delete resourceslices", `${SLICES}/copy`, { signal });
  return waits;
}

async function requests(): Promise<number> {
  const byResult = await metric(PROBES, "nodeplug_api_requests_total");
  return byResult.reduce((sum, count) => sum + count, 0);
}

/** Serves a machine in a memory cgroup, and replugs its last device. */
async function measure({ fixed, devices, resources }: Machine, dra: boolean) {
  const folder = fs.mkdtempSync("/run/np-"), host = new Host(folder), config = `${folder}/c.yaml`;
  using cgroup = memoryCgroup(TARGET.mebibytes, { quiet: true });
  const entries = devices.at(-1) ?? [];
  host.prepare([fixed, ...devices].flat())();
  fs.writeFileSync(
    config,
    configOf(resources.map((one) => ({ ...one, config: { ...one.config, dra } }))),
  );
  const places = ["--config", config, "--host-root", host.root, "--kubeconfig", kubeconfig];
  const [shell = "", ...words] = [...cgroup.join, "build/nodeplug", ...places];
  const daemon = spawn(shell, [...words, "--listen", PROBES, "--log-level", "error"], {
    env: { ...BARE_ENV, NODE_NAME: "test-node" },
    stdio: "inherit",
  });
  try {
    await sleep(5000);
    const plugs = [], first = await requests();
    for (let round = 0; round < ROUNDS; round++) {
      const plug = host.prepare(entries);
      for (const work of [() => host.unplug(entries), plug]) {
        if (!dra) await (work(), sleep(REST_MS.betweenPlugs));
        else if (work === plug) plugs.push(await (work(), untilWritten(() => {})));
        else await untilWritten(work);
      }
    }
    const busy = await requests(), mebibytes = usageOf(daemon.pid as number).anonymous;
    const bare = dra ? await bareUpdates(written.at(-1) as string) : [];
    if (dra) await sleep(REST_MS.idle);
    const peak = cgroup.peakMiB();
    const counts = { each: (busy - first) / ROUNDS / 2, idle: await requests() - busy };
    return { plug: median(plugs), bare: median(bare), mebibytes, peak, ...counts };
  } finally {
    daemon.kill();
    await once(daemon, "exit");
  }
}

console.log(
  "| Kind | Size | Plug, ms | Bare update, ms | Requests a change | At rest | MiB | Without | Peak |",
);
for (const kind of KINDS) {
  const { largest, machine } = SCENARIOS[kind] as Scenario;
  for (const size of [largest / 10, largest]) {
    const { plug, bare, each, idle, mebibytes, peak } = await measure(machine(size), true);
    const without = (await measure(machine(size), false)).mebibytes;
    const figures = [plug, bare, each, idle, mebibytes, without, peak].map((n) => +n.toFixed(1));
    printRow([kind, size, ...figures]);
    const isSlow = plug - bare > TARGET.ms;
    if (!isSlow && each === 1 && idle === 0 && mebibytes - without <= TARGET.moreMebibytes) {
      continue;
    }
    console.log("That misses a target");
    process.exitCode = 1;
  }
}
done.abort();
api.close();
