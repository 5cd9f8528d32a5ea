import assert from "node:assert/strict";
import { test } from "node:test";
import { all, Machine, pciDirectory } from "../support/machine.ts";
import { startRig, STATE } from "../support/rig.ts";

const disk = (m) =>
  m.device(`${pciDirectory("0000:09:00.0")}/nvme/nvme0/nvme0n1`, "block", {
    node: "nvme0n1",
    files: { wwid: "eui.A" },
  });
const CASES = {
  pci: ["pci: { driver: amdgpu }", (m) => m.gpu("0000:01:00.0", 0)],
  sysfs: ["sysfs: { subsystem: block }", disk],
  place: [
    "sysfs: { subsystem: gpio }",
    (m) => m.device("/sys/devices/platform/fe200000.gpio/gpiochip0", "gpio", { node: "gpiochip0" }),
  ],
  hub: [
    "hub: { vendor: 05e3 }",
    (m) =>
      all([
        m.usb("1", { hub: true, vendor: "05e3", number: 10 }),
        m.usb("1.1", { number: 12, ttys: [0] }),
      ]),
  ],
  usb: ["usb: { vendor: 0403 }", (m) => m.usb("1", { number: 12, ttys: [0] })],
};
for (const [kind, [keys, plug]] of Object.entries(CASES)) {
  for (const how of ["present", "away at the start", "renamed"]) {
    test(`${kind}: a lost ledger, with the device ${how}`, async () => {
      const m = new Machine(), undo = plug(m);
      await using rig = await startRig({ a: keys }, m.host);
      const pod = await rig.admit("a"), before = rig.inside(pod);
      await rig.restartDaemon(() => {
        rig.host.unplug(STATE);
        if (how.startsWith("away")) undo();
      }, how === "renamed" ? { b: keys } : { a: keys });
      await rig.settle(10_000);
      if (how.startsWith("away")) plug(m);
      await rig.settle(60_000);
      if (how === "renamed") return assert.equal(rig.view("b").allocatable, 0);
      assert.deepEqual(await rig.restart(pod), before);
      assert.equal(rig.view("a").allocatable, 1, rig.misses("a"));
    });
  }
}

test("pci: a lost ledger, with the interface in the pod", async () => {
  const m = new Machine(), at = pciDirectory("0000:05:00.0");
  m.pci("0000:05:00.0", { id: "8086:1520", code: "020000", driver: "igbvf", netdev: "eth5" });
  await using rig = await startRig({ g: "pci: { netdev: eth5 }" }, m.host);
  const pod = await rig.admit("g");
  for (const path of ["/sys/class/net/eth5", `${at}/net/eth5`]) m.host.unplug(path);
  await rig.restartDaemon(() => rig.host.unplug(STATE));
  await rig.settle(10_000);
  assert.deepEqual(await rig.restart(pod), {});
});

test("pci: a lost ledger, with the device excluded", async () => {
  const m = new Machine();
  m.gpu("0000:01:00.0", 0);
  await using rig = await startRig({ g: "pci: { driver: amdgpu }" }, m.host);
  const pod = await rig.admit("g"), before = rig.inside(pod);
  await rig.restartDaemon(() => rig.host.unplug(STATE), {
    g: "pci: { driver: amdgpu }, exclude: [{ address: 01:00.0 }]",
  });
  await rig.settle(10_000);
  assert.deepEqual(await rig.restart(pod), before);
});
