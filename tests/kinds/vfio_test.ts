import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { fixture, morph, nodeTree, plugPci } from "../support/fixtures.ts";
import { END_MS, load, startRig } from "../support/rig.ts";

const base = fixture("base");
const ALL = "vfio: [{ vendor: 1234 }, { vendor: 8086 }, { vendor: 1b36, class: 01 }]";
const GPU = "vfio: { vendor: 10de, device: 20f1 }";
const AUDIO = { id: "10de:1aef", code: "040300" };
const UUIDS = ["11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"];

for (const name of ["base", "replugged"]) {
  test(`each group in the ${name} tree has the kernel's verdict and its NUMA node`, async () => {
    await using rig = await startRig({ all: ALL }, fixture(name));
    const [{ devices }] = (await rig.explain()).resources;
    assert.deepEqual(devices.map((d) => [d.ids[0], d.container.nodes[0].path, d.reason]), [
      ["0000:00:05.0", "/dev/vfio/4", undefined],
      ["0000:00:06.0", "/dev/vfio/5", "0000:00:06.1 in the same group is bound to e1000"],
      ["0000:00:07.0", "/dev/vfio/6", undefined],
      ["0000:00:08.0", "/dev/vfio/7", undefined],
      ["0000:41:00.0", "/dev/vfio/23", undefined],
      ["0000:44:01.0", "/dev/vfio/25", undefined],
      ["0000:81:00.1", "/dev/vfio/26", undefined],
      ["0000:81:00.2", "/dev/vfio/27", undefined],
      ["0000:82:00.0", "/dev/vfio/17", undefined],
      ["0000:86:01.0", "/dev/vfio/19", "0000:85:00.0 in the same group is bound to shpchp"],
    ]);
    assert.deepEqual(rig.view("all").unhealthy, ["0000:00:06.0", "0000:86:01.0"]);
    const numa = () => rig.view("all").devices.map(({ numa }) => numa.join()).join("");
    assert.equal(numa(), "", "some have no NUMA node, so none may");
    assert.match((await rig.explain()).resources[0].advice.join(), /since 0000:00:05.0 has none/);
    assert.match(
      rig.misses("all"),
      /42:00.0 \(8086:10d3\): it is bound to e1000e, not to vfio-pci/,
    );
    await rig.configure({ all: `${ALL}, exclude: { address: "00:0?.*" }` });
    assert.equal(numa(), "001111");
  });
}

test("selectors pick by address and physfn, and one group goes to one resource", async () => {
  await using rig = await startRig({
    "my-nic": "vfio: { address: 44:02.0 }",
    edu: "vfio: { address: 0000:44:01.0 }",
    vf: "vfio: { physfn: 81:00.0 }",
    near: "vfio: { vendor: 1234, device: 0001 }",
  }, base);
  const pod = await rig.admit("my-nic");
  assert.deepEqual(pod.ids, { "t.io/my-nic": ["0000:44:01.0"] });
  assert.deepEqual(pod.nodes.map(({ path }) => path), ["/dev/vfio/25", "/dev/vfio/vfio"]);
  assert.equal(pod.env["PCI_RESOURCE_T_IO_MY-NIC"], "0000:44:02.0");
  assert.equal(pod.env["PCIDEVICE_T_IO_MY-NIC"], "0000:44:02.0");
  assert.deepEqual(JSON.parse(pod.env.NODEPLUG_T_IO_MY_NIC)[0].addresses, [
    "0000:44:01.0",
    "0000:44:02.0",
  ]);
  assert.match(rig.misses("edu"), /belongs to t.io\/my-nic/);
  assert.deepEqual(rig.view("vf").healthy, ["0000:81:00.1", "0000:81:00.2"]);
  assert.match(rig.misses("vf"), /81:00.3 .*bound to no driver/);
  assert.match(rig.misses("near"), /vendor matches, but the device is 11e8/);
});

test("no-IOMMU groups need the opt-in, and mediated devices do not", async () => {
  const mdev = "mdev: [{ type: mtty-1 }, { type: mtty-2 }]";
  await using rig = await startRig({ all: ALL, mdev }, fixture("noiommu"));
  assert.equal(rig.view("all").capacity, 0);
  assert.match(rig.misses("all"), /set allowNoIommu/);
  assert.deepEqual(Object.keys(rig.inside(await rig.admit("mdev", 2))).sort(), [
    "/dev/vfio/12",
    "/dev/vfio/13",
    "/dev/vfio/vfio",
  ]);
  await rig.configure({ all: `${ALL}, allowNoIommu: true` });
  const paths = Object.keys(rig.inside(await rig.admit("all", 12)));
  const groups = Array.from({ length: 12 }, (_, i) => `/dev/vfio/noiommu-${i}`);
  assert.deepEqual(paths.sort(), [...groups, "/dev/vfio/vfio"].sort());
});

