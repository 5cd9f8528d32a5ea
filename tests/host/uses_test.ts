import assert from "node:assert/strict";
import { test } from "node:test";
import { nodeNumber } from "../../src/core/host_node.ts";
import { Host } from "../../src/host/host.ts";
import { HostUses } from "../../src/host/uses.ts";
import { ManualClock, MemoryHost } from "../../testing.ts";
import { busNode, usbDirectory, usbTree } from "../support/fixtures.ts";

const UUID = "11111111-1111-4111-8111-111111111111", DIR = { type: "dir" };

/** A host whose /dev and /sys are under /host, as they are for a daemon in a container. */
function setUp(disks) {
  const fs = new MemoryHost(), clock = new ManualClock(), told = { changes: 0 };
  for (const [minor, name] of disks.entries()) {
    fs.plug(`/host/dev/${name}`, { type: "block", major: 8, minor });
  }
  const host = new Host({ fs, hostRoot: "/host", clock: new ManualClock() }, () => {});
  const uses = new HostUses(host, clock, () => told.changes++);
  const why = (path) => uses.get().get(nodeNumber(fs.entry(`/host${path}`)));
  return { fs, clock, told, uses, why };
}

test("mounted file systems, swap and exported devices are in use, each with its fix", () => {
  const { fs, uses, why } = setUp(
    ["sda", "sda1", "dm-0", "sdb", "sdc", "sdd", "sde", "sdf", "cciss/c0d0", "swapfile"],
  );
  for (const path of ["ext4/features", "ext4/sda1", "xfs/dm-0", "xfs/stats", "f2fs/cciss!c0d0"]) {
    fs.plug(`/host/sys/fs/${path}`, DIR);
  }
  for (const name of ["sdb", "sdc"]) fs.link(`/host/sys/fs/btrfs/${UUID}/devices/${name}`, "x");
  fs.link(`/host/sys/fs/bcachefs/${UUID}/dev-0/block`, "../../../../devices/x/block/sdd");
  fs.write(
    "/proc/swaps",
    "Filename\tType\tSize\n/dev/sde   partition\t1\n/sdf   partition\t1\n/swapfile   file\t\t1\n",
  );
  for (const [path, entry] of Object.entries(usbTree(1, { number: 2 }))) {
    fs.plug(`/host${path}`, entry);
  }
  fs.link("/host/sys/bus/usb/drivers/usbip-host/1-1", `../../../..${usbDirectory(1).slice(4)}`);
  fs.write("/host/sys/bus/usb/drivers/usbip-host/bind", "");

  assert.equal(
    why("/dev/sda1"),
    "the host has an ext4 file system mounted on /dev/sda1; unmount it",
  );
  for (
    const [name, cause] of Object.entries({
      "dm-0": /an xfs/,
      "cciss/c0d0": /an f2fs/,
      sdb: /a btrfs/,
      sdc: /a btrfs/,
      sdd: /a bcachefs/,
      sde: /swap on \/dev\/sde; .*swapoff/,
      sdf: /swap on \/dev\/sdf/,
    })
  ) assert.match(why(`/dev/${name}`), cause);
  assert.match(why(busNode(2)), /usbip unbind -b 1-1/);
  assert.equal(uses.get().size, 9);
});

test("it polls only once it has been asked, and keeps its map until something changes", async () => {
  const { fs, clock, told, uses, why } = setUp(["sda"]);
  assert.equal(clock.pending, 0);
  const first = uses.get();
  await clock.advance(30_000);
  assert.equal(uses.get(), first);
  fs.plug("/host/sys/fs/ext4/sda", DIR);
  await clock.advance(10_000);
  assert.deepEqual([uses.get().size, told.changes], [1, 1]);

  fs.plug("/host/dev/sda", { type: "block", major: 259, minor: 7 });
  await clock.advance(0);
  uses.refresh();
  assert.match(why("/dev/sda"), /ext4/, "another disk has been mounted under its name");
  fs.unplug("/host/sys/fs/ext4/sda");
  uses.refresh();
  assert.deepEqual([uses.get().size, told.changes], [0, 3]);
  uses.close();
  uses.get();
  assert.equal(clock.pending, 0);
});

test("a type that cannot be read hides no other", () => {
  const { fs, why } = setUp(["sda"]), list = fs.list.bind(fs);
  fs.plug("/host/sys/fs/xfs/sda", DIR);
  fs.list = (path, only) => path.endsWith("ext4") ? assert.fail("EACCES") : list(path, only);
  assert.match(why("/dev/sda"), /xfs/);
});

test("a look reads no more with a hundred mounted disks than with one", () => {
  const [one, hundred] = [1, 100].map((size) => {
    const names = Array.from({ length: size }, (_, i) => `dm-${i}`), { fs, uses } = setUp(names);
    for (const name of names) fs.plug(`/host/sys/fs/ext4/${name}`, DIR);
    assert.equal(uses.get().size, size);
    let calls = 0;
    for (const name of ["entry", "list", "read"]) {
      const method = fs[name].bind(fs);
      fs[name] = (...args) => (calls++, method(...args));
    }
    uses.refresh();
    return calls;
  });
  assert.equal(hundred, one);
});
