// Paths in `with` that lead to the resource's own devices.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { plugUsb, port } from "../support/fixtures.ts";
import { hostWith, SETTLE_MS, startRig } from "../support/rig.ts";

const LINK = "/dev/serial/by-id/stick", STICKS = "usb: { vendor: 0403 }, nodes: [tty]";

/** A host with sticks, each with its tty and a link to that. */
function sticks(count) {
  const host = new MemoryHost();
  for (let i = 0; i < count; i++) {
    plugUsb(host, i + 1, { number: i + 2, ttys: [i], serial: `S${i}` });
    host.link(LINK + i, `../../ttyUSB${i}`);
  }
  return host;
}

const withLink = (i) => ({ [`/dev/ttyUSB${i}`]: `/dev/ttyUSB${i}`, [LINK + i]: `/dev/ttyUSB${i}` });

for (const source of [STICKS, "path: /dev/ttyUSB0", "bundle: [/dev/ttyUSB0]"]) {
  test(`a device is offered with a link to itself, and stays exclusive: ${source}`, async () => {
    await using rig = await startRig(
      { a: `${source}, with: [${LINK}0]`, b: "path: /dev/ttyUSB0, count: 2" },
      sticks(1),
    );
    assert.deepEqual([rig.view("a").allocatable, rig.view("b").allocatable], [1, 0]);
    const pod = await rig.admit("a");
    await rig.restartDaemon();
    assert.deepEqual(await rig.restart(pod), withLink(0));
    assert.equal(rig.view("a").allocatable, 1);
  });
}

for (const cdi of ["", ", cdi: true"]) {
  test(`each device gets only its own match of a glob${cdi}`, async () => {
    await using rig = await startRig({ a: `${STICKS}, with: ["${LINK}*"]${cdi}` }, sticks(2));
    const first = await rig.admit("a", [port(1)]);
    assert.deepEqual(await rig.restart(first), withLink(0));
    const second = await rig.admit("a", [port(2)]);
    assert.deepEqual(await rig.restart(second), withLink(1));
    assert.deepEqual(await rig.restart(first), withLink(0));
  });
}

test("a glob of device files gives each device its own", async () => {
  const a = 'usb: { vendor: 0403 }, nodes: [bus], with: ["/dev/ttyUSB*"]';
  await using rig = await startRig({ a }, sticks(2));
  for (const i of [0, 1]) {
    const inside = await rig.restart(await rig.admit("a", [port(i + 1)]));
    assert.deepEqual(Object.keys(inside).filter((p) => p.includes("tty")), [`/dev/ttyUSB${i}`]);
  }
});

test("a glob of device files does not give a pod a device that comes later", async () => {
  const a = 'usb: { vendor: 0403 }, nodes: [bus], with: ["/dev/ttyUSB*"], cdi: true';
  await using rig = await startRig({ a }, sticks(1));
  const first = await rig.admit("a");
  plugUsb(rig.host, 2, { number: 3, ttys: [1] });
  await rig.settle(SETTLE_MS);
  const ttysOf = async (pod) =>
    Object.keys(await rig.restart(pod)).filter((p) => p.includes("tty"));
  assert.deepEqual(await ttysOf(first), ["/dev/ttyUSB0"]);
  assert.deepEqual(await ttysOf(await rig.admit("a")), ["/dev/ttyUSB1"]);
});

test("a glob that also gave a shared file gives a restarted pod one that comes later", async () => {
  const char = (minor) => ({ type: "char", major: 240, minor });
  const host = new MemoryHost({ "/dev/foo0": char(0), "/dev/fooctl": char(255) });
  const a =
    'path: "/dev/foo[0-9]", with: [{ path: "/dev/foo*", containerPath: /dev/all/ }], cdi: true';
  await using rig = await startRig({ a }, host);
  const pod = await rig.admit("a");
  host.plug("/dev/foo-uvm", char(254));
  await rig.settle(SETTLE_MS);
  assert.equal((await rig.restart(pod))["/dev/all/foo-uvm"], "/dev/foo-uvm");
});

test("a pod keeps its device's link when an edit makes the device shared", async () => {
  const a = `${STICKS}, with: ["${LINK}*"]`;
  await using rig = await startRig({ a }, sticks(1));
  const pod = await rig.admit("a");
  await rig.configure({ a: `${a}, count: 2` });
  assert.deepEqual(await rig.restart(pod), withLink(0));
});

test("a device is not offered with a link to its sibling", async () => {
  await using rig = await startRig({ a: `${STICKS}, with: [${LINK}0]` }, sticks(2));
  assert.deepEqual(rig.view("a").healthy, [port(1)]);
  assert.match(rig.misses("a"), /stick0 leads only to other devices of this resource/);
  await rig.configure({ a: `${STICKS}, with: [{ path: ${LINK}0, optional: true }]` });
  const pod = await rig.admit("a", [port(2)]);
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB1": "/dev/ttyUSB1" });
});

test("a pod does not start while its device's link leads to another", async () => {
  await using rig = await startRig(
    { a: `usb: { serial: S0 }, nodes: [tty], with: [${LINK}0]` },
    sticks(2),
  );
  const pod = await rig.admit("a");
  rig.host.link(`${LINK}0`, "../../ttyUSB1");
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(pod), /stick0 now leads to another device/);
  rig.host.link(`${LINK}0`, "../../ttyUSB0");
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), withLink(0));
});

test("a companion that the resource's glob also matches is not one of its devices", async () => {
  const host = hostWith("/dev/acc0", "/dev/acc1", "/dev/accctl");
  await using rig = await startRig({ a: "path: /dev/acc*, with: [/dev/accctl]" }, host);
  assert.deepEqual(rig.view("a").healthy, ["/dev/acc0", "/dev/acc1"]);
  for (const path of ["/dev/acc0", "/dev/acc1"]) host.unplug(path);
  await rig.settle();
  assert.deepEqual(rig.view("a").healthy, []);
});

for (const source of [STICKS, "path: /dev/ttyUSB0", "bundle: [/dev/ttyUSB0]"]) {
  test(`a shared device is offered with a link to itself: ${source}`, async () => {
    await using rig = await startRig({ a: `${source}, with: [${LINK}0], count: 2` }, sticks(1));
    assert.equal(rig.view("a").allocatable, 2);
    assert.deepEqual(rig.inside(await rig.admit("a")), withLink(0));
  });
}

test("a stick is withheld while a container can open it through a stale path from with", async () => {
  const host = hostWith("/dev/x"), unplug = plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  host.link(LINK, "../../ttyUSB0");
  await using rig = await startRig(
    { a: `path: /dev/x, with: [${LINK}]`, b: "usb: { serial: B }" },
    host,
  );
  await rig.admit("a");
  unplug();
  host.unplug(LINK);
  plugUsb(host, 2, { number: 3, ttys: [0], serial: "B" });
  await rig.settle(SETTLE_MS);
  assert.match(rig.misses("b"), /a running container can open it/);
});

test("the device files that come and go in a directory from with do not pile up in the ledger", async () => {
  const host = hostWith("/dev/x", "/dev/mapper/control");
  await using rig = await startRig({ a: "path: /dev/x, with: [/dev/mapper]" }, host);
  await rig.admit("a");
  for (const name of ["first", "second"]) {
    host.plug(`/dev/mapper/${name}`);
    await rig.settle(SETTLE_MS);
    host.unplug(`/dev/mapper/${name}`);
    await rig.settle(SETTLE_MS);
  }
  const [{ entry }] = rig.daemon.inventory.snapshot.bindings;
  assert.deepEqual(Object.keys(entry.numbers), ["/dev/x", "/dev/mapper/control"]);
});
