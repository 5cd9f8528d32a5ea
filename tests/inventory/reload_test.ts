import assert from "node:assert/strict";
import { test } from "node:test";
import { busNode, plugUsb, port, usbDirectory, usbTree } from "../support/fixtures.ts";
import { config, END_MS, hostWith, load, startRig } from "../support/rig.ts";
import { deferred } from "../support/serving.ts";

const host = () => hostWith("/dev/a0", "/dev/a1", "/dev/b0");

test("an edit keeps every stream, and what it removes goes at once", async () => {
  await using rig = await startRig({ a: "path: /dev/a*", b: "path: /dev/b0" }, host());
  await rig.configure({
    a: "path: /dev/a0, env: { NEW: 1 }",
    b: "path: /dev/b0",
    c: "path: /dev/a1",
  });
  assert.deepEqual(["a", "b", "c"].map((r) => [rig.view(r).capacity, rig.view(r).registrations]), [
    [1, 1],
    [1, 1],
    [1, 1],
  ]);
  assert.equal((await rig.admit("a")).env.NEW, "1");
  await rig.configure({ b: "path: /dev/b0" });
  assert.deepEqual([rig.view("c").connected, rig.view("b").registrations], [false, 1]);
});

test("a change of kind registers again, so that the kubelet learns of the start check", async () => {
  await using rig = await startRig(
    { s: "path: /dev/fuse" },
    usbTree(1, { number: 2, ttys: [0] }),
  );
  assert.equal(rig.kubelet.plugin("t.io/s").options.preStart, false);
  await rig.configure({ s: "usb: { vendor: 0403 }" });
  assert.equal(rig.kubelet.plugin("t.io/s").options.preStart, true);
  assert.equal(rig.view("s").allocatable, 1);
});

test("renamed hardware is held back until its pod has gone", async () => {
  await using rig = await startRig({ old: "path: /dev/a*" }, host());
  const pod = await rig.admit("old", ["/dev/a0"]);
  await rig.configure({ unrelated: "path: /dev/b0" });
  await rig.configure({ new: "path: /dev/a*" });
  await rig.settle(60_000);
  assert.deepEqual(rig.view("new").healthy, ["/dev/a1"]);
  assert.match(rig.misses("new"), /a0: pod default\/pod-1 still holds it as t.io\/old/);
  pod.release();
  await rig.settle(END_MS);
  assert.equal(rig.view("new").allocatable, 2);
});

test("hardware stays held back while the kubelet restarts", async () => {
  await using rig = await startRig({ old: "path: /dev/a0" }, host());
  await rig.admit("old");
  await rig.configure({ new: "path: /dev/a0" });
  await rig.kubelet.stop();
  await rig.settle(10_000);
  await rig.kubelet.start();
  assert.equal((await rig.kubelet.waitFor("t.io/new")).allocatable, 0);
});

test("a held device that an edit leaves in place stays healthy", async () => {
  await using rig = await startRig({ a: "path: /dev/a0" }, host());
  await rig.admit("a");
  await rig.configure({ a: "path: /dev/a*, permissions: r" });
  assert.equal(rig.view("a").allocatable, 2);
  assert.equal(rig.misses("a"), "");
});

for (
  const [what, before, id, after, name] of [
    ["a new ID in the same resource", { s: "path: /dev/ttyUSB0" }, "/dev/ttyUSB0", {
      s: "usb: { vendor: 0403 }",
    }, "s"],
    ["a resource written above", { s: "path: /dev/ttyUSB0" }, "/dev/ttyUSB0", {
      t: "path: /dev/tty*",
      s: "path: /dev/ttyUSB0",
    }, "t"],
    ["a count that makes it exclusive", { s: "path: /dev/ttyUSB0, count: 2" }, "/dev/ttyUSB0#1", {
      s: "path: /dev/ttyUSB0",
    }, "s"],
  ]
) {
  test(`held hardware is not offered again through ${what}`, async () => {
    await using rig = await startRig(before, usbTree(1, { number: 2, ttys: [0] }));
    const pod = await rig.admit("s", [id]);
    await rig.configure(after);
    await rig.settle(10_000);
    assert.equal(rig.view(name).allocatable, 0);
    pod.release();
    await rig.settle(END_MS);
    assert.equal(rig.view(name).allocatable, 1);
  });
}

test("a link that appears for a held node does not get it booked twice", async () => {
  await using rig = await startRig({ link: "path: /dev/by-id/*", any: "path: /dev/a0" }, host());
  await rig.admit("any");
  rig.host.link("/dev/by-id/x", "../a0");
  await rig.settle(10_000);
  assert.deepEqual([rig.view("link").allocatable, rig.view("any").allocatable], [0, 0]);
});

test("a rename across a restart of the daemon is held back too, and explain flags it", async () => {
  await using rig = await startRig({ old: "path: /dev/a*" }, host());
  await rig.admit("old", ["/dev/a0"]);
  await rig.restartDaemon(undefined, { new: "path: /dev/a*" });
  assert.deepEqual(rig.view("new").healthy, ["/dev/a1"]);
  assert.deepEqual((await rig.explain()).stranded.map(({ resource, id }) => [resource, id]), [[
    "t.io/old",
    "/dev/a0",
  ]]);
});

const STICK = usbTree(1, { number: 2, ttys: [0], serial: "A" });

