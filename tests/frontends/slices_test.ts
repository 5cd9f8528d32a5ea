import assert from "node:assert/strict";
import { test } from "node:test";
import { renderMetrics } from "../../src/daemon/metrics.ts";
import { deviceName } from "../../src/delivery/dra_device.ts";
import { StoredSlices } from "../../src/frontends/dra/stored_slices.ts";
import { getClaim } from "../../src/kube/resource_claims.ts";
import { NODE } from "../support/api_server.ts";
import { hostWith, startRig } from "../support/rig.ts";

const DEVICES = { d: "path: /dev/d*, dra: true" };
const ids = (rig) => rig.api.slices.devices().map(({ attributes }) => attributes.id.string);
const generations = (
  { api },
) => [...new Set([...api.slices.byName.values()].map((s) => s.spec.pool.generation))];
const problems = ({ daemon }) =>
  daemon.cluster.api.problems.list().map(({ cause, right }) =>
    right ? `${cause}: ${right}` : cause
  );
const metrics = ({ daemon }) => renderMetrics({ daemon, version: "", reloads: {}, memory: {} });

async function withDevices(count, resources = DEVICES) {
  const rig = await startRig(
    resources,
    hostWith(...Array.from({ length: count }, (_, i) => `/dev/d${i}`)),
  );
  await rig.claims.call("nodeplug.local");
  await rig.settle(5000);
  return rig;
}

/** The requests that `work` leads to. */
async function requestsFor(rig, work, ms = 100) {
  rig.api.requests.length = 0;
  await work();
  await rig.settle(ms);
  return rig.api.requests;
}

test("one device's change is one write, and at rest there is no request", async () => {
  await using rig = await withDevices(300);
  assert.deepEqual([rig.api.slices.byName.size, ids(rig).length], [3, 300]);
  for (
    const work of [
      () => rig.host.unplug("/dev/d0"),
      () => rig.host.plug("/dev/d00"),
      () => rig.host.plug("/dev/d0"),
    ]
  ) {
    assert.deepEqual(await requestsFor(rig, work), ["update resourceslices"]);
  }
  assert.deepEqual([ids(rig).length, generations(rig)], [301, [1]]);
  assert.deepEqual(await requestsFor(rig, () => rig.claims.admit("d")), ["get resourceclaims"]);
  assert.deepEqual(await requestsFor(rig, () => {}, 30 * 60_000), []);
});

test("a change to several slices, or to their number, has a new generation", async () => {
  await using rig = await withDevices(128);
  await requestsFor(rig, () => rig.host.plug("/dev/d128"));
  assert.deepEqual([ids(rig).length, generations(rig)], [129, [2]]);
  await requestsFor(rig, () => ["/dev/d0", "/dev/d99"].forEach((path) => rig.host.unplug(path)));
  assert.deepEqual([ids(rig).length, generations(rig)], [127, [3]]);
  assert.equal(rig.api.slices.byName.size, 1);
});

test("a restart or a takeover writes nothing, whatever gaps the slices have", async () => {
  await using rig = await withDevices(300);
  await requestsFor(rig, () => rig.host.unplug("/dev/d0"));
  await requestsFor(rig, () => rig.restartDaemon(), 5000);
  assert.deepEqual(rig.api.writes, []);
  assert.ok(rig.api.requests.includes("list resourceslices"));

  await rig.another(DEVICES);
  await requestsFor(rig, () => rig.daemon.close(), 5000);
  assert.deepEqual(rig.api.requests, ["list resourceslices", "watch resourceslices"]);
  assert.deepEqual(await requestsFor(rig, () => rig.host.unplug("/dev/d1")), [
    "update resourceslices",
  ]);
  assert.deepEqual([ids(rig).length, generations(rig)], [298, [1]]);
});

test("a restart writes nothing on a node that has none of a resource's devices", async () => {
  await using rig = await withDevices(0);
  await requestsFor(rig, () => rig.restartDaemon(), 5000);
  assert.deepEqual([rig.api.writes, rig.api.slices.byName.size], [[], 1]);
  await requestsFor(rig, () => rig.host.plug("/dev/d0"));
  assert.deepEqual([rig.api.writes, ids(rig)], [["update resourceslices"], ["/dev/d0"]]);
});

