// prefer, allocate and preStart under run, and devices from a program's own source.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadConfig } from "../../src/config/load.ts";
import { readProgram } from "../../src/hooks/program.ts";
import { manualHook, startProgram } from "./lab.ts";
import { hostWith } from "../support/rig.ts";

const boards = () => hostWith("/dev/board0", "/dev/board1");

for (const dra of [false, true]) {
  const mode = dra ? "DRA" : "a device plugin";

  test(`under ${mode}, allocate runs once and adds to what the container gets`, async () => {
    const calls = [];
    const r = {
      ...{ path: "/dev/board*", dra, env: { A: "1" } },
      allocate: (
        devices,
      ) => (calls.push("allocate"), { env: { A: "2", IDS: devices.map((d) => d.id) } }),
      preStart: () => calls.push("preStart"),
    };
    await using node = await startProgram({ r }, boards());
    const pod = await node.admit({ r: 2 });
    await node.reboot();
    const { A, IDS } = pod.main.env;
    assert.deepEqual({ A, IDS }, { A: "1,2", IDS: "/dev/board0,/dev/board1" });
    assert.deepEqual(calls, ["allocate", "preStart", "preStart"]);
  });

  test(`under ${mode}, a program's own device is followed by its ID to a new device file`, async () => {
    let lists;
    const card = (node) => ({
      id: "card #1",
      nodes: [{ path: node, containerPath: "/dev/card" }],
      env: { N: "1" },
    });
    const devices = new ReadableStream({ start: (controller) => void (lists = controller) });
    lists.enqueue([card("/dev/board0")]);
    const release = manualHook();
    await using node = await startProgram({ r: { devices, dra, release } }, boards());
    const pod = await node.admit({ r: 1 });
    assert.deepEqual([pod.main.devices, pod.main.env.N], [{ "/dev/card": "/dev/board0" }, "1"]);
    lists.enqueue([]);
    await node.settle();
    await pod.restart();
    assert.match(pod.waiting, /it is gone|unresolvable/);
    const moved = card("/dev/board1");
    lists.enqueue([moved]);
    await node.settle();
    await pod.restart();
    assert.deepEqual(pod.main.devices, { "/dev/card": "/dev/board1" });
    await pod.end();
    await node.settle(7000);
    assert.equal(release.calls[0].device, moved);
    release.calls[0].resolve();
  });
}

test("a preStart of 12 s passes, and one that hangs or throws keeps only its own container waiting", async () => {
  const preStart = manualHook();
  await using node = await startProgram({ r: { path: "/dev/board*", preStart } }, boards());
  // The kubelet alone never tries a start again, so every call of the hook is one that this test has made.
  const first = node.kubelet.admit({ "t.io/r": 1 });
  await node.settle(25_000);
  const hung = await first;
  assert.match(hung.waiting, /The preStart hook did not answer in 25000 ms/);
  const admitting = node.kubelet.admit({ "t.io/r": 1 });
  await node.settle(12_000);
  preStart.calls[1].resolve();
  assert.equal((await admitting).waiting, undefined);

  const again = assert.rejects(hung.restartContainer(), /The preStart hook failed: no power/);
  await node.settle(1000);
  assert.equal(preStart.calls.length, 2, "it never runs beside an earlier run");
  preStart.calls[0].resolve();
  await node.settle();
  preStart.calls[2].reject(new Error("no power"));
  await again;
});

test("prefer picks the device, and a throw in allocate fails only that pod", async () => {
  let isBroken = true;
  const r = {
    path: "/dev/board*",
    prefer: ({ available }) => available.toReversed(),
    allocate() {
      if (isBroken) throw new Error("no licence");
    },
  };
  await using node = await startProgram({ r }, boards());
  await assert.rejects(node.admit({ r: 1 }), /The allocate hook failed: no licence/);
  isBroken = false;
  assert.deepEqual(Object.keys((await node.admit({ r: 1 })).main.devices), ["/dev/board1"]);
});

