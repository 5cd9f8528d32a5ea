import { create, toBinary } from "@bufbuild/protobuf";
import assert from "node:assert/strict";
import { test } from "node:test";
import { ListPodResourcesResponseSchema } from "../../gen/podresources/v1/api_pb.ts";
import { MemoryHost } from "../../testing.ts";
import { plugUsb, port, usbTree } from "../support/fixtures.ts";
import {
  assertHeldThenFree,
  END_MS,
  hostWith,
  interceptList,
  NO_PODS,
  startRig,
  STATE,
} from "../support/rig.ts";

const STICK = usbTree(1, { number: 2, ttys: [0], serial: "A" });
const FTDI = "usb: { vendor: 0403 }", TTY = "path: /dev/ttyUSB0";
const LEDGER = `${STATE}/ledger`;

for (
  const [what, before, after] of [
    ["a path", TTY, TTY],
    ["a bundle", "bundle: [/dev/ttyUSB0]", "bundle: [/dev/ttyUSB0]"],
    ["a link that becomes usb", "path: /dev/by-id/a", FTDI],
    ["usb that becomes shared", FTDI, `${TTY}, count: 2`],
  ]
) {
  test(`${what} is held back after a rename, with the daemon up before the kubelet`, async () => {
    const tree = { ...STICK, "/dev/by-id/a": { type: "symlink", target: "../ttyUSB0" } };
    await using rig = await startRig({ old: before }, tree);
    const pod = await rig.admit("old");
    await rig.kubelet.stop();
    await rig.restartDaemon(undefined, { new: after });
    await rig.settle(60_000);
    await rig.kubelet.start();
    assert.deepEqual((await rig.kubelet.waitFor("t.io/old")).unhealthy, pod.ids["t.io/old"]);
    await rig.settle(60_000);
    assert.equal(rig.view("new").allocatable, 0);
    assert.ok(Object.values(await rig.restart(pod)).includes("/dev/ttyUSB0"));
    pod.release();
    await rig.settle(END_MS);
    assert.deepEqual([rig.view("new").allocatable > 0, rig.view("old").connected], [true, false]);
  });
}

test("hardware that is unplugged during the edit that renames it is held back when it returns", async () => {
  const host = new MemoryHost(), unplug = plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  await using rig = await startRig({ old: FTDI }, host);
  const pod = await rig.admit("old");
  unplug();
  await rig.configure({ new: FTDI });
  plugUsb(host, 2, { number: 3, ttys: [1], serial: "A" });
  await assertHeldThenFree(rig, pod, "new");
});

test("with no way to ask, hardware stays held back and the reason names the socket", async () => {
  await using rig = await startRig({ old: TTY }, STICK, { list: false });
  await rig.admit("old");
  await rig.configure({ new: TTY });
  await rig.settle(120_000);
  assert.match(
    rig.misses("new"),
    /may still hold it as t.io\/old; .*mount \/var\/lib\/kubelet\/pod-resources\/kubelet.sock/,
  );
});

test("a checkpoint that is written after a grant and lacks it ends the grant", async () => {
  await using rig = await startRig({ old: "path: /dev/a*" }, hostWith("/dev/a0", "/dev/a1"), {
    checkpoint: true,
  });
  (await rig.admit("old", ["/dev/a0"])).release();
  await rig.admit("old", ["/dev/a1"]);
  await rig.configure({ new: "path: /dev/a*" });
  assert.equal(rig.view("new").allocatable, 0);
  await rig.settle(4000);
  assert.deepEqual(rig.view("new").healthy, ["/dev/a0"]);
});

test("a grant that only fresh checkpoints name, as an init container's, does not end", async () => {
  await using rig = await startRig({ old: TTY }, STICK, { checkpoint: true });
  const initContainers = [{ limits: { "t.io/old": 1 } }];
  const pod = await rig.during(rig.kubelet.admit({}, { initContainers }));
  await rig.configure({ new: TTY });
  await assertHeldThenFree(rig, pod, "new");
});

test("a checkpoint that is older than a grant does not end it, and a stale one does not keep it", async () => {
  await using rig = await startRig({ old: TTY }, STICK, { list: true });
  const checkpoint = (PodDeviceEntries) =>
    rig.host.write(
      `${rig.options.pluginDirectory}/kubelet_internal_checkpoint`,
      JSON.stringify({ Data: { PodDeviceEntries } }),
    );
  checkpoint(null);
  const pod = await rig.admit("old");
  await rig.kubelet.stop();
  await rig.restartDaemon(undefined, { new: TTY });
  await rig.settle(60_000);
  assert.match(rig.misses("new"), /hold/);
  checkpoint([{ ResourceName: "t.io/old", DeviceIDs: { "-1": ["/dev/ttyUSB0"] } }]);
  await rig.kubelet.start();
  await assertHeldThenFree(rig, pod, "new");
});

