// Layouts of sysfs in which one device lies above, below or beside another.
import assert from "node:assert/strict";
import { test } from "node:test";
import { port } from "../support/fixtures.ts";
import { all, Machine, pciDirectory } from "../support/machine.ts";
import { SETTLE_MS, startRig } from "../support/rig.ts";

const AHCI = pciDirectory("0000:00:1f.2");
const offered = (rig, name) =>
  rig.served(name).plugin.snapshot.offers.filter((o) => o.healthy)
    .flatMap((o) => o.hardware.paths.map((p) => p.path));

function scsi(machine, n, { block, sg, driver = "sd", partitions = [], ...files }) {
  const directory = `${AHCI}/ata${n + 1}/host${n}/target${n}:0:0/${n}:0:0:0`,
    disk = `${directory}/block/${block}`;
  return all([
    machine.device(directory, "scsi", { driver, files }),
    machine.device(disk, "block", { node: block, hardware: directory }),
    machine.nodes(directory, { scsi_generic: [sg] }),
    ...partitions.map((p) => machine.device(`${disk}/${block}${p}`, "block", { node: block + p })),
  ]);
}

for (const exclude of ["{ name: sda }", "{ attributes: { wwid: naa.SYSTEM } }"]) {
  test(`exclude ${exclude} also keeps the disk's partitions out`, async () => {
    const m = new Machine();
    scsi(m, 0, { block: "sda", sg: "sg0", wwid: "naa.SYSTEM", partitions: [1, 2] });
    scsi(m, 1, { block: "sdb", sg: "sg1", wwid: "naa.DATA" });
    await using rig = await startRig(
      { d: `sysfs: { subsystem: block }, exclude: [${exclude}]` },
      m.host,
    );
    assert.deepEqual(offered(rig, "d"), ["/dev/sdb"]);
  });
}

test("a bench that is out for repair is not offered through its inner hub chip", async () => {
  const m = new Machine();
  m.usb("1", { hub: true, vendor: "05e3", number: 10 });
  m.usb("1.4", { hub: true, vendor: "05e3", number: 11 });
  m.usb("1.4.1", { number: 12, ttys: [0] });
  await using rig = await startRig({
    b: `hub: { vendor: 05e3 }, exclude: [{ port: "${port(1)}" }]`,
  }, m.host);
  assert.deepEqual(offered(rig, "b"), []);
});

test("a pod that was given sr0 is not given a disk that arrives before it", async () => {
  const m = new Machine();
  m.pci("0000:00:1f.2", { id: "8086:1e03", code: "010601", driver: "ahci" });
  scsi(m, 0, { block: "sda", sg: "sg0", wwid: "naa.A" });
  m.host.plug(`${AHCI}/ata2`, { type: "dir" }); // An empty port has its directory too.
  scsi(m, 2, { block: "sr0", sg: "sg1", driver: "sr" });
  await using rig = await startRig({ dvd: 'pci: { driver: ahci }, nodes: ["sr*"]' }, m.host);
  const pod = await rig.admit("dvd");
  scsi(m, 1, { block: "sdb", sg: "sg2", wwid: "naa.B" });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/sr0": "/dev/sr0" });
});

test("a pod that was given sr0 restarts when an unrelated disk leaves", async () => {
  const m = new Machine();
  m.pci("0000:00:1f.2", { id: "8086:1e03", code: "010601", driver: "ahci" });
  const out = scsi(m, 0, { block: "sda", sg: "sg0", wwid: "naa.A" });
  scsi(m, 2, { block: "sr0", sg: "sg1", driver: "sr" });
  await using rig = await startRig({ dvd: 'pci: { driver: ahci }, nodes: ["sr*"]' }, m.host);
  const pod = await rig.admit("dvd");
  out();
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/sr0": "/dev/sr0" });
});

test("an HBA's pod does not find another disk at /dev/sda", async () => {
  const m = new Machine();
  m.pci("0000:00:1f.2", { id: "8086:1e03", code: "010601", driver: "ahci" });
  const out = scsi(m, 0, { block: "sda", sg: "sg0", wwid: "naa.A" });
  scsi(m, 1, { block: "sdb", sg: "sg1", wwid: "naa.B" });
  await using rig = await startRig({ hba: "pci: { driver: ahci }" }, m.host);
  const pod = await rig.admit("hba");
  out();
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/sdb": "/dev/sdb", "/dev/sg1": "/dev/sg1" });
});

