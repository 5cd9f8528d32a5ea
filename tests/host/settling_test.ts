import assert from "node:assert/strict";
import { test } from "node:test";
import { morph, port, usbDirectory, usbTree } from "../support/fixtures.ts";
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

/** What a driver adds to the device in a port when it makes ttyUSB0. */
function ttyOf(chain) {
  const [bare, driven] = [[], [0]].map((ttys) => usbTree(chain, { number: chain + 1, ttys }));
  return Object.fromEntries(Object.entries(driven).filter(([path]) => !(path in bare)));
}

test("a device is waited for by what it has, whatever others of its model had", async () => {
  await using rig = await startRig(FTDI);
  // The driver is not installed yet when the first two come.
  const driverless = { interfaces: ["ff/ff/ff"] };
  assert.equal(await waitFor(rig, stick(rig, 1, driverless)), 1500);
  assert.equal(await waitFor(rig, stick(rig, 2, driverless)), 1500);
  assert.equal(await waitFor(rig, stick(rig, 3, { ttys: [0] })), 100);
  assert.equal(await waitFor(rig, stick(rig, 4, { ttys: [1] })), 100);
});

/** The directory of the second interface of the device in port 1. */
const SECOND = `${usbDirectory(1)}/1-1:1.1`;

for (
  const [driver, lateMs, nodes] of [
    ["usb-storage", 1100, { block: ["sda"] }],
    ["uas", 4000, { block: ["sda"] }],
    ["usbhid", 1000, { hidraw: ["hidraw0"] }],
  ]
) {
  test(`a probe with a tty is not offered before ${driver} has made its node`, async () => {
    const machine = new Machine();
    await using rig = await startRig(FTDI, machine.host);
    machine.host.link(`${SECOND}/driver`, `../${driver}`);
    machine.usb(1, { number: 2, ttys: [0] });
    await rig.settle(lateMs);
    assert.equal(rig.view("a").allocatable, 0);
    assert.equal(await waitFor(rig, () => machine.nodes(SECOND, nodes)), 100);
  });
}

test("an interface that never has a node does not delay a driver that has made one", async () => {
  await using rig = await startRig(FTDI);
  rig.host.link(`${SECOND}/driver`, "../ftdi_sio");
  assert.equal(await waitFor(rig, stick(rig, 1, { ttys: [0] })), 100);
});

test("a device whose disk never comes is offered in the end", async () => {
  await using rig = await startRig(FTDI);
  rig.host.link(`${SECOND}/driver`, "../usb-storage");
  assert.equal(await waitFor(rig, stick(rig, 1, { ttys: [0] })), 5000);
});

test("a hub is not offered while it finds its devices one by one", async () => {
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

test("a device with a tty and an interface that has no driver yet is waited for", async () => {
  await using rig = await startRig(FTDI);
  const interfaces = ["02/02/01", "03/00/00"];
  assert.equal(await waitFor(rig, stick(rig, 1, { ttys: [0], interfaces })), 1500);
});

test("each hub is waited for, since its devices come after it", async () => {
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

test("at the start, only a device that was plugged in a moment ago is waited for", async () => {
  const machine = new Machine();
  for (const [chain, age] of [[1, 86_400_000], [2, 200]]) {
    machine.host.write(`${usbDirectory(chain)}/power/connected_duration`, `${age}\n`);
    machine.usb(chain, { number: chain + 1, interfaces: ["ff/ff/ff"] });
  }
  await using rig = await startRig(FTDI, machine.host);
  await rig.settle(500);
  assert.deepEqual(rig.view("a").healthy, [port(1)]);
  const loadDriver = () => morph(machine.host, {}, ttyOf(2));
  assert.equal(await waitFor(rig, loadDriver), 100);
});

test("a USB device that sysfs selects waits for its driver too", async () => {
  await using rig = await startRig({ a: "sysfs: { subsystem: usb, name: 1-1 }" });
  rig.host.write(`${usbDirectory(1)}/power/connected_duration`, "0\n");
  stick(rig, 1, { interfaces: ["ff/ff/ff"] })();
  await rig.settle(1000);
  assert.equal(rig.view("a").allocatable, 0);
  assert.equal(await waitFor(rig, () => morph(rig.host, {}, ttyOf(1))), 100);
});
