import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { morph, nodeTree, plugPci, plugUsb, usbDirectory } from "../support/fixtures.ts";
import { Machine, pciDirectory } from "../support/machine.ts";
import { hostWith, SETTLE_MS, startRig } from "../support/rig.ts";
import { deferred } from "../support/serving.ts";

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
const stick = (host, i) => plugUsb(host, i + 1, { number: i + 2, ttys: [i], serial: `S${i}` });
const address = (i) => `0000:${(i + 1).toString(16).padStart(2, "0")}:00.0`;

function virtio(host, i) {
  const node = `vd${String.fromCharCode(97 + Math.floor(i / 26), 97 + i % 26)}`;
  const directory = `${pciDirectory(address(i))}/virtio${i}/block/${node}`;
  machineOf(host).device(directory, "block", { node, files: { serial: `V${i}` } });
}

/** The calls that are made on a host's files while `work` runs. */
async function callsDuring({ host, settle }, work) {
  const calls = [], methods = ["entry", "list", "read", "readSlow", "write", "link"];
  const { plug, unplug } = host;
  let inside = 0;
  const counted = (name, method) => (...args) => {
    if (inside++ === 0 && name) calls.push(`${name} ${args[0]}`);
    try {
      return method.apply(host, args);
    } finally {
      inside--;
    }
  };
  for (const name of methods) host[name] = counted(name, host[name]);
  Object.assign(host, { plug: counted("", plug), unplug: counted("", unplug) });
  await work();
  await settle();
  for (const name of [...methods, "plug", "unplug"]) delete host[name];
  return calls;
}

const machineOf = (host) => host.machine ??= new Machine(host);

const MACHINES = {
  "sticks in one resource": [stick, () => ({ r0: "usb: { vendor: 0403 }" })],
  "a resource for each stick": [
    stick,
    (size) =>
      Object.fromEntries(times(size + 1, (i) => [`r${i}`, `usb: { vendor: 0403, serial: S${i} }`])),
  ],
  "sticks with no driver": [
    (host, i) => plugUsb(host, i + 1, { number: i + 2 }),
    () => ({ r0: "usb: { vendor: 0403 }" }),
  ],
  "VFs": [
    (host, i) => plugPci(host, address(i), { group: i + 10 }),
    () => ({ r0: "vfio: { vendor: 10de }" }),
  ],
  "GPUs with /dev/kfd": [
    (host, i) => (i || host.plug("/dev/kfd"), machineOf(host).gpu(address(i), i)),
    () => ({ r0: "pci: { driver: amdgpu }, with: [/dev/kfd]" }),
  ],
  "a resource for each disk": [
    (host, i) =>
      machineOf(host).device(`${pciDirectory(address(i))}/nvme/nvme${i}/nvme${i}n1`, "block", {
        node: `nvme${i}n1`,
        files: { wwid: `W${i}` },
      }),
    (size) =>
      Object.fromEntries(
        times(
          size + 1,
          (i) => [`r${i}`, `sysfs: { subsystem: block, attributes: { wwid: W${i} } }`],
        ),
      ),
  ],
  "virtio disks by serial": [
    virtio,
    () => ({ r0: "sysfs: { subsystem: block, attributes: { serial: V* } }" }),
  ],
  "virtio disks by path": [virtio, () => ({ r0: "path: /dev/vd*" })],
  "subfunctions": [
    (host, i) => {
      const at = `${pciDirectory(address(0))}/mlx5_core.sf.${i}`;
      machineOf(host).device(at, "auxiliary", { files: { sfnum: i } });
      machineOf(host).nodes(at, { infiniband_verbs: [`infiniband/uverbs${i}`] });
    },
    () => ({ r0: "sysfs: { subsystem: auxiliary }" }),
  ],
  "benches": [
    (host, i) => {
      machineOf(host).usb(i + 1, { hub: true, vendor: "05e3", number: 2 * i + 2 });
      machineOf(host).usb(`${i + 1}.1`, { number: 2 * i + 3, ttys: [i] });
    },
    () => ({ r0: "hub: { vendor: 05e3 }" }),
  ],
  "paths through CDI": [
    (host, i) => host.plug(`/dev/d/${i}`),
    () => ({ r0: "path: /dev/d/*, cdi: true" }),
  ],
};

for (const [name, [plug, resources]] of Object.entries(MACHINES)) {
  test(`with ${name}, no event reads or writes more at four times the size`, async () => {
    const costs = [];
    for (const size of [20, 80]) {
      const host = new MemoryHost();
      times(size, (i) => plug(host, i));
      await using rig = await startRig(resources(size), host);
      await rig.settle(30_000);
      let pod;
      const unrelated = nodeTree("/sys/devices/virtual/misc/other", "/dev/other", 10, 99);
      const steps = {
        allocate: async () => pod = await rig.admit("r0"),
        check: () => rig.restart(pod),
        unrelated: () => morph(host, {}, unrelated),
        unexplained: () => host.plug("/dev/unexplained"),
        plug: () => (plug(host, size), rig.settle(SETTLE_MS)),
        idle: () => rig.settle(60_000),
      };
      const cost = {};
      for (const [step, work] of Object.entries(steps)) {
        const calls = await callsDuring(rig, work);
        // No event tells of a PCI function's driver, so each slow poll reads some of those links.
        cost[step] = (step === "idle" ? calls.filter((c) => !c.endsWith("/driver")) : calls).length;
      }
      costs.push(cost);
    }
    assert.ok(costs[0].check > 0 && costs[0].plug > 0);
    assert.deepEqual(costs[1], costs[0]);
  });
}

