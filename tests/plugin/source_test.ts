import assert from "node:assert/strict";
import { test } from "node:test";
import { systemClock } from "../../src/core/clock.ts";
import { ManualClock, startKubelet } from "../../testing.ts";
import { deferred, devices, R, serving } from "../support/serving.ts";

test("a stream or a generator that fails before its first list makes serve reject", async () => {
  await using kubelet = await startKubelet();
  const failing = async function* () {
    yield await Promise.reject(new Error("No bus"));
  };
  const stream = new ReadableStream({ pull: (lists) => lists.error(new Error("No bus")) });
  for (const source of [failing(), stream]) {
    await assert.rejects(serving(kubelet, { devices: source }).done, /Cannot list .*: No bus/);
  }
  assert.equal(kubelet.view(R).registrations, 0);
});

test("the status tells of a source that fails, before its first list and after it", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet();
  let works = false, fault = deferred();
  await using plugin = serving(kubelet, {
    async *devices(signal) {
      if (!works) throw new Error("No bus");
      yield devices("a");
      signal.addEventListener("abort", fault.resolve);
      throw await fault.promise;
    },
  }, { clock });
  await clock.advance(5000);
  assert.deepEqual(plugin.statuses, [{
    state: "blocked",
    reason: "the device source failed: No bus",
  }]);
  works = true;
  await clock.advance(30_000);
  assert.deepEqual(plugin.statuses.at(-1), { state: "registered" });
  fault.resolve(new Error("Reset"));
  fault = deferred();
  await plugin.until(({ reason }) => reason === "the device source failed: Reset");
  assert.equal(plugin.state, "registered");
  await clock.advance(30_000);
  assert.deepEqual(plugin.statuses.at(-1), { state: "registered" });
});

test("a NUMA node of -1 means none", async () => {
  await using kubelet = await startKubelet();
  await using _ = serving(kubelet, { devices: [{ id: "a", numa: [-1] }] });
  assert.deepEqual((await kubelet.waitFor(R)).devices, [{ id: "a", health: "Healthy", numa: [] }]);
});

test("a later list of the wrong shape is refused, and the next one is taken", async () => {
  await using kubelet = await startKubelet();
  let lists;
  const stream = new ReadableStream({ start: (controller) => lists = controller });
  await using plugin = serving(kubelet, { devices: stream });
  for (const bad of [undefined, { id: "a", numa: 0 }, { id: "a", numa: 1 }]) {
    lists.enqueue(devices("a"));
    await kubelet.waitFor(R, { healthy: ["a"] });
    lists.enqueue([bad]);
    await kubelet.waitFor(R, { unhealthy: ["a"] });
    await plugin.until(({ reason }) => /refused: (a device has no ID|the NUMA nodes)/.test(reason));
  }
});

test("a device that cannot be delivered is refused when it is listed, and spares the others", async () => {
  await using kubelet = await startKubelet();
  const meeting = ["/dev/x", { path: "/dev/y", containerPath: "/dev/x" }];
  for (const grant of [{ nodes: ["x"] }, { nodes: meeting }, { cdi: ["x"] }, { nodes: "/dev/x" }]) {
    const list = [...devices("a"), { id: "bad", ...grant }];
    await assert.rejects(serving(kubelet, { devices: list }).done, /in the device "bad", /);
    await using plugin = serving(kubelet);
    plugin.feed(devices("a"));
    await kubelet.waitFor(R, { capacity: 1 });
    plugin.feed(list);
    await kubelet.waitFor(R, { healthy: ["a"], unhealthy: ["bad"] });
    await plugin.until(({ reason }) => /in the device "bad"/.test(reason));
  }
  await using _ = serving(kubelet, { devices: devices("a"), allocate: () => ({ cdi: ["x"] }) });
  await kubelet.waitFor(R, { capacity: 1 });
  await assert.rejects(kubelet.admit({ [R]: 1 }), /the allocate hook returned, the CDI name "x"/);
});

test("serve resolves only after its source has cleaned up", async () => {
  await using kubelet = await startKubelet();
  const reached = deferred(), gate = deferred(), order = [];
  const plugin = serving(kubelet, {
    async *devices(signal) {
      try {
        yield devices("a");
        await new Promise((resolve) => signal.addEventListener("abort", resolve));
        yield [];
      } finally {
        reached.resolve();
        await gate.promise;
        order.push("cleaned");
      }
    },
  });
  await kubelet.waitFor(R);
  const closed = plugin.close().then(() => order.push("resolved"));
  await Promise.all([reached.promise, kubelet.waitFor(R, { connected: false })]);
  await new ManualClock().advance(0);
  gate.resolve();
  await closed;
  assert.deepEqual(order, ["cleaned", "resolved"]);
});

