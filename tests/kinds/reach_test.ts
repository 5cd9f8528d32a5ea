// What a device file gives access to, whichever kinds select it and the other.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Host } from "../../src/host/host.ts";
import { overlapsExcluded } from "../../src/kinds/reach.ts";
import { ManualClock } from "../../testing.ts";
import {
  block,
  join,
  namespace,
  nvmeController,
  scsiUnit,
  virtualBlock,
  volume,
} from "../support/drives.ts";
import { busNode } from "../support/fixtures.ts";
import { Machine, usbPlace } from "../support/machine.ts";
import { SETTLE_MS, startRig } from "../support/rig.ts";

/** A host with one of each sort of drive and volume. */
function server() {
  const m = new Machine();
  const sda = scsiUnit(m, 0, { disk: "sda", partitions: [1, 2] });
  volume(m, "dm-0", [`${sda}/sda2`]);
  volume(m, "dm-1", [virtualBlock("dm-0")]);
  volume(m, "dm-2", [virtualBlock("dm-0")]);
  volume(m, "md0", [scsiUnit(m, 1, { disk: "sdb" }), scsiUnit(m, 2, { disk: "sdc" })]);
  block(m, `${virtualBlock("md0")}/md0p1`);
  scsiUnit(m, 3, { disk: "sr0" });
  scsiUnit(m, 4, { tapes: ["st0", "nst0"] });
  m.usb(1, { number: 2 });
  volume(m, "dm-3", [scsiUnit(m, 5, { disk: "sdd", below: `${usbPlace(1)}/1-1:1.0` })]);
  nvmeController(m, 0);
  for (const number of [1, 2]) namespace(m, 0, number);
  nvmeController(m, 1);
  nvmeController(m, 2, 1);
  namespace(m, 1, 1, { through: [1] });
  namespace(m, 1, 2, { through: [2] });
  m.nodes("/sys/devices/platform/flash", { mtd: ["mtd0", "mtd0ro", "mtd1"] });
  return m;
}

const BUS = busNode(2).slice("/dev/".length);

/** The selectors of other kinds that give one device file alone. */
const ALSO = {
  sda: ["pci: { address: 01:00.0 }, nodes: [sda]"],
  sg0: ["pci: { address: 01:00.0 }, nodes: [sg0]"],
  nvme0: ["pci: { address: a0:00.0 }, nodes: [nvme]"],
  nvme1: ["pci: { address: a1:00.0 }, nodes: [nvme]"],
  [BUS]: ["usb: { vendor: 0403 }, nodes: [bus]"],
  sg5: ["usb: { vendor: 0403 }, nodes: [sg5]"],
};

/** Each way to select just the device file of this name. */
const waysTo = (name) => [
  `path: "/dev/${name}"`,
  ...name.includes("/") ? [] : [`sysfs: { name: ${name} }, nodes: [${name}]`],
  ...ALSO[name] ?? [],
];

const OVERLAPPING = [
  ["sda", "sg0"],
  ["sda", "bsg/0:0:0:0"],
  ["sg0", "sda1"],
  ["sda", "dm-0"],
  ["sg0", "dm-2"],
  ["sda2", "dm-1"],
  ["sdb", "md0p1"],
  ["sdb", "sdc"],
  ["sr0", "sg3"],
  ["st0", "nst0"],
  ["st0", "sg4"],
  [BUS, "dm-3"],
  [BUS, "bsg/5:0:0:0"],
  ["sg5", "sdd"],
  ["nvme0", "nvme0n2"],
  ["nvme0", "ng0n1"],
  ["nvme0n1", "ng0n1"],
  ["nvme1", "nvme1n1"],
  ["nvme2", "ng1n2"],
  ["nvme1n1", "ng1n1"],
  ["mtd0", "mtd0ro"],
];
const APART = [
  ["sda1", "sda2"],
  ["sda1", "dm-0"],
  ["dm-1", "dm-2"],
  ["sda", "sg1"],
  ["nvme0n1", "nvme0n2"],
  ["nvme0n1", "ng0n2"],
  ["nvme1", "nvme1n2"],
  ["nvme1", "nvme2"],
  ["mtd0", "mtd1"],
];

const counts = (rig) => ["a", "b"].map((name) => rig.view(name).allocatable);

for (const [pairs, overlap] of [[OVERLAPPING, true], [APART, false]]) {
  for (const [one, other] of pairs) {
    test(`${one} and ${other} ${overlap ? "overlap" : "do not overlap"} under any kinds`, async () => {
      await using rig = await startRig({}, server().host);
      for (const a of waysTo(one)) {
        for (const b of waysTo(other)) {
          await rig.configure({ a, b });
          assert.deepEqual(counts(rig), [1, overlap ? 0 : 1], `${a}, then ${b}`);
          if (overlap) assert.match(rig.misses("b"), /t.io\/a/);
        }
      }
    });
  }
}