test("an ended grant comes back when a list shows it, and Allocate asks once more", async () => {
  await using rig = await startRig({ old: FTDI }, STICK);
  const pod = await rig.admit("old"), list = interceptList(rig);
  list.answer = NO_PODS;
  await rig.configure({ new: TTY });
  await rig.settle(60_000);
  assert.equal(rig.view("new").allocatable, 1);
  await rig.restartDaemon();
  await rig.settle(60_000);
  list.answer = undefined;
  await assert.rejects(rig.admit("new"), /pod default\/pod-1 still holds it as t.io\/old/);
  await assertHeldThenFree(rig, pod, "new");
});

test("a kubelet that does not answer delays an Allocate by two seconds at most", async () => {
  await using rig = await startRig({ a: TTY }, STICK);
  interceptList(rig).answer = () => new Promise(() => {});
  const before = rig.clock.now();
  assert.equal((await rig.admit("a")).waiting, undefined);
  assert.equal(rig.clock.now() - before, 2000);
});

test("the kubelet is asked only while something waits on the answer", async () => {
  await using rig = await startRig({ s: FTDI, f: "path: /dev/fuse, count: 5" }, STICK);
  rig.host.plug("/dev/fuse");
  await rig.settle(60_000);
  const list = interceptList(rig);
  await rig.restart(await rig.admit("s"));
  await rig.admit("f");
  await rig.settle(600_000);
  assert.equal(list.calls, 0);
});

test("a shared device is recorded once, not for each share", async () => {
  await using rig = await startRig({ f: "path: /dev/fuse, count: 50" }, hostWith("/dev/fuse"));
  const { write } = rig.host, written = [];
  rig.host.write = (path, text) => (written.push(path), write.call(rig.host, path, text));
  for (let i = 0; i < 20; i++) await rig.admit("f");
  assert.equal(written.length, 1);
});

test("an ended grant's file is removed after some days", async () => {
  await using rig = await startRig({ old: TTY }, STICK);
  (await rig.admit("old")).release();
  await rig.configure({ new: TTY });
  await rig.settle(END_MS);
  await rig.daemon.close();
  // The polls would make a wait of days slow.
  const { after } = rig.clock;
  rig.clock.after = (ms, callback) =>
    [30_000, 60_000].includes(ms) ? () => {} : after.call(rig.clock, ms, callback);
  await rig.restartDaemon();
  await rig.settle(24 * 3600_000);
  assert.equal(rig.host.list(LEDGER).length, 1);
  await rig.settle(3 * 24 * 3600_000);
  assert.deepEqual(rig.host.list(LEDGER), []);
});

for (
  const [what, before, id, after] of [
    ["count is lowered", `${FTDI}, count: 3`, `${port(1)}#2`, `${FTDI}, count: 2`],
    ["count is lowered to 1", `${FTDI}, count: 3`, `${port(1)}#2`, FTDI],
    ["cdi is turned off", `${FTDI}, cdi: true`, port(1), `${FTDI}, cdi: false`],
    ["its selector no longer matches", FTDI, port(1), "usb: { vendor: 10c4 }"],
    ["its kind changes", FTDI, port(1), "path: /dev/fuse"],
    [
      "containerPath names a node that it lacks",
      FTDI,
      port(1),
      `${FTDI}, containerPath: { video: /dev/v }`,
    ],
  ]
) {
  test(`a pod follows its stick after ${what}`, async () => {
    const host = new MemoryHost(), unplug = plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
    await using rig = await startRig({ s: before }, host);
    const pod = await rig.admit("s", [id]);
    await rig.configure({ s: after });
    await rig.restartDaemon(
      () => [unplug(), plugUsb(host, 2, { number: 3, ttys: [1], serial: "A" })],
    );
    await rig.settle(60_000);
    assert.ok(Object.values(await rig.restart(pod)).includes("/dev/ttyUSB1"));
    assert.ok(rig.view("s").devices.some((device) => device.id === id));
    pod.release();
    await rig.settle(30_000 + END_MS);
    assert.ok(!rig.view("s").healthy.includes(id));
    assert.equal(rig.host.list("/run/cdi").length, 0);
  });
}

test("a standby with other IDs holds back what was granted after it started", async () => {
  await using rig = await startRig({ s: TTY }, STICK);
  await rig.another({ s: FTDI });
  await rig.settle(60_000);
  const pod = await rig.admit("s");
  await rig.daemon.close();
  await assertHeldThenFree(rig, pod, "s");
});

test("a second installation withdraws hardware as soon as the first grants it", async () => {
  await using rig = await startRig({ mine: FTDI }, STICK);
  const other = await rig.another({ "other.io/theirs": TTY });
  await rig.settle(60_000);
  assert.equal(rig.view("other.io/theirs").allocatable, 1);
  const pod = await rig.admit("mine");
  assert.deepEqual([other.resources.length, other.unready()], [1, []]);
  await assertHeldThenFree(rig, pod, "other.io/theirs");
});

