import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import {
  busNode,
  CONTROLLER,
  morph,
  nodeTree,
  plugDisk,
  plugPci,
  plugUsb,
  port,
  usbDirectory,
} from "../support/fixtures.ts";
import { END_MS, SETTLE_MS, startRig } from "../support/rig.ts";

const FTDI = "usb: { vendor: 0403 }";
const STICK = `${FTDI}, containerPath: { tty: /dev/stick }`;
/** Long enough for an idle daemon to ask about a grant, and to believe that it has ended. */
const IDLE_END_MS = 30_000 + END_MS;

/** A host whose sticks are plugged by serial, each with a new device number. "-" begins no serial. */
function bench(...sticks) {
  const host = new MemoryHost(), plugged = new Map();
  let number = 2;
  const unplug = (...names) => names.forEach((name) => plugged.get(name)?.());
  const plug = (name, chain, tty, more = {}) => {
    const serial = name.startsWith("-") ? undefined : name.replace(/'$/, "");
    plugged.set(name, plugUsb(host, chain, { number: number++, ttys: [tty], serial, ...more }));
  };
  for (const stick of sticks) plug(...stick);
  return { host, plug, unplug };
}

test("a stick that moves to another port keeps its pod and its ID, until the pod has gone", async () => {
  const { host, plug, unplug } = bench(["A", 1, 0]);
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  unplug("A");
  plug("A", 2, 1);
  assert.equal((await rig.restart(pod))["/dev/stick"], "/dev/ttyUSB1");
  assert.equal(JSON.parse(rig.env(pod).NODEPLUG_T_IO_S)[0].port, port(2));
  plug("B", 1, 0);
  await rig.settle(IDLE_END_MS);
  assert.deepEqual([rig.view("s").healthy, rig.view("s").capacity], [[port(1)], 1]);
  assert.match(rig.misses("s"), /its ID is held for other hardware: pod default\/pod-1/);
  pod.release();
  await rig.settle(END_MS);
  assert.deepEqual(rig.view("s").healthy, [port(1), port(2)]);
  assert.equal(rig.inside(await rig.admit("s", [port(1)]))["/dev/stick"], "/dev/ttyUSB0");
});

test("two held sticks that swap ports and numbers over a reboot keep their pods", async () => {
  const { host, plug, unplug } = bench(["A", 1, 0], ["B", 2, 1]);
  await using rig = await startRig({ s: STICK }, host);
  const a = await rig.admit("s"), b = await rig.admit("s");
  await rig.kubelet.stop();
  await rig.restartDaemon(
    () => [unplug("A", "B"), plug("B", 1, 0), plug("A", 2, 1), host.unplug("/run")],
  );
  assert.deepEqual([a, b].map((pod) => rig.inside(pod)["/dev/stick"]), [
    "/dev/ttyUSB1",
    "/dev/ttyUSB0",
  ]);
  await rig.kubelet.start();
  assert.deepEqual((await rig.kubelet.waitFor("t.io/s")).healthy, [port(1), port(2)]);
});

test("another serial in the port is refused with the cure, and the cure works", async () => {
  const { host, plug, unplug } = bench(["A", 1, 0]);
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  unplug("A");
  plug("B", 1, 0);
  await assert.rejects(
    rig.restart(pod),
    /serial "B"\) is in its port.*delete the pod, or set identity: port/,
  );
  await rig.settle(SETTLE_MS);
  assert.deepEqual([rig.view("s").allocatable, rig.inside(pod)["/dev/stick"]], [0, undefined]);
  await rig.configure({ s: `${STICK}, identity: port` });
  assert.equal((await rig.restart(pod))["/dev/stick"], "/dev/ttyUSB0");
  assert.equal(JSON.parse(rig.env(pod).NODEPLUG_T_IO_S)[0].serial, "B");
});

test("a pod that goes by port gets what is there, but not another pod's stick", async () => {
  const { host, plug, unplug } = bench(["A", 1, 0], ["B", 2, 1]);
  await using rig = await startRig({ p: "usb: { port: 1-1 }", b: "usb: { serial: B }" }, host);
  const p = await rig.admit("p"), b = await rig.admit("b");
  unplug("A", "B");
  plug("B", 1, 0);
  await assert.rejects(rig.restart(p), /still holds it as t.io\/b|may still hold it as t.io\/b/);
  assert.equal((await rig.restart(b))["/dev/ttyUSB1"], "/dev/ttyUSB0");
  unplug("B");
  plug("C", 1, 2);
  assert.equal((await rig.restart(p))["/dev/ttyUSB0"], "/dev/ttyUSB2");
});

