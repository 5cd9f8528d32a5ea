// The keys in the ledger, as release 0.2.0 wrote and reads them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { nodeNumber } from "../../src/core/host_node.ts";
import { Host } from "../../src/host/host.ts";
import { findFor } from "../../src/kinds/kinds.ts";
import { mayBeSame } from "../../src/model/keys.ts";
import { ManualClock, MemoryHost } from "../../testing.ts";
import { fixture, port } from "../support/fixtures.ts";
import { Machine, pciDirectory, usbPlace } from "../support/machine.ts";
import { config } from "../support/rig.ts";

const OLD_FIELDS = "path serial wwid model port address place siblings family byPort cloned";

function scsiDisk(m, parent, name, wwid) {
  const at = `${parent}/host0/target0:0:0/0:0:0:0`, disk = `${at}/block/${name}`;
  m.device(at, "scsi", { files: { wwid, model: "SSD" } });
  m.device(disk, "block", { node: name, hardware: at });
  m.device(`${disk}/${name}1`, "block", { node: `${name}1` });
}

/** A machine whose devices all have `mark` in their names. */
function machine(mark) {
  const m = new Machine(), sf = `${pciDirectory("0000:03:00.0")}/mlx5_core.sf.2`;
  m.usb(1, { number: 2, ttys: [0], serial: `S${mark}` });
  m.host.link("/sys/class/tty/ttyUSB0", `${usbPlace(1)}/1-1:1.0/ttyUSB0/tty/ttyUSB0`);
  m.usb(2, { number: 3, serial: `D${mark}`, vendor: "0bda" });
  scsiDisk(m, pciDirectory("0000:00:1f.2"), "sda", `t10.ATA  ${mark}`);
  scsiDisk(m, `${usbPlace(2)}/1-2:1.0`, "sdb", `naa.${mark}`);
  m.gpu("0000:01:00.0", 0, { id: `1002:000${mark}` });
  m.device(sf, "auxiliary", { files: { sfnum: mark } });
  m.nodes(sf, { infiniband_verbs: ["infiniband/uverbs0"] });
  const input = "/sys/devices/virtual/input/input5";
  m.device(input, "input", { files: { name: `Pad${mark}` } });
  m.nodes(input, { input: ["input/event5"] });
  return m.host;
}

async function find(fs, resource, keys, name = keys.path ?? "id") {
  const host = new Host({ fs, hostRoot: "/", clock: new ManualClock() });
  const [spec] = config({ r: resource }).resources;
  const granted = { name, keys: [keys], paths: [], nodes: [] };
  findFor(host, spec, granted);
  await host.usb.reads.finished(1000, new AbortController().signal);
  return findFor(host, spec, granted);
}

const STICK = { port: port(1), serial: "S1", model: "0403:6001" };
const SATA = { model: "SSD", address: "0000:00:1f.2", family: "block" };
const DISK = "host/target:0:0/:0:0:0/block/sd";

/** Each resource, the keys that 0.2.0 wrote for it, and whether those tell it from its like. */
const WRITTEN = [
  ["usb: { vendor: 0403 }", STICK],
  ["path: /dev/ttyUSB0", { path: "/dev/ttyUSB0", ...STICK }],
  ["path: /dev/sda1", { path: "/dev/sda1", wwid: "t10.ATA  1", ...SATA }],
  ["path: /dev/sdb", {
    path: "/dev/sdb",
    port: port(2),
    serial: "D1",
    model: "0bda:6001",
    wwid: "naa.1",
  }],
  ["pci: { driver: amdgpu }", { address: "0000:01:00.0", model: "1002:0001" }],
  ["sysfs: { subsystem: tty }", { ...STICK, place: "if0/ttyUSB/tty/ttyUSB", family: "tty" }],
  ["sysfs: { subsystem: block }", {
    ...SATA,
    wwid: "t10.ATA_1-part1",
    place: `0000:00:1f.2/${DISK}/sd1`,
    siblings: "1,1,1,1,1",
  }],
  ["sysfs: { subsystem: block }", {
    wwid: "naa.1",
    model: "SSD",
    place: `${port(2)}/if0/${DISK}`,
    siblings: "1,1,1,1",
    family: "block",
  }],
  ["sysfs: { subsystem: input, attributes: { name: Pad1 } }", {
    place: "input/input5",
    siblings: "",
    family: "input",
  }],
  ["sysfs: { subsystem: auxiliary }", {
    place: "0000:03:00.0/mlx5_core.sf.",
    siblings: "1",
    address: "0000:03:00.0",
    family: "auxiliary",
  }, false],
];

