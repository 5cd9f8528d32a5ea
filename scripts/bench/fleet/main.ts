// Counts what 200 nodes ask of the API server through their first start, a rollout, 70 s at rest, a
// restart of that server, and an unplug on every node. `sudo npm run bench:fleet` takes about three
// minutes, in the test cluster.
//
// The daemons are the real one, all in this process. Each has a Node, a token that is bound to it,
// and the chart's rights, policy and FlowSchema. Only their devices, disks and kubelets are in
// memory. Each has two resources with `dra`, which are a slice each. The starts, the rollout and
// the unplugs go through 20 nodes every 2 s, which sets their peak rates. In the rollout, each new
// daemon stands by for 1 s.
//
// Requests are counted as they are sent, and the table gives them for each node. The benchmark
// fails if a phase has other writes than it should, or if the server then lacks a device.
import { execFile } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import process from "node:process";
import { promisify } from "node:util";
import { createApiServer } from "../../../src/adapters/node/api_server.ts";
import { needTestCluster } from "../flags.ts";
import { printRow } from "../report.ts";
import { interrupted as signal, sleep } from "../waiting.ts";
import { CONFIG, createMember, type Member, SLICES_EACH } from "./member.ts";
import { KINDS, peakRate, Traffic } from "./traffic.ts";

const NODES = 200;
/**
 * The chart's rollout replaces a tenth of the nodes at a time. Real pods take longer than this to
 * start.
 */
const WAVE = { nodes: NODES / 10, ms: 2000 } as const;
/** A phase is over when every node watches and no request has been sent for `quietMs`. */
const END = { quietMs: 3000, withinMs: 120_000 } as const;
/** Longer than the time between two bookmarks. */
const REST_MS = 70_000;
const TEMPLATES = ["serviceaccount", "rbac", "policy", "flowschema"];
const SLICES = "/apis/resource.k8s.io/v1/resourceslices";

needTestCluster("bench:fleet");
const folder = mkdtempSync("/run/np-"), traffic = new Traffic();
const admin = createApiServer({ kubeconfig: process.env.KUBECONFIG, env: {} });
const run = async (program: string, ...words: string[]): Promise<string> =>
  (await promisify(execFile)(program, words)).stdout;

async function asAdmin<T>(path: string, object?: object): Promise<T> {
  const method = object ? "POST" : "GET", body = object && JSON.stringify(object);
  const response = await admin.send({ method, path, body, accept: "application/json", signal });
  let text = "";
  for await (const piece of response.body) text += piece;
  if (response.status >= 300) throw new Error(`${path}: ${text}`);
  return JSON.parse(text);
}

/** Applies the chart's rights, policy and FlowSchema, without its DaemonSet. */
async function applyChart(): Promise<void> {
  writeFileSync(`${folder}/config.yaml`, CONFIG);
  const manifests = await run(
    ...["helm", "template", "nodeplug", "deploy/chart", "--namespace=kube-system"] as const,
    `--set-file=config=${folder}/config.yaml`,
    ...TEMPLATES.map((name) => `--show-only=templates/${name}.yaml`),
  );
  writeFileSync(`${folder}/chart.yaml`, manifests);
  await run("kubectl", "apply", "-f", `${folder}/chart.yaml`);
}

/** Makes a Node, and a token of the chart's service account that is bound to it as a pod's is. */
async function join(name: string): Promise<Member> {
  await asAdmin("/api/v1/nodes", { metadata: { name } });
  const { status: { token } } = await asAdmin<{ status: { token: string } }>(
    "/api/v1/namespaces/kube-system/serviceaccounts/nodeplug/token",
    { spec: { boundObjectRef: { apiVersion: "v1", kind: "Node", name } } },
  );
  return await createMember({ token, kubeconfig: `${folder}/${name}`, traffic });
}

async function inWaves(work: (member: Member) => Promise<void> | void): Promise<void> {
  for (let i = 0; i < NODES; i += WAVE.nodes) {
    await Promise.all([...fleet.slice(i, i + WAVE.nodes).map(work), sleep(WAVE.ms)]);
  }
}

/** Waits for the end of a phase, and checks that the server then has every node's devices. */
async function settle(devicesEach: number): Promise<void> {
  const since = performance.now();
  const quietMs = () => performance.now() - Math.max(since, traffic.sent.at(-1)?.at ?? 0);
  while (traffic.watches !== NODES || quietMs() < END.quietMs) {
    if (performance.now() - since > END.withinMs) {
      throw new Error(`The fleet has not settled, and has ${traffic.watches} watches`);
    }
    await sleep(100);
  }
  const { items } = await asAdmin<{ items: { spec: { devices: object[] } }[] }>(SLICES);
  const devices = items.flatMap(({ spec }) => spec.devices).length;
  if (items.length !== NODES * SLICES_EACH || devices !== NODES * devicesEach) {
    throw new Error(`The server has ${items.length} slices with ${devices} devices`);
  }
}

/**
 * Runs a phase and prints its row. It misses its target if it has other writes than `writesEach`.
 */
async function phase(
  name: string,
  { writesEach, devicesEach }: { writesEach: number; devicesEach: number },
  work: () => Promise<unknown>,
): Promise<void> {
  const first = traffic.sent.length, since = performance.now();
  await work();
  await settle(devicesEach);
  const sent = traffic.sent.slice(first);
  const each = (...kinds: string[]) =>
    sent.filter(({ kind }) => kinds.includes(kind)).length / NODES;
  const figures = [
    ...KINDS.map((kind) => +each(kind).toFixed(2)),
    +(sent.filter(({ status = 0 }) => status >= 400).length / NODES).toFixed(2),
    peakRate(sent),
    peakRate(sent.filter(({ status }) => status !== undefined)),
    Math.round(((sent.at(-1)?.at ?? since) - since) / 1000),
  ];
  printRow([name, ...figures]);
  if (each("create", "update", "delete") === writesEach) return;
  console.log(`That misses the target of ${writesEach} writes for each node`);
  process.exitCode = 1;
}

await applyChart();
const fleet: Member[] = [];
for (let i = 0; i < NODES; i++) fleet.push(await join(`fleet-${i}`));

const totals = ["Of those, refused", "Peak a second", "Peak answered", "Last request, s"];
printRow(["Phase", ...KINDS, ...totals]);
const unchanged = { writesEach: 0, devicesEach: 12 };
await phase("First start", { ...unchanged, writesEach: 2 }, () => inWaves((one) => one.start()));
await phase("Rollout", unchanged, () =>
  inWaves(async (one) => {
    await one.start();
    await sleep(WAVE.ms / 2);
    await one.stop();
  }));
await phase("At rest", unchanged, () => sleep(REST_MS));
await phase(
  "Server restart",
  unchanged,
  () => run("tests/cluster/cluster.sh", "restart-apiserver"),
);
await phase(
  "An unplug",
  { writesEach: 1, devicesEach: 11 },
  () => inWaves(({ host }) => host.unplug("/dev/ttyUSB1")),
);
process.exit();