test("a stick with no serial is known by its port", async () => {
  const { host, plug, unplug } = bench(["-A", 1, 0]);
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  unplug("-A");
  plug("-A", 2, 1);
  await assert.rejects(rig.restart(pod), /it is gone. The container starts once it is back/);
  plug("-B", 1, 2);
  assert.equal((await rig.restart(pod))["/dev/stick"], "/dev/ttyUSB2");
});

test("when a second stick shows its serial, the held one goes by its port from then on", async () => {
  const { host, plug, unplug } = bench(["A", 1, 0]);
  await using rig = await startRig({ s: "usb: { serial: A }" }, host);
  const pod = await rig.admit("s");
  plug("A'", 2, 1);
  assert.equal((await rig.restart(pod))["/dev/ttyUSB0"], "/dev/ttyUSB0");
  assert.deepEqual(rig.view("s").healthy, ["serial-A"]);
  await rig.restartDaemon(() => unplug("A"));
  await assert.rejects(
    rig.restart(pod),
    /two devices have shown the serial "A", so it is known by its port/,
  );
  assert.equal(rig.view("s").allocatable, 0);
  plug("A", 1, 2);
  assert.equal((await rig.restart(pod))["/dev/ttyUSB0"], "/dev/ttyUSB2");
});

test("a factory serial on another model is not the granted device", async () => {
  const { host, plug, unplug } = bench(["0001", 1, 0]);
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  unplug("0001");
  plug("0001'", 2, 0, { vendor: "10c4" });
  await assert.rejects(rig.restart(pod), /it is gone/);
});

test("the two halves of a socket are one port", async () => {
  const { host, plug, unplug } = bench(["-A", 1, 0, { bus: 2 }]);
  const socket = (bus, number) => `usb${bus}/${bus}-0:1.0/usb${bus}-port${number}`;
  host.link(`${CONTROLLER}/${socket(1, 3)}/peer`, `../../../${socket(2, 1)}`);
  host.link(`${CONTROLLER}/${socket(2, 1)}/peer`, `../../../${socket(1, 3)}`);
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  unplug("-A");
  plug("-A", 3, 1);
  assert.equal((await rig.restart(pod))["/dev/stick"], "/dev/ttyUSB1");
  await rig.settle(SETTLE_MS);
  assert.deepEqual(rig.view("s").healthy, ["0000:00:04.0-usbv3-1"]);
});

test("a phone that comes back as another vendor's does not reach a second resource", async () => {
  const { host, plug, unplug } = bench(["P", 1, 0]);
  await using rig = await startRig({ adb: FTDI, fastboot: "usb: { vendor: 18d1 }" }, host);
  const pod = await rig.admit("adb");
  for (const [name, chain] of [["-P", 1], ["P", 2]]) {
    unplug("P", "-P");
    plug(name, chain, 0, { vendor: "18d1" });
    await rig.settle(60_000);
    assert.equal(rig.view("fastboot").allocatable, 0);
    assert.match(rig.misses("fastboot"), /may be a device that is missing: pod default\/pod-1/);
  }
  pod.release();
  await rig.settle(END_MS);
  assert.equal(rig.view("fastboot").allocatable, 1);
});

test("ports that are numbered by arrival do not stand for a stick", async () => {
  const usbip = { controller: "/sys/devices/platform/vhci_hcd.0" };
  const { host, plug, unplug } = bench(["-A", 1, 0, usbip]);
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  await rig.restart(pod);
  unplug("-A");
  plug("-B", 1, 0, usbip);
  await assert.rejects(rig.restart(pod), /numbered in order of arrival/);
});

test("a stick is followed when its controller is renumbered", async () => {
  const on = (parent, n) => ({
    controller: `/sys/devices/platform/${parent}.usb/ci_hdrc.${n}`,
    bus: n * 2 + 1,
  });
  const { host, plug, unplug } = bench(["-A", 1, 0, on("a", 0)], ["-B", 1, 1, on("b", 1)]);
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s", ["ci_hdrc.0-usbv2-1"]);
  await rig.restartDaemon(() => {
    unplug("-A", "-B");
    host.unplug("/sys/devices/platform");
    plug("-B", 1, 0, on("b", 0));
    plug("-A", 1, 1, on("a", 1));
  });
  assert.equal((await rig.restart(pod))["/dev/stick"], "/dev/ttyUSB1");
});

