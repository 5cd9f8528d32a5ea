import assert from "node:assert/strict";
import { test } from "node:test";
import { genericId } from "../../src/model/ids.ts";
import { MemoryHost } from "../../testing.ts";
import { plugPci, plugUsb, usbTree } from "../support/fixtures.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import {
  assertHeldThenFree,
  END_MS,
  hostWith,
  interceptList,
  load,
  NO_PODS,
  SETTLE_MS,
  startRig,
  STATE,
} from "../support/rig.ts";

const STICK = usbTree(1, { number: 2, ttys: [0], serial: "A" });
const FTDI = "usb: { vendor: 0403 }", TTY = "path: /dev/ttyUSB0";

/** Has another plugin admit a pod to t.io/ss while nodeplug is down, and starts it with `next`. */
async function switchTo(rig, next, { id, paths }) {
  const devices = paths.map((path) => ({ hostPath: path, containerPath: path, permissions: "rw" }));
  let pod;
  await rig.restartDaemon(async () => {
    const options = { resource: "t.io/ss", ids: [id], answer: () => ({ devices }) };
    await using plugin = await rawPlugin(rig.kubelet, options);
    await plugin.register();
    await rig.kubelet.waitFor("t.io/ss");
    pod = await rig.admit("ss", [id]);
  }, next);
  return pod;
}

const generic = (count) =>
  load(
    `domain: t.io\ndevices: [{ name: ss, groups: [{ count: ${count}, paths: [{ path: /dev/ttyUSB0 }] }] }]`,
  );
const hashed = (...paths) => ({ id: genericId(paths.join(""), 0), paths });

test("an edit to another plugin's format, and one back, each wait for the pods from before", async () => {
  await using rig = await startRig({ s: TTY }, STICK);
  const native = await rig.admit("s");
  await rig.configure(generic(1));
  assert.deepEqual(rig.kubelet.plugin("t.io/ss").options, { preStart: false, prefer: false });
  await assertHeldThenFree(rig, native, "ss");
  const pod = await rig.admit("ss");
  await rig.restartDaemon(undefined, { ss: TTY });
  assert.equal(rig.view("ss").capacity, 0);
  await assertHeldThenFree(rig, pod, "ss");
});

test("shared hardware moves from another plugin's format with no pause", async () => {
  await using rig = await startRig(generic(5), STICK);
  const pod = await rig.admit("ss");
  await rig.configure({ ss: `${TTY}, count: 5` });
  assert.equal((await rig.admit("ss")).waiting, undefined);
  await rig.restart(pod);
});

test("an ID with no record is adopted, even if the kubelet shows it only after a while", async () => {
  for (
    const [before, name] of [[{ old: FTDI }, "old"], [{ old: TTY }, "old"], [generic(1), "ss"]]
  ) {
    await using rig = await startRig(before, STICK);
    const pod = await rig.admit(name), list = interceptList(rig);
    list.answer = NO_PODS;
    await rig.restartDaemon(() => rig.host.unplug(STATE), { new: "usb: { serial: A }" });
    await rig.settle(10_000);
    list.answer = undefined;
    await rig.settle(5000 + SETTLE_MS);
    assert.match(rig.misses("new"), /pod default\/pod-1 still holds it/);
    pod.release();
    await rig.settle(END_MS);
    assert.equal(rig.view("new").allocatable, 1);
  }
});

test("a grant that is adopted in the other format holds its device through a replug", async () => {
  const host = new MemoryHost(), unplug = plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  await using rig = await startRig({ resources: [] }, host);
  const pod = await switchTo(rig, generic(1), hashed("/dev/ttyUSB0"));
  await rig.settle(60_000);
  await rig.configure({ ss: TTY });
  unplug();
  await rig.settle();
  plugUsb(host, 1, { number: 3, ttys: [0], serial: "A" });
  await rig.settle(SETTLE_MS);
  await assertHeldThenFree(rig, pod, "ss");
});

test("a hashed ID is adopted when its device comes back, however late", async () => {
  await using rig = await startRig({ resources: [] }, hostWith("/dev/other"));
  const pod = await switchTo(rig, { ss: TTY }, hashed("/dev/ttyUSB0"));
  await rig.settle(600_000);
  plugUsb(rig.host, 1, { number: 3, ttys: [0], serial: "A" });
  await rig.settle(SETTLE_MS);
  await assertHeldThenFree(rig, pod, "ss");
});

test("a hashed ID of two paths holds back the bundle of them", async () => {
  await using rig = await startRig({ resources: [] }, hostWith("/dev/a", "/dev/b"));
  const pod = await switchTo(
    rig,
    { ss: "bundle: [/dev/a, /dev/b]" },
    hashed("/dev/a", "/dev/b"),
  );
  await assertHeldThenFree(rig, pod, "ss");
});

test("an adopted bundle does not wait for an optional path that it may never have had", async () => {
  await using rig = await startRig({ resources: [] }, hostWith("/dev/a", "/dev/b"));
  const config = { ss: "bundle: [/dev/a, { path: /dev/b, optional: true }]" };
  const pod = await switchTo(rig, config, { id: "bundle", paths: ["/dev/a"] });
  await rig.settle(60_000);
  rig.host.unplug("/dev/b");
  assert.deepEqual(await rig.restart(pod), { "/dev/a": "/dev/a" });
});

test("another plugin in the domain keeps its resource, though it names devices by address", async () => {
  const host = new MemoryHost(), ids = ["0000:01:00.0", "0000:09:00.0"];
  plugPci(host, ids[0], { group: 1 });
  await using rig = await startRig({ resources: [] }, host);
  const options = { resource: "t.io/theirs", ids, answer: () => ({}) };
  await using plugin = await rawPlugin(rig.kubelet, options);
  await plugin.register();
  await rig.kubelet.waitFor("t.io/theirs");
  await rig.admit("theirs", [ids[0]]);
  await rig.restartDaemon(undefined, { gpu: "vfio: { vendor: 10de }" });
  await rig.settle(60_000);
  assert.deepEqual([rig.view("theirs").healthy, rig.view("gpu").healthy], [ids, []]);
});