test("a mediated device is selected by type and named by UUID", async () => {
  await using rig = await startRig({
    m: "mdev: { type: mtty-2 }",
    none: "mdev: { type: nvidia-35 }",
  }, base);
  assert.deepEqual(rig.view("m").devices, [{ id: UUIDS[1], health: "Healthy", numa: [] }]);
  const pod = await rig.admit("m");
  assert.deepEqual(pod.nodes.map(({ path }) => path), ["/dev/vfio/30", "/dev/vfio/vfio"]);
  assert.equal(pod.env.MDEV_PCI_RESOURCE_T_IO_M, UUIDS[1]);
  assert.match(rig.misses("none"), /the host has "mtty-1", "mtty-2"/);
});

test("a group recovers by itself when its sibling is rebound, with no event", async () => {
  const host = new MemoryHost();
  plugPci(host, "0000:01:00.0", { group: 6, driver: "nvgrace_gpu_vfio_pci" });
  plugPci(host, "0000:00:01.0", { group: 6, driver: "pcieport", id: "8086:1901", code: "060400" });
  const bindAudio = (driver) => plugPci(host, "0000:01:00.1", { group: 6, driver, ...AUDIO });
  bindAudio("snd_hda_intel");
  host.watch = () => () => {};
  await using rig = await startRig({ gpu: GPU }, host);
  assert.deepEqual(rig.view("gpu").unhealthy, ["0000:01:00.0"]);
  bindAudio("vfio-pci");
  await rig.settle(5000);
  const pod = await rig.admit("gpu");
  bindAudio("snd_hda_intel");
  await assert.rejects(
    pod.restartContainer(),
    /0000:01:00.1 in the same group is bound to snd_hda_intel/,
  );
});

test("VFs that appear later are offered, and siblings stay out of the variables", async () => {
  await using rig = await startRig({ gpu: GPU });
  assert.deepEqual([rig.view("gpu").connected, rig.view("gpu").capacity], [true, 0]);
  for (const group of [1, 2, 3, 4]) {
    plugPci(rig.host, `0000:0${group}:00.0`, { group });
    plugPci(rig.host, `0000:0${group}:00.1`, { group, ...AUDIO });
  }
  await rig.settle();
  assert.equal(rig.view("gpu").allocatable, 4);
  assert.equal((await rig.admit("gpu", 2)).env.PCI_RESOURCE_T_IO_GPU, "0000:01:00.0,0000:02:00.0");
});

test("a renumbered group stops the start and says what to do, unless CDI follows it", async () => {
  const host = new MemoryHost();
  const boot = (
    a,
    b,
  ) => [plugPci(host, "0000:0a:00.0", { group: a }), plugPci(host, "0000:0b:00.0", { group: b })];
  boot(1, 2);
  await using rig = await startRig({
    a: "vfio: { address: 0a:00.0 }",
    b: "vfio: { address: 0b:00.0 }, cdi: true",
  }, host);
  const a = await rig.admit("a"), b = await rig.admit("b");
  await rig.restartDaemon();
  await a.restartContainer();
  await rig.restartDaemon(() => boot(2, 1));
  assert.deepEqual(rig.view("a").healthy, ["0000:0a:00.0"]);
  await assert.rejects(
    a.restartContainer(),
    /granted as \/dev\/vfio\/1, but is now at \/dev\/vfio\/2.*Delete the pod/,
  );
  await b.restartContainer();
  assert.ok(rig.inside(b)["/dev/vfio/1"]);
  a.release();
  assert.equal((await rig.admit("a")).waiting, undefined);
});

test("discovery opens no node, and reads no attribute that an unbind can block", async () => {
  const host = new MemoryHost(base), read = host.read.bind(host), paths = [];
  host.read = (path) => (paths.push(path), read(path));
  await using _ = await startRig({ all: ALL }, host);
  assert.ok(paths.length > 0);
  assert.deepEqual(paths.filter((path) => /^\/dev|uevent|driver_override/.test(path)), []);
});

test("a function that cannot be read costs only its group", async () => {
  const host = new MemoryHost(base);
  host.unplug("/sys/devices/pci0000:00/0000:00:05.0/class");
  await using rig = await startRig({ all: ALL }, host);
  assert.equal(rig.view("all").capacity, 9);
  assert.match(rig.misses("all"), /0000:00:05.0 in the same group cannot be read/);
});

test("vfio-device-plugin's file keeps its names and group-number IDs", async () => {
  const file = load(
    "- { resourceName: x.io/edu, vendorId: 1234, deviceId: ['11E8'] }\n" +
      "- { resourceName: x.io/nic, vendorId: 8086, deviceId: [10d3] }\n" +
      "- { resourceName: x.io/late, vendorId: 8086, deviceId: [10d3] }\n",
  );
  await using rig = await startRig(file, base);
  assert.deepEqual(rig.view("x.io/edu").healthy, ["23", "25", "4", "6", "7"]);
  assert.equal((await rig.admit("x.io/nic", ["17"])).nodes[0].path, "/dev/vfio/17");
  assert.equal(rig.view("x.io/late").capacity, 0);
  assert.match(file.warnings[0], /c.yaml:3:.*in an earlier entry/);
});