test("a list that cannot be understood is a problem, and deletes or writes nothing", async () => {
  await using rig = await withDevices(1);
  const text = '{"metadata":{},"items":[{}]}';
  rig.api.fault = (right) => right === "list resourceslices" && { status: 200, text };
  await requestsFor(rig, () => rig.restartDaemon(), 60_000);
  assert.deepEqual([rig.api.writes, problems(rig)], [[], ["failed: list resourceslices"]]);
});

test("a restart writes only the slice that has come to differ", async () => {
  await using rig = await withDevices(300);
  const { api } = rig,
    edit = (change) => () => {
      const [slice] = structuredClone([...api.slices.byName.values()]);
      change(slice);
      api.slices.put(slice);
    };
  const changes = [
    () => rig.host.unplug("/dev/d7"),
    edit(({ spec }) => spec.devices[0].attributes.id.string = "other"),
    edit(({ metadata }) => metadata.ownerReferences[0].uid = "an earlier Node"),
  ];
  for (const change of changes) {
    await requestsFor(rig, () => rig.restartDaemon(change), 5000);
    assert.deepEqual([api.writes, ids(rig).length], [["update resourceslices"], 299]);
    assert.doesNotMatch(JSON.stringify([...api.slices.byName.values()]), /other|earlier/);
  }
});

test("listed shares have one copy of their hardware's attributes, across slices and pages", async () => {
  await using rig = await withDevices(5, { d: `${DEVICES.d}, count: 1000` });
  const stop = new AbortController(), { api } = rig.daemon.cluster, { signal } = stop;
  const stored = new StoredSlices({
    api,
    driver: "nodeplug.local",
    node: NODE,
    signal,
    onChange() {},
  });
  await rig.settle();
  stop.abort();
  const devices = stored.all().flatMap(({ content }) => content.devices);
  const copies = new Set(devices.map(({ attributes }) => attributes));
  assert.deepEqual([devices.length, copies.size], [5000, 5]);
  await requestsFor(rig, () => rig.restartDaemon(), 5000);
  assert.deepEqual(rig.api.writes, []);
});

test("slices' names sort as text, and those of 0.2.0 are replaced before they go", async () => {
  await using rig = await withDevices(12, { d: `${DEVICES.d}, count: 128` });
  const { api } = rig, numberOf = (name) => name.slice(name.lastIndexOf("-") + 1);
  const numbers = () => [...api.slices.byName.keys()].sort().map(numberOf).join(" ");
  const devices = () => api.slices.devices().map(({ pool, name }) => `${pool} ${name}`).sort();
  const before = devices(), fewest = [];
  assert.equal(numbers(), "00 01 02 03 04 05 06 07 08 09 10 11");
  await rig.restartDaemon(() => {
    const slices = [...api.slices.byName.values()];
    api.slices.delete();
    for (const { metadata, spec } of slices) {
      const name = metadata.name.replace(/-0(\d)$/, "-$1");
      api.slices.put({ metadata: { ...metadata, name }, spec });
    }
    api.fault = (right) => void (right.startsWith("delete") && fewest.push(devices().length));
  });
  await rig.settle(5000);
  assert.equal(numbers(), "00 01 02 03 04 05 06 07 08 09 10 11");
  assert.deepEqual([devices(), fewest], [before, Array(10).fill(before.length)]);
});

test("a pool of up to ten slices has the names that 0.2.0 gave them", async () => {
  await using rig = await withDevices(10, { d: `${DEVICES.d}, count: 128` });
  const prefix = `${deviceName(`node-1/${deviceName("t.io/d")} nodeplug.local`)}-`;
  assert.deepEqual([...rig.api.slices.byName.keys()], [..."0123456789"].map((i) => prefix + i));
});

