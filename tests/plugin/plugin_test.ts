import assert from "node:assert/strict";
import { test } from "node:test";
import { Code, RpcError, serve } from "../../core.ts";
import { createMemoryTransport, ManualClock, startKubelet } from "../../testing.ts";
import { deferred, devices, R, serving } from "../support/serving.ts";

test("serve delivers all that a device carries, with no hook", async () => {
  await using kubelet = await startKubelet();
  await using _ = serving(kubelet, {
    devices: [{
      id: "a",
      numa: [1],
      nodes: ["/dev/a", { path: "/dev/b", containerPath: "/dev/c", permissions: "r" }],
      mounts: [{ path: "/lib/x", readOnly: true }],
      env: { A: "1" },
      annotations: { k: "v" },
      cdi: ["t.io/cd=a"],
    }],
  });
  assert.deepEqual((await kubelet.waitFor(R)).devices, [{ id: "a", health: "Healthy", numa: [1] }]);
  assert.deepEqual(kubelet.plugin(R).options, { preStart: false, prefer: false });
  assert.deepEqual(await kubelet.plugin(R).allocate(["a"]), {
    nodes: [
      { path: "/dev/a", containerPath: "/dev/a", permissions: "rw" },
      { path: "/dev/b", containerPath: "/dev/c", permissions: "r" },
    ],
    mounts: [{ path: "/lib/x", containerPath: "/lib/x", readOnly: true }],
    env: { A: "1" },
    annotations: { k: "v" },
    cdi: ["t.io/cd=a"],
  });
});

test("serve refuses at once what can never work", async () => {
  const transport = createMemoryTransport();
  await assert.rejects(serve({ resource: "thing", devices: [] }, { transport }), /domain\/name/);
  await assert.rejects(serve({ resource: R, devices: devices("a", "a") }, { transport }), /twice/);
  for (const pluginDirectory of ["relative", `/${"x".repeat(90)}`]) {
    const options = { transport, pluginDirectory };
    await assert.rejects(serve({ resource: R, devices: [] }, options), /plugin directory/);
  }
});

test("Allocate shares what is shared, and refuses the unknown, unhealthy and colliding", async () => {
  await using kubelet = await startKubelet();
  const at = (path) => [{ path, containerPath: "/dev/x" }];
  await using _ = serving(kubelet, {
    devices: [
      { id: "a", nodes: ["/dev/ctl", ...at("/dev/a")], env: { IDS: "a", SAME: "1" } },
      { id: "b", nodes: ["/dev/ctl"], env: { IDS: "b", SAME: "1" } },
      { id: "c", nodes: at("/dev/c") },
      { id: "d", healthy: false },
    ],
  });
  await kubelet.waitFor(R);
  const plugin = kubelet.plugin(R);
  const both = await plugin.allocate(["b", "a"]);
  assert.deepEqual(both.nodes.map(({ path }) => path), ["/dev/ctl", "/dev/a"]);
  assert.deepEqual(both.env, { IDS: "a,b", SAME: "1" });
  await assert.rejects(plugin.allocate(["z"]), { code: Code.NotFound });
  await assert.rejects(plugin.allocate(["d"]), /"d" is unhealthy/);
  await assert.rejects(plugin.allocate(["a", "c"]), /"\/dev\/a" and "\/dev\/c" would be at/);
});

test("hooks set the options, see the author's objects and choose the status", async () => {
  await using kubelet = await startKubelet();
  await using _ = serving(kubelet, {
    devices: [{ id: "a", speed: 1 }, { id: "b", speed: 9 }],
    prefer: ({ available }) => available.toSorted((x, y) => y.speed - x.speed),
    allocate: ([device]) => ({ env: { SPEED: String(device.speed) } }),
    preStart: () => Promise.reject(new RpcError(Code.Unavailable, "Warming up")),
  });
  await kubelet.waitFor(R);
  const pod = await kubelet.admit({ [R]: 1 });
  assert.deepEqual([pod.ids[R], pod.env], [["b"], { SPEED: "9" }]);
  assert.match(pod.waiting, /Warming up/);
  const plugin = kubelet.plugin(R);
  await assert.rejects(plugin.preStart(["b"]), { code: Code.Unavailable });
  assert.deepEqual(await plugin.prefer({ available: ["a", "b"], required: ["a"], size: 1 }), ["a"]);
});