test("a path that the kernel named is refused once other hardware has it", async () => {
  const { host, plug, unplug } = bench(["RADIO", 1, 0], ["B", 2, 1]);
  await using rig = await startRig(
    { radio: "usb: { serial: RADIO }", rest: "path: /dev/ttyUSB*" },
    host,
  );
  const radio = await rig.admit("radio"), rest = await rig.admit("rest");
  unplug("RADIO", "B");
  plug("B", 2, 0);
  plug("RADIO", 1, 1);
  await assert.rejects(
    rig.restart(rest),
    /ttyUSB1 is other hardware now: its serial is "RADIO", not "B". Delete the pod/,
  );
  assert.equal((await rig.restart(radio))["/dev/ttyUSB0"], "/dev/ttyUSB1");
  assert.equal(rig.view("rest").allocatable, 0);
});

test("with no sysfs to tell, a path is refused only if an earlier resource has what is there", async () => {
  const host = new MemoryHost(),
    renew = () => ["/dev/a", "/dev/b"].forEach((path) => host.plug(path));
  renew();
  host.link("/dev/first", "a");
  await using rig = await startRig({ first: "path: /dev/first", rest: "path: '/dev/[ab]'" }, host);
  const pod = await rig.admit("rest");
  renew();
  await rig.restart(pod);
  await rig.restartDaemon(() => [renew(), host.link("/dev/first", "b")]);
  await assert.rejects(
    rig.restart(pod),
    /may be other hardware, and \/dev\/b belongs to t.io\/first/,
  );
});

test("a link gives whatever it leads to, also through CDI after a swap behind the daemon's back", async () => {
  const { host, plug, unplug } = bench(["A", 1, 0], ["B", 2, 1]);
  const link = (
    a,
    b,
  ) => [host.link("/dev/by-id/a", `../ttyUSB${a}`), host.link("/dev/by-id/b", `../ttyUSB${b}`)];
  link(0, 1);
  await using rig = await startRig({ s: "path: /dev/by-id/*, cdi: true" }, host);
  const a = await rig.admit("s"), b = await rig.admit("s");
  await rig.restartDaemon(async () => {
    unplug("A", "B");
    plug("B", 2, 0);
    plug("A", 1, 1);
    link(1, 0);
    await assert.rejects(rig.restart(a), /endpoint has been stopped/);
  });
  assert.deepEqual([await rig.restart(a), await rig.restart(b)], [
    { "/dev/by-id/a": "/dev/ttyUSB1" },
    { "/dev/by-id/b": "/dev/ttyUSB0" },
  ]);
});

test("links that swap under running pods are followed once both containers are down", async () => {
  const { host } = bench(["A", 1, 0], ["B", 2, 1]);
  const link = (
    a,
    b,
  ) => [host.link("/dev/by/a", `../ttyUSB${a}`), host.link("/dev/by/b", `../ttyUSB${b}`)];
  link(0, 1);
  await using rig = await startRig({ s: "path: /dev/by/*" }, host);
  const a = await rig.admit("s"), b = await rig.admit("s");
  link(1, 0);
  await assert.rejects(rig.restart(a), /hold.* it as t.io\/s/);
  assert.deepEqual([await rig.restart(b), await rig.restart(a)], [
    { "/dev/by/b": "/dev/ttyUSB0" },
    { "/dev/by/a": "/dev/ttyUSB1" },
  ]);
});

test("a renumbered disk is refused, and held back under its new name", async () => {
  const host = new MemoryHost();
  [["eui.A"], ["eui.B"], ["eui.C"]].forEach(([wwid], n) => plugDisk(host, n, n, wwid));
  await using rig = await startRig({ d: "path: /dev/nvme?n1" }, host);
  const pod = await rig.admit("d", ["/dev/nvme1n1"]);
  await rig.restartDaemon(() => [plugDisk(host, 0, 1, "eui.A"), plugDisk(host, 1, 0, "eui.B")]);
  await assert.rejects(rig.restart(pod), /its wwid is "eui.A", not "eui.B"/);
  assert.deepEqual(rig.view("d").healthy, ["/dev/nvme2n1"]);
});

test("a disk overlaps its partitions, but they do not overlap each other", async () => {
  const host = new MemoryHost();
  plugDisk(host, 0, 0, "eui.A");
  await using rig = await startRig(
    { disk: "path: /dev/nvme0n1", parts: "path: /dev/nvme0n1p*" },
    host,
  );
  const pod = await rig.admit("disk");
  const disk = "/sys/devices/pci0000:00/0000:00:00.0/nvme/nvme0/nvme0n1";
  for (const p of [1, 2]) {
    morph(host, {}, nodeTree(`${disk}/nvme0n1p${p}`, `/dev/nvme0n1p${p}`, 259, p, "block"));
  }
  await rig.settle();
  assert.match(rig.misses("parts"), /nvme0n1p1 belongs to t.io\/disk/);
  await rig.configure({ parts: "path: /dev/nvme0n1p*" });
  assert.equal(rig.view("parts").allocatable, 0);
  pod.release();
  await rig.settle(END_MS);
  assert.equal(rig.view("parts").allocatable, 2);
});

