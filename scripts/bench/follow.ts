// Measures the time from a device file's coming or going on the host to the same in a running
// container. `sudo npm run bench:follow` takes about four minutes, under the test cluster's real
// kubelet and on cgroup v1. `--only path,usb-udev` picks rows.
//
// Each row is run at a usual size and at ten times that. Each figure is the median of 15 replugs,
// and the benchmark fails if one is past 50 ms. A process in the container does the timing. It
// calls access(2) every 0.2 ms, which asks the cgroup as an open does.
//
// The rows with `udev` time udev's events instead, with a process in the pod's network namespace
// that listens on the netlink socket that libudev uses. The benchmark plays udevd, 20 ms after each
// plug. The time of a `remove` counts from the unplug, and that of an `add` from when the device's
// last record has been written.
import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import process from "node:process";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { attempt } from "../../src/core/errors.ts";
import { needTestCluster, pick } from "./flags.ts";
import { type Entry, Host } from "./host.ts";
import type { Machine } from "./machine.ts";
import { printRow } from "./report.ts";
import { median } from "./sampler.ts";
import { type Scenario, SCENARIOS } from "./scenarios.ts";
import { BARE_ENV, configOf } from "./subject.ts";
import { prepareUdev, undoUdev } from "./udevd.ts";
import { listenerIn } from "./uevents.ts";
import { usageOf } from "./usage.ts";
import { bounded, sleep } from "./waiting.ts";

const TARGET_MS = 50;
const ROUNDS = 15;
/** Longer than any device takes to settle, so that each event finds the daemon at rest. */
const REST_MS = 250;
/**
 * How long the made-up udevd takes over a new device. The wait for an event counts from its end.
 */
const UDEV_MS = 20;
const BINDS = ["/proc", "/sys/fs/cgroup"];
/** A variable that tells the pod's process from all others. */
const MARK = `BENCH_${process.pid}`;

/** What the container holds, in one row of the table. */
interface Row {
  /** The name of a scenario. */
  readonly kind: string;
  readonly holdsAll?: true;
  readonly udev?: true;
}

const ROWS: Readonly<Record<string, Row>> = {
  ...Object.fromEntries(["path", "usb", "hub", "pci", "sysfs"].map((kind) => [kind, { kind }])),
  "usb-all": { kind: "usb", holdsAll: true },
  "usb-udev": { kind: "usb", udev: true },
  "hub-udev": { kind: "hub", udev: true },
};

/**
 * Runs in the container, and prints the time whenever a path turns usable or unusable. access(2)
 * asks the cgroup as open(2) does, and does not reach the real device that may have these made-up
 * numbers.
 */