test("exclude goes by the same rule, from either side", () => {
  const host = new Host({ fs: server().host, hostRoot: "/", clock: new ManualClock() });
  const node = (name) => host.sys.node(`/dev/${name}`);
  for (const [pairs, overlap] of [[OVERLAPPING, true], [APART, false]]) {
    for (const [out, other] of [...pairs, ...pairs.map((pair) => pair.toReversed())]) {
      const hardware = { paths: [{ nodes: [node(other)] }] };
      assert.equal(overlapsExcluded(host, { nodes: [node(out)] })(hardware), overlap, out);
      const directories = [host.sys.deviceOf(node(out).entry)];
      assert.equal(overlapsExcluded(host, { directories })(hardware), overlap, out);
    }
  }
});

for (const a of ["path: /dev/sda", "sysfs: { name: sda }", "pci: { driver: ahci }"]) {
  for (const isHeld of [false, true]) {
    test(`a volume that is made on a ${isHeld ? "held" : "free"} disk is withheld: ${a}`, async () => {
      const m = new Machine(), sda = scsiUnit(m, 0, { disk: "sda" });
      await using rig = await startRig({ a }, m.host);
      const b = "path: /dev/dm-*", pod = isHeld && await rig.admit("a");
      await rig.configure(isHeld ? { b, a } : { a, b });
      block(m, `${sda}/sda1`);
      const remove = volume(m, "dm-0", [`${sda}/sda1`]);
      await rig.settle();
      assert.equal(rig.view("b").allocatable, 0);
      if (pod) return void await rig.restart(pod);
      remove();
      volume(m, "dm-0", [scsiUnit(m, 1, { disk: "sdb", below: "/sys/devices/other" })]);
      await rig.settle();
      assert.deepEqual(counts(rig), [1, 1], "its number went to a volume of another disk");
    });
  }
}

for (
  const [when, lagMs, seenMs] of [["just after", 50, 50], ["soon after", 1000, 1000], [
    "long after",
    60_000,
    30_000,
  ]]
) {
  test(`a disk that joins a volume ${when} its device file is made is seen to`, async () => {
    const m = new Machine(), sda = scsiUnit(m, 0, { disk: "sda" });
    await using rig = await startRig({ a: "path: /dev/sda", b: "path: /dev/md*" }, m.host);
    volume(m, "md0", []);
    await rig.settle(lagMs);
    assert.deepEqual(counts(rig), [1, 1]);
    join(m, "md0", sda);
    await rig.settle(seenMs);
    assert.deepEqual(counts(rig), [1, 0]);
  });
}

for (const through of [undefined, [1]]) {
  test(`a new ${through ? "multipath " : ""}namespace is its controller's`, async () => {
    const m = new Machine(), drive = through ? 0 : 1;
    nvmeController(m, 0);
    nvmeController(m, 1, drive);
    await using rig = await startRig({ a: "path: /dev/nvme1", b: "path: /dev/n*n1" }, m.host);
    namespace(m, drive, 1, { through });
    await rig.settle();
    assert.deepEqual(counts(rig), [1, 0]);
  });
}

test("a multipath NVMe drive comes with its namespaces, which keep their roles", async () => {
  const m = new Machine();
  nvmeController(m, 0);
  await using rig = await startRig({ a: "pci: { driver: nvme }" }, m.host);
  const remove = namespace(m, 0, 1, { through: [0] });
  namespace(m, 0, 2, { through: [0] });
  await rig.settle(SETTLE_MS);
  const pod = await rig.admit("a");
  const same = (...names) => Object.fromEntries(names.map((n) => [`/dev/${n}`, `/dev/${n}`]));
  assert.deepEqual(rig.inside(pod), same("nvme0", "nvme0n1", "ng0n1", "nvme0n2", "ng0n2"));
  remove();
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), same("nvme0", "nvme0n2", "ng0n2"));
});

for (
  const a of [
    'path: "/dev/[ds][gm]*[01]", exclude: [/dev/sda]',
    'sysfs: { name: ["dm-*", "sg[01]"] }, exclude: [{ subsystem: block, name: sda }]',
  ]
) {
  test(`exclude keeps out a disk's volumes and other protocols: ${a}`, async () => {
    const m = new Machine();
    volume(m, "dm-0", [scsiUnit(m, 0, { disk: "sda" })]);
    scsiUnit(m, 1, { disk: "sdb" });
    await using rig = await startRig({ a }, m.host);
    assert.deepEqual(await rig.restart(await rig.admit("a")), { "/dev/sg1": "/dev/sg1" });
    assert.equal(rig.view("a").allocatable, 1);
  });
}
