// Devices that look alike, swap numbers or lose their links. A pod gets its own, or does not start.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startFollowing } from "../support/containers.ts";
import { detach, morph, nodeTree } from "../support/fixtures.ts";
import { all, Machine, pciDirectory } from "../support/machine.ts";
import { SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const HBA = pciDirectory("0000:03:00.0");

let busNumber = 2;
const stick = (m, chain, ttys, serial) =>
  m.usb(chain, { number: busNumber++ % 120 + 2, ttys: [ttys].flat(), serial });

/** Whether a pod's device counts as away, which is what `evictAfter` goes by. */
const isAway = (rig) => [...rig.daemon.inventory.snapshot.bindings].some(({ away }) => away);

for (const serial of [undefined, "CLONE"]) {
  test(`sticks with ${serial ?? "no"} serial that swap numbers do not swap pods`, async () => {
    const m = new Machine();
    let unplug = all([stick(m, 1, 0, serial), stick(m, 2, 1, serial)]);
    await using rig = await startRig({ s: "path: /dev/ttyUSB*" }, m.host);
    const pods = [await rig.admit("s"), await rig.admit("s")];
    unplug();
    const unplugFirst = stick(m, 2, 0, serial);
    await assert.rejects(rig.restart(pods[0]), "the first to return is the other pod's");
    unplug = all([unplugFirst, stick(m, 1, 1, serial)]);
    for (const pod of pods) await assert.rejects(rig.restart(pod), /other hardware now/);
    unplug();
    stick(m, 1, 0, serial);
    stick(m, 2, 1, serial);
    for (const [n, pod] of pods.entries()) {
      assert.deepEqual(Object.values(await rig.restart(pod)), [`/dev/ttyUSB${n}`]);
    }
  });
}

test("a free twin that comes back first is not taken for the pod's stick once that is back too", async () => {
  const m = new Machine(), unplug = all([stick(m, 1, 0), stick(m, 2, 1)]);
  await using rig = await startRig({ s: "path: /dev/ttyUSB*" }, m.host);
  const pod = await rig.admit("s", ["/dev/ttyUSB0"]);
  unplug();
  stick(m, 2, 0);
  await rig.settle(SETTLE_MS);
  stick(m, 1, 1);
  await assert.rejects(rig.restart(pod), /the granted device has another number/);
});

for (const serial of [undefined, "CLONE"]) {
  test(`a twin with ${serial ?? "no"} serial is not taken for a stick whose driver is detached`, async () => {
    const m = new Machine(), unplug = stick(m, 1, 0, serial);
    await using rig = await startRig({ s: "path: /dev/ttyUSB*" }, m.host);
    const pod = await rig.admit("s");
    detach(m.host, 1, 0);
    const unplugTwin = stick(m, 2, 0, serial);
    await assert.rejects(rig.restart(pod), /may be a twin/);
    await rig.restartDaemon(() => (unplug(), unplugTwin(), stick(m, 3, 0, serial)));
    await assert.rejects(rig.restart(pod), /may be a twin/, "nor once that has gone");
  });
}

test("a lone stick with no serial keeps its path in another port", async () => {
  const m = new Machine(), unplug = stick(m, 1, 0);
  await using rig = await startRig({ s: "path: /dev/ttyUSB*" }, m.host);
  const pod = await rig.admit("s");
  unplug();
  stick(m, 2, 0);
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
});

test("two lines of one adapter that swap numbers are told apart", async () => {
  const m = new Machine(), unplug = stick(m, 1, [0, 1], "A");
  await using rig = await startRig({ s: "path: /dev/ttyUSB*" }, m.host);
  const pod = await rig.admit("s");
  unplug();
  stick(m, 1, [1, 0], "A");
  await assert.rejects(rig.restart(pod), /its part is "if1.*", not "if0/);
});

test("two UARTs of a board that swap numbers are told apart", async () => {
  const m = new Machine();
  const uart = (at, n) =>
    m.device(`/sys/devices/platform/${at}.serial/tty/ttyAMA${n}`, "tty", { node: `ttyAMA${n}` });
  const unplug = all([uart("fe201000", 0), uart("fe201400", 1)]);
  await using rig = await startRig({ s: "path: /dev/ttyAMA0" }, m.host);
  const pod = await rig.admit("s");
  await rig.restartDaemon(() => [unplug(), uart("fe201000", 1), uart("fe201400", 0)]);
  await assert.rejects(rig.restart(pod), /the granted device has another number/);
});

for (
  const [before, after, reason] of [
    ["platform/codec", "virtual", /it is a virtual device/],
    ["pci0000:00/0000:03:00.0", "platform/codec", /its address is none, not "0000:03:00.0"/],
  ]
) {
  test(`a path that led to ${before} is refused once it leads to ${after}`, async () => {
    const m = new Machine();
    const video = (at) => m.nodes(`/sys/devices/${at}`, { video4linux: ["video0"] });
    const unplug = video(before);
    await using rig = await startRig({ v: "path: /dev/video0" }, m.host);
    const pod = await rig.admit("v");
    await rig.restartDaemon(() => [unplug(), video(after)]);
    await assert.rejects(rig.restart(pod), reason);
  });
}

test("a path is refused when another card is in its slot", async () => {
  const m = new Machine(), unplug = m.gpu("0000:01:00.0", 0);
  await using rig = await startRig({ g: "path: /dev/dri/renderD128" }, m.host);
  const pod = await rig.admit("g");
  await rig.restartDaemon(() => [unplug(), m.gpu("0000:01:00.0", 0, { id: "1002:6900" })]);
  await assert.rejects(rig.restart(pod), /its model is "1002:6900", not "1002:73bf"/);
});

for (const serial of [undefined, "CLONE"]) {
  test(`a link is not followed to a twin with ${serial ?? "no"} serial while the granted stick is there`, async () => {
    const m = new Machine(), link = "/dev/serial/by-id/usb-FTDI";
    const unplug = stick(m, 1, 0, serial);
    m.host.link(link, "../../ttyUSB0");
    await using rig = await startRig({ s: `path: ${link}` }, m.host);
    const pod = await rig.admit("s");
    stick(m, 2, 1, serial);
    m.host.link(link, "../../ttyUSB1");
    await assert.rejects(rig.restart(pod), /leads to a twin of the granted device/);
    assert.equal(isAway(rig), false);
    await rig.restartDaemon(() =>
      m.host.plug("/dev/ttyUSB0", { type: "char", major: 188, minor: 0 })
    );
    await assert.rejects(rig.restart(pod), /leads to a twin/, "its device file is new");
    unplug();
    assert.deepEqual(await rig.restart(pod), { [link]: "/dev/ttyUSB1" });
  });
}

/** An NVMe drive in a slot, with a namespace for each wwid. */
function nvme(m, slot, n, serial, ...wwids) {
  const at = `${pciDirectory(`0000:0${slot}:00.0`)}/nvme/nvme${n}`;
  return all([
    m.device(at, "nvme", { node: `nvme${n}`, files: { serial, model: "NM790" } }),
    ...wwids.map((wwid, i) => {
      const node = `nvme${n}n${i + 1}`;
      return m.device(`${at}/${node}`, "block", { node, hardware: at, files: { wwid } });
    }),
  ]);
}

for (
  const [keys, outcome] of [
    ["sysfs: { subsystem: block, attributes: { wwid: eui.1 } }", "/dev/nvme1n1"],
    ["path: /dev/nvme0n1", /its serial is "B", not "A"/],
    ["path: /dev/disk/by-id/nvme-eui.1", /leads to a twin/],
  ]
) {
  test(`with ${keys}, a pod does not follow an EUI to another drive`, async () => {
    const m = new Machine();
    const unplug = all([nvme(m, 1, 0, "A", "eui.1"), nvme(m, 2, 1, "B", "nvme.1d97-42-01")]);
    m.host.link("/dev/disk/by-id/nvme-eui.1", "../../nvme0n1");
    await using rig = await startRig({ d: keys }, m.host);
    const pod = await rig.admit("d");
    await rig.restartDaemon(() => {
      unplug();
      nvme(m, 2, 0, "B", "eui.1");
      nvme(m, 1, 1, "A", "nvme.1d97-41-01");
    });
    if (outcome instanceof RegExp) await assert.rejects(rig.restart(pod), outcome);
    else assert.deepEqual(Object.values(await rig.restart(pod)), [outcome]);
  });
}

test("a drive's serial does not make one of its namespaces stand for another", async () => {
  const m = new Machine(), unplug = nvme(m, 1, 0, "A", "eui.1", "nvme.1d97-41-02");
  await using rig = await startRig({ d: "sysfs: { subsystem: block }" }, m.host);
  const pod = await rig.admit("d", ["eui.1"]);
  await rig.restartDaemon(() => [unplug(), nvme(m, 1, 0, "A", "eui.9", "nvme.1d97-41-02")]);
  await assert.rejects(rig.restart(pod), /another device \("NM790 eui.9"\) is in its place/);
  assert.deepEqual(rig.view("d").healthy, ["nvme.1d97-41-02"]);
});

function virtualInput(m, n, name) {
  const at = `/sys/devices/virtual/input/input${n}`;
  return all([
    m.device(at, "input", { files: { name } }),
    m.device(`${at}/event${n}`, "input", { node: `input/event${n}`, hardware: at }),
  ]);
}

for (const name of ["event*", "input*"]) {
  test(`a virtual gamepad that is selected as ${name} goes by its name attribute`, async () => {
    const m = new Machine();
    const unplug = all([virtualInput(m, 5, "Pad"), virtualInput(m, 6, "Keyboard")]);
    const pad = `sysfs: { subsystem: input, name: "${name}", attributes: { name: Pad } }`;
    await using rig = await startRig({ pad }, m.host);
    const pod = await rig.admit("pad");
    await rig.restartDaemon(() => [unplug(), virtualInput(m, 5, "Keyboard")]);
    await assert.rejects(rig.restart(pod), /another device \("Keyboard"\) is in its place/);
    virtualInput(m, 6, "Pad");
    await rig.settle(SETTLE_MS);
    assert.deepEqual(await rig.restart(pod), {
      "/dev/input/event5": "/dev/input/event6",
      "/dev/input/event6": "/dev/input/event6",
    });
  });
}

test("a second virtual gamepad of the same name does not stand for the first", async () => {
  const m = new Machine(), unplug = virtualInput(m, 5, "Pad");
  virtualInput(m, 6, "Pad");
  const pad = 'sysfs: { subsystem: input, name: "event*", attributes: { name: Pad } }';
  await using rig = await startRig({ pad }, m.host);
  const pod = await rig.admit("pad", ["input/input5/event5"]);
  unplug();
  await assert.rejects(rig.restart(pod), /two devices have shown its attributes/);
});

test("a loop device that is given another file is refused, but is not away", async () => {
  const m = new Machine(), at = "/sys/devices/virtual/block/loop0";
  m.device(at, "block", { node: "loop0", files: { "loop/backing_file": "/a.img" } });
  const d = "sysfs: { subsystem: block, attributes: { loop/backing_file: /a.img } }";
  await using rig = await startRig({ d }, m.host);
  const pod = await rig.admit("d");
  m.host.write(`${at}/loop/backing_file`, "/b.img\n");
  await assert.rejects(rig.restart(pod), /another device \("\/b.img"\)/);
  assert.equal(isAway(rig), false);
});

test("an attribute rules out a device with no name, but only once its device file is new", async () => {
  const m = new Machine(), at = "/sys/devices/platform/codec/video4linux/video0";
  const video = (name) => m.device(at, "video4linux", { node: "video0", files: { name } });
  const unplug = video("decoder");
  const v = "sysfs: { subsystem: video4linux, attributes: { name: decoder } }";
  await using rig = await startRig({ v }, m.host);
  const pod = await rig.admit("v");
  m.host.write(`${at}/name`, "busy\n");
  await rig.restart(pod);
  unplug();
  const again = video("encoder");
  await assert.rejects(rig.restart(pod), /another device \("encoder"\)/);
  again();
  video("decoder");
  await rig.restart(pod);
});

function subfunctions(m, sfnums) {
  return all(sfnums.map((sfnum, i) => {
    const at = `${HBA}/mlx5_core.sf.${i + 2}`;
    return all([
      m.device(at, "auxiliary", { files: { sfnum } }),
      m.nodes(at, { infiniband_verbs: [`infiniband/uverbs${i}`] }),
    ]);
  }));
}

for (
  const [subsystem, below] of [["auxiliary", ""], ["infiniband_verbs", "/infiniband_verbs/uverbs"]]
) {
  test(`subfunctions in ${subsystem} go by sfnum, in whatever order they are made`, async () => {
    const m = new Machine(), unplug = subfunctions(m, [88, 99]);
    const ids = [88, 99].map((sfnum) => `0000:03:00.0/sf${sfnum}${below}`);
    await using rig = await startRig({ sf: `sysfs: { subsystem: ${subsystem} }` }, m.host);
    const pod = await rig.admit("sf", [ids[0]]);
    await rig.restartDaemon(() => [unplug(), subfunctions(m, [99, 88])]);
    assert.equal((await rig.restart(pod))["/dev/infiniband/uverbs0"], "/dev/infiniband/uverbs1");
    assert.deepEqual(rig.view("sf").healthy, ids);
  });
}

test("a path to a subfunction's device file is refused once another subfunction has it", async () => {
  const m = new Machine(), unplug = subfunctions(m, [88, 99]);
  await using rig = await startRig({ sf: "path: /dev/infiniband/uverbs0" }, m.host);
  const pod = await rig.admit("sf");
  await rig.restartDaemon(() => [unplug(), subfunctions(m, [99, 88])]);
  await assert.rejects(rig.restart(pod), /its subfunction is ".*sf99", not ".*sf88"/);
});

function tape(m, target, n, unitSerial) {
  const at = `${HBA}/host0/target0:0:${target}/0:0:${target}:0`;
  const page = unitSerial && { vpd_pg80: `\x01\ufffd\0\x02${unitSerial}` };
  return all([
    m.device(at, "scsi", { driver: "st", files: { wwid: "t10.IBM ULT3580", ...page } }),
    ...[`st${n}`, `nst${n}`].map((node) =>
      m.device(`${at}/scsi_tape/${node}`, "scsi_tape", { node, hardware: at })
    ),
  ]);
}

for (const selector of ["subsystem: scsi", "subsystem: scsi_tape, name: nst*"]) {
  test(`two tape drives with one wwid are offered by ${selector}, and not mixed up`, async () => {
    const m = new Machine(), unplug = all([tape(m, 0, 0), tape(m, 1, 1)]);
    await using rig = await startRig({ t: `sysfs: { ${selector} }` }, m.host);
    assert.equal(rig.view("t").allocatable, 2);
    const pod = await rig.admit("t", [rig.view("t").healthy.find((id) => id.includes(":0:1"))]);
    await rig.restartDaemon(() => [unplug(), tape(m, 0, 1), tape(m, 1, 0)]);
    assert.equal((await rig.restart(pod))["/dev/nst1"], "/dev/nst0");
  });
}

test("their own serials tell two tape drives from two paths to one", async () => {
  const m = new Machine(), unplug = all([tape(m, 0, 0, "T0"), tape(m, 1, 1, "T1")]);
  tape(m, 2, 2, "T2");
  tape(m, 3, 3, "T2");
  await using rig = await startRig({ t: "sysfs: { subsystem: scsi }" }, m.host);
  assert.equal(rig.view("t").allocatable, 2);
  assert.match(rig.misses("t"), /0:0:2:0: 0:0:3:0 has the same wwid/);
  const pod = await rig.admit("t", ["0000:03:00.0/host/target:0:0/:0:0:0"]);
  await rig.restartDaemon(() => [unplug(), tape(m, 0, 0, "T1"), tape(m, 1, 1, "T0")]);
  assert.equal((await rig.restart(pod))["/dev/nst0"], "/dev/nst1");
});

for (const keys of ["path: /dev/disk/by-label/*", "bundle: [/dev/disk/by-label/data, /dev/fuse]"]) {
  for (const cdi of [true, false]) {
    test(`with ${keys} and cdi: ${cdi}, a disk whose label goes is still its pod's`, async () => {
      const m = new Machine(), link = "/dev/disk/by-label/data";
      const unplug = nvme(m, 1, 0, "A", "eui.1");
      morph(m.host, {}, nodeTree("/sys/devices/virtual/misc/fuse", "/dev/fuse", 10, 229));
      m.host.link(link, "../../nvme0n1");
      await using rig = await startRig({ d: `${keys}, cdi: ${cdi}` }, m.host);
      const pod = await rig.admit("d");
      m.host.unplug(link);
      await rig.restartDaemon();
      assert.equal(isAway(rig), false);
      // Without CDI the runtime is told the link, and could not open it.
      if (cdi) assert.equal((await rig.restart(pod))[link], "/dev/nvme0n1");
      else await assert.rejects(rig.restart(pod), /granted as \S+by-label.*cdi: true/);
      m.host.link(link, "../../nvme0n1");
      assert.equal((await rig.restart(pod))[link], "/dev/nvme0n1");
      m.host.unplug(link);
      unplug();
      await rig.settle(SETTLE_MS);
      assert.equal(isAway(rig), true);
    });
  }
}

test("a shared stick's pod is not given the twin that another pod is missing", async () => {
  const m = new Machine(), unplug = all([stick(m, 1, 0), stick(m, 2, 1)]);
  await using rig = await startRig({ s: "path: /dev/ttyUSB*, count: 2" }, m.host);
  const first = await rig.admit("s", ["/dev/ttyUSB0"]);
  await rig.admit("s", ["/dev/ttyUSB1"]);
  unplug();
  stick(m, 2, 0);
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(first), /holds? it/);
});

test("a claim is not given a twin that comes back just before its own stick", async () => {
  const m = new Machine(), unplug = all([stick(m, 1, 0), stick(m, 2, 1)]);
  await using rig = await startRig({ s: "path: /dev/ttyUSB*, dra: true" }, m.host);
  const pod = await rig.claims.admit("s", ["/dev/ttyUSB0"]);
  unplug();
  await rig.settle(500);
  stick(m, 2, 0);
  await rig.settle(1000);
  await assert.rejects(rig.restart(pod), /unresolvable/);
  stick(m, 1, 1);
  await rig.settle(10_000);
  await assert.rejects(rig.restart(pod), /unresolvable/);
});

test("a claim follows a stick with no serial to another port, once no twin has turned up", async () => {
  const m = new Machine(), unplug = stick(m, 1, 0);
  await using rig = await startRig({ s: "path: /dev/ttyUSB0, dra: true" }, m.host);
  const pod = await rig.claims.admit("s");
  unplug();
  stick(m, 2, 0);
  await rig.settle(3000);
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
});

test("a claim keeps its stick if a twin has the link only while udev catches up", async () => {
  const m = new Machine(), unplug = stick(m, 1, 0);
  stick(m, 2, 1);
  m.host.link("/dev/stick", "ttyUSB0");
  await using rig = await startRig({ s: "path: /dev/stick, dra: true" }, m.host);
  const pod = await rig.claims.admit("s");
  unplug();
  m.host.link("/dev/stick", "ttyUSB1");
  await rig.settle(1000);
  stick(m, 1, 0);
  m.host.link("/dev/stick", "ttyUSB0");
  await rig.settle(10_000);
  assert.deepEqual(await rig.restart(pod), { "/dev/stick": "/dev/ttyUSB0" });
});

test("a pod does without an optional path that another stick has taken", async () => {
  const m = new Machine(), unplug = stick(m, 2, 1, "B");
  stick(m, 1, 0, "A");
  const bundle = "bundle: [/dev/ttyUSB0, { path: /dev/ttyUSB1, optional: true }]";
  await using rig = await startRig({ b: bundle }, m.host);
  const pod = await rig.admit("b");
  unplug();
  stick(m, 3, 1, "C");
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
});

test("the path of a virtual pad is refused once a virtual keyboard has it", async () => {
  const m = new Machine();
  const input = (n, name) => {
    const at = `/sys/devices/virtual/input/input${n}`;
    const parent = m.device(at, "input", { files: { name } });
    return all([parent, m.device(`${at}/event5`, "input", { node: "input/event5", hardware: at })]);
  };
  const unplug = input(5, "Pad");
  await using rig = await startRig({ p: "path: /dev/input/event5" }, m.host);
  const pod = await rig.admit("p");
  unplug();
  input(6, "Keyboard");
  await assert.rejects(rig.restart(pod), /its name is "Keyboard", not "Pad"/);
});

test("a virtual device is not taken for its attribute if the selector names another", async () => {
  const m = new Machine();
  const loop = (node) =>
    m.device(`/sys/devices/virtual/block/${node}`, "block", { node, files: { ro: 0 } });
  const unplug = loop("loop100");
  const keys = 'sysfs: { subsystem: block, name: loop100, attributes: { ro: "0" } }';
  await using rig = await startRig({ l: keys }, m.host);
  const pod = await rig.admit("l");
  unplug();
  loop("loop0");
  await assert.rejects(rig.restart(pod), /it is gone/);
});

test("a pod whose response had to be guessed is refused a stranger at an optional path", async () => {
  const m = new Machine(), unplug = stick(m, 2, 1, "B");
  stick(m, 1, 0, "A");
  const bundle = "bundle: [/dev/ttyUSB0, { path: /dev/ttyUSB1, optional: true }]";
  await using rig = await startRig({ b: bundle }, m.host);
  const pod = await rig.admit("b");
  await rig.restartDaemon(() => m.host.unplug(`${STATE}/ledger`));
  await rig.restart(pod);
  unplug();
  stick(m, 3, 1, "C");
  await assert.rejects(rig.restart(pod), /other hardware now/);
});

test("with follow, a stick that has moved port over a reboot is healthy at once", async () => {
  const m = new Machine(), unplug = stick(m, 1, 0);
  await using rig = await startFollowing({ s: "path: /dev/ttyUSB0, follow: true" }, m.host);
  await rig.admit("s");
  await rig.restartDaemon(() => {
    unplug();
    stick(m, 2, 0);
    m.host.write("/proc/sys/kernel/random/boot_id", "next");
  });
  assert.deepEqual(rig.view("s").healthy, ["/dev/ttyUSB0"]);
});
