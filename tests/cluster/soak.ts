// Works `follow`, `dra` and Events hard under a real kubelet, with the daemon in a memory cgroup of
// 64Mi. `sudo npm run soak:cluster` takes about ten minutes, in the test cluster.
//
// Two pods, one of which has a claim, have their sticks swapped 1,200 times. That is spread over 48
// rounds, each with new pods, a reload and a restart of the kubelet. The soak fails if a container
// misses a swap, or if the heap, the descriptors, the watches or the stored files grow between the
// second quarter of the rounds and the last.
import assert from "node:assert/strict";
import * as fs from "node:fs";
import process from "node:process";
import { memoryCgroup } from "../../scripts/bench/cgroup.ts";
import { heapMiB } from "../../scripts/bench/probes.ts";
import { assertNoGrowth } from "../../scripts/bench/soak/growth.ts";
import { atRest, usageOf } from "../../scripts/bench/usage.ts";
import { plugUsb } from "../support/fixtures.ts";
import { eventually, RUNTIMES, start } from "../support/process.ts";
import { claimPod, published } from "./claims.ts";
import {
  create,
  createPod,
  diskHost,
  kubelet,
  PLUGIN_DIRECTORY,
  processesOf,
  sh,
  soon,
} from "./cluster.ts";

const ROUNDS = 48, SWAPS_A_ROUND = 25, PROBES = "127.0.0.1:8099";
const SLACK = { heap: 1, descriptors: 0, watches: 0, files: 0 };

// The folder has mounts in it, and goes with the cluster's own /run.
const root = fs.mkdtempSync("/run/np-"), config = `${root}/config.yaml`, host = diskHost(root);
for (const path of ["/dev", "/proc", "/sys/fs/cgroup"]) {
  await sh("mount", "-m", "--rbind", path, root + path);
}
fs.mkdirSync("/run/cdi", { recursive: true });
const configure = (count) => {
  const stick = (serial) => ({
    usb: { serial },
    containerPath: { tty: "/dev/stick" },
    follow: true,
  });
  const resources = {
    claimed: { ...stick("A"), dra: true },
    plain: stick("B"),
    edited: { path: "/dev/full", count, dra: true },
  };
  fs.writeFileSync(config, JSON.stringify({ domain: "t.io", resources }));
};

/** Plugs both sticks in with each other's last tty. Each has a new bus node too. */
let swaps = 0;
const ttyOf = (i) => (swaps + i) % 2;
const plugBoth =
  () => (swaps++,
    ["A", "B"].map((serial, i) =>
      plugUsb(host, i + 1, { serial, number: 2 + swaps % 50 * 2 + i, ttys: [ttyOf(i)] })
    ));

/** Where the node can see a running pod's stick. */
async function stickOf(pod) {
  const [pid] = processesOf((await pod.running()).containerID);
  return `/proc/${pid}/root/dev/stick`;
}

const selectors = [{
  cel: { expression: 'device.attributes["nodeplug.local"].resource == "t.io/claimed"' },
}];
await create({
  apiVersion: "resource.k8s.io/v1",
  kind: "DeviceClass",
  metadata: { name: "claimed" },
  spec: { selectors },
});
let unplugs = plugBoth();
configure(1);
using cgroup = memoryCgroup(64);
const flags = ["--config", config, "--host-root", root, "--kubeconfig", process.env.KUBECONFIG];
await using daemon = start([
  ...cgroup.join,
  ...RUNTIMES.executable,
  ...flags,
  "--events",
  "--listen",
  PROBES,
], { env: { NODE_NAME: "test-node" } });
const samples = [];
for (let round = 1; round <= ROUNDS; round++) {
  await published("claimed", 1);
  const pods = await Promise.all([claimPod("claimed"), createPod({ "t.io/plain": 1 })]);
  const sticks = await Promise.all(pods.map(stickOf)), heaps = [];
  const minors = () =>
    sticks.map((path) => fs.statSync(path, { throwIfNoEntry: false })?.rdev & 0xff);
  for (let i = 0; i < SWAPS_A_ROUND; i++) {
    for (const unplug of unplugs) unplug();
    await eventually(() => assert.deepEqual(sticks.filter(fs.existsSync), []));
    unplugs = plugBoth();
    await eventually(() =>
      assert.deepEqual([sticks.every(fs.existsSync), minors()], [true, [ttyOf(0), ttyOf(1)]])
    );
    heaps.push(await heapMiB(PROBES));
  }
  configure(1 + round % 2);
  await published("edited", 1 + round % 2);
  await kubelet("stop");
  await kubelet("start");
  await soon(async () => assert.equal((await fetch(`http://${PROBES}/readyz`)).status, 200));
  await Promise.all(pods.map((pod) => pod.delete()));
  await atRest(() => daemon.child.pid);
  const files = [`${PLUGIN_DIRECTORY}/nodeplug`, "/run/cdi"].flatMap((at) =>
    fs.readdirSync(at, { recursive: true })
  ).length;
  samples.push({
    round,
    heap: +Math.min(...heaps).toFixed(1),
    files,
    ...usageOf(daemon.child.pid),
  });
  console.log(JSON.stringify(samples.at(-1)));
}

assert.deepEqual(daemon.lines.filter((line) => /"error"|Cannot follow/.test(line)), []);
// The first quarter is the compiler warming up. The second is compared with the last.
const quarter = ROUNDS / 4;
assertNoGrowth(samples.slice(quarter, 2 * quarter), samples.slice(-quarter), SLACK);
console.log("No replug was lost, and nothing grew in memory or on disk");