test("own devices may share a device file or have none, and each says why it is unhealthy", async () => {
  const devices = [
    { id: "a", nodes: ["/dev/board0"] },
    { id: "b#1", nodes: ["/dev/board0"] },
    { id: "licence", env: { KEY: "k" }, annotations: { note: "n" } },
    { id: "ill", healthy: false, reason: "it has expired" },
    { id: "lost", nodes: ["/dev/nothing"] },
    { id: "odd", nodes: ["relative"] },
  ];
  await using node = await startProgram({ r: { devices } }, boards());
  const pods = [];
  for (const id of ["a", "b#1"]) pods.push(await node.admit({ r: [id] }));
  // Only the kubelet's own pods show their annotations.
  const licensed = await node.kubelet.admit({ "t.io/r": ["licence"] });
  await node.restartPlugin();
  for (const pod of pods) await pod.restart();
  await licensed.restartContainer();
  assert.deepEqual(node.view("r").healthy, ["a", "b#1", "licence"]);
  assert.deepEqual(pods[1].main.devices, { "/dev/board0": "/dev/board0" });
  assert.deepEqual([licensed.env.KEY, licensed.annotations], ["k", { note: "n" }]);
  assert.deepEqual((await node.reasons("r")).filter(Boolean), [
    "it has expired",
    "/dev/nothing is missing, or is no device file",
    'the device file "relative" is not an absolute path',
  ]);
});

test("a source that fails affects only its resource, and is started again", async () => {
  let isBroken = true;
  const devices = () => isBroken ? Promise.reject(new Error("no SDK")) : [{ id: "a" }];
  await using node = await startProgram(
    { r: { devices }, other: { path: "/dev/board0" } },
    boards(),
  );
  assert.equal(node.view("other").allocatable, 1);
  assert.match(await node.misses("r"), /the device source failed: no SDK/);
  assert.equal(node.plugin.state, "unready");
  isBroken = false;
  await node.settle(30_000);
  assert.deepEqual([node.view("r").healthy, node.plugin.state], [["a"], "serving"]);
});

const SLIPS = [
  [
    { path: "/dev/a", relase() {} },
    /the resource "r": Unknown key "relase"; did you mean "release"/,
  ],
  [{ path: "/dev/a", cuont: 2 }, /did you mean "count"/],
  [{ path: "/dev/a", health: "yes" }, /health must be a function/],
  [{ usb: { vendor: 0x0403 } }, /write vendor: 1027 as text/],
  [{ usb: { vendro: "0403" } }, /the resource "r": Unknown key "vendro"/],
  [{ path: "/dev/a", timeoutsMs: { wipe: 1 } }, /timeoutsMs: Unknown key "wipe"/],
  [{ path: "/dev/a", healthEveryMs: "5s" }, /healthEveryMs must be a number/],
  [{ path: "/dev/a", devices: [] }, /devices or path, not both/],
  [{ devices: [], count: 2 }, /count is for path/],
  [{ release() {} }, /A resource needs one of/],
  [{ path: "/dev/a", timeoutsMs: 5000 }, /timeoutsMs must give each time by its hook/],
  [{ path: "/dev/a", timeoutsMs: null }, /timeoutsMs must give each time/],
  [{ path: "/dev/a", env: new Map([["A", "1"]]) }, /env cannot be a Map/],
  [{ usb: { vendor: "0403", serial: /^A/ } }, /serial cannot be a RegExp/],
  [{ devices: { id: "a" } }, /devices must be an array/],
  [{ devices: new Set([{ id: "a" }]) }, /devices must be an array, an async/],
  [
    new class {
      path = "/dev/a";
      prestart() {}
    }(),
    /Unknown key "prestart"; did you mean "preStart"/,
  ],
];

for (const [r, message] of SLIPS) {
  test(`a program is refused with ${message}`, () => {
    assert.throws(() => readProgram({ domain: "t.io", resources: { r } }), {
      name: "TypeError",
      message,
    });
  });
}

test("a file adds resources to a program's, and replaces their keys", () => {
  const { config: program } = readProgram({
    domain: "t.io",
    resources: { r: { path: "/dev/a", count: 2, release() {} } },
  });
  const load = (text) => loadConfig({ program, file: { name: "c.yaml", text }, env: {} }).resources;
  const [own, added] = load(
    "resources:\n  fuse: { path: /dev/fuse }\n  r: { count: 3, dra: true }",
  );
  assert.deepEqual([own.source.count, own.dra, own.hooks, added.name, added.hooks], [
    3,
    "t.io",
    { key: "r", release: true },
    "t.io/fuse",
    undefined,
  ]);
  assert.equal(load("")[0].source.count, 2);
  assert.throws(() => load("resources:\n  r: { cuont: 3 }"), /c.yaml:2:8: Unknown key "cuont"/);
});
