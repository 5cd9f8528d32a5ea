// The loop as a whole: what it reads again and when, and that one resource's trouble stays its own.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Passes } from "../../src/inventory/passes.ts";
import { ManualClock, MemoryHost } from "../../testing.ts";
import { times } from "../support/decisions.ts";
import { plugUsb } from "../support/fixtures.ts";
import { Machine } from "../support/machine.ts";
import { END_MS, hostWith, recordingLogger, SETTLE_MS, startRig, STATE } from "../support/rig.ts";

test("a failed scan is tried again although something else keeps changing", async () => {
  const host = hostWith("/dev/a/0", "/dev/b/0"), { list } = host;
  host.list = (path) => path === "/dev/a" ? assert.fail("EIO") : list.call(host, path);
  await using rig = await startRig({ a: "path: /dev/a/*", b: "path: /dev/b/*" }, host);
  await rig.admit("b");
  assert.match(rig.misses("a"), /the scan failed: EIO/);
  delete host.list;
  for (let i = 1; i < 4; i++) {
    host.plug(`/dev/b/${i}`);
    await rig.settle(2000);
  }
  assert.equal(rig.view("a").allocatable, 1);
});

for (const order of [["stick", "all"], ["all", "stick"]]) {
  test(`a glob past the limit leaves room for a stick, in the order ${order}`, async () => {
    const host = hostWith(...times(10_050, (i) => `/dev/a/${i}`));
    const keys = { stick: "usb: { serial: A }", all: "path: /dev/a/*" };
    await using rig = await startRig(Object.fromEntries(order.map((r) => [r, keys[r]])), host);
    plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
    await rig.settle(SETTLE_MS);
    assert.equal(rig.view("stick").allocatable, 1);
    assert.match(rig.misses("all"), /matches are left out/);
  });
}

test("an edit that only reorders the resources reorders the snapshot", async () => {
  const a = "path: /dev/a", b = "path: /dev/b";
  await using rig = await startRig({ a, b }, hostWith("/dev/a", "/dev/b"));
  await rig.configure({ b, a });
  assert.deepEqual([...rig.daemon.inventory.snapshot.resources.keys()], ["t.io/b", "t.io/a"]);
});

for (const isClaim of [false, true]) {
  test(`${isClaim ? "a prepare" : "Allocate"} sees an attribute that changed since the last poll`, async () => {
    const m = new Machine(), at = "/sys/devices/platform/fe200000.gpio/gpiochip0";
    m.device(at, "gpio", { node: "gpiochip0", files: { state: "ready" } });
    const keys = `sysfs: { subsystem: gpio, attributes: { state: ready } }, dra: ${isClaim}`;
    await using rig = await startRig({ g: keys }, m.host);
    const pod = isClaim && rig.claims.allocate(rig.claims.free());
    m.host.write(`${at}/state`, "broken\n");
    await assert.rejects(isClaim ? rig.during(pod.prepare()) : rig.admit("g"), /unhealthy|absent/);
  });
}

test("a grant and its start check leave the offers as they are", async () => {
  const host = hostWith("/dev/fuse", ...times(5, (i) => `/dev/a/${i}`));
  plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  const resources = {
    a: "path: /dev/a/*, with: [/dev/fuse]",
    lost: "path: /dev/a/4",
    f: "path: /dev/fuse, count: 5",
    s: "usb: { serial: A }",
  };
  await using rig = await startRig(resources, host);
  const { inventory } = rig.daemon, before = inventory.snapshot.resources;
  for (const name of ["a", "a", "f", "f", "s"]) await rig.restart(await rig.admit(name));
  assert.equal(inventory.snapshot.bindings.length, 4);
  assert.ok(inventory.snapshot.resources === before);
});

test("an entry stores only its own one of a thousand listed paths, and its pod still restarts", async () => {
  const paths = times(1000, (i) => `/dev/n${i}`);
  await using rig = await startRig({ a: `path: [${paths}]` }, hostWith(...paths));
  const pod = await rig.admit("a", ["/dev/n7"]);
  const file = `${STATE}/ledger/${rig.host.list(`${STATE}/ledger`)}`;
  assert.deepEqual(JSON.parse(rig.host.read(file)).spec.source.paths.map((p) => p.pattern), [
    "/dev/n7",
  ]);
  const { write } = rig.host, written = [];
  rig.host.write = (path, text) => (written.push(path), write.call(rig.host, path, text));
  await rig.restartDaemon();
  assert.deepEqual(written, []);
  await rig.restartDaemon(undefined, {});
  assert.deepEqual(await rig.restart(pod), { "/dev/n7": "/dev/n7" });
  pod.release();
  await rig.settle(30_000 + END_MS);
  assert.equal(rig.view("a").connected, false);
});

test("a pod that formats its disk is not evicted when the link that it was granted by goes", async () => {
  const host = new MemoryHost({ "/dev/sda": { type: "block", major: 8, minor: 0 } });
  host.link("/dev/disk/by-label/data", "../../sda");
  await using rig = await startRig({ d: "path: /dev/disk/by-label/data, evictAfter: 10s" }, host, {
    checkpoint: true,
  });
  host.plug("/sys/devices", { type: "dir" });
  const pod = await rig.admit("d");
  host.unplug("/dev/disk/by-label/data");
  await rig.settle(300_000);
  assert.ok(rig.api.pods.has(pod.name) && !rig.logs.some(({ msg }) => msg === "Removed a pod"));
  host.unplug("/dev/sda");
  await rig.settle(60_000);
  assert.ok(rig.logs.some(({ msg }) => msg === "Removed a pod"));
});

test("a pass whose inputs never stop changing publishes all the same, and leaves the loop a rest", async () => {
  const clock = new ManualClock(), logger = recordingLogger(), counts = { read: 0, publish: 0 };
  const reading = { scanned: [], located: [], hostUses: new Map(), advice: "" };
  const passes = new Passes({
    ...{ clock, logger, boot: "", reads: { busy: false }, ledger: { apply() {}, save() {} } },
    steps: {
      prepare() {},
      read: () => (counts.read++, reading),
      bound: () => passes.schedule(),
      adopt() {},
      publish: () => counts.publish++,
    },
  });
  await passes.runForConfig();
  await clock.advance(2500);
  passes.close();
  assert.deepEqual(counts, { read: 60, publish: 3 });
  assert.equal(logger.lines[0].msg, "Cannot settle the offers");
});
