import assert from "node:assert/strict";
import { test } from "node:test";
import { placeOf, Ranks } from "../../src/host/place.ts";
import { Sysfs } from "../../src/host/sysfs.ts";
import { MemoryHost } from "../../testing.ts";
import { port } from "../support/fixtures.ts";
import { all, Machine, pciDirectory, usbPlace } from "../support/machine.ts";
import { SETTLE_MS, startRig } from "../support/rig.ts";

const SOC = "/sys/devices/platform/soc", AHCI = pciDirectory("0000:00:1f.2");

/** A SCSI device on the controller's host `n`. */
function scsi(machine, n, { block, sg, driver = "sd", partitions = [], ...files }) {
  const directory = `${AHCI}/host${n}/target${n}:0:0/${n}:0:0:0`,
    disk = `${directory}/block/${block}`;
  return all([
    () => machine.host.unplug(`${AHCI}/host${n}`),
    machine.device(directory, "scsi", { driver, files }),
    machine.device(disk, "block", { node: block, hardware: directory }),
    machine.nodes(directory, { scsi_generic: [sg] }),
    ...partitions.map((p) => machine.device(`${disk}/${block}${p}`, "block", { node: block + p })),
  ]);
}

test("a place leaves out the numbers that come in order of arrival, and no others", () => {
  const pci = "pci0000:00/0000:00:1d.0/0000:04:00.0", uart = "platform/soc/fe201000.serial";
  const places = {
    [`${pci}/drm/renderD129`]: "0000:04:00.0/drm/renderD",
    [`${pci}/ata3/host2/target2:0:1/2:0:1:5/block/sdab/sdab12`]:
      "0000:04:00.0/ata/host/target:0:1/:0:1:5/block/sd/sd12",
    [`${pci}/nvme/nvme3/nvme3n2/nvme3n2p1`]: "0000:04:00.0/nvme/nvme/nvmen2/nvmen2p1",
    [`${pci}/sound/card2/pcmC2D7p`]: "0000:04:00.0/sound/card/pcmCD7p",
    [`${pci}/usb3/3-1/3-1.2/3-1.2:1.4/0003:046D:C52B.000A/hidraw/hidraw7`]:
      "if4/0003:046D:C52B/hidraw/hidraw",
    [`${pci}/usb3/3-1/3-1:1.0/i2c-3/3-0050`]: "if0/i2c-/-0050",
    "platform/axi/107d001000.serial/tty/ttyAMA10": "107d001000.serial/tty/ttyAMA",
    [`${uart}/tty/ttyAMA0`]: "fe201000.serial/tty/ttyAMA",
    [`${uart}/fe201000.serial:0/fe201000.serial:0.0/tty/ttyAMA0`]: "fe201000.serial/tty/ttyAMA",
    "platform/soc/fe204000.spi/spi_master/spi3/spi3.1": "fe204000.spi/spi_master/spi/spi.1",
    "platform/INT3446:00/gpiochip512": "platform/INT3446:00/gpiochip",
    "vbd-51728/block/xvdb": "vbd-51728/block/xvd",
    "virtual/block/loop3": "block/loop3",
  };
  for (const [directory, place] of Object.entries(places)) {
    assert.equal(placeOf(`/sys/devices/${directory}`), place);
  }
  const ttys = ["a/tty/ttyS9", "a/tty/ttyS10", "b/b:0/b:0.0/tty/ttyS4", "b/b:0/b:0.1/tty/ttyS5"];
  const sys = new Sysfs(
    new MemoryHost(Object.fromEntries(ttys.map((tty) => [`/sys/devices/${tty}`, { type: "dir" }]))),
    "",
  );
  assert.deepEqual(
    ttys.map((tty) => new Ranks(sys).of(`/sys/devices/${tty}`).place),
    ["a/tty/ttyS", "a/tty/ttyS+1", "b/tty/ttyS", "b/tty/ttyS+1"],
  );
});

