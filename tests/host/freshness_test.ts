import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import {
  busNode,
  detach,
  morph,
  nodeTree,
  plugPci,
  plugUsb,
  usbDirectory,
  usbTree,
} from "../support/fixtures.ts";
import { SETTLE_MS, startRig } from "../support/rig.ts";

const GPU = "0000:41:00.0";
const GPU_DRIVER = `/sys/devices/pci0000:00/${GPU}/driver`;
const GPUS = { gpu: "vfio: { vendor: 10de, device: 20f1 }" };

/** A host with more wanted groups than have their drivers polled every 5 s. */
function largeHost() {
  const host = new MemoryHost();
  for (let i = 10; i < 30; i++) plugPci(host, `0000:${i}:00.0`, { group: i });
  return host;
}

test("a GPU that is bound after its audio function is offered within 5 s", async () => {
  const host = largeHost();
  plugPci(host, GPU, { group: 1, driver: "nouveau" });
  await using rig = await startRig(GPUS, host);
  plugPci(host, "0000:41:00.1", { group: 1, id: "10de:1aef" });
  await rig.settle(6000);
  host.link(GPU_DRIVER, "../vfio-pci");
  await rig.settle(5000);
  assert.ok(rig.view("gpu").healthy.includes(GPU));
});

test("the reason for a miss follows an unbind from a host driver", async () => {
  const host = new MemoryHost();
  plugPci(host, GPU, { group: 1, driver: "nouveau" });
  await using rig = await startRig(GPUS, host);
  host.remove(GPU_DRIVER);
  await rig.settle(30_000);
  assert.match(rig.misses("gpu"), /bound to no driver/);
});

for (
  const [size, make, ms] of [["small", () => new MemoryHost(), 5000], ["large", largeHost, 30_000]]
) {
  test(`a ${size} host withdraws a function that loses its driver but not its node`, async () => {
    const host = make();
    plugPci(host, GPU, { group: 1 });
    await using rig = await startRig(GPUS, host);
    host.remove(GPU_DRIVER);
    await rig.settle(ms);
    assert.ok(!rig.view("gpu").healthy.includes(GPU));
  });
}

const FTDI = "usb: { vendor: 0403 }";
const TTY = nodeTree(`${usbDirectory(1)}/1-1:1.0/ttyUSB0/tty/ttyUSB0`, "/dev/ttyUSB0", 188, 0);

/** Adds the node at `path` to the host, and the rest of its tree `lagMs` later. */
async function plugNodeFirst(rig, path, { [path]: node, ...rest }, lagMs) {
  rig.host.plug(path, node);
  await rig.settle(lagMs);
  morph(rig.host, {}, rest);
}

for (const [lagMs, seenMs] of [[50, 50], [1000, 1100], [10_000, 22_100]]) {
  test(`a tty that comes ${lagMs} ms before its sysfs entry still goes with its stick`, async () => {
    const host = new MemoryHost();
    plugUsb(host, 1, { number: 2 });
    await using rig = await startRig({ u: FTDI, t: "path: /dev/ttyUSB*" }, host);
    await plugNodeFirst(rig, "/dev/ttyUSB0", TTY, lagMs);
    await rig.settle(seenMs);
    assert.deepEqual(rig.view("t").healthy, []);
  });
}

test("a stick whose bus node comes before its sysfs entry is offered once it settles", async () => {
  await using rig = await startRig({ u: FTDI });
  await plugNodeFirst(rig, busNode(2), usbTree(1, { number: 2 }), 50);
  await rig.settle(SETTLE_MS);
  assert.equal(rig.view("u").allocatable, 1);
});

test("a function whose node comes before its driver link is offered at once", async () => {
  const host = largeHost();
  plugPci(host, GPU, { group: 1, driver: "" });
  await using rig = await startRig(GPUS, host);
  const link = { type: "symlink", target: "../vfio-pci" };
  await plugNodeFirst(rig, "/dev/vfio/1", { [GPU_DRIVER]: link }, 50);
  await rig.settle(50);
  assert.ok(rig.view("gpu").healthy.includes(GPU));
});

test("a mediated device whose node comes before its sysfs entry is offered at once", async () => {
  const uuid = "11111111-1111-4111-8111-111111111111", directory = `/sys/devices/m/${uuid}`;
  await using rig = await startRig({ m: "mdev: { type: t1 }" });
  rig.host.plug("/dev/vfio/vfio");
  await plugNodeFirst(rig, "/dev/vfio/9", {
    [`${directory}/mdev_type`]: { type: "symlink", target: "../t1" },
    [`${directory}/iommu_group`]: { type: "symlink", target: "/sys/kernel/iommu_groups/9" },
    [`/sys/bus/mdev/devices/${uuid}`]: { type: "symlink", target: directory },
  }, 50);
  await rig.settle(50);
  assert.deepEqual(rig.view("m").healthy, [uuid]);
});

test("a stick's late node is found by any name on a host with no /sys/dev", async () => {
  const host = new MemoryHost();
  plugUsb(host, 1, { number: 2 });
  host.remove("/sys/dev");
  await using rig = await startRig({ u: FTDI, t: "path: /dev/odd*" }, host);
  const owner = `${usbDirectory(1)}/1-1:1.0/odd0`;
  const { "/sys/dev/char/60:0": _, ...odd } = nodeTree(owner, "/dev/odd0", 60, 0);
  morph(host, {}, odd);
  await rig.settle();
  assert.deepEqual(rig.view("t").healthy, []);
});

test("IDs follow a second controller that comes and goes under the same parent", async () => {
  const host = new MemoryHost(), on = (n) => `/sys/devices/platform/soc/xhci-hcd.${n}.auto`;
  plugUsb(host, 1, { number: 2, ttys: [0], controller: on(0) });
  await using rig = await startRig({ u: FTDI }, host);
  const unplug = plugUsb(host, 2, { number: 2, ttys: [1], bus: 3, controller: on(1) });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(rig.view("u").healthy, ["xhci-hcd.0.auto-usbv2-1", "xhci-hcd.1.auto-usbv2-2"]);
  unplug();
  host.remove(on(1));
  await rig.settle(SETTLE_MS);
  assert.deepEqual(rig.view("u").healthy, ["soc-usbv2-1"]);
});

test("the slow poll has the watches repaired", async () => {
  await using rig = await startRig({ p: "path: /dev/p" });
  let repairs = 0;
  rig.host.repairWatches = () => repairs++;
  await rig.settle(30_000);
  assert.equal(repairs, 1);
});

test("a stick that only its tty told of is withdrawn although its unplug was lost", async () => {
  const host = new MemoryHost({ "/dev/bus/usb": { type: "dir" } }), watch = host.watch.bind(host);
  host.watch = (path, listener) => path.startsWith("/dev/bus") ? () => {} : watch(path, listener);
  await using rig = await startRig({ u: FTDI }, host);
  const unplug = plugUsb(host, 1, { number: 2, ttys: [0] });
  await rig.settle(SETTLE_MS);
  detach(host, 1, 0);
  await rig.settle(SETTLE_MS);
  assert.equal(rig.view("u").allocatable, 1);
  unplug();
  host.remove("/dev/bus/usb/001");
  await rig.settle(30_000);
  assert.equal(rig.view("u").allocatable, 0);
});