test("a deadline of Infinity never comes, and one that is no time is refused", async () => {
  await using kubelet = await startKubelet();
  const later = (ms) => new Promise((resolve) => systemClock.after(ms, resolve));
  // Of two timers, the shorter fires first however busy the machine is.
  await using _ = serving(kubelet, { devices: devices("a"), allocate: () => later(5) }, {
    hookTimeoutMs: Infinity,
  });
  await kubelet.waitFor(R);
  assert.deepEqual((await kubelet.admit({ [R]: 1 })).ids, { [R]: ["a"] });
  await assert.rejects(serving(kubelet, {}, { hookTimeoutMs: NaN }).done, /above 0/);
});

test("an onCall that throws is logged, and fails no pod", async () => {
  await using kubelet = await startKubelet();
  await using plugin = serving(kubelet, { devices: devices("a") }, {
    onCall() {
      throw new Error("No metrics");
    },
  });
  await kubelet.waitFor(R);
  assert.equal((await kubelet.admit({ [R]: 1 })).waiting, undefined);
  assert.equal(plugin.logs.find(({ msg }) => msg === "onCall threw").reason, "No metrics");
});

test("a preStart that passed its deadline does not overlap its retry, nor hold up another device", async () => {
  const clock = new ManualClock(), stuck = deferred(), runs = [];
  await using kubelet = await startKubelet();
  await using _ = serving(kubelet, {
    devices: devices("a", "b"),
    preStart: ([{ id }]) => runs.push(id) === 1 ? stuck.promise : undefined,
  }, { clock });
  await kubelet.waitFor(R);
  const admitted = kubelet.admit({ [R]: ["a"] });
  await clock.advance(25_000);
  const pod = await admitted;
  assert.match(pod.waiting, /did not answer in 25000 ms/);
  const retried = pod.restartContainer();
  await kubelet.admit({ [R]: ["b"] });
  assert.deepEqual(runs, ["a", "b"]);
  stuck.resolve();
  await retried;
  assert.deepEqual(runs, ["a", "b", "a"]);
});

test("a preStart of 12 s passes, unless hookTimeoutMs is less", async () => {
  const cases = [[{}, undefined], [{ hookTimeoutMs: 10_000 }, "10000"]];
  for (const [options, cutOffAt] of cases) {
    const clock = new ManualClock();
    await using kubelet = await startKubelet({ clock });
    await using _ = serving(kubelet, {
      devices: devices("a"),
      preStart: () => new Promise((resolve) => clock.after(12_000, resolve)),
    }, { clock, ...options });
    await kubelet.waitFor(R);
    const admitted = kubelet.admit({ [R]: 1 });
    await clock.advance(12_000);
    assert.equal((await admitted).waiting?.replace(/.* in (\d+) ms.*/, "$1"), cutOffAt);
  }
});

test("each change of a device's health is logged once, and a refusal has its reason", async () => {
  await using kubelet = await startKubelet();
  await using plugin = serving(kubelet);
  const ill = (reason) => ({ id: "a", healthy: false, reason });
  const lists = [[ill("too hot")], [ill("too hot")], [ill("no\nfan")], [{ id: "a" }], [ill()], []];
  const refusals = [];
  for (const [i, list] of lists.entries()) {
    plugin.feed([...list, { id: `list-${i}` }]);
    await kubelet.waitFor(R, ({ healthy }) => healthy.includes(`list-${i}`));
    await kubelet.plugin(R).allocate(["a"]).catch(({ message }) => refusals.push(message));
  }
  assert.deepEqual(
    plugin.logs.filter(({ id }) => id).map(({ msg, reason }) => [msg, reason]),
    [
      ["Device is unhealthy", "too hot"],
      ["Device is unhealthy", "no\\u000afan"],
      ["Device is healthy again", undefined],
      ["Device is unhealthy", "its source gives no reason"],
    ],
  );
  assert.match(refusals[0], /The device "a" is unhealthy: too hot$/);
  assert.match(refusals[3], /The device "a" is unhealthy$/);
});

test("a misspelt key in what allocate returns fails the pod, and is named", async () => {
  await using kubelet = await startKubelet();
  let result;
  await using _ = serving(kubelet, { devices: devices("a"), allocate: () => result });
  await kubelet.waitFor(R, { capacity: 1 });
  const refusals = [
    [{ envs: { A: "1" } }, /the key "envs" is unknown; did you mean "env"\?/],
    [{ devices: ["/dev/x"] }, /"devices" is unknown; the keys are nodes, mounts, env, annot/],
    [{ mounts: [{ path: "/lib/x", readonly: true }] }, /did you mean "readOnly"\?/],
    [{ nodes: [{ path: "/dev/x", permission: "r" }] }, /did you mean "permissions"\?/],
  ];
  for (const [returned, message] of refusals) {
    result = returned;
    await assert.rejects(kubelet.admit({ [R]: 1 }), message);
  }

  // A device is a grant too, and it and its device files may have fields of the author's own.
  result = { id: "a", slot: 3, env: { A: "1" }, nodes: [{ path: "/dev/x", localPath: "/x" }] };
  const pod = await kubelet.admit({ [R]: 1 });
  assert.deepEqual([pod.env, pod.nodes.at(-1).path], [{ A: "1" }, "/dev/x"]);
});
