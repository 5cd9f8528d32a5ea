// What a pod builds on its own disks can make them overlap. That must not cost the pod either of them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { block, scsiUnit, volume } from "../support/drives.ts";
import { Machine } from "../support/machine.ts";
import { startRig } from "../support/rig.ts";

const DISKS = { a: "path: /dev/sda", b: "path: /dev/sdb" };
const CASES = {
  "a RAID over two resources": [DISKS, (m, disks) => volume(m, "md0", disks)],
  "a volume that an earlier resource matches": [
    { volumes: "path: /dev/dm-*", ...DISKS },
    (m, [first]) => volume(m, "dm-0", [first]),
  ],
};

for (const [what, [resources, build]] of Object.entries(CASES)) {
  test(`a pod that makes ${what} outlasts a reboot`, async () => {
    const m = new Machine(), disks = ["sda", "sdb"].map((disk, n) => scsiUnit(m, n, { disk }));
    await using rig = await startRig(resources, m.host);
    const pod = await rig.admit(["a", "b"]);
    build(m, disks);
    await rig.settle(60_000);
    assert.deepEqual([rig.view("a").healthy, rig.view("b").healthy], [["/dev/sda"], ["/dev/sdb"]]);
    if (resources.volumes) assert.deepEqual(rig.view("volumes").healthy, []);

    await rig.restartDaemon(() => m.host.write("/proc/sys/kernel/random/boot_id", "next"));
    await rig.kubelet.reboot({ beforePods: () => rig.settle(5000) });
    assert.equal(pod.failure, undefined);
    assert.deepEqual(Object.values(await rig.restart(pod)).sort(), ["/dev/sda", "/dev/sdb"]);
  });

  test(`a pod that is admitted in place of one that made ${what} starts`, async () => {
    const m = new Machine(), disks = ["sda", "sdb"].map((disk, n) => scsiUnit(m, n, { disk }));
    await using rig = await startRig(resources, m.host);
    const pod = await rig.admit(["a", "b"]);
    build(m, disks);
    await rig.settle(60_000);
    pod.release();
    assert.equal((await rig.admit(["a", "b"])).waiting, undefined);
  });
}

test("two pods do not both start once one's volume is on the other's disk", async () => {
  const m = new Machine(), [sda, sdb] = ["sda", "sdb"].map((disk, n) => scsiUnit(m, n, { disk }));
  const activate = (disk) => {
    m.host.write("/sys/devices/virtual/block/dm-0/dm/uuid", "LVM-abc\n");
    return volume(m, "dm-0", [disk]);
  };
  const deactivate = activate(sdb);
  await using rig = await startRig({ a: "path: /dev/sda", v: "path: /dev/dm-0" }, m.host);
  const ofDisk = await rig.admit("a"), ofVolume = await rig.admit("v");
  // The disks have no serials, so nothing shows that they have changed places.
  await rig.restartDaemon(() => [deactivate(), activate(sda)]);
  await rig.restart(ofDisk);
  await assert.rejects(rig.restart(ofVolume), /holds? it as t.io\/a/);
});

test("the numbers of a partition that came and went after the start are not withheld", async () => {
  const m = new Machine(), disk = scsiUnit(m, 0, { disk: "sda" });
  await using rig = await startRig(
    { a: "sysfs: { subsystem: block, name: sda }, cdi: true", b: "path: /dev/other" },
    m.host,
  );
  await rig.admit("a");
  const remove = block(m, `${disk}/sda1`), { major, minor } = m.host.entry("/dev/sda1");
  await rig.settle(5000);
  remove();
  await rig.settle(5000);
  m.host.plug("/dev/other", { type: "block", major, minor });
  await rig.settle(5000);
  assert.deepEqual(rig.view("b").healthy, ["/dev/other"]);
});
