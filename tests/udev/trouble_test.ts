// What a container has of udev when udevd is slow, when a link's device goes, and when the ledger is lost.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startFollowing } from "../support/containers.ts";
import { Machine } from "../support/machine.ts";
import { SETTLE_MS, startRig, STATE } from "../support/rig.ts";
import {
  mountsOf,
  plugStick,
  process,
  recordResponses,
  ttysIn,
  udevHost,
  udevIn,
} from "../support/udev.ts";

const QUEUE = "/run/udev/queue";

test("while udevd is behind, a stick never gets the record of the last one with its numbers", async () => {
  const host = udevHost();
  const a = plugStick(host, "A", { port: 1, tty: 0 });
  const b = plugStick(host, "B", { port: 2, tty: 1 });
  const own = "usb: { serial: A }, nodes: [tty], udev: true, follow: true";
  await using rig = await startFollowing({ a: own }, host);
  const container = await rig.run("a");
  host.write(QUEUE, "");
  a.unplug({ isLate: true });
  b.unplug({ isLate: true });
  const again = plugStick(host, "A", { port: 1, tty: 1, isLate: true });
  await rig.settle(10_000);
  await rig.restart(container.pod);
  assert.deepEqual(udevIn(rig, container.pod), { records: {}, links: {} });
  assert.deepEqual(container.heard.map(({ action }) => action), ["remove"]);

  again.process();
  await rig.settle();
  assert.deepEqual(ttysIn(rig, container.pod), { A: "/dev/ttyUSB1" });
  assert.deepEqual(container.heard.map(({ action }) => action), ["remove", "add"]);
});

test("a record whose writing went unseen is given once udevd has caught up", async () => {
  const host = udevHost(), a = plugStick(host, "A", { port: 1, tty: 0 });
  await using rig = await startRig({ a: "usb: { serial: A }, nodes: [tty], udev: true" }, host);
  const pod = await rig.admit("a");
  host.write(QUEUE, "");
  a.unplug({ isLate: true });
  plugStick(host, "A", { port: 1, tty: 0, isLate: true });
  await rig.settle(10_000);
  assert.deepEqual(ttysIn(rig, pod), {});
  host.unplug(QUEUE);
  await rig.settle();
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB0" });
});

test("a container with a directory restarts after a device file with a link has left it", async () => {
  const m = new Machine(udevHost());
  const input = (n) =>
    m.device(`/sys/devices/platform/keys${n}/input/event${n}`, "input", {
      node: `input/event${n}`,
    });
  input(0);
  const unplug = input(1), undo = process(m.host, "/dev/input/event1", { links: ["remote"] });
  await using rig = await startRig({ i: "path: /dev/input, udev: true" }, m.host);
  const pod = await rig.admit("i");
  assert.equal(rig.inside(pod)["/dev/remote"], "/dev/input/event1");
  unplug();
  undo();
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/input": "/dev/input" });
});

test("a link that is a device file does not lead to the next stick in a port", async () => {
  const host = udevHost(), a = plugStick(host, "A", { port: 1, tty: 0, links: ["zigbee"] });
  await using rig = await startRig({ s: "usb: { port: 1-1 }, nodes: [tty], udev: true" }, host);
  const pod = await rig.admit("s");
  a.unplug();
  plugStick(host, "B", { port: 1, tty: 0 });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
});

test("a link leads to its stick after a replug and the loss of the ledger", async () => {
  const host = udevHost(), a = plugStick(host, "A", { port: 1, tty: 0 });
  const own = "usb: { serial: A }, nodes: [tty], udev: true";
  await using rig = await startRig({ a: own }, host, { checkpoint: true });
  const pod = await rig.admit("a");
  await rig.restartDaemon(() => {
    host.unplug(STATE);
    a.unplug();
    plugStick(host, "A", { port: 1, tty: 3 });
  });
  await rig.settle(SETTLE_MS);
  await rig.restart(pod);
  for (const { path } of mountsOf(rig, pod).values()) assert.ok(host.entry(path), path);
  assert.equal(rig.inside(pod)[udevIn(rig, pod).links["/dev/serial/by-id/usb-A"]], "/dev/ttyUSB3");
});