const WATCHER = `
const fs = require("fs"), pause = new Int32Array(new SharedArrayBuffer(4));
for (let was;; Atomics.wait(pause, 0, 0, 0.2)) {
  let is = true;
  try { fs.accessSync(process.argv[1], fs.constants.R_OK | fs.constants.W_OK); } catch { is = false; }
  if (is !== was) fs.writeSync(1, ((was = is) ? "add " : "remove ") + process.hrtime.bigint() + "\\n");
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
    env: [{ name: MARK, value: "1" }],
    resources: { limits: { [resource]: count } },
    volumeMounts: places.map(({ name, at }) => ({ name, mountPath: at, readOnly: true })),
  };
  const volumes = places.map(({ name, path }) => ({ name, hostPath: { path } }));
  const spec = { containers: [container], volumes, terminationGracePeriodSeconds: 0 };
  kubectl("create -f -", { apiVersion: "v1", kind: "Pod", metadata: { name: "bench" }, spec });
  kubectl("wait --for=condition=Ready --timeout=60s pod/bench");
}

/** Starts a process that prints a line for each change of a device file: a word, and the time. */
function observe(path: string, udev: boolean): ChildProcessWithoutNullStreams {
  if (!udev) return spawn("kubectl", ["exec", "bench", "--", "/node", "-e", WATCHER, path]);
  // The pod's processes are in this PID namespace too, and no other has the variable.
  const isPods = (pid: string): boolean =>
    attempt(() => fs.readFileSync(`/proc/${pid}/environ`, "utf8"))?.includes(MARK) === true;
  const [program = "", ...args] = listenerIn(Number(fs.readdirSync("/proc").find(isPods)), path);
  return spawn(program, args);
}

/**
 * The waits, in ms, for a container to lose and to gain the machine's last device. With `udev` they
 * are the waits for the events that say so.
 */
async function replugs(
  host: Host,
  { devices }: Machine,
  udev: boolean,
): Promise<Record<"lose" | "gain", number[]>> {
  const entries = devices.at(-1) ?? [], path = entries.findLast((entry) => "major" in entry)?.path;
  const observer = observe(`${path}`, udev);
  const lines = createInterface(observer.stdout)[Symbol.asyncIterator]();
  const until = async (expected: string, since: bigint): Promise<number> => {
    const [word, at] = (await bounded(expected, () => lines.next())).value.split(" ");
    if (word !== expected) throw new Error(`${path} had "${word}" in place of "${expected}"`);
    await sleep(REST_MS);
    return Number(BigInt(at) - since) / 1e6;
  };
  const waits = { lose: [] as number[], gain: [] as number[] };
  try {
    await until(udev ? "listen" : "add", 0n);
    for (let round = 0; round < ROUNDS; round++) {
      // The watched device file is the first entry to go, and the last to come.
      const plug = host.prepare(entries), goneAt = process.hrtime.bigint();
      host.unplug(entries);
      if (udev) undoUdev(host, entries);
      waits.lose.push(await until("remove", goneAt));
      plug();
      if (udev) {
        const runUdev = prepareUdev(host, entries);
        await sleep(UDEV_MS);
        runUdev();
      }
      waits.gain.push(await until("add", process.hrtime.bigint()));
    }
    return waits;
  } finally {
    observer.kill();
  }
}

/** Serves a machine, with a pod that holds its last device or all of them. */
async function measure(name: string, machine: Machine, { holdsAll, udev }: Row) {
  const folder = fs.mkdtempSync("/run/np-"), host = new Host(folder), config = `${folder}/c.yaml`;
  const { config: keys = {}, ids = 1 } = machine.resources[0] ?? {}, { fixed, devices } = machine;
  const plug = (entries: readonly Entry[]): void => {
    host.prepare(entries)();
    if (udev) prepareUdev(host, entries)();
  };
  const first = holdsAll ? 0 : -devices.length / ids;
  plug([fixed, ...devices.slice(first)].flat());
  // The runtime makes a container's first device files from the node's own /dev.
  execFileSync("cp", ["-a", `${host.root}/dev`, "/"]);
  for (const path of BINDS) execFileSync("mount", ["-m", "--rbind", path, host.root + path]);
  fs.writeFileSync(config, configOf([{ name, ids, config: { ...keys, follow: true, udev } }]));
  const flags = ["--config", config, "--host-root", host.root, "--log-level", "error"];
  const daemon = spawn("build/nodeplug", flags, { env: BARE_ENV, stdio: "inherit" });
  try {
    startPod(`bench.example/${name}`, holdsAll ? ids : 1);
    plug(devices.slice(0, first).flat());
    await sleep(2000);
    const waits = await replugs(host, machine, udev === true);
    return { ...waits, mebibytes: usageOf(daemon.pid as number).anonymous };
  } finally {
    kubectl("delete pod bench --ignore-not-found");
    daemon.kill();
    await once(daemon, "exit");
    // The next machine has the same names, and must not wait for this one's grants to end.
    fs.rmSync("/var/lib/kubelet/device-plugins/nodeplug", { recursive: true });
  }
}

needTestCluster("bench:follow");
fs.mkdirSync("/run/cdi", { recursive: true });
const { values } = parseArgs({ options: { only: { type: "string", multiple: true } } });
console.log("| Row | Size | Lose, ms | Slowest | Gain, ms | Slowest | Anonymous MiB |");
for (const name of pick(Object.keys(ROWS), values.only)) {
  const row = ROWS[name] as Row, { largest, machine } = SCENARIOS[row.kind] as Scenario;
  for (const size of [largest / 10, largest]) {
    const { lose, gain, mebibytes } = await measure(`${name}-${size}`, machine(size), row);
    const figures = [lose, gain].flatMap((waits) => [median(waits), Math.max(...waits)]);
    printRow([name, size, ...[...figures, mebibytes].map((n) => n.toFixed(1))]);
    if (Math.max(median(lose), median(gain)) <= TARGET_MS) continue;
    console.log(`That misses the target of ${TARGET_MS} ms`);
    process.exitCode = 1;
  }
}
