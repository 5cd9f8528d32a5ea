import assert from "node:assert/strict";
import { test } from "node:test";
import { detach, port } from "../support/fixtures.ts";
import { Machine, usbPlace } from "../support/machine.ts";
import { assertHeldThenFree, END_MS, hostWith, SETTLE_MS, startRig } from "../support/rig.ts";

const STICK = "usb: { vendor: 0403 }";
const warnings = (rig) =>
  rig.logs.filter(({ level }) => level === "warn").map(({ reason }) => reason);

function withDuo() {
  const machine = new Machine();
  return {
    machine,
    host: machine.host,
    unplug: machine.usb(1, { number: 2, ttys: [0, 1], serial: "D" }),
  };
}

test("two resources take one radio each, with no bus node, and follow a replug", async () => {
  const { machine, host, unplug } = withDuo();
  await using rig = await startRig({
    zwave: `${STICK}, nodes: [if0-tty0], containerPath: { tty: /dev/zwave }`,
    zigbee: `${STICK}, nodes: "if1-*", containerPath: { tty: /dev/no, if1-tty0: /dev/zigbee }`,
    raw: `${STICK}, nodes: [bus]`,
  }, host);
  assert.match(rig.misses("raw"), /ttyUSB0 belongs to t.io\/zwave/);
  const pods = [await rig.admit("zwave"), await rig.admit("zigbee")];
  unplug();
  machine.usb(2, { number: 3, ttys: [7, 8], serial: "D" });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pods[0]), { "/dev/zwave": "/dev/ttyUSB7" });
  assert.deepEqual(await rig.restart(pods[1]), { "/dev/zigbee": "/dev/ttyUSB8" });
});

