// Hardware that someone other than a pod's own grant can reach: a stale container, the host, a pod
// whose record is damaged, and a pod from before an edit.
import assert from "node:assert/strict";
import { test } from "node:test";
import { renderMetrics } from "../../src/daemon/metrics.ts";
import { MemoryHost } from "../../testing.ts";
import { startFollowing } from "../support/containers.ts";
import { scsiUnit, volume } from "../support/drives.ts";
import { detach, plugDisk, plugUsb, port } from "../support/fixtures.ts";
import { Machine, usbPlace } from "../support/machine.ts";
import { assertHeldThenFree, END_MS, load, SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const BY_SERIAL = { a: "usb: { serial: A }, nodes: [tty]", b: "usb: { serial: B }, nodes: [tty]" };
let addresses = 1;
const stick = (host, chain, serial, tty) =>
  plugUsb(host, chain, { number: addresses++ % 100 + 2, ttys: [tty], serial });

/** A pod runs on stick A, which is then unplugged, and stick B becomes its /dev/ttyUSB0. */
async function withNumberTaken(resources = BY_SERIAL, start = startRig) {
  const host = new MemoryHost(), unplug = stick(host, 1, "A", 0);
  const rig = await start(resources, host);
  const pod = rig.run ? (await rig.run("a")).pod : await rig.admit("a");
  unplug();
  await rig.settle(SETTLE_MS);
  stick(host, 2, "B", 0);
  await rig.settle(SETTLE_MS);
  return Object.assign(rig, { pod });
}

const staleCount = ({ daemon }) =>
  +/nodeplug_stale_containers{resource="t.io\/a"} (\d+)/
    .exec(renderMetrics({ daemon, version: "", reloads: {}, memory: {} }))[1];

test("a stick with the numbers of a running container is withheld, and the container is stale", async () => {
  await using rig = await withNumberTaken();
  for (const step of [() => {}, () => rig.restartDaemon()]) {
    await step();
    await rig.settle(60_000);
    assert.equal(rig.view("b").allocatable, 0);
    assert.match(rig.misses("b"), /a running container can open it.*pod default\/pod-1/);
    assert.equal(staleCount(rig), 1);
  }
});

for (
  const [what, step] of Object.entries({
    "its start is refused": (rig) => assert.rejects(rig.restart(rig.pod)),
    "it restarts on its own stick": (rig) => (stick(rig.host, 1, "A", 1), rig.restart(rig.pod)),
    "its pod has gone": (rig) => (rig.pod.release(), rig.settle(END_MS)),
    "the host has rebooted": (rig) =>
      rig.restartDaemon(() => rig.host.write("/proc/sys/kernel/random/boot_id", "second")),
  })
) {
  test(`the stick is free for good once ${what}`, async () => {
    await using rig = await withNumberTaken();
    await step(rig);
    await rig.settle(SETTLE_MS);
    assert.deepEqual([rig.view("b").allocatable, staleCount(rig)], [1, 0]);
    await rig.restartDaemon();
    assert.equal(rig.view("b").allocatable, 1);
  });
}

test("the stick stays withheld while the container's own is back under other numbers", async () => {
  await using rig = await withNumberTaken();
  stick(rig.host, 1, "A", 1);
  await rig.settle(60_000);
  assert.equal(rig.view("b").allocatable, 0);
});

test("a followed container withholds nothing, as it has lost the numbers", async () => {
  const resources = { ...BY_SERIAL, a: `${BY_SERIAL.a}, follow: true` };
  await using rig = await withNumberTaken(resources, startFollowing);
  assert.equal(rig.view("b").allocatable, 1);
});

test("shared hardware is not withheld for a stale container", async () => {
  await using rig = await withNumberTaken({ ...BY_SERIAL, b: `${BY_SERIAL.b}, count: 2` });
  assert.equal(rig.view("b").allocatable, 2);
});

test("each share's container has to go down before the stick is free", async () => {
  const host = new MemoryHost(), unplug = stick(host, 1, "A", 0);
  await using rig = await startRig({ ...BY_SERIAL, a: `${BY_SERIAL.a}, count: 3` }, host);
  const pods = [await rig.admit("a"), await rig.admit("a")];
  unplug();
  stick(host, 2, "B", 0);
  await rig.settle(SETTLE_MS);
  for (const pod of pods) {
    assert.equal(rig.view("b").allocatable, 0);
    await assert.rejects(rig.restart(pod));
  }
  assert.equal(rig.view("b").allocatable, 1);
});

test("a container that started without a detached tty does not withhold that tty's next owner", async () => {
  const host = new MemoryHost();
  stick(host, 1, "A", 0);
  await using rig = await startRig({ ...BY_SERIAL, a: "usb: { serial: A }" }, host);
  const pod = await rig.admit("a");
  detach(host, 1, 0);
  stick(host, 2, "B", 0);
  await rig.settle(SETTLE_MS);
  assert.equal(rig.view("b").allocatable, 0);
  await rig.restart(pod);
  assert.equal(rig.view("b").allocatable, 1);
});

test("a partition is withheld while a stale container can open its whole disk", async () => {
  const m = new Machine();
  const disk = (slot, n, wwid, parts = []) => {
    const at = `/sys/devices/pci0000:00/0000:0${slot}:00.0/nvme/nvme${n}/nvme${n}n1`;
    const undo = m.device(at, "block", { node: `nvme${n}n1`, files: { wwid } });
    for (const p of parts) m.device(`${at}/nvme${n}n1p${p}`, "block", { node: `nvme${n}n1p${p}` });
    return undo;
  };
  const unplug = disk(1, 0, "A");
  await using rig = await startRig({
    a: "sysfs: { subsystem: block, attributes: { wwid: A } }",
    part: "path: /dev/nvme*p1",
  }, m.host);
  const pod = await rig.admit("a");
  unplug();
  disk(1, 1, "A");
  await rig.settle(SETTLE_MS);
  disk(2, 0, "B", [1]);
  await rig.settle(SETTLE_MS);
  assert.match(rig.misses("part"), /a running container can open it/);
  await rig.restart(pod);
  assert.equal(rig.view("part").allocatable, 1);
});

test("a held stick stays healthy under a stale container, but its next pod waits", async () => {
  const host = new MemoryHost(), unplugs = [stick(host, 1, "A", 0), stick(host, 2, "B", 1)];
  await using rig = await startRig(BY_SERIAL, host);
  const a = await rig.admit("a"), b = await rig.admit("b");
  for (const unplug of unplugs) unplug();
  stick(host, 2, "B", 0);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(b), { "/dev/ttyUSB1": "/dev/ttyUSB0" });
  b.release();
  const next = await rig.admit("b");
  assert.match(next.waiting, /is not free yet: .*a running container can open it/);
  await assert.rejects(rig.restart(a));
  assert.deepEqual(await rig.restart(next), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
});

function withDisk() {
  const host = new MemoryHost();
  plugDisk(host, 1, 0, "A", [1, 2]);
  for (const name of ["nvme0n1", "nvme0n1p1", "nvme0n1p2"]) {
    const { major, minor } = host.entry(`/dev/${name}`);
    host.link(`/sys/class/block/${name}`, `/sys/dev/block/${major}:${minor}`);
  }
  const mount = () => host.plug("/sys/fs/ext4/nvme0n1p1", { type: "dir" });
  return { host, mount };
}

test("a disk is withheld while the host has a partition of it mounted, unless it is read only", async () => {
  const { host, mount } = withDisk();
  await using rig = await startRig({ d: "path: /dev/nvme0n1" }, host);
  mount();
  await rig.settle(30_000);
  assert.match(rig.misses("d"), /the host .*ext4.*nvme0n1p1/);
  for (const keys of ["path: /dev/nvme0n1, permissions: r", "path: /dev/nvme0n1p2"]) {
    await rig.configure({ d: keys });
    assert.equal(rig.view("d").allocatable, 1, keys);
  }
  await rig.configure({ d: "path: /dev/nvme0n1" });
  host.unplug("/sys/fs/ext4/nvme0n1p1");
  await rig.settle(30_000);
  assert.equal(rig.view("d").allocatable, 1);
});

test("Allocate sees a mount that the last poll did not", async () => {
  const { host, mount } = withDisk();
  await using rig = await startRig({ d: "path: /dev/nvme0n1" }, host);
  mount();
  await assert.rejects(rig.admit("d"), /unhealthy: the host/);
});

test("a pod that mounts its own disk keeps it, and once it has gone the host's mount counts", async () => {
  const { host, mount } = withDisk();
  await using rig = await startRig({ d: "path: /dev/nvme0n1" }, host);
  const pod = await rig.admit("d");
  mount();
  await rig.settle(60_000);
  assert.equal(rig.view("d").allocatable, 1);
  await rig.restart(pod);
  pod.release();
  await rig.settle(30_000 + END_MS);
  assert.equal(rig.view("d").allocatable, 0);
});

test("a stick that usbip exports is withheld", async () => {
  const m = new Machine();
  m.usb("1", { number: 2, serial: "A" });
  m.host.link("/sys/bus/usb/drivers/usbip-host/1-1", usbPlace("1"));
  await using rig = await startRig({ s: "usb: { serial: A }" }, m.host);
  assert.equal(rig.view("s").allocatable, 0);
  assert.match(rig.misses("s"), /usbip/);
});

const damage = ({ host }) => {
  for (const name of host.list(`${STATE}/ledger`)) host.write(`${STATE}/ledger/${name}`, "{");
};

for (const keys of ["", ", cdi: true"]) {
  for (const when of ["before", "while"]) {
    test(`a stick that moved ${when} its record was damaged goes to no second pod${keys}`, async () => {
      const host = new MemoryHost(), unplug = stick(host, 1, "A", 0);
      await using rig = await startRig({ s: `usb: { vendor: 0403 }${keys}` }, host);
      const pod = await rig.admit("s");
      const move = () => (unplug(), stick(host, 2, "A", 1), stick(host, 1, "B", 2));
      if (when === "before") await rig.restart((move(), await rig.settle(SETTLE_MS), pod));
      await rig.restartDaemon(() => (damage(rig), when === "while" && move()));
      await rig.settle(60_000);
      assert.deepEqual(rig.view("s").healthy.filter((id) => id !== port(1)), []);
      await assert.rejects(rig.restart(pod), /damaged record/);
      pod.release();
      await rig.settle(30_000 + END_MS);
      assert.deepEqual(rig.view("s").healthy, [port(1), port(2)]);
    });
  }
}

for (
  const [what, keys] of Object.entries({
    "a serial": "usb: { serial: A }",
    "a port that stands for whatever is in it": "usb: { port: 1-1 }",
    "a link": "path: /dev/by-id/a",
  })
) {
  test(`a pod restarts after its record is damaged if its ID is ${what}`, async () => {
    const host = new MemoryHost();
    stick(host, 1, "A", 0);
    host.link("/dev/by-id/a", "../ttyUSB0");
    await using rig = await startRig({ s: keys }, host);
    const pod = await rig.admit("s"), before = rig.inside(pod);
    await rig.restartDaemon(() => damage(rig));
    assert.deepEqual(await rig.restart(pod), before);
  });
}

const generic = (...names) =>
  load(
    `domain: t.io\ndevices: [${
      names.map((name) => `{ name: ${name}, groups: [{ paths: [{ path: /dev/ttyUSB0 }] }] }`)
    }]`,
  );

for (
  const [what, before, after] of [
    ["nodeplug's format", { one: "usb: { serial: A }" }, "one"],
    ["nodeplug's format and another name", { one: "path: /dev/ttyUSB0" }, "two"],
    ["another name in that format", generic("one"), "two"],
  ]
) {
  test(`another plugin's format does not offer what a pod holds under ${what}`, async () => {
    const host = new MemoryHost();
    stick(host, 1, "A", 0);
    await using rig = await startRig(before, host);
    const pod = await rig.admit("one");
    await rig.configure(generic(after));
    assert.match(rig.misses(after), /hold.* it as t.io\/one/);
    await assertHeldThenFree(rig, pod, after);
  });
}

test("another plugin's format may still give one device to two pods under two names", async () => {
  const host = new MemoryHost();
  stick(host, 1, "A", 0);
  await using rig = await startRig(generic("one", "two"), host);
  await rig.admit("one");
  assert.equal((await rig.admit("two")).waiting, undefined);
});

for (const keys of ["path: /dev/snd", "path: /dev/null, with: [/dev/snd]"]) {
  test(`a directory that a pod's card will return to is not offered meanwhile, by ${keys}`, async () => {
    const m = new Machine();
    for (const path of ["/dev/snd/controlC0", "/dev/null"]) m.host.plug(path);
    const card = (number) => {
      const unplug = m.usb("1", { number, serial: "A" });
      const undo = m.nodes(`${usbPlace("1")}/1-1:1.0`, { sound: ["snd/controlC1"] });
      return () => (undo(), unplug());
    };
    const unplug = card(2);
    await using rig = await startRig({ card: "usb: { serial: A }", all: keys }, m.host);
    const pod = await rig.admit("card");
    unplug();
    await assert.rejects(rig.restart(pod));
    await rig.settle(60_000);
    assert.equal(rig.view("all").allocatable, 0);
    assert.match(rig.misses("all"), /a device that is missing may come back into it/);
    card(3);
    await rig.settle(SETTLE_MS);
    assert.equal((await rig.restart(pod))["/dev/snd/controlC1"], "/dev/snd/controlC1");
  });
}

test("two held disks stay their pod's when it makes one volume of them, also after a reboot", async () => {
  const m = new Machine(), disks = ["sda", "sdb"].map((disk, n) => scsiUnit(m, n, { disk }));
  await using rig = await startRig({ a: "path: /dev/sd?" }, m.host);
  const pod = await rig.admit("a", 2);
  volume(m, "md0", disks);
  for (const boot of ["", "second"]) {
    await rig.restartDaemon(() => m.host.write("/proc/sys/kernel/random/boot_id", boot));
    assert.deepEqual(rig.view("a").healthy, ["/dev/sda", "/dev/sdb"]);
    assert.deepEqual(Object.keys(await rig.restart(pod)), ["/dev/sda", "/dev/sdb"]);
  }
});