test("an eMMC's boot1 and p1 have different roles", async () => {
  const m = new Machine(),
    card = "/sys/devices/platform/fe340000.mmc/mmc_host/mmc0/mmc0:0001",
    disk = `${card}/block/mmcblk0`;
  m.device(card, "mmc", { files: { serial: "0x1234" } });
  m.device(disk, "block", { node: "mmcblk0", hardware: card });
  for (const p of ["boot0", "boot1", "p1"]) {
    m.device(`${disk}/mmcblk0${p}`, "block", { node: `mmcblk0${p}` });
  }
  await using rig = await startRig({ d: "sysfs: { subsystem: block, name: mmcblk0 }" }, m.host);
  const pod = await rig.admit("d");
  assert.equal(rig.inside(pod)["/dev/mmcblk0p1"], "/dev/mmcblk0p1");
});

const xvd = (m, letter) => {
  const at = `/sys/devices/vbd-${51712 + 16 * (letter.charCodeAt(0) - 97)}`;
  return all([
    m.device(at, "xen", { driver: "vbd" }),
    m.device(`${at}/block/xvd${letter}`, "block", { node: `xvd${letter}`, hardware: at }),
  ]);
};
const XEN = { d: 'sysfs: { subsystem: block, name: "xvd[b-z]" }' };

test("a Xen disk's pod is not given the next disk when its own is detached", async () => {
  const m = new Machine(), [, b] = ["a", "b", "c"].map((l) => xvd(m, l));
  await using rig = await startRig(XEN, m.host);
  const pod = await rig.admit("d", [rig.view("d").healthy[0]]);
  assert.deepEqual(rig.inside(pod), { "/dev/xvdb": "/dev/xvdb" });
  b();
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(pod), /it is gone/);
});

test("a new sibling is offered after an earlier one has left", async () => {
  const m = new Machine(), [, b] = ["a", "b", "c"].map((l) => xvd(m, l));
  await using rig = await startRig(XEN, m.host);
  b();
  await rig.settle(SETTLE_MS);
  xvd(m, "d");
  await rig.settle(120_000);
  assert.deepEqual(offered(rig, "d").sort(), ["/dev/xvdc", "/dev/xvdd"], rig.misses("d"));
});

function multipathNvme(m) {
  const controller = `${pciDirectory("0000:09:00.0")}/nvme/nvme0`,
    subsys = "/sys/devices/virtual/nvme-subsystem/nvme-subsys0";
  m.pci("0000:09:00.0", { id: "144d:a824", code: "010802", driver: "nvme", numa: 1 });
  m.device(controller, "nvme", { node: "nvme0", files: { serial: "S1" } });
  m.device(`${controller}/nvme0c0n1`, "block", {
    hardware: controller,
    files: { wwid: "eui.0025", hidden: 1 },
  });
  m.device(subsys, "nvme-subsystem", { files: { serial: "S1" } });
  m.host.link(`${subsys}/nvme0`, controller);
  m.device(`${subsys}/nvme0n1`, "block", {
    node: "nvme0n1",
    hardware: subsys,
    files: { wwid: "eui.0025" },
  });
  return m.host;
}

test("the Raw disk recipe works under native NVMe multipath", async () => {
  await using rig = await startRig({
    d: "sysfs: { subsystem: block, attributes: { wwid: eui.0025 } }",
  }, multipathNvme(new Machine()));
  assert.deepEqual(offered(rig, "d"), ["/dev/nvme0n1"], rig.misses("d"));
});

test("an NVMe function and its namespace are not in two pods", async () => {
  await using rig = await startRig({
    n: "pci: { driver: nvme, address: 09:00.0 }",
    d: "sysfs: { subsystem: block, name: nvme0n1 }",
  }, multipathNvme(new Machine()));
  assert.deepEqual([offered(rig, "n"), offered(rig, "d")], [["/dev/nvme0", "/dev/nvme0n1"], []]);
});

test("a UART's driver is found through the serial core of Linux 6.8", async () => {
  const m = new Machine(),
    uart = "/sys/devices/platform/soc/fe201000.serial",
    line = `${uart}/fe201000.serial:0/fe201000.serial:0.0`;
  m.device(uart, "amba", { driver: "uart-pl011" });
  m.device(line, "serial-base", { driver: "port" });
  m.device(`${line}/tty/ttyAMA0`, "tty", { node: "ttyAMA0", hardware: line });
  await using rig = await startRig({ t: "sysfs: { subsystem: tty, driver: uart-pl011 }" }, m.host);
  assert.deepEqual(offered(rig, "t"), ["/dev/ttyAMA0"], rig.misses("t"));
});

test("a disk that backs a bcache can be read", async () => {
  const m = new Machine();
  scsi(m, 0, { block: "sda", sg: "sg0", wwid: "naa.A" });
  m.device("/sys/devices/virtual/block/bcache0", "block", { node: "bcache0" });
  m.host.link(
    `${AHCI}/ata1/host0/target0:0:0/0:0:0:0/block/sda/bcache/dev`,
    "/sys/devices/virtual/block/bcache0",
  );
  await using rig = await startRig({ d: "sysfs: { subsystem: block, name: sda }" }, m.host);
  assert.deepEqual(offered(rig, "d"), ["/dev/sda"]);
});