test("a device that flaps has few writes, is never listed while away, and delays no other resource", async () => {
  await using rig = await withDevices(2, { ...DEVICES, e: "path: /dev/e*, dra: true" });
  rig.api.requests.length = 0;
  for (let i = 0; i < 300; i++) {
    rig.host.plug("/dev/d2");
    await rig.settle(100);
    rig.host.unplug("/dev/d2");
    await rig.settle(100);
    assert.deepEqual(ids(rig), ["/dev/d0", "/dev/d1"]);
  }
  // The burst, and then a return and an unplug in each 10 s of the minute.
  assert.ok(rig.api.writes.length <= 20 + 2 * 6, `${rig.api.writes.length} writes`);
  await requestsFor(rig, () => (rig.host.unplug("/dev/d0"), rig.host.plug("/dev/e0")));
  assert.deepEqual(ids(rig), ["/dev/d1", "/dev/e0"]);
  await requestsFor(rig, () => rig.host.plug("/dev/d2"), 10_000);
  assert.deepEqual(ids(rig), ["/dev/d1", "/dev/d2", "/dev/e0"]);
});

test("a resource that is refused backs off, even while it flaps, and keeps no other back", async () => {
  await using rig = await withDevices(1, { ...DEVICES, e: "path: /dev/e*, dra: true" });
  rig.api.fault = (_, body) => body?.spec.pool?.name.includes("t-io-d-") && { status: 422 };
  rig.api.requests.length = 0;
  for (let i = 1; i <= 100; i++) {
    rig.host.plug(`/dev/d${i}`);
    await rig.settle(100);
  }
  assert.ok(rig.api.writes.length <= 6, `${rig.api.writes.length} writes`);
  await requestsFor(rig, () => rig.host.plug("/dev/e0"));
  assert.deepEqual(ids(rig), ["/dev/d0", "/dev/e0"]);
});

test("shares are in the order that spreads or packs them", async () => {
  for (const [sharing, order] of [["spread", "0101"], ["pack", "0011"]]) {
    await using rig = await withDevices(2, { d: `${DEVICES.d}, count: 2, sharing: ${sharing}` });
    assert.equal(ids(rig).map((id) => id.at(-1)).join(""), order);
  }
});

test("slices that are deleted, edited or added by others are put right", async () => {
  await using rig = await withDevices(2);
  const { api } = rig, right = ids(rig), [slice] = api.slices.byName.values();
  const spoilers = [
    () => api.slices.delete(),
    () => api.slices.put({ ...slice, spec: { ...slice.spec, devices: [] } }),
    () =>
      api.slices.put({ metadata: { name: "old" }, spec: { ...slice.spec, pool: { name: "old" } } }),
    () => (api.restart(), api.slices.delete()),
  ];
  for (const spoil of spoilers) {
    await requestsFor(rig, spoil, 20_000);
    assert.deepEqual([ids(rig), api.slices.byName.size], [right, 1]);
  }
});

test("a slice that is deleted or made while a write is on its way is not lost", async () => {
  await using rig = await withDevices(1);
  const { api } = rig, [slice] = api.slices.byName.values();
  api.fault = (right) =>
    void (right === "update resourceslices" && (api.fault = api.slices.delete()));
  await requestsFor(rig, () => rig.host.plug("/dev/d1"));
  assert.equal(ids(rig).length, 2);
  api.fault = (right) => void (right === "create resourceslices" && api.slices.put(slice));
  await requestsFor(rig, () => api.slices.delete());
  assert.deepEqual([ids(rig).length, problems(rig)], [2, []]);
});

test("slices that a restore of etcd has taken back to an earlier state are put right", async () => {
  await using rig = await withDevices(3);
  const { api } = rig, backup = structuredClone(api.slices.byName);
  for (const path of ["/dev/d0", "/dev/d1"]) await requestsFor(rig, () => rig.host.unplug(path));
  api.slices.byName = backup;
  await requestsFor(rig, () => api.restart(), 60_000);
  assert.deepEqual([ids(rig), api.writes], [["/dev/d2"], ["update resourceslices"]]);
});

test("after such a restore each change is written, even if the watch tells nothing of it", async () => {
  await using rig = await withDevices(4);
  const { api } = rig, backup = structuredClone(api.slices.byName);
  for (const i of [0, 1, 2]) await requestsFor(rig, () => rig.host.unplug(`/dev/d${i}`));
  api.slices.byName = backup;
  await requestsFor(rig, () => rig.host.unplug("/dev/d3"));
  assert.deepEqual(ids(rig), []);
  await requestsFor(rig, () => rig.host.plug("/dev/d3"));
  assert.deepEqual(ids(rig), ["/dev/d3"]);
});