test("an installation gets its resource back from one that looked after its pods meanwhile", async () => {
  await using rig = await startRig({ mine: FTDI }, { ...STICK, ...usbTree(2, { number: 3 }) });
  await rig.another({ "other.io/theirs": "path: /dev/other" });
  const pod = await rig.admit("mine");
  await rig.restartDaemon(async () => {
    await rig.settle();
    await rig.restart(pod);
    assert.equal(rig.view("mine").allocatable, 0);
  });
  for (const ms of [0, 5000]) {
    await rig.settle(ms);
    assert.equal(rig.view("mine").allocatable, 2);
  }
});

test("a grant that only checkpoints name leaves the kubelet in peace while nothing waits", async () => {
  await using rig = await startRig({ s: TTY }, STICK, { checkpoint: true });
  await rig.admit("s");
  const list = interceptList(rig);
  list.answer = NO_PODS;
  await rig.restartDaemon();
  await rig.settle(120_000);
  list.calls = 0;
  await rig.settle(600_000);
  assert.equal(list.calls, 0);
});

test("another installation sees a share that is granted just after it ended the last", async () => {
  await using rig = await startRig({ s: `${TTY}, count: 3` }, STICK, { checkpoint: true });
  await rig.another({ "other.io/x": FTDI });
  await rig.settle(60_000);
  (await rig.admit("s")).release();
  await rig.settle(7000);
  assert.equal(rig.view("other.io/x").allocatable, 1);
  await rig.admit("s");
  await rig.settle(120_000);
  assert.equal(rig.view("other.io/x").allocatable, 0);
});

test("an ended grant that comes back waits for the pod that has its hardware now", async () => {
  await using rig = await startRig({ old: TTY }, STICK);
  const old = await rig.admit("old"), list = interceptList(rig);
  list.answer = NO_PODS;
  await rig.configure({ new: TTY });
  await rig.settle(60_000);
  const next = await rig.admit("new");
  list.answer = undefined;
  await rig.settle(60_000);
  await assert.rejects(rig.restart(old), /still holds it as t.io\/new/);
  await rig.restart(next);
  next.release();
  await rig.settle(END_MS);
  assert.deepEqual(await rig.restart(old), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
});

test("two pods that shared a node both restart after an edit makes it exclusive", async () => {
  await using rig = await startRig({ a: `${TTY}, count: 2`, b: `${TTY}, count: 2` }, STICK);
  const pods = [await rig.admit("a", ["/dev/ttyUSB0"]), await rig.admit("b", ["/dev/ttyUSB0"])];
  await rig.configure({ a: TTY });
  for (const pod of pods) {
    assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
  }
});

test("held IDs and offered IDs together fit the kubelet's list", async () => {
  const [a, b] = ["a", "b"].map((letter) => `/dev/${letter.repeat(25)}`);
  await using rig = await startRig({ f: `path: ${a}, count: 70000` }, hostWith(a, b));
  await rig.admit("f");
  await rig.restartDaemon(undefined, { f: `path: ${b}, count: 70000` });
  await rig.settle(1000);
  assert.deepEqual([rig.view("f").connected, rig.view("f").allocatable], [true, 70_000]);
});

test("doubts that are out of step do not make the kubelet write without pause", async () => {
  const host = hostWith("/dev/a0", "/dev/a1");
  await using rig = await startRig({ old: "path: /dev/a*" }, host, { checkpoint: true });
  await rig.admit("old", ["/dev/a0"]);
  await rig.admit("old", ["/dev/a1"]);
  await rig.settle(60_000);
  const devices = [{ resourceName: "t.io/old", deviceIds: ["/dev/a1"] }];
  const one = toBinary(
    ListPodResourcesResponseSchema,
    create(ListPodResourcesResponseSchema, {
      podResources: [{ name: "p", namespace: "n", containers: [{ name: "c", devices }] }],
    }),
  );
  const list = interceptList(rig);
  list.answer = () => {
    if (list.calls === 1) return Promise.resolve(one);
    return list.calls < 100 ? NO_PODS() : Promise.reject(new Error("Too many calls"));
  };
  await rig.configure({ new: "path: /dev/a*" });
  await rig.settle(30_000);
  assert.ok(list.calls < 50, `${list.calls} calls`);
  assert.equal(rig.view("new").allocatable, 0);
});

test("an instance that gives a resource up while it is still taking it over writes none of its files", async () => {
  await using rig = await startRig({ s: TTY }, STICK);
  await rig.admit("s");
  const { inventory } = await rig.another({ "other.io/x": "path: /dev/x" });
  const owning = inventory.own("t.io/s", true);
  inventory.disown("t.io/s");
  await owning;
  const { write } = rig.host, written = [];
  rig.host.write = (path, text) => (written.push(path), write.call(rig.host, path, text));
  rig.host.unplug(`${LEDGER}/${rig.host.list(LEDGER)}`);
  await rig.settle();
  assert.equal(written.length, 1);
});
