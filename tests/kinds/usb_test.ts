import assert from "node:assert/strict";
import { test } from "node:test";
import { safeName } from "../../src/core/ids.ts";
import { MemoryHost } from "../../testing.ts";
import {
  busNode,
  CONTROLLER,
  fixture,
  morph,
  nodeTree,
  plugUsb,
  port,
  usbDirectory,
  usbTree,
} from "../support/fixtures.ts";
import { SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const base = fixture("base"), replugged = fixture("replugged");
const FTDI = "usb: { vendor: 0403, product: 6001 }";
const ALL =
  "usb: [{ vendor: 0403 }, { vendor: 0409 }, { vendor: 0627 }, { vendor: 46f4 }, { vendor: 1d6b }]";

for (const name of ["base", "replugged", "noiommu"]) {
  test(`each USB device in the ${name} tree has its own nodes, and no hub is offered`, async () => {
    await using rig = await startRig({ all: ALL }, fixture(name));
    const found = {};
    for (const { id } of rig.view("all").devices) {
      const paths = Object.values(rig.inside(await rig.admit("all", [id])));
      found[id] = paths.map((path) => path.replace(/^\/dev\/(bus\/usb\/)?/, "")).join(" ");
    }
    assert.deepEqual(found, {
      [port(1)]: name === "replugged" ? "001/011 ttyUSB1" : "001/002 ttyUSB0",
      [port(2)]: name === "replugged" ? "001/010 ttyUSB0" : "001/003 ttyUSB1",
      [port(3.1)]: "001/005 ttyUSB2",
      [port(3.2)]: "001/006 ttyUSB3",
      [port(3.3)]: "001/007 ttyUSB4",
      [port(3.4)]: "001/008 ttyUSB5",
      [port(3.5)]: "001/009 hidraw0 input/event1",
      "0000:00:04.0-usbv3-5": "002/002 sda sg0",
      "0000:83:00.0-usbv2-1": "003/002 snd/controlC0 snd/pcmC0D0p",
    });
    assert.match(rig.misses("all"), /USB 1-3 \(0409:55aa\): it is a hub/);
    await rig.configure({ all: "usb: { serial: AUDIO001 }, identity: port" });
    assert.deepEqual(rig.view("all").devices.find(({ health }) => health === "Healthy").numa, [1]);
  });
}

test("an answer given before a swap leads to the same adapter after it", async () => {
  const resource = "usb: { vendor: 0403, serial: FTA00001 }, containerPath: { tty: /dev/sensor }";
  await using rig = await startRig({ a: resource }, base);
  const pod = await rig.admit("a");
  assert.deepEqual(rig.inside(pod), { [busNode(2)]: busNode(2), "/dev/sensor": "/dev/ttyUSB0" });
  assert.deepEqual(pod.env, {
    USB_RESOURCE_T_IO_A: "1:2",
    NODEPLUG_T_IO_A: JSON.stringify([
      {
        id: "serial-FTA00001",
        paths: [busNode(2), "/dev/sensor"],
        port: port(1),
        serial: "FTA00001",
      },
    ]),
  });
  morph(rig.host, base, replugged);
  await rig.settle(SETTLE_MS);
  await pod.restartContainer();
  assert.deepEqual(rig.inside(pod), {
    [busNode(2)]: busNode(11),
    [busNode(11)]: busNode(11),
    "/dev/sensor": "/dev/ttyUSB1",
  });
  pod.release();
  assert.equal((await rig.admit("a")).nodes[0].containerPath, busNode(11));
});

test("a container waits while its device is away, even if no event told of it", async () => {
  const host = new MemoryHost();
  host.watch = () => () => {};
  const unplug = plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  await using rig = await startRig({ a: "usb: { serial: A }" }, host);
  const pod = await rig.admit("a");
  unplug();
  plugUsb(host, 1, { number: 3, ttys: [0], serial: "B" });
  await assert.rejects(pod.restartContainer(), /"serial-A" is unhealthy: it is gone/);
  assert.deepEqual(Object.values(rig.inside(pod)), [undefined, undefined, undefined]);
  plugUsb(host, 2, { number: 4, ttys: [1], serial: "A" });
  await rig.settle(30_000 + SETTLE_MS);
  await pod.restartContainer();
  assert.equal(rig.inside(pod)["/dev/ttyUSB0"], "/dev/ttyUSB1");
});

test("missing and cloned serials are held back by serial, and told apart by port", async () => {
  await using rig = await startRig({ s: `${FTDI}, identity: serial` }, base);
  assert.deepEqual(rig.view("s").healthy, ["serial-FTA00001", "serial-FTB00002"]);
  assert.match(
    rig.misses("s"),
    /1-3.1 .*no serial[^]*1-3.3 .*1-3.4 has the same serial "CLONE001"/,
  );
  await rig.configure({
    clone: "usb: { serial: CLONE001 }",
    e: "usb: { port: 1-3.3 }",
    f: `usb: { serial: CLONE001, port: "${port(3.4)}" }, identity: port`,
    rest: FTDI,
  });
  assert.deepEqual(["clone", "e", "f", "rest"].map((name) => rig.view(name).healthy), [
    [],
    [port(3.3)],
    [port(3.4)],
    [1, 2, 3.1, 3.2].map(port),
  ]);
});

test("a near miss names what differs", async () => {
  await using rig = await startRig({
    p: "usb: { vendor: 0627, product: 6015 }",
    s: "usb: { port: 1-3.1, serial: X }",
  }, base);
  assert.match(rig.misses("p"), /USB 1-3.5 \(0627:0001\): vendor matches, but the product is 0001/);
  assert.match(rig.misses("p"), /vendor 0627, product 6015: no USB device matches/);
  assert.match(rig.misses("s"), /port matches, but it has no serial/);
});

test("a new device is offered only once its tty has appeared", async () => {
  await using rig = await startRig({ a: FTDI });
  const whole = usbTree(1, { number: 2, ttys: [0] });
  const { "/dev/ttyUSB0": _, ...noNode } = whole;
  morph(rig.host, {}, usbTree(1, { number: 2 }));
  await rig.settle(1000);
  assert.equal(rig.view("a").capacity, 0);
  morph(rig.host, {}, noNode);
  await rig.settle(SETTLE_MS);
  assert.match(rig.misses("a"), /ttyUSB0 has not appeared/);
  assert.equal(rig.view("a").capacity, 0);
  morph(rig.host, noNode, whole);
  await rig.settle(100);
  assert.equal((await rig.admit("a")).nodes.length, 2);
});

test("a device that is still settling is not taken by a later resource", async () => {
  await using rig = await startRig({ a: FTDI, any: "path: /dev/ttyUSB*" });
  plugUsb(rig.host, 1, { number: 2, ttys: [0] });
  await rig.settle();
  assert.deepEqual([rig.view("a").capacity, rig.view("any").capacity], [0, 0]);
  await rig.settle(100);
  assert.deepEqual([rig.view("a").capacity, rig.view("any").capacity], [1, 0]);
});

test("a Coral keeps its ID when its firmware changes its vendor and product", async () => {
  const host = new MemoryHost();
  const unplug = plugUsb(host, 1, { number: 2, vendor: "1a6e", product: "089a" });
  await using rig = await startRig({
    c: "usb: [{ vendor: 1a6e, product: 089a }, { vendor: 18d1, product: 9302 }], cdi: true",
  }, host);
  const pod = await rig.admit("c");
  unplug();
  await rig.settle();
  plugUsb(host, 1, { number: 3, vendor: "18d1", product: "9302" });
  await rig.settle(SETTLE_MS);
  assert.deepEqual([rig.view("c").healthy, rig.view("c").capacity], [[port(1)], 1]);
  await assert.rejects(rig.admit("c"), /Available: 0/);
  await pod.restartContainer();
  assert.deepEqual(rig.inside(pod), { [busNode(3)]: busNode(3) });
  assert.ok(rig.cdi(pod.cdi[0]).env.includes("USB_RESOURCE_T_IO_C=1:3"));
});

test("two ttys are numbered by interface, and need {index}", async () => {
  const tree = {
    ...usbTree(1, { number: 2, ttys: [10, 9] }),
    ...usbTree(2, { number: 3, ttys: [0] }),
  };
  await using rig = await startRig({ b: `${FTDI}, containerPath: { tty: "/dev/b{index}" }` }, tree);
  const pod = await rig.admit("b", 2), inside = rig.inside(pod);
  assert.deepEqual([0, 1, 2].map((i) => inside[`/dev/b${i}`]), [
    "/dev/ttyUSB10",
    "/dev/ttyUSB9",
    "/dev/ttyUSB0",
  ]);
  assert.equal(pod.env.USB_RESOURCE_T_IO_B, "1:2,1:3");
  await rig.configure({ b: `${FTDI}, containerPath: { tty: /dev/b }` });
  assert.deepEqual(rig.view("b").healthy, [port(2)]);
  assert.match(rig.misses("b"), /put \{index\} in containerPath/);
});

test("a camera with two nodes is one device", async () => {
  const host = new MemoryHost();
  for (const chain of [1, 2]) {
    plugUsb(host, chain, { number: chain + 1, vendor: "046d" });
    for (const name of [`video${chain * 2 - 2}`, `video${chain * 2 - 1}`]) {
      const owner = `${CONTROLLER}/usb1/1-${chain}/1-${chain}:1.0/video4linux/${name}`;
      host.write(`${owner}/dev`, "81:0\n");
      host.write(`${owner}/uevent`, `DEVNAME=${name}\n`);
      host.plug(`/dev/${name}`);
    }
  }
  await using rig = await startRig({
    c: 'usb: { vendor: 046d }, containerPath: { video: "/dev/video{index}" }',
  }, host);
  assert.equal(rig.view("c").capacity, 2);
  const inside = rig.inside(await rig.admit("c", [port(2)]));
  assert.deepEqual([inside["/dev/video0"], inside["/dev/video1"]], ["/dev/video2", "/dev/video3"]);
});

test("IDs outlive a change of bus numbers", async () => {
  await using rig = await startRig({ a: FTDI }, usbTree(1, { number: 2, bus: 7 }));
  assert.deepEqual(rig.view("a").healthy, [port(1)]);
});

test("an attribute that is missing, garbled, unreadable or stuck costs only its device", async () => {
  const host = new MemoryHost(base), at = (name) => `${CONTROLLER}/usb1/1-3/${name}`;
  host.unplug(at("1-3.1/busnum"));
  host.write(at("1-3.2/idVendor"), "../x\n");
  host.write(at("1-3.3/1-3.3:1.0/ttyUSB4/tty/ttyUSB4/uevent"), "DEVNAME=../etc/shadow\n");
  host.plug(at("1-3.4/devnum"), { type: "dir" });
  const readSlow = host.readSlow.bind(host);
  host.readSlow = (path) =>
    path.endsWith("1-2/serial") ? Promise.reject(new Error("Stuck")) : readSlow(path);
  await using rig = await startRig({ s: `${FTDI}, identity: serial` }, host);
  assert.deepEqual(rig.view("s").healthy, ["serial-FTA00001"]);
  for (
    const cause of [/busnum is missing/, /reads "..\/x"/, /shadow/, /not a regular file/, /Stuck/]
  ) {
    assert.match(rig.misses("s"), cause);
  }
});

test("no serial escapes a folder, breaks a file or collides with another", async () => {
  const long = "x".repeat(199);
  const serials = [
    "../../../etc/x",
    "a/b",
    "a_b",
    "a%2Fb",
    "q\"uo'te",
    "\x01\x1b[2J\nx",
    "..",
    `${long}1`,
    `${long}2`,
  ];
  const host = new MemoryHost();
  for (const [i, serial] of serials.entries()) {
    plugUsb(host, i + 1, { number: i + 2, ttys: [i], serial });
  }
  await using rig = await startRig({ s: `${FTDI}, identity: serial` }, host);
  assert.equal(rig.view("s").allocatable, serials.length);
  const seen = [];
  for (const id of rig.view("s").healthy) {
    assert.match(id, /^[!-~]{1,63}$/);
    const [name] = (await rig.admit("s", [id])).cdi;
    assert.match(name, /^nodeplug\.local\/r-[\w-]{1,61}=[\w-]+$/);
    seen.push(JSON.parse(rig.cdi(name).env.at(-1).replace(/^\w+=/, ""))[0].serial);
  }
  assert.deepEqual(seen.sort(), serials.toSorted());
  assert.equal(host.list(`${STATE}/${safeName("t.io/s")}/links`).length, serials.length * 2);
  assert.equal(host.list(`${STATE}/ledger`).length, serials.length);
  assert.deepEqual(host.list("/").sort(), ["dev", "run", "sys", "var"]);
});

test("a device that is too busy to give its serial keeps it, and a new one is asked again", async () => {
  const host = new MemoryHost(usbTree(1, { number: 2, ttys: [0], serial: "A" })),
    { readSlow } = host;
  await using rig = await startRig({ s: `${FTDI}, identity: serial` }, host);
  host.readSlow = () => Promise.reject(new Error("Busy"));
  plugUsb(host, 2, { number: 3, ttys: [1], serial: "B" });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(rig.view("s").healthy, ["serial-A"]);
  host.readSlow = readSlow;
  await rig.settle(1000);
  assert.deepEqual(rig.view("s").healthy, ["serial-A", "serial-B"]);
});

test("nodes beside the interfaces are the device's, and their directory is watched", async () => {
  const host = new MemoryHost(usbTree(2, { number: 2 }));
  await using rig = await startRig({ tuner: FTDI }, host);
  for (const [minor, name] of ["demux0", "frontend0"].entries()) {
    morph(
      host,
      {},
      nodeTree(`${usbDirectory(2)}/dvb/dvb0.${name}`, `/dev/dvb/adapter0/${name}`, 212, minor),
    );
  }
  await rig.settle();
  assert.deepEqual(Object.keys(rig.inside(await rig.admit("tuner"))), [
    busNode(2),
    "/dev/dvb/adapter0/demux0",
    "/dev/dvb/adapter0/frontend0",
  ]);
});

test("a driver that loads late is seen, with or without an entry in /sys/dev", async () => {
  for (const skip of ["/sys/dev/char/188:0", "nothing"]) {
    const before = usbTree(1, { number: 2 }),
      { [skip]: _, ...after } = usbTree(1, { number: 2, ttys: [0] });
    await using rig = await startRig({ a: `${FTDI}, containerPath: { tty: /dev/a }` }, before);
    morph(rig.host, before, after);
    await rig.settle();
    assert.equal(rig.view("a").allocatable, 1);
  }
});

test("a device that is not authorized is held back with the cause, until it is", async () => {
  const host = new MemoryHost(usbTree(1, { number: 2 }));
  host.write(`${usbDirectory(1)}/authorized`, "0\n");
  await using rig = await startRig({ a: FTDI }, host);
  assert.equal(rig.view("a").capacity, 0);
  assert.match(rig.misses("a"), /not authorized it; write 1 to .*1-1\/authorized/);
  host.write(`${usbDirectory(1)}/authorized`, "1\n");
  await rig.settle(30_000 + SETTLE_MS);
  assert.equal(rig.view("a").allocatable, 1);
});

test("a controller goes by its parent's name, unless the parent has two", async () => {
  const on = (name, bus) =>
    usbTree(1, { number: 2, bus, controller: `/sys/devices/platform/${name}` });
  const ids = async (tree, keys = FTDI) => {
    await using rig = await startRig({ a: keys }, tree);
    return rig.view("a").healthy;
  };
  assert.deepEqual(await ids(on("xhci-hcd.0.auto", 1)), ["platform-usbv2-1"]);
  assert.deepEqual(await ids(on("2184000.usb/ci_hdrc.0", 1)), ["ci_hdrc.0-usbv2-1"]);
  const two = { ...on("xhci-hcd.0.auto", 1), ...on("xhci-hcd.1.auto", 3) };
  const both = ["xhci-hcd.0.auto-usbv2-1", "xhci-hcd.1.auto-usbv2-1"];
  assert.deepEqual(await ids(two), both);
  assert.deepEqual(await ids(two, "usb: { port: platform-usbv2-1 }"), both);
});

test("a selector that matches has no near misses, and one that does not names only a few", async () => {
  await using rig = await startRig({
    here: "usb: { vendor: 0403, serial: FTA00001 }",
    away: "usb: { vendor: 0403, serial: X }",
  }, base);
  assert.equal(rig.misses("here"), "");
  assert.match(rig.misses("away"), /^vendor 0403, serial X: no USB device matches(\nUSB .*){3}$/);
});
