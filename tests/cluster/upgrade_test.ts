// An upgrade from release 0.2.0 and a rollback to it, under running pods and prepared claims. Both
// executables are real, and each takes over from the other as in a rolling update. The tests are steps
// of one story, so they run in order.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import process from "node:process";
import { after, before, test } from "node:test";
import { plugUsb } from "../support/fixtures.ts";
import { claimPod, published } from "./claims.ts";
import { counts, create, createPod, onNode, sh } from "./cluster.ts";

const RELEASE = `${process.env.RELEASE_0_2}/build/nodeplug`;
const AT = "containerPath: { tty: /dev/stick }";

/** Each stick's vendor by its serial. Each resource has one for the release's pod and one for ours. */
const VENDORS = { P1: "0001", P2: "0001", C1: "0002", C2: "0002", L1: "0003", L2: "0003" };
const RESOURCES = [
  `plugged: { usb: { vendor: 0001 }, ${AT} }`,
  `claimed: { usb: { vendor: 0002 }, ${AT}, dra: true }`,
  "linked: { path: /dev/test-by-id/*, containerPath: /dev/stick, dra: true }",
];

const node = onNode(), serials = Object.keys(VENDORS), unplugs = [];
/** The running pods, by the serial of the stick that each was granted. */
const pods = new Map();
let daemon, turn = -1;

const ttyOf = (serial) => (serials.indexOf(serial) + turn) % serials.length;

/** Replugs the sticks, so that each has the port and the numbers that its neighbour had. */
function rotate() {
  for (const unplug of unplugs.splice(0)) unplug();
  turn++;
  for (const [serial, vendor] of Object.entries(VENDORS)) {
    const tty = ttyOf(serial), link = `/dev/test-by-id/${serial}`;
    unplugs.push(plugUsb(node.host, tty + 1, { serial, vendor, number: tty + 2, ttys: [tty] }));
    if (!serial.startsWith("L")) continue;
    node.host.link(link, `../ttyUSB${tty}`);
    unplugs.unshift(() => node.host.unplug(link));
  }
}

/** Starts a daemon, and then stops the one before it. With no `program` it is this build. */
async function switchTo(program) {
  const last = daemon;
  daemon = node.serve(program, "--kubeconfig", process.env.KUBECONFIG);
  if (last) {
    await daemon.logged(/Standing by/, 2);
    await last.stop("SIGTERM");
  }
  await daemon.logged(/Registered/, 2);
}

const claimOf = (serial) =>
  serial.startsWith("C")
    ? claimPod("claimed.upgrade.t.io", { where: `serial == "${serial}"` })
    : claimPod("linked.upgrade.t.io", { where: `id.endsWith("${serial}")` });

/** Starts a pod of each resource. The kubelet chooses the first one's stick. */
async function startPods(n) {
  const [plugged, claimed, linked] = await Promise.all([
    createPod({ "t.io/plugged": 1 }),
    claimOf(`C${n}`),
    claimOf(`L${n}`),
  ]);
  await Promise.all([plugged, claimed, linked].map((pod) => pod.running()));
  const [, serial] = /"serial":"(\w+)"/.exec(await plugged.exec("env"));
  assert.ok(!pods.has(serial), `${serial} is in two pods`);
  pods.set(serial, plugged).set(`C${n}`, claimed).set(`L${n}`, linked);
}

const eachPod = (work) => Promise.all([...pods].map(([serial, pod]) => work(pod, serial)));
const containers = () => eachPod(async (pod) => (await pod.running()).containerID);

async function assertEachRestartsOnItsOwn() {
  await eachPod(async (pod, serial) => {
    await pod.restart();
    assert.equal(await pod.number("/dev/stick"), `bc:${ttyOf(serial)}`, serial);
  });
}

/** Checks that a second claim on a held stick waits, and starts once the first has been unprepared. */
async function assertHandedOn(serial) {
  await using next = await claimOf(serial);
  await next.pending();
  await pods.get(serial).delete();
  pods.delete(serial);
  await next.running();
  assert.equal(await next.number("/dev/stick"), `bc:${ttyOf(serial)}`, serial);
}

before(async () => {
  process.env.NODE_NAME = "test-node";
  for (const name of ["claimed", "linked"]) {
    const expression = `device.attributes["nodeplug.local"].resource == "t.io/${name}"`;
    await create({
      ...{ apiVersion: "resource.k8s.io/v1", kind: "DeviceClass" },
      metadata: { name: `${name}.upgrade.t.io` },
      spec: { selectors: [{ cel: { expression } }] },
    });
  }
  rotate();
  node.configure(RESOURCES);
  await switchTo(RELEASE);
  await Promise.all([counts("t.io/plugged", 2), published("claimed", 2), published("linked", 2)]);
  await startPods(1);
});

after(async () => {
  try {
    await sh("kubectl", "delete", "pods", "--all", "--timeout=30s");
  } finally {
    await node[Symbol.asyncDispose]();
    await sh("kubectl", "delete", "deviceclasses", "claimed.upgrade.t.io", "linked.upgrade.t.io");
    await sh("kubectl", "delete", "resourceslices", "--all");
  }
});

test("pods and claims that 0.2.0 admitted carry on, and follow their sticks", async () => {
  const running = await containers();
  await switchTo();
  assert.deepEqual(await containers(), running);
  await assertEachRestartsOnItsOwn();
  rotate();
  await assertEachRestartsOnItsOwn();
});

test("this build admits pods beside them, and unprepares 0.2.0's claims", async () => {
  await startPods(2);
  await Promise.all(["C1", "L1"].map(assertHandedOn));
});

test("this build's pods and claims carry on after a rollback, and follow their sticks", async () => {
  const running = await containers();
  await switchTo(RELEASE);
  assert.deepEqual(await containers(), running);
  await assertEachRestartsOnItsOwn();
  rotate();
  await assertEachRestartsOnItsOwn();
});

test("0.2.0 unprepares this build's claims", async () => {
  await Promise.all(["C2", "L2"].map(assertHandedOn));
  assert.deepEqual(readdirSync("/run/cdi").filter((name) => /claimed|linked/.test(name)), []);
});