test("the answer to a write does not undo a later list that has found the slice deleted", async () => {
  await using rig = await withDevices(1);
  const { api } = rig, { send } = api.port;
  let sendList, sendAnswer;
  api.fault = (right) => right === "list resourceslices" && new Promise((go) => sendList = go);
  api.restart();
  while (!sendList) await rig.settle(100);
  api.port.send = async (request) => {
    api.port.send = send;
    const answer = await send(request);
    await new Promise((go) => sendAnswer = go);
    return answer;
  };
  await requestsFor(rig, () => rig.host.plug("/dev/d1"));
  await requestsFor(rig, () => (api.slices.delete(), sendList()));
  await requestsFor(rig, sendAnswer);
  assert.deepEqual(ids(rig), ["/dev/d0", "/dev/d1"]);
});

test("slices that are collected with their Node come back slowly, and then belong to the new one", async () => {
  await using rig = await withDevices(1);
  const { api } = rig, identity = api.port.identity();
  api.fault = (right, body) => {
    if (right !== "create resourceslices" || body.metadata.ownerReferences[0].uid === "new") return;
    rig.clock.after(200, () => api.slices.delete());
  };
  const { length } = await requestsFor(rig, () => api.slices.delete(), 60_000);
  assert.ok(length <= 20 + 6, `${length} requests`);
  api.port.identity = () => ({ ...identity, nodeUid: "new" });
  await rig.settle(16_000);
  assert.deepEqual([await requestsFor(rig, () => {}, 60_000), ids(rig)], [[], ["/dev/d0"]]);
});

test("a throttled client waits as long as it is told", async () => {
  await using rig = await withDevices(1);
  rig.api.fault =
    () => (rig.api.fault = undefined, { status: 429, retryAfter: "3", text: "Too many" });
  assert.equal((await requestsFor(rig, () => rig.host.plug("/dev/d1"), 2900)).length, 1);
  assert.deepEqual(problems(rig), ["throttled"]);
  await rig.settle(700);
  assert.deepEqual([ids(rig).length, problems(rig)], [2, []]);
});

test("a throttled client waits a second if it is told no sensible time", async () => {
  for (const retryAfter of [undefined, "soon", "0", "-5"]) {
    await using rig = await withDevices(1);
    rig.api.fault = () => (rig.api.fault = undefined, { status: 429, retryAfter });
    assert.equal((await requestsFor(rig, () => rig.host.plug("/dev/d1"), 900)).length, 1);
  }
});

const FAULTS = {
  unreachable: () => new Promise(() => {}),
  unauthorized: () => ({ status: 401 }),
  "forbidden: update resourceslices": (right) =>
    right === "update resourceslices" && { status: 403 },
  "failed: update resourceslices": (right) =>
    right === "update resourceslices" && { status: 500, text: "<html>" },
};

for (const [problem, fault] of Object.entries(FAULTS)) {
  test(`an API server that is ${problem} shows once, but not in readiness, and holds up no pod`, async () => {
    await using rig = await withDevices(2, { ...DEVICES, plain: "path: /dev/plain" });
    const claimed = await rig.claims.admit("d");
    rig.api.fault = fault;
    const requests = await requestsFor(
      rig,
      () => ["/dev/d2", "/dev/plain"].forEach((p) => rig.host.plug(p)),
      300_000,
    );
    assert.ok(requests.length < 30, `${requests.length} requests`);
    assert.deepEqual([problems(rig), rig.daemon.unready()], [[problem], []]);
    assert.match(metrics(rig), new RegExp(`api_problem{cause="${problem.split(":")[0]}"`));
    assert.equal(rig.logs.filter(({ msg }) => /API server/.test(msg)).length, 1);
    const before = rig.clock.now();
    await rig.restart(await rig.admit("plain"));
    await rig.during(claimed.prepare());
    assert.equal(rig.clock.now(), before);
    rig.api.fault = undefined;
    await rig.settle(40_000);
    assert.deepEqual([ids(rig).length, problems(rig)], [3, []]);
  });
}