test("a hung hook is cut off at its deadline, and a failed preference costs nothing", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet();
  let signal;
  await using _ = serving(kubelet, {
    devices: devices("a"),
    prefer: () => Promise.reject(new Error("No idea")),
    allocate: (_, given) => (signal = given, new Promise(() => {})),
  }, { clock });
  await kubelet.waitFor(R);
  const refused = assert.rejects(kubelet.admit({ [R]: 1 }), /did not answer in 10000 ms/);
  await clock.advance(9999);
  assert.equal(signal.aborted, false);
  await clock.advance(1);
  await refused;
  assert.equal(signal.aborted, true);
});

test("an ID stays listed during its Allocate and briefly after", async () => {
  const clock = new ManualClock(), hook = deferred();
  await using kubelet = await startKubelet();
  await using plugin = serving(kubelet, { allocate: () => hook.promise }, { clock });
  plugin.feed(devices("a"));
  await kubelet.waitFor(R);
  const admitted = kubelet.admit({ [R]: 1 });
  await clock.advance(0);
  plugin.feed([]);
  await clock.advance(5000);
  assert.deepEqual(kubelet.view(R).unhealthy, ["a"]);
  hook.resolve();
  await admitted;
  await clock.advance(999);
  assert.equal(kubelet.view(R).capacity, 1);
  await clock.advance(1001);
  assert.equal(kubelet.view(R).capacity, 0);
});

test("a list goes out only when the kubelet would see a difference", async () => {
  const clock = new ManualClock(), lists = [];
  await using kubelet = await startKubelet({ onEvent: (e) => e.devices && lists.push(e.devices) });
  await using plugin = serving(kubelet, {}, { clock });
  await clock.advance(60_000);
  assert.equal(kubelet.view(R).registrations, 0, "it registered before its first list");
  for (const list of [devices("a", "b"), devices("b", "a"), [{ id: "a" }, { id: "b" }]]) {
    plugin.feed(list);
    await clock.advance(0);
  }
  assert.equal(lists.length, 1);
  assert.deepEqual((await kubelet.admit({ [R]: 1 })).nodes, [], "Allocate uses the newest list");
  await plugin.close();
  await kubelet.waitFor(R, { connected: false });
  assert.equal(lists.length, 1, "it sent a list as it left");
});

test("a source is read once, and its last list stands when it returns", async () => {
  await using kubelet = await startKubelet();
  let runs = 0;
  await using _ = serving(kubelet, {
    async *devices() {
      runs++;
      yield devices("a");
    },
  });
  await kubelet.waitFor(R);
  await kubelet.restart();
  await kubelet.waitFor(R, { healthy: ["a"] });
  assert.equal(runs, 1);
});

test("a source that throws turns its devices unhealthy and is started again", async () => {
  const clock = new ManualClock(), fault = deferred();
  await using kubelet = await startKubelet();
  let runs = 0;
  await using _ = serving(kubelet, {
    async *devices() {
      yield devices("a");
      if (runs++ === 0) throw await fault.promise;
    },
  }, { clock });
  await kubelet.waitFor(R, { healthy: ["a"] });
  fault.resolve(new Error("Bus reset"));
  await kubelet.waitFor(R, { unhealthy: ["a"] });
  await clock.advance(100);
  assert.deepEqual(kubelet.view(R).healthy, ["a"]);
});

test("a later list that is invalid never reaches the kubelet", async () => {
  await using kubelet = await startKubelet();
  await using plugin = serving(kubelet);
  plugin.feed(devices("a"));
  await kubelet.waitFor(R);
  plugin.feed(devices("x".repeat(64)));
  await kubelet.waitFor(R, { healthy: [], unhealthy: ["a"] });
  assert.match(plugin.logs.at(-1).reason, /longer than 63/);
  plugin.feed(devices("b"));
  await kubelet.waitFor(R, { healthy: ["b"], capacity: 1 });
});

test("a ReadableStream feeds the list, and is cancelled at the end", async () => {
  await using kubelet = await startKubelet();
  let controller, cancelled = false;
  const stream = new ReadableStream({
    start: (c) => controller = c,
    cancel: () => cancelled = true,
  });
  const plugin = serving(kubelet, { devices: stream });
  controller.enqueue(devices("a"));
  await kubelet.waitFor(R, { allocatable: 1 });
  controller.enqueue(devices("a", "b"));
  await kubelet.waitFor(R, { allocatable: 2 });
  await plugin.close();
  assert.ok(cancelled);
});

