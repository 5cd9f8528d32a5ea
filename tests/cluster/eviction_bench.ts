// Times Events and evictions under a real kubelet. `sudo npm run bench:eviction` takes about two
// minutes, in the test cluster.
//
// The devices of one pod, and then of ten, are all unplugged at once. The figures say how long
// after it was due a watch showed the last pod's DeviceAway Event, and the last pod's deletion.
// Each is the median of three. The benchmark fails if either comes early, or over a second late.
import assert from "node:assert/strict";
import * as fs from "node:fs";
import process from "node:process";
import { median } from "../../scripts/bench/sampler.ts";
import { usageOf } from "../../scripts/bench/usage.ts";
import { bounded } from "../../scripts/bench/waiting.ts";
import { createApiServer } from "../../src/adapters/node/api_server.ts";
import { Changes } from "../../src/core/changes.ts";
import { systemClock as clock } from "../../src/core/clock.ts";
import { silentLogger as logger } from "../../src/core/logger.ts";
import { ApiClient } from "../../src/kube/api_client.ts";
import { RUNTIMES, start } from "../support/process.ts";
import { createPod, sh, soon } from "./cluster.ts";

/** How long after an unplug each is due, and how much later it may come. */
const DUE_MS = { event: 2000, eviction: 4000 }, MOST_LATE_MS = 1000;
const ROUNDS = 3;

const kubeconfig = process.env.KUBECONFIG, done = new AbortController(), changes = new Changes();
const api = new ApiClient({ server: createApiServer({ kubeconfig, env: {} }), clock, logger });
/** When each Event of a device that is away, and each deletion of a pod, was first seen. */
const seen = { event: new Map(), eviction: new Map() };
const follow = (path, times, counts) =>
  api.follow(`/api/v1/namespaces/default/${path}`, {
    listed() {},
    changed(one) {
      if (counts(one) && !times.has(one.uid)) times.set(one.uid, performance.now());
      changes.notify();
    },
  }, done.signal);
void follow("events?fieldSelector=reason%3DDeviceAway", seen.event, () => true);
void follow("pods?", seen.eviction, ({ deletionTimestamp }) => deletionTimestamp);

const config = `${fs.mkdtempSync("/run/np-")}/config.yaml`;
const resource = `{ path: /dev/bench/*, evictAfter: ${DUE_MS.eviction / 1000}s }`;
fs.writeFileSync(config, `resources: { t.io/bench: ${resource} }`);
await using daemon = start(
  [...RUNTIMES.executable, "--config", config, "--kubeconfig", kubeconfig, "--events"],
  { env: { NODE_NAME: "test-node" } },
);

console.log("| Pods | Last Event, ms late | Last eviction, ms late | Anonymous memory, MiB |");
for (const size of [1, 10]) {
  const late = { event: [], eviction: [] };
  for (let round = 0; round < ROUNDS; round++) {
    fs.mkdirSync("/dev/bench");
    // Each round has devices of its own, since one that keeps going is reported only now and then.
    for (let i = 0; i < size; i++) {
      await sh("mknod", `/dev/bench/${size}-${round}-${i}`, "c", "60", `${i}`);
    }
    await soon(async () => {
      const node = await sh("kubectl", "get", "node", "-o=jsonpath={..allocatable}");
      assert.equal(JSON.parse(node)["t.io/bench"], `${size}`);
    });
    const pods = await Promise.all(
      Array.from({ length: size }, () => createPod({ "t.io/bench": 1 })),
    );
    for (const pod of pods) await pod.running();
    for (const times of Object.values(seen)) times.clear();
    const unpluggedAt = performance.now();
    fs.rmSync("/dev/bench", { recursive: true });
    for (const [what, times] of Object.entries(seen)) {
      await bounded(
        `see each ${what}`,
        (signal) => changes.until(() => times.size === size, signal),
      );
      late[what].push(Math.max(...times.values()) - unpluggedAt - DUE_MS[what]);
    }
    for (const pod of pods) await soon(() => assert.rejects(pod.status(), /not found/));
  }
  const figures = [median(late.event), median(late.eviction)],
    { anonymous } = usageOf(daemon.child.pid);
  console.log(`| ${[size, ...figures, anonymous].map(Math.round).join(" | ")} |`);
  if (figures.some((ms) => ms < 0 || ms > MOST_LATE_MS)) process.exitCode = 1;
}
done.abort();
api.close();
