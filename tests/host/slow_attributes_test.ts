// Attributes whose read can block: none is read on the main thread, and a stalled device costs only itself.
import assert from "node:assert/strict";
import { test } from "node:test";
import { port, usbDirectory } from "../support/fixtures.ts";
import { Machine, pciDirectory } from "../support/machine.ts";
import { SETTLE_MS, startRig } from "../support/rig.ts";

const DISKS = "sysfs: { subsystem: block }";

function virtio(machine, slot, name, serial) {
  const directory = `${pciDirectory(`0000:00:0${slot}.0`)}/virtio${slot}/block/${name}`;
  return machine.device(directory, "block", { node: name, files: { serial } });
}

/** Records what is read in each way, and keeps the slow reads of `stalled` paths from ending. */
function watchReads(host, stalled = /^$/) {
  const { read } = host, waiting = [];
  const reads = { blocking: [], slow: [], stalled };
  host.read = (path) => (reads.blocking.push(path), read.call(host, path));
  host.readSlow = async (path) => {
    reads.slow.push(path);
    const text = read.call(host, path);
    if (reads.stalled.test(path)) await new Promise((resolve) => waiting.push(resolve));
    return text;
  };
  reads.resume = () => {
    reads.stalled = /^$/;
    for (const resolve of waiting) resolve();
  };
  return reads;
}

test("a stalled virtio disk holds back only itself, is asked once, and is offered when it answers", async () => {
  const machine = new Machine();
  virtio(machine, 1, "vda", "A");
  virtio(machine, 2, "vdb", "B");
  const reads = watchReads(machine.host, /vda\/serial/);
  await using rig = await startRig({ d: DISKS }, machine.host);
  assert.deepEqual(rig.view("d").healthy, ["B"]);
  assert.match(rig.misses("d"), /vda: its serial cannot be read: it does not answer/);
  assert.deepEqual(await rig.restart(await rig.admit("d")), { "/dev/vdb": "/dev/vdb" });
  await rig.settle(120_000);
  assert.equal(reads.slow.length, 2);
  reads.resume();
  await rig.settle(SETTLE_MS);
  assert.deepEqual(rig.view("d").healthy, ["A", "B"]);
  assert.deepEqual(reads.blocking.filter((path) => path.endsWith("/serial")), []);
});

for (const keys of [DISKS, "path: /dev/vd*"]) {
  test(`with ${keys}, a pod waits for a silent disk only if its device file is new`, async () => {
    const machine = new Machine();
    const unplug = virtio(machine, 1, "vda", "A");
    const reads = watchReads(machine.host);
    await using rig = await startRig({ d: keys }, machine.host);
    const pod = await rig.admit("d");
    reads.stalled = /serial/;
    await rig.restartDaemon();
    assert.deepEqual(await rig.restart(pod), { "/dev/vda": "/dev/vda" });
    unplug();
    virtio(machine, 1, "vda", "B");
    await assert.rejects(rig.restart(pod), /cannot be read: it does not answer/);
    // The first disk's answer comes only now, and is not taken for the second's.
    reads.resume();
    await rig.settle(SETTLE_MS);
    await assert.rejects(rig.restart(pod), /"B"/);
    assert.deepEqual(reads.blocking.filter((path) => path.endsWith("/serial")), []);
  });
}

test("a disk that no selector could match is never asked", async () => {
  const machine = new Machine();
  virtio(machine, 1, "vda", "A");
  virtio(machine, 2, "vdb", "B");
  const reads = watchReads(machine.host);
  const d = "sysfs: { subsystem: block, name: vdb, attributes: { serial: B } }";
  await using rig = await startRig({ d }, machine.host);
  assert.deepEqual(rig.view("d").healthy, ["B"]);
  assert.deepEqual(reads.slow.filter((path) => path.includes("vda")), []);
});

for (const name of ["bNumInterfaces", "bmAttributes", "bMaxPower", "bConfigurationValue"]) {
  test(`a selector on a USB device's ${name} works, off the main thread`, async () => {
    const machine = new Machine();
    for (const [chain, value] of [[1, "1"], [2, "2"], [3, "1"]]) {
      machine.usb(chain, { number: chain + 1 });
      machine.host.write(`${usbDirectory(chain)}/${name}`, `${value}\n`);
    }
    const reads = watchReads(machine.host, new RegExp(`1-3/${name}`));
    const u = `sysfs: { subsystem: usb, attributes: { ${name}: "1" } }`;
    await using rig = await startRig({ u }, machine.host);
    assert.deepEqual(rig.view("u").healthy, [port(1)]);
    assert.match(rig.misses("u"), new RegExp(`1-3: its ${name} cannot be read`));
    assert.deepEqual(reads.blocking.filter((path) => path.endsWith(name)), []);
  });
}

test("a PCI function's uevent is read off the main thread, and a change to it is seen", async () => {
  const machine = new Machine(), uevent = `${pciDirectory("0000:01:00.0")}/uevent`;
  machine.gpu("0000:01:00.0", 0);
  machine.host.write(uevent, "x");
  const reads = watchReads(machine.host);
  const g = "sysfs: { subsystem: pci, attributes: { uevent: x } }";
  await using rig = await startRig({ g }, machine.host);
  assert.equal(rig.view("g").allocatable, 1);
  machine.host.write(uevent, "y");
  await rig.settle(30_000 + SETTLE_MS);
  assert.equal(rig.view("g").allocatable, 0);
  assert.ok(!reads.blocking.includes(uevent));
});

