import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { detach, morph, nodeTree, plugUsb, usbDirectory, usbTree } from "../support/fixtures.ts";
import { Machine } from "../support/machine.ts";
import { startRig } from "../support/rig.ts";

const FTDI = { a: "usb: { vendor: 0403 }" };

/** How long the rig takes to offer one more device after `plug`. */
async function waitFor(rig, plug) {
  const { allocatable } = rig.view("a"), start = rig.clock.now();
  plug();
  await rig.settle();
  while (rig.view("a").allocatable <= allocatable && rig.clock.now() - start < 5000) {
    await rig.settle(100);
  }
  return rig.clock.now() - start;
}

const stick = ({ host }, port, device) => () =>
  new Machine(host).usb(port, { number: port + 1, ...device });

test("only the first USB device of a model is waited for", async () => {
  await using rig = await startRig(FTDI);
  assert.equal(await waitFor(rig, stick(rig, 1, { ttys: [0] })), 100);
  assert.equal(await waitFor(rig, stick(rig, 2, { ttys: [1] })), 0);
  assert.equal(await waitFor(rig, stick(rig, 3, { ttys: [2], product: "6015" })), 100);
  const driverless = { product: "6014", interfaces: ["ff/ff/ff"] };
  assert.equal(await waitFor(rig, stick(rig, 4, driverless)), 1500);
  assert.equal(await waitFor(rig, stick(rig, 5, driverless)), 0);
  rig.host.write(`${usbDirectory(6)}/bcdDevice`, "0700\n");
  assert.equal(await waitFor(rig, stick(rig, 6, { ttys: [3] })), 100);
});

test("a device of a known model is offered with its last node, and not before", async () => {
  const host = new MemoryHost();
  plugUsb(host, 1, { number: 2, ttys: [0, 1] });
  await using rig = await startRig(FTDI, host);
  const trees = [[], [2], [2, 3]].map((ttys) => usbTree(2, { number: 3, ttys })), counts = [];
  for (const [i, tree] of trees.entries()) {
    morph(host, trees[i - 1] ?? {}, tree);
    await rig.settle(5);
    counts.push(rig.view("a").allocatable);
  }
  assert.deepEqual(counts, [1, 1, 2]);
});

for (const driver of [undefined, "usbfs"]) {
  test(`a device that is found with an interface on ${driver} teaches nothing`, async () => {
    const host = new MemoryHost();
    plugUsb(host, 1, { number: 2, ttys: [0, 1] });
    detach(host, 1, 1, 1);
    if (driver) host.link(`${usbDirectory(1)}/1-1:1.1/driver`, `../${driver}`);
    await using rig = await startRig(FTDI, host);
    assert.equal(await waitFor(rig, stick(rig, 2, { ttys: [2, 3] })), 100);
  });
}

test("a USB disk is always waited for, since its partitions come after it", async () => {
  await using rig = await startRig(FTDI);
  for (const [port, name] of [[1, "sda"], [2, "sdb"]]) {
    const face = `${usbDirectory(port)}/1-${port}:1.0`;
    const plug = () => {
      stick(rig, port, {})();
      rig.host.link(`${face}/driver`, "../usb-storage");
      rig.host.link(`${face}/block/${name}/subsystem`, "/sys/class/block");
      morph(rig.host, {}, nodeTree(`${face}/block/${name}`, `/dev/${name}`, 8, port * 16, "block"));
    };
    assert.equal(await waitFor(rig, plug), 100);
  }
});

test("a hub is not offered while it finds devices of a known model one by one", async () => {
  const machine = new Machine();
  await using rig = await startRig({ a: "hub: { vendor: 05e3 }" }, machine.host);
  const interfaces = ["ff/ff/ff"];
  machine.usb(2, { number: 30, interfaces });
  await rig.settle(1500);
  machine.usb(1, { hub: true, vendor: "05e3", number: 2 });
  for (let port = 1; port <= 4; port++) {
    await rig.settle(1000);
    assert.equal(rig.view("a").allocatable, 0);
    machine.usb(`1.${port}`, { number: port + 2, interfaces });
  }
  await rig.settle(1500);
  assert.equal(rig.view("a").allocatable, 1);
});

test("a device with an interface that its model has never shown is waited for", async () => {
  const machine = new Machine(), SERIAL = "02/02/01", HID = "03/00/00";
  machine.usb(1, { number: 2, ttys: [0], interfaces: [SERIAL] });
  await using rig = await startRig(FTDI, machine.host);
  // The second interface's driver has yet to load.
  const plug = () => machine.usb(2, { number: 3, ttys: [1], interfaces: [SERIAL, HID] });
  assert.equal(await waitFor(rig, plug), 1500);
});

test("a device that the kernel could not configure teaches nothing", async () => {
  const machine = new Machine();
  await using rig = await startRig(FTDI, machine.host);
  machine.usb(1, { number: 2 });
  await rig.settle(1500);
  // The bus node comes before any interface.
  machine.usb(2, { number: 3 });
  await rig.settle(5);
  assert.equal(rig.view("a").allocatable, 1);
});

test("a device that is read while its interfaces go leaves its model known", async () => {
  const machine = new Machine(), interfaces = ["02/02/01", "0a/00/00"];
  const unplug = machine.usb(1, { number: 2, ttys: [0, 1], interfaces });
  await using rig = await startRig(FTDI, machine.host);
  detach(rig.host, 1, 0);
  rig.host.unplug(`${usbDirectory(1)}/1-1:1.0`);
  await rig.settle();
  unplug();
  await rig.settle();
  const plug = () => machine.usb(1, { number: 3, ttys: [0, 1], interfaces });
  assert.equal(await waitFor(rig, plug), 0);
});

test("a hub of a known model is waited for, since its devices come after it", async () => {
  const machine = new Machine(), hub = { hub: true, vendor: "05e3", interfaces: ["09/00/00"] };
  await using rig = await startRig({ a: "hub: { vendor: 05e3 }" }, machine.host);
  for (const port of [1, 2]) {
    const plug = () => {
      machine.usb(port, { ...hub, number: port * 2 });
      machine.usb(`${port}.1`, { number: port * 2 + 1, ttys: [port] });
    };
    assert.equal(await waitFor(rig, plug), 1500);
  }
});