test("streams that keep dying young earn a backoff, which a new kubelet cuts short", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet();
  await using plugin = serving(kubelet, { devices: devices("a") }, { clock });
  for (let drop = 0; drop < 3; drop++) {
    await kubelet.waitFor(R);
    await kubelet.dropStream(R);
  }
  await clock.advance(0);
  assert.deepEqual([kubelet.view(R).connected, plugin.state], [false, "waiting"]);
  await clock.advance(50);
  await kubelet.dropStream(R);
  await clock.advance(50);
  assert.equal(kubelet.view(R).connected, false);
  await kubelet.restart();
  await kubelet.waitFor(R, { allocatable: 1 });
});

test("the slow timer finds the kubelet when every event is lost", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet();
  await kubelet.stop();
  const transport = { ...kubelet.transport, watch: () => () => {} };
  await using _ = serving(kubelet, { devices: devices("a") }, { clock, transport });
  await clock.advance(60_000);
  await kubelet.start();
  await clock.advance(5000);
  assert.equal(kubelet.view(R).allocatable, 1);
});

test("of instances that start together, exactly one registers", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet();
  const all = [0, 1, 2, 3].map(() => serving(kubelet, { devices: devices("a") }, { clock }));
  while (all.length > 0) {
    await clock.advance(0);
    assert.deepEqual(all.map(({ state }) => state).sort(), [
      "registered",
      ...all.slice(1).fill("standby"),
    ]);
    await all.splice(all.findIndex(({ state }) => state === "registered"), 1)[0].close();
  }
  assert.equal(kubelet.view(R).registrations, 4);
});

test("a list arrives whole, whatever its IDs and NUMA nodes", async () => {
  await using kubelet = await startKubelet();
  await using plugin = serving(kubelet);
  const wide = [...Array(16).keys()];
  for (const numa of [[], [0], [127, 3], [128], wide.slice(0, 12), wide.slice(0, 13), wide]) {
    const list = [
      { id: "a".repeat(63), health: "Unhealthy", numa },
      { id: "é\0日本😀", health: "Healthy", numa: [1] },
    ];
    plugin.feed(list.map(({ id, health, numa }) => ({ id, healthy: health === "Healthy", numa })));
    await kubelet.waitFor(R, { devices: list });
  }
});

test("devices may be an async function", async () => {
  await using kubelet = await startKubelet();
  await using _ = serving(kubelet, { devices: () => Promise.resolve(devices("a")) });
  await kubelet.waitFor(R, { healthy: ["a"] });
});

test("a standby does not spin on an owner that hangs up", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet();
  await using _owner = serving(kubelet, { devices: devices("a") });
  await kubelet.waitFor(R);
  const owner = kubelet.plugin(R).path, real = kubelet.transport;
  let attaches = 0;
  const attach = (path) =>
    path === owner
      ? Promise.resolve({ closed: Promise.resolve(attaches++), close() {} })
      : real.attach(path);
  await using _standby = serving(kubelet, { devices: devices("b") }, {
    clock,
    transport: { ...real, attach },
  });
  await clock.advance(1000);
  assert.ok(attaches > 1 && attaches < 30, `${attaches} connections`);
});

test("a registration that waits for its turn behind slow ones does not time out", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet({ clock });
  const { transport } = kubelet, { connect } = transport;
  transport.connect = (path) => {
    const channel = connect(path), pause = () => new Promise((go) => clock.after(10_000, go));
    const unary = (...call) => pause().then(() => channel.unary(...call));
    return path.endsWith("kubelet.sock") ? { ...channel, unary } : channel;
  };
  const all = Array.from(
    { length: 40 },
    (_, i) => serving(kubelet, { resource: `t.io/r${i}`, devices: [] }, { clock }),
  );
  await clock.advance(30_000);
  const reasons = all.flatMap(({ statuses }) => statuses.flatMap(({ reason }) => reason ?? []));
  const states = new Set(all.map(({ state }) => state));
  await Promise.all(all.map(({ close }) => close()));
  assert.deepEqual([reasons, [...states]], [[], ["registered"]]);
});

test("waitFor compares the listed devices whatever the order of their keys", async () => {
  await using kubelet = await startKubelet();
  await using _ = serving(kubelet, { devices: [{ id: "a" }] });
  await kubelet.waitFor(R);
  const expected = { devices: [{ numa: [], health: "Healthy", id: "a" }] };
  assert.equal((await kubelet.waitFor(R, expected, { timeoutMs: 100 })).capacity, 1);
});
