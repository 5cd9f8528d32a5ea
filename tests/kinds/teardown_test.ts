// The kernel takes a device apart in steps, and the daemon may look at it between any two of them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { block, join, scsiUnit, virtualBlock } from "../support/drives.ts";
import { Machine } from "../support/machine.ts";
import { SETTLE_MS, startRig } from "../support/rig.ts";

const DISK_RESOURCES = [
  "sysfs: { subsystem: block }",
  "sysfs: { subsystem: block, attributes: { model: ST16* } }",
  "path: /dev/sd?",
];

/** Plugs in the disk sda, and returns its SCSI unit's directory and a way to remove its device file. */
function plugDisk(m, files) {
  const disk = scsiUnit(m, 0, { disk: "sda" }), unit = disk.replace("/block/sda", "");
  for (const [name, text] of Object.entries(files)) m.host.write(`${unit}/${name}`, text);
  const unplug = m.device(disk, "block", { node: "sda", hardware: unit });
  return { unit, unplug };
}

for (const resource of DISK_RESOURCES) {
  for (const files of [{ wwid: "naa.A", model: "ST16000" }, { model: "ST16000" }]) {
    const attributes = Object.keys(files).join(" and ");
    test(`with ${resource}, a disk that loses its ${attributes} before its device file comes back`, async () => {
      const m = new Machine(), { unit, unplug } = plugDisk(m, files);
      await using rig = await startRig({ d: resource }, m.host);
      const pod = await rig.admit("d");
      for (const name of Object.keys(files)) m.host.unplug(`${unit}/${name}`);
      // A start check has the disk read afresh.
      await rig.restart(pod).catch(() => {});
      await rig.settle(SETTLE_MS);
      unplug();
      await rig.settle(SETTLE_MS);

      plugDisk(m, files);
      await rig.settle(SETTLE_MS);
      assert.deepEqual(await rig.restart(pod), { "/dev/sda": "/dev/sda" });
    });
  }
}

test("a disk that was seen without its wwid is not swapped for one that has none", async () => {
  const m = new Machine(), { unit, unplug } = plugDisk(m, { wwid: "naa.A" });
  await using rig = await startRig({ d: DISK_RESOURCES[0] }, m.host);
  const pod = await rig.admit("d");
  m.host.unplug(`${unit}/wwid`);
  await rig.restart(pod);
  unplug();
  await rig.settle(SETTLE_MS);
  plugDisk(m, {});
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(pod), /another device/);
});

/** A codec with two nameless video devices, of which a pod holds the first. */
async function startWithSiblings() {
  const m = new Machine(), codec = "/sys/devices/platform/codec/video4linux";
  const video = (n) => m.device(`${codec}/video${n}`, "video4linux", { node: `video${n}` });
  const [first, second] = [video(0), video(1)];
  const rig = await startRig({ v: "sysfs: { subsystem: video4linux }" }, m.host);
  const pod = await rig.admit("v", ["platform/codec/video4linux/video"]);
  return Object.assign(rig, { pod, video, first, second });
}

test("a device that outlives its sibling by a moment comes back with it", async () => {
  await using rig = await startWithSiblings();
  rig.second();
  await rig.settle(5);
  rig.first();
  await rig.settle(SETTLE_MS);
  rig.video(0);
  rig.video(1);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(rig.pod), { "/dev/video0": "/dev/video0" });
});

test("a device whose sibling has gone for good comes back alone", async () => {
  await using rig = await startWithSiblings();
  rig.second();
  await rig.settle(SETTLE_MS + 100);
  rig.first();
  await rig.settle(SETTLE_MS);
  rig.video(0);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(rig.pod), { "/dev/video0": "/dev/video0" });
});

/** A pod holds the volume dm-0, which is built on two disks that another resource selects. */
async function startWithVolume() {
  const m = new Machine();
  const disks = ["sda", "sdb"].map((disk, n) => {
    const directory = scsiUnit(m, n, { disk });
    m.host.write(directory.replace(`block/${disk}`, "wwid"), `naa.${disk}`);
    return directory;
  });
  const joinDisk = (n) => join(m, "dm-0", disks[n]);
  const makeVolume = () => {
    m.host.write(`${virtualBlock("dm-0")}/dm/uuid`, "LVM-one");
    return block(m, virtualBlock("dm-0"));
  };
  const [leaves, remove] = [[joinDisk(0), joinDisk(1)], makeVolume()];
  const rig = await startRig({ volume: "path: /dev/dm-0", disk: "path: /dev/sd?" }, m.host);
  const pod = await rig.admit("volume");
  return Object.assign(rig, { pod, joinDisk, makeVolume, leaves, remove });
}

test("both disks of a missing volume are withheld, although it was last seen on one", async () => {
  await using rig = await startWithVolume();
  rig.leaves[1]();
  await rig.restart(rig.pod);
  rig.leaves[0]();
  rig.remove();
  await rig.settle(60_000);
  assert.deepEqual(rig.view("disk").healthy, []);
});

test("both disks of a missing volume are withheld, although it came back on one at first", async () => {
  await using rig = await startWithVolume();
  for (const undo of [...rig.leaves, rig.remove]) undo();
  await rig.settle(SETTLE_MS);
  const undos = [rig.joinDisk(0), rig.makeVolume()];
  await rig.settle(5);
  undos.push(rig.joinDisk(1));
  await rig.settle(5);
  for (const undo of undos) undo();
  await rig.settle(60_000);
  assert.deepEqual(rig.view("disk").healthy, []);
});

test("a disk that has left a volume for good is free while the volume is missing", async () => {
  await using rig = await startWithVolume();
  rig.leaves[1]();
  await rig.restart(rig.pod);
  await rig.settle(SETTLE_MS + 100);
  rig.leaves[0]();
  rig.remove();
  await rig.settle(60_000);
  assert.deepEqual(rig.view("disk").healthy, ["/dev/sdb"]);
});