for (
  const [what, first, change] of [
    [
      "its serial is cloned",
      "usb: { serial: A }",
      (host) => plugUsb(host, 2, { number: 3, serial: "A" }),
    ],
    ["its link goes", "path: /dev/zigbee", (host) => host.unplug("/dev/zigbee")],
    ["its sysfs is unreadable", "usb: { serial: A }", (host) => {
      host.unplug(`${usbDirectory(1)}/idVendor`);
      host.plug(busNode(2), host.entry(busNode(2)));
    }],
  ]
) {
  test(`held hardware does not fall to the next resource when ${what}`, async () => {
    const tree = { ...STICK, "/dev/zigbee": { type: "symlink", target: "ttyUSB0" } };
    await using rig = await startRig({ first, rest: "path: /dev/ttyUSB*" }, tree);
    const pod = await rig.admit("first");
    change(rig.host);
    await rig.settle(60_000);
    assert.match(rig.misses("rest"), /still holds it as t.io\/first/);
    pod.release();
    await rig.settle(END_MS);
    assert.equal(rig.view("rest").allocatable, 1);
  });
}

test("other hardware that gets an unplugged device's numbers is free once its container is down", async () => {
  await using rig = await startRig({ a: "path: /dev/by/a", rest: "path: /dev/ttyUSB*" });
  const unplug = plugUsb(rig.host, 1, { number: 2, ttys: [0], serial: "A" });
  rig.host.link("/dev/by/a", "../ttyUSB0");
  await rig.settle();
  const pod = await rig.admit("a");
  rig.host.unplug("/dev/by");
  unplug();
  plugUsb(rig.host, 2, { number: 3, ttys: [0], serial: "B" });
  await rig.settle();
  assert.equal(rig.view("rest").allocatable, 0);
  await assert.rejects(rig.restart(pod));
  assert.equal(rig.view("rest").allocatable, 1);
});

test("an Allocate in the middle of a reload is not booked twice", async () => {
  await using rig = await startRig({ a: "path: /dev/x" }, {
    ...STICK,
    "/dev/x": { type: "char", major: 1, minor: 1 },
  });
  const read = deferred();
  rig.host.readSlow = () => read.promise;
  const edit = { b: "path: /dev/x", a: "path: /dev/x", u: "usb: { vendor: 0403 }" };
  const reload = rig.daemon.configure(config(edit).resources);
  const admitted = rig.kubelet.admit({ "t.io/a": 1 }).then(() => 1, () => 0);
  await rig.settle();
  read.resolve("A");
  await reload;
  await rig.settle();
  assert.equal(await admitted + rig.view("b").allocatable, 1);
});

test("hardware stays held back through a replug", async () => {
  const host = hostWith("/dev/a0");
  host.link("/dev/by/x", "../a0");
  await using rig = await startRig({ a: "path: /dev/by/x" }, host);
  await rig.admit("a");
  await rig.configure({ b: "path: /dev/by/x" });
  host.plug("/dev/a1");
  host.link("/dev/by/x", "../a1");
  await rig.settle(10_000);
  assert.equal(rig.view("b").allocatable, 0);
});

for (
  const [what, before, id, after] of [
    ["a port to a serial", { s: "usb: { vendor: 0403 }" }, port(1), "usb: { serial: A }"],
    ["a path to usb", { s: "path: /dev/ttyUSB*" }, "/dev/ttyUSB0", "usb: { vendor: 0403 }"],
    [
      "shared to exclusive",
      { s: "path: /dev/ttyUSB0, count: 2" },
      "/dev/ttyUSB0#1",
      "path: /dev/ttyUSB0",
    ],
    [
      "generic-device-plugin's format",
      load("domain: t.io\ndevices: [{ name: ss, groups: [{ paths: [{ path: /dev/ttyUSB0 }] }] }]"),
      undefined,
      "usb: { serial: A }",
    ],
  ]
) {
  test(`a restart of the daemon remembers a move from ${what}`, async () => {
    await using rig = await startRig(before, STICK);
    await rig.admit(rig.kubelet.resources()[0], id ? [id] : 1);
    await rig.restartDaemon(undefined, { s: after });
    await rig.settle(60_000);
    assert.equal(rig.view("s").allocatable, 0);
    assert.match(JSON.stringify(await rig.explain()), /pod default\/pod-1 still holds it/);
  });
}

test("a CDI pod keeps its container paths when an edit makes them collide", async () => {
  const keys = (path) => ({ p: `path: /dev/a*, cdi: true, containerPath: "${path}"` });
  await using rig = await startRig(keys("/dev/x{index}"), hostWith("/dev/a0", "/dev/a1"));
  const pod = await rig.admit("p", 2);
  await rig.configure(keys("/dev/x"));
  assert.deepEqual(await rig.restart(pod), { "/dev/x0": "/dev/a0", "/dev/x1": "/dev/a1" });
});

test("an edit that passes the limits on USB devices that nobody wanted before is refused", async () => {
  const host = hostWith("/dev/fuse");
  for (const n of [1, 2, 3, 4]) plugUsb(host, n, { number: n + 1, ttys: [n] });
  await using rig = await startRig({ f: "path: /dev/fuse" }, host);
  const edit = rig.configure({ u: "usb: { vendor: 0403 }, count: 30000" });
  await assert.rejects(edit, /would pass a limit/);
  assert.equal(rig.view("f").allocatable, 1);
});
