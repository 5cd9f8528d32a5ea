import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost, startNode } from "../../testing.ts";

const BOARD = { vendor: "0403", product: "6001" };
const BOARDS = { usb: { vendor: "0403" }, nodes: ["tty"], containerPath: { tty: "/dev/board" } };
const start = (board, options) => startNode({ domain: "t.io", resources: { board } }, options);
const realSleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

for (const [mode, dra] of [["a device plugin", false], ["DRA", true]]) {
  const keys = { ...BOARDS, dra };

  test(`under ${mode}, a container has its own board through a replug and a reboot`, async () => {
    await using node = await start({ ...keys, env: { A: "b" } });
    const a = node.plugUsb({ ...BOARD, serial: "A" }), pod = await node.admit({ board: 1 });
    assert.deepEqual(pod.main.devices, { "/dev/board": "/dev/ttyUSB0" });
    assert.deepEqual([pod.main.env.A, node.free("board")], ["b", []]);
    a.unplug();
    node.plugUsb({ ...BOARD, serial: "B" });
    await pod.restart();
    assert.ok(!pod.main && pod.waiting);
    a.plug("2");
    const { devices, hardware } = await node.until(() => pod.main);
    assert.deepEqual([devices, pod.waiting], [{ "/dev/board": "/dev/ttyUSB1" }, undefined]);
    assert.ok(hardware.length === 1 && hardware[0] === a);
    await node.reboot();
    assert.deepEqual([pod.main.devices, a.files.at(-1)], [
      { "/dev/board": "/dev/ttyUSB0" },
      "/dev/ttyUSB0",
    ]);
  });

  test(`under ${mode}, the clock waits for a hook that does real I/O`, async () => {
    const done = [];
    const slow = (hook) => () => realSleep(30).then(() => void done.push(hook));
    const timeoutsMs = { allocate: 1, preStart: 1, release: 1 };
    const hooks = { allocate: slow("allocate"), preStart: slow("start"), release: slow("release") };
    await using node = await start({ ...keys, ...hooks, timeoutsMs }, { realWaitMs: 60_000 });
    node.plugUsb(BOARD);
    await (await node.admit({ board: 1 })).end();
    await node.clock.advance(10_000);
    assert.deepEqual(done, ["allocate", "start", "release"]);
    assert.deepEqual(node.log.filter(({ level }) => level === "error"), []);
  });

  test(`under ${mode}, a crash cleans nothing up, and the dead instance does nothing more`, async () => {
    const calls = [];
    const release = (_, signal) => new Promise((resolve) => calls.push({ signal, resolve }));
    await using node = await start({ ...keys, release }, { realWaitMs: 0 });
    node.plugUsb(BOARD);
    await (await node.admit({ board: 1 })).end();
    await node.until(() => calls.length === 1);
    const { transport, pluginDirectory } = node.kubelet, used = `${pluginDirectory}/nodeplug/used`;
    const traces =
      () => [transport.sockets(pluginDirectory), node.host.list(used), node.log.length];
    const before = traces();
    node.plugin.crash();
    calls[0].resolve();
    node.plugUsb(BOARD);
    await node.clock.advance(60_000);
    assert.deepEqual(traces(), before);
    assert.deepEqual([node.clock.pending, node.host.watches], [0, 0]);
    assert.deepEqual([node.plugin.state, calls[0].signal.aborted], ["ended", true]);
    await node.startPlugin();
    await node.until(() => calls.length === 2);
    calls[1].resolve();
  });

  test(`under ${mode}, a standby takes over from a crash`, async () => {
    await using node = await start(keys);
    node.plugUsb(BOARD);
    const pod = await node.admit({ board: 1 }), standby = await node.startPlugin();
    assert.deepEqual([node.plugin.state, standby.state], ["serving", "standby"]);
    node.plugin.crash();
    await node.until(() => standby.state === "serving");
    await node.restartKubelet();
    await pod.restart();
    assert.deepEqual([node.plugin === standby, pod.main.name], [true, "main"]);
  });

  test(`under ${mode}, an init container runs for its time before the main one`, async () => {
    await using node = await start(keys);
    node.plugUsb(BOARD);
    const initContainers = [{ limits: { board: 1 }, runsMs: 5000 }];
    const pod = await node.admit({}, { initContainers });
    const running = () => pod.containers.map(({ name, hardware }) => [name, hardware.length]);
    await node.clock.advance(4000);
    assert.deepEqual(running(), [["init-1", 1]]);
    await node.clock.advance(1000);
    assert.deepEqual(running(), [["main", 0]]);
  });

  test(`under ${mode}, a pod that does not fit is refused, and explain has the reason`, async () => {
    await using node = await start({ ...keys, health: () => "it is hot" }, { realWaitMs: 0 });
    node.plugUsb(BOARD);
    await assert.rejects(node.admit({ board: 1 }), /Insufficient t.io\/board/);
    assert.equal((await node.explain("board")).devices[0].reason, "it is hot");
    assert.ok(node.log.some(({ fields }) => fields.reason === "it is hot"));
  });

  test(`under ${mode}, a pod that the plugin evicts ends`, async () => {
    await using node = await start({ ...keys, evictAfter: "10s" });
    const board = node.plugUsb(BOARD), pod = await node.admit({ board: 1 });
    board.unplug();
    await node.until(() => pod.isGone);
    assert.deepEqual([pod.containers, node.pods], [[], []]);
    const { object, type } = node.events.find(({ reason }) => reason === "DeviceEviction");
    assert.deepEqual([object, type], ["Pod/pod-1", "Warning"]);
  });
}

