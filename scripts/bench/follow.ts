// Times a replug into a running container. It runs inside the test cluster, under a real kubelet.
// docs/performance.md has the method.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { hostname } from "node:os";
import process from "node:process";
import { createInterface } from "node:readline";
import { Host } from "./host.ts";
import type { Machine } from "./machine.ts";
import { median } from "./sampler.ts";
import { type Scenario, SCENARIOS } from "./scenarios.ts";
import { BARE_ENV, configOf } from "./subject.ts";
import { bounded, sleep } from "./waiting.ts";

const TARGET_MS = 50;
const ROUNDS = 15;
/** Longer than any device takes to settle, so that each event finds the daemon at rest. */
const REST_MS = 250;
const BINDS = ["/proc", "/sys/fs/cgroup"];

/**
 * Runs in the container, and prints the time whenever a path turns usable or unusable. access(2) asks
 * the cgroup as open(2) does, and does not reach the real device that may have these made-up numbers.
 */
const WATCHER = `
const fs = require("fs"), pause = new Int32Array(new SharedArrayBuffer(4));
for (let was;; Atomics.wait(pause, 0, 0, 0.2)) {
  let is = true;
  try { fs.accessSync(process.argv[1], fs.constants.R_OK | fs.constants.W_OK); } catch { is = false; }
  if (is !== was) fs.writeSync(1, (was = is) + " " + process.hrtime.bigint() + "\\n");
}`;

function kubectl(args: string, input?: object): void {
  execFileSync("kubectl", args.split(" "), { input: JSON.stringify(input) });
}

/** Starts a pod that has this machine's Node, and holds some devices of a resource. */
function startPod(resource: string, count: number): void {
  const mounts = { "/node": process.execPath, "/lib": "/usr/lib", "/lib64": "/usr/lib64" };
  const places = Object.entries(mounts).map(([at, path], i) => ({ name: `v${i}`, at, path }));
  const container = {
    name: "main",
    image: "localhost/busybox:local",
    command: ["sleep", "3600"],
    resources: { limits: { [resource]: count } },
    volumeMounts: places.map(({ name, at }) => ({ name, mountPath: at, readOnly: true })),
  };
  const volumes = places.map(({ name, path }) => ({ name, hostPath: { path } }));
  const spec = { containers: [container], volumes, terminationGracePeriodSeconds: 0 };
  kubectl("create -f -", { apiVersion: "v1", kind: "Pod", metadata: { name: "bench" }, spec });
  kubectl("wait --for=condition=Ready --timeout=60s pod/bench");
}

/** The waits, in ms, for a container to lose and to gain the machine's last device. */
async function replugs(
  host: Host,
  { devices }: Machine,
): Promise<Record<"lose" | "gain", number[]>> {
  const entries = devices.at(-1) ?? [], path = entries.findLast((entry) => "major" in entry)?.path;
  const watcher = spawn("kubectl", ["exec", "bench", "--", "/node", "-e", WATCHER, `${path}`]);
  const lines = createInterface(watcher.stdout)[Symbol.asyncIterator]();
  const until = async (usable: boolean, since: bigint): Promise<number> => {
    const [state, at] = (await bounded("change", () => lines.next())).value.split(" ");
    if (state !== String(usable)) throw new Error(`${path} is usable: ${state}`);
    await sleep(REST_MS);
    return Number(BigInt(at) - since) / 1e6;
  };
  const waits = { lose: [] as number[], gain: [] as number[] };
  try {
    await until(true, 0n);
    for (let round = 0; round < ROUNDS; round++) {
      // The watched node is the first entry to go, and the last to come.
      const plug = host.prepare(entries), goneAt = process.hrtime.bigint();
      host.unplug(entries);
      waits.lose.push(await until(false, goneAt));
      plug();
      waits.gain.push(await until(true, process.hrtime.bigint()));
    }
    return waits;
  } finally {
    watcher.kill();
  }
}

/** Serves a machine, with a pod that holds its last device or all of them. */
async function measure(name: string, machine: Machine, holdsAll: boolean) {
  const folder = fs.mkdtempSync("/run/np-"), host = new Host(folder), config = `${folder}/c.yaml`;
  const { config: keys = {}, ids = 1 } = machine.resources[0] ?? {}, { fixed, devices } = machine;
  const first = holdsAll ? 0 : -devices.length / ids;
  host.prepare([fixed, ...devices.slice(first)].flat())();
  // The runtime makes a container's first nodes from the node's own /dev.
  execFileSync("cp", ["-a", `${host.root}/dev`, "/"]);
  for (const path of BINDS) execFileSync("mount", ["-m", "--rbind", path, host.root + path]);
  fs.writeFileSync(config, configOf([{ name, ids, config: { ...keys, follow: true } }]));
  const flags = ["--config", config, "--host-root", host.root, "--log-level", "error"];
  const daemon = spawn("build/nodeplug", flags, { env: BARE_ENV, stdio: "inherit" });
  try {
    startPod(`bench.example/${name}`, holdsAll ? ids : 1);
    host.prepare(devices.slice(0, first).flat())();
    await sleep(2000);
    const waits = await replugs(host, machine);
    const status = fs.readFileSync(`/proc/${daemon.pid}/status`, "utf8");
    return { ...waits, mebibytes: Number(/RssAnon:\s*(\d+)/.exec(status)?.[1]) / 1024 };
  } finally {
    kubectl("delete pod bench --ignore-not-found");
    daemon.kill();
    await once(daemon, "exit");
    // The next machine has the same names, and must not wait for this one's grants to end.
    fs.rmSync("/var/lib/kubelet/device-plugins/nodeplug", { recursive: true });
  }
}

if (hostname() !== "test-node") throw new Error("Use npm run bench:follow");
fs.mkdirSync("/run/cdi", { recursive: true });
console.log("| Kind | Size | Held | Lose, ms | Slowest | Gain, ms | Slowest | Anonymous MiB |");
const rows = ["path", "usb", "hub", "pci", "sysfs"].map((kind) => ({ kind, all: false }));
for (const { kind, all } of [...rows, { kind: "usb", all: true }]) {
  const { largest, machine } = SCENARIOS[kind] as Scenario;
  for (const size of [largest / 10, largest]) {
    const { lose, gain, mebibytes } = await measure(`${kind}-${size}-${all}`, machine(size), all);
    const figures = [lose, gain].flatMap((waits) => [median(waits), Math.max(...waits)]);
    const cells = [
      kind,
      size,
      all ? "all" : 1,
      ...[...figures, mebibytes].map((n) => n.toFixed(1)),
    ];
    console.log(`| ${cells.join(" | ")} |`);
    if (Math.max(median(lose), median(gain)) <= TARGET_MS) continue;
    console.log(`That misses the target of ${TARGET_MS} ms`);
    process.exitCode = 1;
  }
}