test("a GPIO chip keeps its ID and its path in the container when its number changes", async () => {
  const machine = new Machine(), gpio = `${SOC}/fe200000.gpio`;
  const chip = (n) => machine.device(`${gpio}/gpiochip${n}`, "gpio", { node: `gpiochip${n}` });
  machine.device(gpio, "platform", { driver: "pinctrl" });
  const unplug = chip(0);
  await using rig = await startRig({
    gpio: "sysfs: { subsystem: platform, name: fe200000.gpio }, containerPath: { gpio: /dev/pins }",
  }, machine.host);
  const pod = await rig.admit("gpio", ["fe200000.gpio"]);
  unplug();
  machine.device(`${SOC}/other/gpiochip0`, "gpio", { node: "gpiochip0" });
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(pod), /it has no device file/);
  chip(4);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/pins": "/dev/gpiochip4" });
  assert.deepEqual(rig.view("gpio").healthy, ["fe200000.gpio"]);
});

test("a drive is selected below its controller, by subsystem, driver or name alone", async () => {
  const machine = new Machine();
  scsi(machine, 0, { block: "sda", sg: "sg0" });
  scsi(machine, 1, { block: "sr0", sg: "sg1", driver: "sr" });
  await using rig = await startRig({}, machine.host);
  for (
    const selector of [
      "subsystem: scsi, driver: sr",
      "subsystem: 's?si', name: '1:*'",
      "name: '1:0:0:0'",
    ]
  ) {
    await rig.configure({ dvd: `sysfs: { ${selector} }, nodes: ["sr*", "sg*"]` });
    const [{ devices }] = (await rig.explain()).resources;
    assert.deepEqual(
      devices.map(({ container }) => container.nodes.map((n) => `${n.target} ${n.kind} ${n.role}`)),
      [["/dev/sr0 block dev-block0", "/dev/sg1 scsi_generic dev-sg0"]],
    );
  }
});

test("a disk follows its wwid to another place, and its place does not stand for it", async () => {
  const machine = new Machine(),
    A = { wwid: "t10.ATA   A", partitions: [1] },
    B = { wwid: "naa.B" };
  let unplug = all([
    scsi(machine, 0, { ...A, block: "sda", sg: "sg0" }),
    scsi(machine, 1, { ...B, block: "sdb", sg: "sg1" }),
  ]);
  await using rig = await startRig({
    disk: 'sysfs: { subsystem: block, attributes: { wwid: ["t10.*", "naa.*"] } }, nodes: [block]',
    part: "sysfs: { subsystem: block, name: sd?1 }",
  }, machine.host);
  assert.deepEqual(rig.view("disk").healthy, ["naa.B", "t10.ATA_A"]);
  assert.match(rig.misses("part"), /^t10.ATA_A-part1: \/dev\/sda1 belongs to t.io\/disk/);
  const pod = await rig.admit("disk", ["t10.ATA_A"]);
  unplug();
  unplug = scsi(machine, 0, { ...B, block: "sda", sg: "sg0" });
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(pod), /another device \("naa.B"\) is in its place/);
  scsi(machine, 1, { ...A, partitions: [], block: "sdb", sg: "sg1" });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(
    await rig.restart(pod),
    { "/dev/sda": "/dev/sdb" },
    "the pod deleted a partition",
  );
  assert.deepEqual(rig.view("disk").healthy, ["naa.B", "t10.ATA_A"]);

  machine.host.write(`${AHCI}/host1/target1:0:0/1:0:0:0/wwid`, "naa.C\n");
  await assert.rejects(
    rig.restart(pod),
    /another device/,
    "its node has stayed, and the LUN has not",
  );
});