for (const [resource, old, tells = true] of WRITTEN) {
  test(`the keys of 0.2.0 for ${resource} at ${old.place ?? old.path ?? "its root"} are understood and kept`, async () => {
    const { hardware, sure, keys: [keys] } = await find(machine(1), resource, old);
    assert.ok(hardware && sure);
    const kept = Object.entries(keys)
      .filter(([field, value]) => OLD_FIELDS.split(" ").includes(field) && value !== undefined)
      // For these, 0.2.0 neither wrote nor reads the field.
      .filter(([field]) => field in old || !["place", "siblings"].includes(field));
    assert.deepEqual(Object.fromEntries(kept), old);

    const stored = JSON.parse(JSON.stringify(keys));
    assert.deepEqual((await find(machine(1), resource, stored)).keys, [keys]);
    assert.equal((await find(machine(2), resource, stored)).hardware, undefined);
    assert.equal((await find(machine(2), resource, old)).hardware === undefined, tells);
  });
}

test("two records may be of one device if they share a name, a place or a path, whatever their kinds", () => {
  const [usb, tty, partition, usbDisk, gpu, member, sysfsPartition, sysfsUsbDisk] = WRITTEN
    .map(([, keys]) => keys);
  const pairs = [
    [usb, tty, true],
    [usb, { ...member, port: port(9) }, true],
    [usb, { port: port(1) }, true],
    [usb, usbDisk, false],
    [partition, sysfsPartition, true],
    [{ ...partition, address: "0000:09:00.0" }, sysfsPartition, true],
    [usbDisk, sysfsUsbDisk, true],
    [gpu, { path: "/dev/dri/card0", family: "char/226", address: gpu.address }, true],
    [gpu, partition, false],
    [{ path: "/dev/a" }, { path: "/dev/a" }, true],
    [{ path: "/dev/a" }, { path: "/dev/b" }, false],
    [{}, {}, false],
  ];
  for (const [a, b, expected] of pairs) {
    assert.deepEqual(
      [mayBeSame(a, b), mayBeSame(b, a)],
      [expected, expected],
      JSON.stringify([a, b]),
    );
  }
});

test("a mediated device that is made anew as another type is not the granted one", async () => {
  const fs = new MemoryHost(fixture("base")), uuid = "11111111-1111-4111-8111-111111111111";
  const found = (keys) => find(fs, "mdev: { type: mtty-* }", keys, uuid);
  const { keys: [keys] } = await found({ address: uuid });
  assert.ok((await found(keys)).hardware);
  const { problem, suspects } = await found({ ...keys, model: "mtty-2" });
  assert.match(problem, /another device \(mtty-1\)/);
  assert.ok(suspects.includes(nodeNumber(fs.entry("/dev/vfio/29"))));
});

test("a stick with no serial is only presumed to be the granted one in another port", async () => {
  const keys = { path: "/dev/ttyUSB0", port: port(1), model: "0403:6001" };
  for (const [chain, isMoved] of [[1, false], [2, true]]) {
    const m = new Machine();
    m.usb(chain, { number: 2, ttys: [0] });
    const { sure, presumed } = await find(m.host, "path: /dev/ttyUSB0", keys);
    assert.deepEqual([sure, presumed], [!isMoved, isMoved]);
  }
});
