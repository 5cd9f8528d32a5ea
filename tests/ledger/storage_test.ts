import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { plugUsb, port, usbTree } from "../support/fixtures.ts";
import { SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const STICK = usbTree(1, { number: 2, ttys: [0], serial: "A" });
const FTDI = "usb: { vendor: 0403 }", TTY = "path: /dev/ttyUSB0";
const LEDGER = `${STATE}/ledger`;

/** Makes writes under /var fail. Returns how to undo that. */
function fillDisk(host) {
  for (const method of ["write", "link"]) {
    const original = host[method];
    host[method] = (path, value) => {
      if (path.startsWith("/var/")) throw new Error("ENOSPC");
      original.call(host, path, value);
    };
  }
  return () => ["write", "link"].forEach((method) => delete host[method]);
}

test("after a damaged file, free devices are offered and its ID waits to be allocated again", async () => {
  for (const text of ["", "{", "null", '{"version":3}', '{"version":2,"responses":7}']) {
    await using rig = await startRig({ s: FTDI }, { ...STICK, ...usbTree(2, { number: 3 }) });
    const pod = await rig.admit("s", [port(1)]);
    await rig.restartDaemon(() => rig.host.write(`${LEDGER}/${rig.host.list(LEDGER)}`, text));
    await rig.restartDaemon();
    assert.equal(rig.view("s").allocatable, 2);
    await assert.rejects(rig.restart(pod), /damaged record.*Delete the pod/);
    pod.release();
    assert.equal((await rig.admit("s", [port(1)])).waiting, undefined);
  }
});

test("the instance that serves a resource mends its files", async () => {
  await using rig = await startRig({ s: FTDI }, STICK);
  await rig.admit("s");
  const file = `${LEDGER}/${rig.host.list(LEDGER)}`, text = rig.host.read(file);
  for (const harm of [() => rig.host.write(file, ""), () => rig.host.unplug(STATE)]) {
    harm();
    await rig.settle();
    assert.equal(rig.host.read(file), text);
  }
});

test("a share with a damaged record still waits after another is allocated", async () => {
  await using rig = await startRig({ s: `${FTDI}, count: 3` }, STICK);
  const pod = await rig.admit("s", [port(1)]);
  await rig.restartDaemon(() => rig.host.write(`${LEDGER}/${rig.host.list(LEDGER)}`, ""));
  assert.equal((await rig.admit("s", [`${port(1)}#1`])).waiting, undefined);
  await assert.rejects(rig.restart(pod), /damaged record/);
});

for (
  const [what, spoil] of [
    ["a copy of a file", (host, file) => host.write(`${LEDGER}/copy.json`, host.read(file))],
    [
      "a file with a damaged resource name",
      (host, file) => host.write(file, host.read(file).replace('"t.io/old"', '"t.io/ "')),
    ],
  ]
) {
  test(`${what} does not hold hardware for ever`, async () => {
    await using rig = await startRig({ old: TTY }, STICK);
    const pod = await rig.admit("old"), file = `${LEDGER}/${rig.host.list(LEDGER)}`;
    await rig.restartDaemon(() => spoil(rig.host, file), { new: TTY });
    pod.release();
    await rig.settle(120_000);
    assert.deepEqual([rig.view("new").allocatable, rig.daemon.unready()], [1, []]);
  });
}

test("a pod's CDI name is worked out again when the ledger has been removed", async () => {
  await using rig = await startRig({ s: FTDI }, STICK);
  const pod = await rig.admit("s"), before = rig.cdi(pod.cdi[0]);
  await rig.restartDaemon(() => rig.host.remove(STATE));
  assert.equal((await rig.restart(pod))["/dev/ttyUSB0"], "/dev/ttyUSB0");
  assert.deepEqual(rig.cdi(pod.cdi[0]).env, before.env);
});

test("with a full disk, two installations do not both start a pod on one stick", async () => {
  await using rig = await startRig({ mine: FTDI }, STICK);
  await rig.another({ "other.io/theirs": TTY });
  await rig.settle(60_000);
  const free = fillDisk(rig.host);
  const first = await rig.admit("mine"), second = await rig.admit("other.io/theirs");
  assert.ok(first.waiting && second.waiting);
  free();
  await rig.settle(60_000);
  await assert.rejects(rig.restart(first), /holds it as other.io\/theirs/);
  assert.deepEqual(await rig.restart(second), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
});

test("a grant that could not be written does not inherit its ID's last record", async () => {
  const host = new MemoryHost(), unplug = plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  await using rig = await startRig({ s: `${FTDI}, cdi: false` }, host);
  (await rig.admit("s")).release();
  const free = fillDisk(host);
  unplug();
  plugUsb(host, 1, { number: 3, ttys: [1], serial: "B" });
  await rig.settle(60_000);
  plugUsb(host, 2, { number: 4, ttys: [2], serial: "A" });
  await rig.settle(SETTLE_MS);
  const pod = await rig.admit("s", [port(1)]);
  await rig.restartDaemon(free);
  assert.equal((await rig.restart(pod))["/dev/ttyUSB1"], "/dev/ttyUSB1");
});

test("an installation gets its resource back though the disk was full as it started", async () => {
  await using rig = await startRig({ mine: FTDI }, { ...STICK, ...usbTree(2, { number: 3 }) });
  await rig.another({ "b.io/x": "path: /dev/x" });
  await rig.admit("mine");
  let free;
  await rig.restartDaemon(async () => {
    await rig.settle(5000);
    free = fillDisk(rig.host);
  });
  await rig.settle(5000);
  free();
  await rig.settle(60_000);
  assert.equal(rig.view("mine").allocatable, 2);
});