for (const cdi of ["", ", cdi: true", ", cdi: false"]) {
  test(`a pod keeps the radio that an edit gives away${cdi}`, async () => {
    await using rig = await startRig({
      a: `${STICK}, nodes: [if0-tty0]${cdi}`,
      b: `${STICK}, nodes: [if1-tty0]`,
    }, withDuo().host);
    const [a, b] = [await rig.admit("a"), await rig.admit("b")];
    await rig.configure({
      a: `${STICK}, nodes: [if1-tty0]${cdi}`,
      c: `${STICK}, nodes: [if0-tty0]`,
    });
    assert.deepEqual(await rig.restart(a), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
    assert.deepEqual(await rig.restart(b), { "/dev/ttyUSB1": "/dev/ttyUSB1" });
    await assertHeldThenFree(rig, a, "c");
  });
}

test("a pod that chose a node by its kernel name restarts when the name has changed", async () => {
  const { machine, host, unplug } = withDuo();
  await using rig = await startRig({ a: `${STICK}, nodes: [/dev/ttyUSB1]` }, host);
  const pod = await rig.admit("a");
  unplug();
  machine.usb(1, { number: 3, ttys: [2, 3], serial: "D" });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB1": "/dev/ttyUSB3" });
});

test("the bus node is held back while a pod's tty is away", async () => {
  const { host } = withDuo();
  await using rig = await startRig({
    tty: `${STICK}, nodes: [if0-tty0]`,
    raw: `${STICK}, nodes: [bus]`,
  }, host);
  const pod = await rig.admit("tty");
  detach(host, 1, 0);
  await rig.settle(SETTLE_MS);
  await assert.rejects(
    rig.restart(pod),
    /no if0-tty0 device file, which the key "nodes" names; it has bus, if1-tty0/,
  );
  assert.equal(rig.view("raw").allocatable, 0);
});

test("input names event nodes alone, and a sound card can be card 0", async () => {
  const machine = new Machine(hostWith("/dev/snd/timer"));
  machine.usb(1, { number: 2 });
  machine.nodes(`${usbPlace(1)}/1-1:1.0`, { input: ["input/event7", "input/mouse1"] });
  machine.nodes(`${usbPlace(1)}/1-1:1.1`, { sound: ["snd/controlC2", "snd/pcmC2D0p"] });
  await using rig = await startRig({
    input: `${STICK}, nodes: [input, mouse], containerPath: { input: "/dev/input/event{index}" }`,
    audio: `${STICK}, nodes: [sound], with: [/dev/snd/timer], ` +
      'containerPath: { "controlC*": /dev/snd/controlC0, "pcmC*D0p": /dev/snd/pcmC0D0p }',
  }, machine.host);
  assert.deepEqual(rig.inside(await rig.admit("input")), {
    "/dev/input/event0": "/dev/input/event7",
    "/dev/input/mouse1": "/dev/input/mouse1",
  });
  assert.deepEqual(rig.inside(await rig.admit("audio")), {
    "/dev/snd/controlC0": "/dev/snd/controlC2",
    "/dev/snd/pcmC0D0p": "/dev/snd/pcmC2D0p",
    "/dev/snd/timer": "/dev/snd/timer",
  });
});

test("selectors take globs, lists, interfaces and names, less what is excluded", async () => {
  const machine = new Machine(), adb = ["06/01/01", "FF/42/01"];
  machine.usb(1, { number: 2, vendor: "18d1", serial: "PH1", name: "Pixel 7", interfaces: adb });
  machine.usb(2, { number: 3, vendor: "04e8", serial: "PH7", interfaces: ["ff/42/03"] });
  machine.usb(3, {
    number: 4,
    vendor: "04e8",
    serial: "A[1*",
    name: "{a,b} [!x]",
    interfaces: ["06/01/01"],
  });
  await using rig = await startRig({}, machine.host);
  const cases = {
    'usb: { interface: "ff/42/*" }': [1, 2],
    "usb: { interface: 0xFF/42/1 }": [1],
    "usb: { interface: 6 }": [1, 3],
    'usb: { interface: "ff/42" }, exclude: [{ serial: PH7 }]': [1],
    'usb: { vendor: ["18D?", 04e8], port: "1-[!2]" }': [1, 3],
    'usb: { name: "*PIXEL*" }': [1],
    "usb: { name: '\\{a,b} \\[!x]' }": [3],
    'usb: { serial: ["PH*", "A[1*"] }, identity: port': [1, 2, 3],
  };
  for (const [resource, ports] of Object.entries(cases)) {
    await rig.configure({ r: resource });
    assert.deepEqual(rig.view("r").healthy, ports.map(port), resource);
  }
});

test("a device that may be excluded is not offered until its serial can be read", async () => {
  const { host } = withDuo();
  host.readSlow = () => Promise.reject(new Error("EIO"));
  await using rig = await startRig({ r: "usb: { port: 1-1 }, exclude: { serial: D }" }, host);
  assert.match(rig.misses("r"), /its serial cannot be read: EIO/);
  assert.equal(rig.view("r").capacity, 0);
});

test("exclude for path also leaves out what a link leads to", async () => {
  const host = hostWith("/dev/ttyA0", "/dev/ttyA1", "/dev/ttyA2");
  host.link("/dev/by-id/console", "../ttyA0");
  await using rig = await startRig(
    { r: "path: /dev/ttyA*, exclude: [/dev/by-id/c*, /dev/ttyA2]" },
    host,
  );
  assert.deepEqual(rig.view("r").healthy, ["/dev/ttyA1"]);
  assert.match(rig.misses("r"), /ttyA0: exclude leaves it out/);
  host.link("/dev/by-id/console", "../ttyA1");
  await rig.settle();
  assert.deepEqual(rig.view("r").healthy, ["/dev/ttyA0"]);
});

test("the real cause comes first, and only it is a warning", async () => {
  const machine = new Machine();
  for (let n = 1; n <= 7; n++) machine.usb(n, { number: n + 1, ttys: [n], serial: `S${n}` });
  machine.usb(8, { number: 9, vendor: "1a6e", product: "089a" });
  await using rig = await startRig({
    coral: "usb: [{ vendor: 1a6e, port: 1-8 }, { vendor: 18d1, port: 1-8 }]",
    anywhere: "usb: [{ serial: S1 }, { vendor: 18d1 }]",
    some: "usb: { serial: [S2, S9] }",
    empty: "usb: { vendor: 0403, port: 1-9 }",
    wrong: "usb: { vendor: 0403, port: 1-8 }",
  }, machine.host);
  assert.deepEqual([rig.misses("coral"), rig.misses("anywhere")], ["", ""]);
  assert.equal(rig.misses("some"), "serial S9: no USB device matches");
  assert.match(rig.misses("empty"), /^vendor 0403, port 1-9: no USB device matches(\n.*){3}$/);
  assert.match(rig.misses("wrong"), /matches\nUSB 1-8 .*: port matches, but the vendor is 1a6e$/);
  assert.deepEqual(warnings(rig), ["no USB device matches", "no USB device matches"]);
});

test("with conflicts only with an exclusive claim, whichever comes first", async () => {
  const host = hostWith("/dev/a0", "/dev/a1", "/dev/b", "/dev/ctl");
  const a = "path: /dev/a*, with: [/dev/ctl]", b = "path: /dev/b, with: [/dev/ctl]";
  await using rig = await startRig({
    a,
    b,
    many: "path: /dev/ctl, count: 2",
    one: "path: /dev/ctl",
  }, host);
  const counts = (...names) => names.map((name) => rig.view(name).allocatable);
  assert.deepEqual(counts("a", "b", "many", "one"), [2, 1, 2, 0]);
  const pod = await rig.admit("a");
  assert.deepEqual(counts("a", "b", "many"), [2, 1, 2]);
  await rig.configure({ one: "path: /dev/ctl", a: "path: /dev/a*" });
  assert.equal((await rig.restart(pod))["/dev/ctl"], "/dev/ctl", "an edit takes nothing away");
  await assertHeldThenFree(rig, pod, "one");

  const exclusive = await rig.admit("one");
  await rig.configure({ b });
  assert.match(rig.misses("b"), /it comes with \/dev\/ctl, and .* as t.io\/one/);
  await assertHeldThenFree(rig, exclusive, "b");
  await rig.configure({ one: "path: /dev/ctl", b });
  assert.match(rig.misses("b"), /belongs to t.io\/one, .* give that a count above 1/);
});

test("devices wait for what comes with them, and a pod only for what it was granted", async () => {
  const host = hostWith("/dev/a", "/dev/ctl");
  await using rig = await startRig({
    a: "path: /dev/a, with: [/dev/ctl, { path: /dev/x, optional: true }]",
  }, host);
  const pod = await rig.admit("a");
  host.unplug("/dev/ctl");
  await rig.settle();
  assert.equal(rig.view("a").allocatable, 0);
  await assert.rejects(rig.restart(pod), /\/dev\/ctl is missing/);
  host.plug("/dev/ctl");
  await rig.configure({ a: "path: /dev/a, with: [/dev/ctl, /dev/late]" });
  assert.match(rig.misses("a"), /^\/dev\/late: it does not exist \(each device waits for it\)/);
  assert.deepEqual(Object.keys(await rig.restart(pod)), ["/dev/a", "/dev/ctl"]);
});

test("DMA heaps are no overlap", async () => {
  const host = hostWith("/dev/video10", "/dev/npu", "/dev/dma_heap/system", "/dev/dma_heap/cma");
  await using rig = await startRig({
    codec: "bundle: [/dev/video10, /dev/dma_heap]",
    npu: "bundle: [/dev/npu, /dev/dma_heap]",
  }, host);
  await rig.admit("codec");
  assert.equal(rig.view("npu").allocatable, 1);
});

test("a mount whose source is seen to be missing holds the devices back", async () => {
  const host = hostWith("/dev/a", "/dev/b");
  host.write("/usr/lib/x", "");
  await using rig = await startRig({
    a: "path: /dev/a, mounts: [/usr/share/alsa]",
    unseen: "path: /dev/b, mounts: [/opt/x]",
  }, host);
  assert.deepEqual([rig.view("a").allocatable, rig.view("unseen").allocatable], [0, 1]);
  assert.match(rig.misses("a"), /^\/usr\/share\/alsa: it does not exist, so it cannot be mounted/);
  host.write("/usr/share/alsa/conf", "");
  await rig.settle();
  const pod = await rig.admit("a");
  host.unplug("/usr/share");
  await assert.rejects(rig.restart(pod), /\/usr\/share\/alsa, which is missing/);
  rig.options.unseen = /^\/usr\//;
  await rig.restartDaemon();
  assert.equal(rig.view("a").allocatable, 1);
});

test("path and bundle carry NUMA, for all of a resource's devices or for none", async () => {
  const machine = new Machine(hostWith("/dev/kfd"));
  machine.gpu("0000:01:00.0", 0, { numa: 0 });
  machine.gpu("0000:81:00.0", 1, { numa: 1 });
  await using rig = await startRig({
    render: "path: /dev/dri/renderD*",
    one: "bundle: [/dev/dri/card1, /dev/kfd], count: 2",
    both: "bundle: [/dev/dri/card*], count: 2",
  }, machine.host);
  const numa = (name) => rig.view(name).devices.map(({ numa }) => numa.join());
  assert.deepEqual([numa("render"), numa("one"), numa("both")], [["0", "1"], ["1", "1"], ["", ""]]);
  const unplug = machine.gpu("0000:82:00.0", 2);
  await rig.settle();
  assert.deepEqual(numa("render"), ["", "", ""]);
  unplug();
  await rig.settle();
  assert.deepEqual(numa("render"), ["0", "1", ""]);
});

test("explain tells an unplugged device from an edit, and advises the kind that fits", async () => {
  const { machine, host, unplug } = withDuo();
  machine.nodes("/sys/devices/platform/fe801000.csi", { video4linux: ["video0"] });
  await using rig = await startRig({ stick: STICK, camera: "path: /dev/video0" }, host);
  await rig.admit("stick");
  unplug();
  await rig.settle(END_MS);
  const { stranded, away, resources } = await rig.explain();
  assert.deepEqual([stranded, away.map(({ id }) => id)], [[], [port(1)]]);
  assert.match(resources[1].advice.join(), /Select it with sysfs/);
  machine.usb(1, { number: 3, ttys: [0, 1], serial: "D" });
  await rig.configure({ stick: "usb: { vendor: 1234 }" });
  assert.deepEqual((await rig.explain()).stranded.map(({ id }) => id), [port(1)]);
});

test("a missing mount that an edit adds does not strand a pod", async () => {
  const m = new Machine();
  m.gpu("0000:01:00.0", 0);
  await using rig = await startRig({ g: "pci: { driver: amdgpu }, count: 2" }, m.host);
  const pod = await rig.admit("g"), before = rig.inside(pod);
  m.host.plug("/dev/shm/x", { type: "dir" });
  await rig.configure({ g: "pci: { driver: amdgpu }, count: 2, mounts: [/dev/shm/x]" });
  m.host.unplug("/dev/shm/x");
  await rig.settle(60_000);
  assert.deepEqual(await rig.restart(pod), before);
});

test("a missing mount that an edit drops still stops the pod that was granted it", async () => {
  const m = new Machine();
  m.gpu("0000:01:00.0", 0);
  m.host.plug("/dev/shm/x", { type: "dir" });
  await using rig = await startRig({ g: "pci: { driver: amdgpu }, mounts: [/dev/shm/x]" }, m.host);
  const pod = await rig.admit("g");
  await rig.configure({ g: "pci: { driver: amdgpu }" });
  m.host.unplug("/dev/shm/x");
  await rig.settle(60_000);
  await assert.rejects(rig.restart(pod), /which is missing/);
});
