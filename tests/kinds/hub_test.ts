import assert from "node:assert/strict";
import { test } from "node:test";
import { CONTROLLER, port } from "../support/fixtures.ts";
import { all, Machine } from "../support/machine.ts";
import { assertHeldThenFree, SETTLE_MS, startRig } from "../support/rig.ts";

const HUB = "hub: { vendor: 05e3 }", BENCH = `${HUB}, nodes: [p1-bus, p2-if0-tty0]`;
const PLACED = `${BENCH}, containerPath: { p1-bus: /dev/probe, tty: /dev/uart }`;

/** Two benches, each a hub with a probe in port 1 and a UART in port 2. */
function benches() {
  const machine = new Machine();
  const uart = (bench, tty, number) => machine.usb(`${bench}.2`, { number, ttys: [tty] });
  const uarts = [1, 2].map((n) => {
    machine.usb(n, { hub: true, vendor: "05e3", number: n * 10 });
    machine.usb(`${n}.1`, { vendor: "0483", number: n * 10 + 1, serial: `P${n}` });
    return uart(n, n - 1, n * 10 + 2);
  });
  return { machine, host: machine.host, uart, uarts };
}

test("a bench's probe comes with its own UART, whichever numbers a replug gives them", async () => {
  const { host, uart, uarts } = benches();
  await using rig = await startRig({ bench: PLACED }, host);
  assert.deepEqual(rig.view("bench").healthy, [port(1), port(2)]);
  const pod = await rig.admit("bench", [port(1)]);
  assert.deepEqual(rig.inside(pod), {
    "/dev/probe": "/dev/bus/usb/001/011",
    "/dev/uart": "/dev/ttyUSB0",
  });
  all(uarts)();
  uart(2, 0, 30);
  await rig.settle(SETTLE_MS);
  // The other bench's UART has the numbers that the pod's container has, until that goes down.
  assert.deepEqual(rig.view("bench").healthy, []);
  await assert.rejects(rig.restart(pod), /no p2-if0-tty0 device file, which the key "nodes" names/);
  assert.deepEqual(rig.view("bench").healthy, [port(2)]);
  uart(1, 1, 31);
  await rig.settle(SETTLE_MS);
  assert.equal((await rig.restart(pod))["/dev/uart"], "/dev/ttyUSB1");
});

test("one bench is taken out of service, and its pod keeps it", async () => {
  await using rig = await startRig({ bench: BENCH }, benches().host);
  const pod = await rig.admit("bench", [port(2)]);
  await rig.configure({ bench: `${BENCH}, exclude: { port: 1-2 }`, probe: "usb: { serial: P2 }" });
  assert.deepEqual(rig.view("bench").healthy, [port(1)]);
  await assertHeldThenFree(rig, pod, "probe");
});

test("the two halves of a USB 3 hub are one hub, and roles follow a chain of hubs", async () => {
  const machine = new Machine(), { host } = machine;
  host.link(`${CONTROLLER}/usb1/1-0:1.0/usb1-port1/peer`, "../../../usb2/2-0:1.0/usb2-port5");
  host.link(`${CONTROLLER}/usb2/2-0:1.0/usb2-port5/peer`, "../../../usb1/1-0:1.0/usb1-port1");
  machine.usb(1, { hub: true, vendor: "05e3", product: "0610", number: 2 });
  machine.usb(5, { hub: true, vendor: "05e3", product: "0626", number: 2, bus: 2 });
  machine.usb("5.1", { vendor: "1a6e", number: 3, bus: 2 });
  machine.usb("1.2", { hub: true, vendor: "05e3", product: "0608", number: 3 });
  machine.usb("1.2.1", { number: 4, ttys: [0] });
  machine.usb(10, { number: 5, ttys: [1] });
  await using rig = await startRig({}, host);
  for (const selector of [HUB, "hub: { product: 0626 }", "hub: { port: 1-1 }"]) {
    await rig.configure({ bench: selector });
    const [{ devices }] = (await rig.explain()).resources;
    assert.deepEqual(
      devices.map(({ ids, container }) => [...ids, ...container.nodes.map(({ role }) => role)]),
      [[port(1), "hub", "hub3", "p1-bus", "p2-hub", "p2.1-bus", "p2.1-if0-tty0"]],
    );
  }
  await rig.configure({ bench: `${HUB}, nodes: [p1-if0-tty0]` });
  assert.deepEqual(rig.view("bench").healthy, [port(1.2)], "the outer hub is no bench");
});

test("a new hub waits for the devices behind it, and an empty one is not offered", async () => {
  const machine = new Machine();
  await using rig = await startRig({ bench: HUB, stick: "hub: { vendor: 0403 }" }, machine.host);
  machine.usb(1, { hub: true, vendor: "05e3", number: 2 });
  machine.usb(2, { hub: true, vendor: "05e3", number: 3 });
  for (const n of [1, 2]) {
    await rig.settle(400);
    assert.equal(rig.view("bench").capacity, 0);
    machine.usb(`1.${n}`, { number: n + 3, ttys: [n] });
  }
  await rig.settle(SETTLE_MS);
  assert.deepEqual(rig.view("bench").healthy, [port(1)]);
  assert.match(rig.misses("bench"), /^USB 1-2 \(05e3:6001\): nothing is behind it$/);
  assert.match(rig.misses("stick"), /it is not a hub; select it with usb/);
});

test("another pod's stick stays that pod's when it is moved into a bench's port", async () => {
  const { machine, host, uarts } = benches();
  const unplug = machine.usb(5, { number: 5, ttys: [5], serial: "Z" });
  await using rig = await startRig({ bench: BENCH, zigbee: "usb: { serial: Z }" }, host);
  const bench = await rig.admit("bench", [port(1)]), zigbee = await rig.admit("zigbee");
  all([unplug, uarts[0]])();
  machine.usb("1.2", { number: 6, ttys: [0], serial: "Z" });
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(bench), /still holds it as t.io\/zigbee|may still hold it/);
  assert.equal((await rig.restart(zigbee))["/dev/ttyUSB5"], "/dev/ttyUSB0");
});