test("a PCI function has its device files, or its group's, and is published", async () => {
  await using node = await startNode({
    domain: "t.io",
    resources: { card: { pci: { vendor: "1b36" }, dra: true }, vm: { vfio: { vendor: "10de" } } },
  });
  const card = { vendor: "1b36", device: "0005", files: ["/dev/accel/accel{n}"], numa: 1 };
  node.plugPci(card);
  node.plugPci(card);
  node.plugPci({ vendor: "10de", device: "20f1", driver: "vfio-pci" });
  const pod = await node.admit({ card: 2, vm: 1 });
  assert.deepEqual(
    Object.keys(pod.main.devices).sort(),
    ["/dev/accel/accel0", "/dev/accel/accel1", "/dev/vfio/0", "/dev/vfio/vfio"],
  );
  assert.deepEqual(
    node.published().map((
      { id, attributes },
    ) => [id, attributes["resource.kubernetes.io/numaNode"]]),
    [["0000:01:00.0", 1], ["0000:02:00.0", 1]],
  );
});

test("pods share a named claim, which is prepared once and outlives them", async () => {
  const calls = [];
  const hooks = { preStart: () => calls.push("prepare"), release: () => calls.push("release") };
  await using node = await start({ ...BOARDS, dra: true, ...hooks });
  const board = node.plugUsb(BOARD), admit = () => node.admit({ board: 1 }, { claim: "mine" });
  const first = await admit(), second = await admit();
  await first.end();
  await node.clock.advance(60_000);
  assert.deepEqual([calls, second.main.hardware], [["prepare"], [board]]);
  await second.end();
  await admit();
  assert.deepEqual(calls, ["prepare", "release", "prepare"]);
});

test("a pod whose claim cannot be unprepared stays until the driver is back", async () => {
  await using node = await start({ ...BOARDS, dra: true });
  node.plugUsb(BOARD);
  const pod = await node.admit({ board: 1 });
  node.plugin.crash();
  await pod.end();
  assert.deepEqual([pod.containers, pod.isGone], [[], false]);
  await node.startPlugin();
  await node.until(() => pod.isGone);
});

test("a reboot fails the pod whose device has gone", async () => {
  await using node = await start(BOARDS);
  const board = node.plugUsb(BOARD), pod = await node.admit({ board: 1 });
  await node.reboot(() => board.unplug());
  assert.match(pod.failure, /no healthy devices/);
  assert.equal(pod.isGone, true);
  await assert.rejects(pod.restart(), /it has ended/);
});

test("a source that does real I/O is waited for, and its device files must exist", async () => {
  async function* devices() {
    await realSleep(100);
    yield [{ id: "a", nodes: ["/dev/a"] }];
  }
  const host = new MemoryHost();
  host.plug("/dev/a");
  await using node = await start({ devices }, { host, realWaitMs: 60_000 });
  assert.deepEqual((await node.admit({ board: 1 })).main.devices, { "/dev/a": "/dev/a" });
});

test("a test's own slips are errors that say what is wrong", async () => {
  await assert.rejects(start({ ...BOARDS, relase() {} }), /did you mean.*release/);
  await using node = await start(BOARDS, { realWaitMs: 0 });
  await assert.rejects(node.admit({ bord: 1 }), /no resource "bord": it has t.io\/board/);
  await assert.rejects(node.until(() => node.pods.length, { withinMs: 500 }), /node.pods.length/);
  const board = node.plugUsb(BOARD);
  assert.throws(() => board.plug(), /it already is/);
  assert.throws(() => node.plugUsb({ ...BOARD, port: "1" }), /"1" has another/);
});

test("a resource may be an instance of a class, whose methods are its hooks", async () => {
  const wiped = [];
  class Wiped {
    #name = "board";
    release({ id }) {
      wiped.push(`${this.#name} ${id}`);
    }
  }
  class Board extends Wiped {
    #ids = ["a"];
    devices() {
      return this.#ids.map((id) => ({ id }));
    }
  }
  await using node = await startNode({ domain: "t.io", resources: { board: new Board() } });
  await (await node.admit({ board: 1 })).end();
  await node.clock.advance(10_000);
  assert.deepEqual(wiped, ["board a"]);
});

test("a config with no domain, or with its resources in a Map, is refused as a TypeError", async () => {
  const resources = { board: { path: "/dev/a" } };
  await assert.rejects(startNode({ resources }), {
    name: "TypeError",
    message: /^Cannot run the config: "board" has no domain/,
  });
  await assert.rejects(
    startNode({ domain: "t.io", resources: new Map(Object.entries(resources)) }),
    { name: "TypeError", message: /must be an object with resources/ },
  );
});
