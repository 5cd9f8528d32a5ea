import assert from "node:assert/strict";
import { test } from "node:test";
import { renderMetrics } from "../../src/daemon/metrics.ts";
import { hostWith, startRig } from "../support/rig.ts";

const DEVICES = { d: "path: /dev/d*, dra: true" };
const ids = (rig) => rig.api.devices().map(({ attributes }) => attributes.id.string);
const generations = (
  { api },
) => [...new Set([...api.resourceslices.values()].map((s) => s.spec.pool.generation))];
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
  assert.deepEqual([rig.api.resourceslices.size, ids(rig).length], [3, 300]);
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
  await requestsFor(rig, () => ["/dev/d0", "/dev/d128"].forEach((path) => rig.host.unplug(path)));
  assert.deepEqual([ids(rig).length, generations(rig)], [127, [3]]);
  await rig.restartDaemon();
  await rig.settle(2000);
  assert.deepEqual([ids(rig).length, generations(rig), rig.api.resourceslices.size], [127, [4], 1]);
});

test("shares are in the order that spreads or packs them", async () => {
  for (const [sharing, order] of [["spread", "0101"], ["pack", "0011"]]) {
    await using rig = await withDevices(2, { d: `${DEVICES.d}, count: 2, sharing: ${sharing}` });
    assert.equal(ids(rig).map((id) => id.at(-1)).join(""), order);
  }
});

test("slices that are deleted, edited or added by others are put right", async () => {
  await using rig = await withDevices(2);
  const { api } = rig, right = ids(rig), [slice] = api.resourceslices.values();
  const spoilers = [
    () => api.deleteSlices(),
    () => api.putSlice({ ...slice, spec: { ...slice.spec, devices: [] } }),
    () =>
      api.putSlice({ metadata: { name: "old" }, spec: { ...slice.spec, pool: { name: "old" } } }),
    () => (api.restart(), api.deleteSlices()),
  ];
  for (const spoil of spoilers) {
    await requestsFor(rig, spoil, 1000);
    assert.deepEqual([ids(rig), api.resourceslices.size], [right, 1]);
  }
});

test("a slice that is deleted or made while a write is on its way is not lost", async () => {
  await using rig = await withDevices(1);
  const { api } = rig, [slice] = api.resourceslices.values();
  api.fault = (right) =>
    void (right === "update resourceslices" && (api.fault = api.deleteSlices()));
  await requestsFor(rig, () => rig.host.plug("/dev/d1"));
  assert.equal(ids(rig).length, 2);
  api.fault = (right) => void (right === "create resourceslices" && api.putSlice(slice));
  await requestsFor(rig, () => api.deleteSlices());
  assert.deepEqual([ids(rig).length, rig.daemon.unready()], [2, []]);
});

test("slices that are collected with their Node come back slowly, and then belong to the new one", async () => {
  await using rig = await withDevices(1);
  const { api } = rig, identity = api.port.identity();
  api.fault = (right, body) => {
    if (right !== "create resourceslices" || body.metadata.ownerReferences[0].uid === "new") return;
    rig.clock.after(200, () => api.deleteSlices());
  };
  const { length } = await requestsFor(rig, () => api.deleteSlices(), 60_000);
  assert.ok(length < 12, `${length} requests`);
  api.port.identity = () => ({ ...identity, nodeUid: "new" });
  await rig.settle(16_000);
  assert.deepEqual([await requestsFor(rig, () => {}, 60_000), ids(rig)], [[], ["/dev/d0"]]);
});

test("a throttled client waits as long as it is told", async () => {
  await using rig = await withDevices(1);
  rig.api.fault =
    () => (rig.api.fault = undefined, { status: 429, retryAfter: "3", text: "Too many" });
  assert.equal((await requestsFor(rig, () => rig.host.plug("/dev/d1"), 2900)).length, 1);
  assert.deepEqual(rig.daemon.unready(), ["API server: throttled"]);
  await rig.settle(200);
  assert.deepEqual([ids(rig).length, rig.daemon.unready()], [2, []]);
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
  test(`an API server that is ${problem} shows once, and holds up no pod`, async () => {
    await using rig = await withDevices(2, { ...DEVICES, plain: "path: /dev/plain" });
    const claimed = await rig.claims.admit("d");
    rig.api.fault = fault;
    const requests = await requestsFor(
      rig,
      () => ["/dev/d2", "/dev/plain"].forEach((p) => rig.host.plug(p)),
      300_000,
    );
    assert.ok(requests.length < 50, `${requests.length} requests`);
    assert.deepEqual(rig.daemon.unready(), [`API server: ${problem}`]);
    assert.match(metrics(rig), new RegExp(`api_problem{cause="${problem.split(":")[0]}"`));
    assert.equal(rig.logs.filter(({ msg }) => /API server/.test(msg)).length, 1);
    const before = rig.clock.now();
    await rig.restart(await rig.admit("plain"));
    await rig.during(claimed.prepare());
    assert.equal(rig.clock.now(), before);
    rig.api.fault = undefined;
    await rig.settle(30_000);
    assert.deepEqual([ids(rig).length, rig.daemon.unready()], [3, []]);
  });
}

test("a right that is missing is named before anything needs it, until it is given", async () => {
  await using rig = await startRig({}, hostWith("/dev/d0"));
  rig.api.denied.add("delete pods");
  await rig.configure({ d: "path: /dev/d0, evictAfter: 1m" });
  await rig.settle(300_000);
  assert.deepEqual(rig.daemon.unready(), ["API server: forbidden: delete pods"]);
  assert.match((await rig.during(rig.explain())).apiProblems[0].reason, /may not delete pods/);
  rig.api.denied.clear();
  await rig.settle(10_000);
  assert.deepEqual(rig.daemon.unready(), []);
});

test("with none of these features, the API server is never opened", async () => {
  const more = { openApiServer: () => assert.fail("It was opened") };
  await using rig = await startRig({ d: "path: /dev/d0" }, hostWith("/dev/d0"), { more });
  await rig.admit("d");
  await rig.during(rig.explain());
  assert.equal(rig.daemon.cluster, undefined);
});