test("a wwid as explain shows it selects the disk", async () => {
  const m = new Machine();
  scsi(m, 0, {
    block: "sda",
    sg: "sg0",
    wwid: "t10.ATA     QEMU HARDDISK                           QM00001",
  });
  await using rig = await startRig({ d: "sysfs: { subsystem: block }" }, m.host);
  const [id] = rig.view("d").healthy;
  await rig.configure({ d: `sysfs: { subsystem: block, attributes: { wwid: "${id}" } }` });
  assert.deepEqual(offered(rig, "d"), ["/dev/sda"], rig.misses("d"));
});

test("a device that is known only by its rank is refused once its siblings have changed", async () => {
  const m = new Machine(), codec = "/sys/devices/platform/codec/video4linux";
  const video = (n) => m.device(`${codec}/video${n}`, "video4linux", { node: `video${n}` });
  const [first] = [video(0), video(1)];
  await using rig = await startRig({ v: "sysfs: { subsystem: video4linux }" }, m.host);
  const pod = await rig.admit("v", ["platform/codec/video4linux/video"]);
  first();
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(pod), /their number has changed/);
  video(0);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/video0": "/dev/video0" });
  assert.equal(rig.view("v").allocatable, 2);
});

for (
  const keys of [
    "sysfs: { subsystem: nvme }, exclude: [{ subsystem: block, name: nvme0n1 }]",
    "sysfs: { subsystem: block }, exclude: [{ subsystem: nvme, name: nvme0 }]",
  ]
) {
  test(`under multipath, ${keys} offers nothing`, async () => {
    const m = new Machine(), at = `${pciDirectory("0000:09:00.0")}/nvme/nvme0`;
    const files = { wwid: "eui.A" };
    m.pci("0000:09:00.0", { id: "144d:a808", code: "010802", driver: "nvme" });
    m.device(at, "nvme", { node: "nvme0", files: { serial: "S1" } });
    m.device(`${at}/nvme0c0n1`, "block", { files });
    m.device("/sys/devices/virtual/nvme-subsystem/nvme-subsys0/nvme0n1", "block", {
      node: "nvme0n1",
      files,
    });
    await using rig = await startRig({ d: keys }, m.host);
    assert.deepEqual(offered(rig, "d"), []);
  });
}

for (const nodes of ["", ", nodes: [block]"]) {
  test(`a SAS disk that is reseated comes back to its pod${nodes}`, async () => {
    const m = new Machine(), hba = pciDirectory("0000:03:00.0");
    m.pci("0000:03:00.0", { id: "1000:0072", code: "010700", driver: "mpt3sas" });
    const disk = (n, name, wwid) => {
      const port = `${hba}/host0/port-0:${n}`,
        at = `${port}/end_device-0:${n}/target0:0:${n}/0:0:${n}:0`;
      return all([
        () => m.host.unplug(port),
        m.device(at, "scsi", { driver: "sd", files: { wwid } }),
        m.device(`${at}/block/${name}`, "block", { node: name, hardware: at }),
      ]);
    };
    disk(0, "sda", "naa.A");
    const out = disk(1, "sdb", "naa.B");
    await using rig = await startRig({ h: `pci: { driver: mpt3sas }${nodes}` }, m.host);
    const pod = await rig.admit("h"), before = rig.inside(pod);
    out();
    await rig.settle(3000);
    disk(2, "sdb", "naa.B");
    await rig.settle(60_000);
    assert.deepEqual(await rig.restart(pod), before);
  });
}

test("a hub's exclude of a device behind it keeps that device out", async () => {
  const m = new Machine();
  m.usb("1", { hub: true, vendor: "05e3", number: 10 });
  m.usb("1.1", { number: 12, ttys: [0], serial: "CONSOLE1" });
  m.usb("1.2", { number: 13, ttys: [1] });
  await using rig = await startRig(
    { b: "hub: { vendor: 05e3 }, exclude: [{ serial: CONSOLE1 }]" },
    m.host,
  );
  await rig.settle(3000);
  assert.match(rig.misses("b"), /it gives access to a device that exclude leaves out/);
  assert.deepEqual(offered(rig, "b"), []);
});

test("an excluded disk is not offered through its sg node", async () => {
  const m = new Machine(), at = `${pciDirectory("0000:00:1f.2")}/ata1/host0/target0:0:0/0:0:0:0`;
  m.device(at, "scsi", { driver: "sd" });
  m.device(`${at}/block/sda`, "block", { node: "sda", hardware: at });
  m.nodes(at, { scsi_generic: ["sg0"] });
  await using rig = await startRig({
    b: 'sysfs: { subsystem: scsi }, nodes: ["sg*"], exclude: [{ subsystem: block, name: sda }]',
  }, m.host);
  assert.deepEqual(offered(rig, "b"), []);
});