test("two paths to one disk are held back, and two disks with one serial go by their places", async () => {
  const machine = new Machine();
  for (
    const [n, id] of [{ wwid: "W" }, { wwid: "W" }, { serial: "0" }, { serial: "0" }].entries()
  ) {
    scsi(machine, n, { ...id, block: `sd${"abcd"[n]}`, sg: `sg${n}` });
  }
  await using rig = await startRig({ disk: "sysfs: { subsystem: block }" }, machine.host);
  assert.deepEqual(rig.view("disk").healthy.map((id) => id.split("/")[1]), ["host+2", "host+3"]);
  assert.match(rig.misses("disk"), /block sda: sdb has the same wwid/);
  const pod = await rig.admit("disk", [rig.view("disk").healthy[1]]);
  assert.deepEqual(await rig.restart(pod), { "/dev/sdd": "/dev/sdd" });
});

test("a part of a USB device is known by that device's serial", async () => {
  const machine = new Machine();
  const stick = (chain, n, serial) => {
    const tty = `${usbPlace(chain)}/1-${chain}:1.0/ttyUSB${n}/tty/ttyUSB${n}`;
    machine.host.link(`/sys/class/tty/ttyUSB${n}`, tty);
    const unplug = machine.usb(chain, { number: n + 2, ttys: [n], serial });
    return () => [unplug(), machine.host.unplug(`/sys/class/tty/ttyUSB${n}`)];
  };
  const unplug = stick(1, 0, "A");
  await using rig = await startRig({ tty: "sysfs: { subsystem: tty }" }, machine.host);
  const pod = await rig.admit("tty", [`${port(1)}/if0/ttyUSB/tty/ttyUSB`]);
  unplug();
  stick(1, 0, "B");
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(pod));
  assert.equal(rig.view("tty").allocatable, 0);
  stick(2, 1, "A");
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB1" });
});

test("a class that a module brings later is found at once, by its name or a glob", async () => {
  const machine = new Machine();
  await using rig = await startRig({
    named: "sysfs: { subsystem: apex }, count: 2",
    globbed: "sysfs: { subsystem: ap* }, count: 2",
  }, machine.host);
  const unplug = machine.device(`${SOC}/apex/apex_0`, "apex", { node: "apex_0" });
  await rig.settle();
  assert.deepEqual([rig.view("named").allocatable, rig.view("globbed").allocatable], [2, 2]);
  unplug();
  await rig.settle();
  assert.deepEqual([rig.view("named").allocatable, rig.view("globbed").allocatable], [0, 0]);
});

for (
  const keys of [
    "path: /dev/*, exclude: [/dev/sda]",
    "sysfs: { subsystem: [block, scsi_generic] }, exclude: [{ subsystem: block, name: sda }]",
  ]
) {
  test(`${keys} also leaves out the disk's sg, its partition and the volume on that`, async () => {
    const machine = new Machine(), volume = "/sys/devices/virtual/block/dm-0";
    scsi(machine, 0, { block: "sda", sg: "sg0", wwid: "naa.A", partitions: [1] });
    machine.device(volume, "block", { node: "dm-0" });
    machine.host.link(`${AHCI}/host0/target0:0:0/0:0:0:0/block/sda/sda1/holders/dm-0`, volume);
    machine.device("/sys/devices/virtual/block/loop0", "block", { node: "loop0" });
    await using rig = await startRig({ d: keys }, machine.host);
    assert.deepEqual(rig.view("d").healthy.map((id) => id.split("/").at(-1)), ["loop0"]);
  });
}

test("a path that excludes an NVMe controller leaves out its namespaces", async () => {
  const machine = new Machine();
  for (const n of [0, 1]) {
    const controller = `${pciDirectory(`0000:0${n}:00.0`)}/nvme/nvme${n}`;
    machine.device(controller, "nvme", { node: `nvme${n}` });
    machine.device(`${controller}/nvme${n}n1`, "block", {
      node: `nvme${n}n1`,
      hardware: controller,
    });
  }
  await using rig = await startRig(
    { d: "path: /dev/nvme?n1, exclude: [/dev/nvme0]" },
    machine.host,
  );
  assert.deepEqual(rig.view("d").healthy, ["/dev/nvme1n1"]);
});