test("strings are read once for each plug, and only for devices that could match", async () => {
  const host = new MemoryHost();
  times(3, (i) => stick(host, i));
  plugUsb(host, 9, { number: 20, vendor: "046d", serial: "X" });
  await using rig = await startRig({ other: "path: /dev/other" }, host);
  const calls = await callsDuring(rig, async () => {
    await rig.configure({ a: "usb: { vendor: 0403, serial: S0 }", b: "usb: { vendor: 0403 }" });
    await rig.restart(await rig.admit("a"));
    await rig.settle(60_000);
  });
  assert.deepEqual(
    calls.filter((call) => /^readSlow.*serial$/.test(call)),
    times(3, (i) => `readSlow ${usbDirectory(i + 1)}/serial`),
  );
});

test("sticks that do not answer hide no other, delay no other resource, and are offered when they do", async () => {
  const host = new MemoryHost(), { readSlow } = host, stuck = deferred();
  times(6, (i) => stick(host, i));
  let asked = 0;
  host.readSlow = async (path) => {
    if (/1-[1-4]\/serial/.test(path) && ++asked) await stuck.promise;
    return readSlow.call(host, path);
  };
  await using rig = await startRig({ s: "usb: { vendor: 0403 }", p: "path: /dev/p*" }, host);
  assert.equal(rig.view("s").allocatable, 2);
  assert.match(rig.misses("s"), /1-4 .*its serial cannot be read: it does not answer/);
  host.plug("/dev/p0");
  await rig.settle();
  assert.equal(rig.view("p").allocatable, 1);
  await rig.settle(60_000);
  assert.equal(asked, 4);
  stuck.resolve();
  await rig.settle();
  assert.equal(rig.view("s").allocatable, 6);
});

test("a link that is repointed in a crowded directory is seen although its event was lost", async () => {
  const host = hostWith("/dev/a", "/dev/b");
  times(40, (i) => host.link(`/dev/by/${i}`, i === 7 ? "../a" : "../none"));
  host.watch = () => () => {};
  await using rig = await startRig({ link: "path: /dev/by/*", b: "path: /dev/b" }, host);
  host.link("/dev/by/7", "../b");
  await rig.settle(30_000);
  assert.match(rig.misses("b"), /belongs to t.io\/link/);
});

test("a stick and a VF are found although their events were lost", async () => {
  const host = new MemoryHost(), unplug = stick(host, 0);
  host.watch = () => () => {};
  await using rig = await startRig({
    s: "usb: { vendor: 0403 }, identity: serial",
    v: "vfio: { vendor: 10de }",
  }, host);
  unplug();
  plugUsb(host, 1, { number: 9, ttys: [0], serial: "NEW" });
  plugPci(host, address(0), { group: 1 });
  await rig.settle(30_000 + SETTLE_MS);
  assert.deepEqual([rig.view("s").healthy, rig.view("v").healthy], [["serial-NEW"], [address(0)]]);
});

test("many VFs take turns to have their drivers read, and only while they are wanted", async () => {
  const host = new MemoryHost();
  times(100, (i) => plugPci(host, address(i), { group: i + 10 }));
  await using rig = await startRig({ v: "vfio: { vendor: 10de }" }, host);
  const reads = async () =>
    (await callsDuring(rig, () => rig.settle(30_000))).filter((call) => call.endsWith("/driver"));
  const first = await reads(), second = await reads();
  assert.deepEqual([first.length, new Set([...first, ...second]).size], [64, 100]);
  await rig.configure({ v: `vfio: { address: "${address(0)}" }` });
  await rig.configure({ p: "path: /dev/p" });
  await rig.settle(30_000);
  assert.deepEqual(await reads(), []);
});

test("a replug scans only the resource that selects the stick's serial", async () => {
  const host = new MemoryHost(), [, resources] = MACHINES["a resource for each stick"];
  const [unplug] = times(4, (i) => stick(host, i));
  await using rig = await startRig(resources(3), host);
  const scans = () => times(4, (i) => rig.daemon.inventory.scans(`t.io/r${i}`).ok);
  const before = scans();
  unplug();
  await rig.settle(SETTLE_MS);
  stick(host, 0);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(scans().map((count, i) => count > before[i]), [true, false, false, false]);
});

test("a serial that cannot be read is asked for only while a resource wants it", async () => {
  const host = new MemoryHost(), wanting = { u: "usb: { serial: S0 }" };
  stick(host, 0);
  let reads = 0;
  host.readSlow = () => (reads++, Promise.reject(new Error("EIO")));
  await using rig = await startRig(wanting, host);
  await rig.configure({ p: "path: /dev/p" });
  reads = 0;
  await rig.settle(10_000);
  assert.equal(reads, 0);
  delete host.readSlow;
  await rig.configure(wanting);
  await rig.settle(1000);
  assert.equal(rig.view("u").allocatable, 1);
});

test("a directory that has left /dev is no longer watched, until it returns", async () => {
  const host = new MemoryHost();
  await using rig = await startRig({ u: "usb: { vendor: 0403 }" }, host);
  const { watches } = host, unplug = stick(host, 0);
  await rig.settle(SETTLE_MS);
  unplug();
  host.remove("/dev/bus");
  await rig.settle(30_000);
  assert.equal(host.watches, watches);
  stick(host, 0);
  await rig.settle(SETTLE_MS);
  assert.equal(rig.view("u").allocatable, 1);
});