test("a USB bus node overlaps all the nodes of its device", async () => {
  const { host } = bench(["A", 1, 0], ["B", 2, 1]);
  await using rig = await startRig({ raw: `path: ${busNode(2)}`, tty: "path: /dev/ttyUSB*" }, host);
  assert.deepEqual(rig.view("tty").healthy, ["/dev/ttyUSB1"]);
});

test("a MIDI card keeps its roles when its number changes", async () => {
  const host = new MemoryHost();
  const plug = (card) => {
    const unplug = plugUsb(host, 1, { number: card + 2 });
    for (
      const [i, name] of [`snd/midiC${card}D0`, `midi${card}`, `dmmidi${card}`, `dsp${card}`]
        .entries()
    ) {
      const owner = `${usbDirectory(1)}/1-1:1.0/sound/card${card}/${name.replace("snd/", "")}`;
      host.link(`${owner}/subsystem`, "/sys/class/sound");
      morph(host, {}, nodeTree(owner, `/dev/${name}`, 14, card * 16 + i));
    }
    return unplug;
  };
  const unplug = plug(1);
  await using rig = await startRig({ s: FTDI }, host);
  const pod = await rig.admit("s");
  unplug();
  plug(2);
  const inside = await rig.restart(pod);
  assert.deepEqual(
    ["snd/midiC1D0", "midi1", "dmmidi1", "dsp1"].map((name) => inside[`/dev/${name}`]),
    [
      "/dev/snd/midiC2D0",
      "/dev/midi2",
      "/dev/dmmidi2",
      "/dev/dsp2",
    ],
  );
});

test("another card at a granted address is refused", async () => {
  const host = new MemoryHost();
  plugPci(host, "0000:01:00.0", { group: 1 });
  await using rig = await startRig({ g: "vfio: { vendor: 10de }" }, host);
  const pod = await rig.admit("g");
  await rig.restartDaemon(() => plugPci(host, "0000:01:00.0", { group: 1, id: "10de:1db5" }));
  await assert.rejects(rig.restart(pod), /another device \(10de:1db5\) is at its address/);
});

for (const [held, now] of [[0, "on"], [1, "not on"]]) {
  test(`a card and a USB camera that swap nodes are told apart, for video${held}`, async () => {
    const host = new MemoryHost();
    plugUsb(host, 1, { number: 2, serial: "CAM", vendor: "046d" });
    const card = "/sys/devices/pci0000:00/0000:03:00.0", camera = `${usbDirectory(1)}/1-1:1.0`;
    const video = (at, n) => nodeTree(`${at}/video4linux/video${n}`, `/dev/video${n}`, 81, n);
    morph(host, {}, { ...video(card, 0), ...video(camera, 1) });
    await using rig = await startRig({ v: "path: /dev/video*" }, host);
    const pod = await rig.admit("v", [`/dev/video${held}`]);
    await rig.restartDaemon(() => {
      for (const at of [card, camera]) host.unplug(`${at}/video4linux`);
      morph(host, {}, { ...video(card, 1), ...video(camera, 0) });
    });
    await assert.rejects(rig.restart(pod), new RegExp(`other hardware now: it is ${now} USB`));
  });
}

test("a running pod's disk keeps its partitions when its link is repointed", async () => {
  const host = new MemoryHost();
  plugDisk(host, 0, 0, "eui.A", [1]);
  plugDisk(host, 1, 1, "eui.B");
  host.link("/dev/data", "nvme0n1");
  await using rig = await startRig({ d: "path: /dev/data", p: "path: /dev/nvme0n1p1" }, host);
  const pod = await rig.admit("d");
  host.link("/dev/data", "nvme1n1");
  await rig.settle(60_000);
  assert.deepEqual(rig.view("p").healthy, []);
  await rig.restart(pod);
  await rig.settle();
  assert.deepEqual(rig.view("p").healthy, ["/dev/nvme0n1p1"]);
});

test("a held ID stays healthy when a second link to its node appears", async () => {
  const host = new MemoryHost();
  plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  host.link("/dev/by-id/z", "../ttyUSB0");
  await using rig = await startRig({ s: "path: /dev/by-id/*" }, host);
  await rig.admit("s");
  host.link("/dev/by-id/a", "../ttyUSB0");
  await rig.settle(60_000);
  assert.deepEqual(rig.view("s").healthy, ["/dev/by-id/z"]);
});
