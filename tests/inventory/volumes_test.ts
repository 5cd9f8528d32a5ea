// A volume or a partition that has gone still has its data on the disk, so that disk is not free.
import assert from "node:assert/strict";
import { test } from "node:test";
import { END_MS, SETTLE_MS, startRig } from "../support/rig.ts";
import { Server } from "../support/server.ts";

const OTHERS = { logs: "path: /dev/mapper/logs", part: "path: /dev/sd??", disk: "path: /dev/sg*" };

for (
  const keys of [
    "path: /dev/mapper/secret",
    "sysfs: { subsystem: block, attributes: { dm/name: secret } }",
  ]
) {
  test(`with ${keys}, what a pod's volume is built on is withheld while it is not active`, async () => {
    const server = new Server(["one", "home", "secret", "logs"]);
    await using rig = await startRig({ secret: keys, ...OTHERS }, server.host);
    const pod = await rig.admit("secret");
    await rig.restartDaemon(() => (server.unplug("one"), server.newBoot()));
    for (const name of ["two", "one", "logs"]) server.plug(name, 0);
    await rig.settle(SETTLE_MS);
    assert.deepEqual(rig.view("logs").healthy, ["/dev/mapper/logs"]);
    assert.deepEqual(rig.view("part").healthy, ["/dev/sda1", "/dev/sdb1"]);
    server.unplug("logs");
    await rig.settle(SETTLE_MS);
    assert.match(rig.misses("part"), /sdb2: it may be a device that is missing/);
    for (const name of ["home", "secret"]) server.plug(name, 0);
    await rig.settle(SETTLE_MS);
    await rig.restart(pod);
    server.unplug("home");
    pod.release();
    await rig.settle(30_000 + END_MS);
    assert.equal(rig.view("part").allocatable, 3);
  });
}

test("a disk is withheld while a pod's partition of it is missing, but its other partitions are not", async () => {
  const server = new Server(["one"]);
  const part = 'sysfs: { subsystem: block, name: "sd??" }';
  await using rig = await startRig({ part }, server.host);
  await rig.admit("part", ["naa.one-part2"]);
  await rig.restartDaemon(() => (server.togglePartition("one", 2), server.newBoot()));
  assert.deepEqual(rig.view("part").healthy, ["naa.one-part1"]);
  await rig.configure({ disk: "path: /dev/sda" });
  assert.equal(rig.view("disk").allocatable, 0);
});