/** A claim on the stick A and a pod with the stick B, in one namespace, after the sticks have swapped. */
async function swapBesideClaim(podOfClaim) {
  const host = udevHost();
  const sticks = [
    plugStick(host, "A", { port: 1, tty: 0 }),
    plugStick(host, "B", { port: 2, tty: 1 }),
  ];
  const rig = await startRig({
    a: "usb: { serial: A }, nodes: [tty], udev: true, dra: true",
    b: "usb: { serial: B }, nodes: [tty]",
  }, host);
  const pod = await rig.admit("b");
  await rig.settle(100);
  const claim = rig.claims.allocate(rig.claims.free(), ({ metadata, status }) => {
    const name = podOfClaim ?? pod.name;
    metadata.annotations = { "resource.kubernetes.io/pod-claim-name": "stick" };
    status.reservedFor = [{ resource: "pods", name, uid: name }];
  });
  await rig.during(claim.prepare());
  for (const stick of sticks) stick.unplug();
  plugStick(host, "B", { port: 2, tty: 0 });
  plugStick(host, "A", { port: 1, tty: 1 });
  await rig.settle(SETTLE_MS);
  await rig.restart(pod);
  return Object.assign(rig, { claim });
}

test("a claim does not take the name that its pod has for another stick", async () => {
  await using rig = await swapBesideClaim();
  assert.deepEqual(await rig.restart(rig.claim), { "/dev/ttyUSB0": "/dev/ttyUSB1" });
  assert.deepEqual(ttysIn(rig, rig.claim), {});
});

test("a claim from a template takes a name that another pod has for its stick", async () => {
  await using rig = await swapBesideClaim("another");
  await rig.restart(rig.claim);
  assert.deepEqual(ttysIn(rig, rig.claim), { A: "/dev/ttyUSB1" });
});

const NAMED = ", containerPath: { tty: /dev/radio }";

for (const keys of ["", ", udev: true", `, udev: true${NAMED}`]) {
  test(`following one stick leaves alone the other that it has swapped with${keys}`, async () => {
    const host = udevHost();
    const sticks = [
      plugStick(host, "A", { port: 1, tty: 0 }),
      plugStick(host, "B", { port: 2, tty: 1 }),
    ];
    await using rig = await startFollowing({
      a: "usb: { serial: A }, nodes: [tty], udev: true, follow: true, containerPath: { tty: /dev/a }",
      b: `usb: { serial: B }, nodes: [tty]${keys}`,
    }, host);
    const first = await rig.run(["a", "b"]);
    recordResponses(first.pod);
    for (const stick of sticks) stick.unplug();
    await rig.settle(SETTLE_MS);
    plugStick(host, "B", { port: 2, tty: 0 });
    const a = plugStick(host, "A", { port: 1, tty: 1 });
    await rig.settle(SETTLE_MS);
    const container = await rig.rerun(first), before = container.opens();
    assert.deepEqual([...new Set(Object.values(before))].sort(), ["188:0", "188:1"]);
    a.unplug();
    plugStick(host, "C", { port: 3, tty: 1 });
    await rig.settle(SETTLE_MS);
    const ofB = Object.entries(before).filter(([, numbers]) => numbers === "188:0");
    assert.deepEqual(container.opens(), Object.fromEntries(ofB));
    assert.equal(container.allowed().length, 1);
  });
}

test("a stick with cdi: false keeps its only name when another stick gets that number", async () => {
  const host = udevHost();
  const sticks = [
    plugStick(host, "A", { port: 1, tty: 0 }),
    plugStick(host, "B", { port: 2, tty: 1 }),
  ];
  await using rig = await startRig(
    {
      a: "usb: { serial: A }, nodes: [tty], udev: true, cdi: false",
      b: "usb: { serial: B }, nodes: [tty], udev: true",
    },
    host,
    { checkpoint: true },
  );
  const pod = await rig.admit(["a", "b"]);
  for (const stick of sticks) stick.unplug();
  plugStick(host, "B", { port: 2, tty: 0 });
  plugStick(host, "A", { port: 1, tty: 2 });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), {
    "/dev/ttyUSB0": "/dev/ttyUSB2",
    "/dev/ttyUSB1": "/dev/ttyUSB0",
  });
});