test("an instance is unready for the API server's trouble until it has published its slices", async () => {
  await using rig = await startRig({}, hostWith("/dev/d0"));
  rig.api.denied.add("create resourceslices");
  await rig.configure(DEVICES);
  await rig.claims.call("nodeplug.local");
  await rig.settle(5000);
  assert.deepEqual(rig.daemon.unready(), ["API server: forbidden: create resourceslices"]);
  rig.api.denied = new Set(["get resourceclaims"]);
  await rig.settle(30_000);
  await assert.rejects(rig.claims.admit("d"), /may not get resourceclaims/);
  assert.deepEqual([problems(rig), rig.daemon.unready()], [["forbidden: get resourceclaims"], []]);
});

test("an instance that stands by is unready until the API server has confirmed its rights", async () => {
  await using rig = await withDevices(1);
  rig.api.fault = () => ({ status: 401 });
  const next = await rig.another(DEVICES);
  await rig.settle(1000);
  assert.deepEqual([rig.daemon.unready(), next.unready()], [[], ["API server: unauthorized"]]);
  rig.api.fault = undefined;
  await rig.settle(10_000);
  assert.deepEqual(next.unready(), []);
});

for (const problem of ["unreachable", "unauthorized"]) {
  test(`a new instance is at no moment ready while the API server is ${problem}`, async () => {
    await using rig = await withDevices(1);
    rig.api.fault = FAULTS[problem];
    const standby = await rig.another(DEVICES);
    for (let second = 0; second < 900; second += 2) {
      assert.notDeepEqual(standby.unready(), [], `ready after ${second} s`);
      await rig.settle(2000);
    }
    await standby.close();

    await rig.restartDaemon();
    await rig.claims.call("nodeplug.local");
    await rig.settle(100);
    assert.notDeepEqual(rig.daemon.unready(), []);
    rig.api.fault = undefined;
    await rig.settle(30_000);
    assert.deepEqual(rig.daemon.unready(), []);
  });

  test(`with only a review to show it, a server that is ${problem} is one lasting problem`, async () => {
    await using rig = await startRig({}, hostWith("/dev/d0"));
    rig.api.fault = FAULTS[problem];
    await rig.configure({ d: "path: /dev/d0, evictAfter: 1m" });
    for (let second = 0; second < 1800; second += 10) {
      await rig.settle(10_000);
      assert.deepEqual(problems(rig), [problem], `after ${second} s`);
    }
    assert.equal(rig.logs.filter(({ msg }) => /API server/.test(msg)).length, 1);
    assert.ok(rig.api.requests.length <= 4 + 60, `${rig.api.requests.length} reviews`);
  });
}

test("a right that is missing is named before anything needs it, until it is given", async () => {
  await using rig = await startRig({}, hostWith("/dev/d0"));
  rig.api.denied.add("delete pods");
  await rig.configure({ d: "path: /dev/d0, evictAfter: 1m" });
  await rig.settle(3_600_000);
  // Only the missing right is asked about again, in the end every 2.5 to 5 minutes.
  assert.ok(rig.api.requests.length <= 2 + 5 + 24, `${rig.api.requests.length} reviews`);
  assert.deepEqual([problems(rig), rig.daemon.unready()], [["forbidden: delete pods"], []]);
  assert.equal(rig.logs.filter(({ msg }) => /API server/.test(msg)).length, 1);
  assert.match((await rig.during(rig.explain())).apiProblems[0].reason, /may not delete pods/);
  rig.api.denied.clear();
  await rig.settle(300_000);
  assert.deepEqual(problems(rig), []);
});

test("a missing right stays a problem between two reviews, though a request has met it too", async () => {
  await using rig = await startRig({}, hostWith("/dev/d0"));
  rig.api.denied.add("get resourceclaims");
  await rig.configure(DEVICES);
  await rig.settle(600_000);
  await requestsFor(rig, async () => {
    while (rig.api.requests.length === 0) await rig.settle(1000);
  });
  const { api } = rig.daemon.cluster, { signal } = new AbortController();
  await assert.rejects(getClaim(api, { namespace: "default", name: "c" }, signal), { status: 403 });
  await rig.settle(120_000);
  assert.deepEqual(problems(rig), ["forbidden: get resourceclaims"]);
});

test("with none of these features, the API server is never opened", async () => {
  const more = { openApiServer: () => assert.fail("It was opened") };
  await using rig = await startRig({ d: "path: /dev/d0" }, hostWith("/dev/d0"), { more });
  await rig.admit("d");
  await rig.during(rig.explain());
  assert.equal(rig.daemon.cluster, undefined);
});