test("an attribute that nodeplug does not know, such as a sensor's, is read off the main thread", async () => {
  const machine = new Machine();
  for (const n of [0, 1]) {
    const directory = `/sys/devices/platform/sensor${n}/iio:device${n}`;
    machine.device(directory, "iio", { node: `iio:device${n}`, files: { in_temp_raw: "20" } });
  }
  const reads = watchReads(machine.host, /device1\/in_temp_raw/);
  const s = 'sysfs: { subsystem: iio, attributes: { in_temp_raw: "2*" } }';
  await using rig = await startRig({ s }, machine.host);
  await rig.settle(SETTLE_MS);
  assert.equal(rig.view("s").allocatable, 1);
  assert.match(rig.misses("s"), /iio:device1: its in_temp_raw cannot be read/);
  assert.deepEqual(reads.blocking.filter((path) => path.endsWith("in_temp_raw")), []);
});

test("a USB device's node is found without its uevent, which takes its lock", async () => {
  const machine = new Machine();
  machine.usb(1, { number: 7 });
  const reads = watchReads(machine.host);
  await using rig = await startRig({ u: "sysfs: { subsystem: usb, name: 1-1 }" }, machine.host);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(Object.keys(rig.inside(await rig.admit("u"))), ["/dev/bus/usb/001/007"]);
  assert.ok(!reads.blocking.includes(`${usbDirectory(1)}/uevent`));
});

test("a sensor whose value differs at every read is not read again and again", async () => {
  const machine = new Machine(), { host } = machine;
  const files = { in_temp_raw: "20" };
  machine.device("/sys/devices/platform/sensor/iio:device0", "iio", { node: "iio:device0", files });
  let reads = 0;
  // It stops changing in the end, so that a loop fails the test instead of hanging it.
  host.readSlow = () => Promise.resolve(`2${Math.min(++reads, 1000)}`);
  const s = 'sysfs: { subsystem: iio, attributes: { in_temp_raw: "2*" } }';
  await using rig = await startRig({ s }, host);
  const pod = await rig.admit("s");
  await rig.settle(60_000);
  assert.deepEqual(await rig.restart(pod), { "/dev/iio:device0": "/dev/iio:device0" });
  assert.ok(reads < 20, `${reads} reads`);
});

const REPLACED = {
  "a USB interface": [
    "sysfs: { subsystem: tty, attributes: { interface: A } }",
    (machine, text, number) => {
      const unplug = machine.usb(1, { number }), hardware = `${usbDirectory(1)}/1-1:1.0`;
      machine.host.write(`${hardware}/interface`, text);
      const tty = machine.device(`${hardware}/tty/ttyACM0`, "tty", { node: "ttyACM0", hardware });
      return () => (tty(), unplug());
    },
  ],
  "a device whose node has another name than its directory": [
    "sysfs: { subsystem: sound, attributes: { label: A } }",
    (machine, label) =>
      machine.device("/sys/devices/platform/card/sound/controlC0", "sound", {
        node: "snd/controlC0",
        files: { label },
      }),
  ],
};

for (const [name, [keys, plug]] of Object.entries(REPLACED)) {
  test(`an answer is not taken for that of the next device in its place: ${name}`, async () => {
    const machine = new Machine(), unplug = plug(machine, "A", 2);
    const reads = watchReads(machine.host);
    await using rig = await startRig({ s: keys }, machine.host);
    await rig.settle(SETTLE_MS);
    assert.equal(rig.view("s").allocatable, 1);
    reads.stalled = /(interface|label)$/;
    unplug();
    plug(machine, "B", 3);
    await rig.settle(2 * SETTLE_MS);
    assert.equal(rig.view("s").allocatable, 0);
  });
}

test("only a PCI function's config is left unread", async () => {
  const machine = new Machine(), files = { config: "fast" };
  machine.device("/sys/devices/platform/dsp/misc/dsp0", "misc", { node: "dsp0", files });
  const s = "sysfs: { subsystem: misc, attributes: { config: fast } }";
  await using rig = await startRig({ s }, machine.host);
  assert.equal(rig.view("s").allocatable, 1);
});

test("a directory, or a file that has no value, does not hide the hardware's attribute", async () => {
  const machine = new Machine(), { host } = machine;
  for (const n of [0, 1]) {
    const hardware = `/sys/devices/platform/dsp${n}`;
    host.write(`${hardware}/mode`, "fast");
    machine.device(`${hardware}/misc/dsp${n}`, "misc", { node: `dsp${n}`, hardware });
  }
  host.plug("/sys/devices/platform/dsp0/misc/dsp0/mode", { type: "dir" });
  host.write("/sys/devices/platform/dsp1/misc/dsp1/mode", "");
  const { readSlow } = host, error = Object.assign(new Error("invalid"), { code: "EINVAL" });
  host.readSlow = (path) =>
    path.endsWith("misc/dsp1/mode") ? Promise.reject(error) : readSlow.call(host, path);
  const s = "sysfs: { subsystem: misc, attributes: { mode: fast } }";
  await using rig = await startRig({ s }, host);
  await rig.settle(SETTLE_MS);
  assert.equal(rig.view("s").allocatable, 2);
});