/** Gives a function the directory that VFIO makes, and unless `minor` is left out its own node. */
function addVfioDevice(host, address, n, minor) {
  const directory = `/sys/devices/pci0000:00/${address}/vfio-dev/vfio${n}`;
  host.plug(directory, { type: "dir" });
  if (minor === undefined) return;
  morph(host, {}, nodeTree(directory, `/dev/vfio/devices/vfio${n}`, 511, minor));
}

test("a vGPU function that stays on its maker's driver is a VFIO device", async () => {
  const host = new MemoryHost(), vf = "0000:41:00.4";
  plugPci(host, vf, { group: 1, driver: "nvidia" });
  await using rig = await startRig({ gpu: GPU, host: "pci: { driver: nvidia }" }, host);
  assert.match(rig.misses("gpu"), /it is bound to nvidia, not to vfio-pci/);
  addVfioDevice(host, vf, 0);
  host.plug("/dev/vfio/1");
  await rig.settle();
  assert.deepEqual(Object.keys(rig.inside(await rig.admit("gpu", [vf]))), [
    "/dev/vfio/1",
    "/dev/vfio/vfio",
  ]);
  assert.match(rig.misses("host"), /it is a VFIO device, on nvidia/);
});

test("iommufd nodes are given when they are asked for, or when there is no group node", async () => {
  const host = new MemoryHost(),
    IOMMUFD = ["/dev/vfio/devices/vfio0", "/dev/vfio/devices/vfio1", "/dev/iommu"];
  const GROUP = ["/dev/vfio/1", "/dev/vfio/vfio"];
  plugPci(host, "0000:41:00.0", { group: 1 });
  plugPci(host, "0000:41:00.1", { group: 1, ...AUDIO });
  await using rig = await startRig({ gpu: `${GPU}, nodes: [iommufd]` }, host);
  assert.match(rig.misses("gpu"), /needs CONFIG_VFIO_DEVICE_CDEV/);
  for (const n of [0, 1]) addVfioDevice(host, `0000:41:00.${n}`, n, n);
  await rig.settle();
  assert.match(rig.misses("gpu"), /\/dev\/iommu does not exist/);
  host.plug("/dev/iommu");
  const given = async (keys) => {
    await rig.configure({ gpu: GPU + keys, other: "path: /dev/vfio/1" });
    assert.equal(rig.view("other").capacity, 0);
    return (await rig.explain()).resources[0].devices[0].container.nodes.map(({ path }) => path);
  };
  assert.deepEqual(await given(""), GROUP);
  assert.deepEqual(await given(', nodes: ["vfio*"]'), IOMMUFD);
  assert.deepEqual(await given(", nodes: [iommufd, group]"), [...GROUP, ...IOMMUFD]);

  await given("");
  const pod = await rig.admit("gpu");
  await rig.configure({ gpu: `${GPU}, nodes: [iommufd]` });
  assert.deepEqual(Object.keys(await rig.restart(pod)), GROUP, "an edit takes nothing away");
  pod.release();
  await rig.settle(END_MS);
  for (const path of GROUP) host.unplug(path);
  assert.deepEqual(await given(""), IOMMUFD);
});

test("excluding one function leaves out its whole group", async () => {
  const host = new MemoryHost();
  plugPci(host, "0000:41:00.0", { group: 1 });
  plugPci(host, "0000:41:00.1", { group: 1, ...AUDIO });
  await using rig = await startRig({ gpu: `${GPU}, exclude: { class: 04 }` }, host);
  assert.match(rig.misses("gpu"), /exclude leaves out 0000:41:00.1, in the same group/);
  assert.equal(rig.view("gpu").capacity, 0);
});

test("a pod on iommufd restarts once the kernel has group nodes too", async () => {
  const host = new MemoryHost(), GROUP = ["/dev/vfio/1", "/dev/vfio/vfio"];
  plugPci(host, "0000:41:00.0", { group: 1 });
  addVfioDevice(host, "0000:41:00.0", 0, 0);
  host.plug("/dev/iommu");
  for (const path of GROUP) host.unplug(path);
  await using rig = await startRig({ g: "vfio: { vendor: 10de }" }, host);
  const pod = await rig.admit("g"), before = rig.inside(pod);
  await rig.restartDaemon(() => GROUP.forEach((path) => host.plug(path)));
  await rig.settle(5000);
  assert.deepEqual(await rig.restart(pod), before);
});
