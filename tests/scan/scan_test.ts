import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { fixture, morph, nodeTree, plugDisk, plugPci } from "../support/fixtures.ts";
import { Machine, pciDirectory } from "../support/machine.ts";
import { hostWith, load, SETTLE_MS, startRig } from "../support/rig.ts";
import { checkedScan, scan } from "../support/scan.ts";

const VIRTUAL = "/sys/devices/virtual", PLATFORM = "/sys/devices/platform";
const targets = (resources) => Object.values(resources).flat().flatMap(Object.values);

test("scan's config serves as it is, without the disk and the keyboard", async () => {
  const base = fixture("base"), host = new MemoryHost(base);
  const { text, offered, uncommented, entry } = await checkedScan(new MemoryHost(base));
  for (const node of ["ttyUSB0", "ttyUSB2", "ttyUSB5", "vfio/23", "vfio/29", "snd/controlC0"]) {
    assert.ok(targets(offered).includes(`/dev/${node}`), node);
  }
  assert.deepEqual(
    targets(offered).filter((path) => /sda|hidraw|event|vfio\/2[67]/.test(path)),
    [],
  );
  assert.ok(targets(uncommented).includes("/dev/sda"));
  assert.equal(offered["serial-qemu-usb-0403-6001"].length, 6);
  assert.match(entry("/dev/vfio/5").reason, /0000:00:06.1 in the same group is bound to e1000/);

  await using rig = await startRig(load(text), host);
  const ids = () => rig.kubelet.resources().map((name) => rig.view(name).devices);
  const before = ids();
  morph(host, base, fixture("replugged"));
  await rig.settle(SETTLE_MS);
  assert.deepEqual(ids(), before);
});

test("scan's config is valid on a bare host, and holds back no-IOMMU groups", async () => {
  assert.deepEqual(load(await scan(new MemoryHost())).resources, []);
  const { offered, uncommented } = await checkedScan(new MemoryHost(fixture("noiommu")));
  const groups = (resources) => targets(resources).filter((path) => path.includes("noiommu"));
  assert.deepEqual([groups(offered).length, groups(uncommented).length], [0, 12]);
});

test("like GPUs are one pool of render nodes, and their displays are the host's", async () => {
  const machine = new Machine();
  for (const n of [0, 1, 2, 3]) machine.gpu(`0000:0${n + 1}:00.0`, n);
  machine.pci("0000:09:00.0", { id: "1a03:2000", driver: "ast", nodes: { drm: ["dri/card4"] } });
  plugPci(machine.host, "0000:0a:00.0", { group: 1, id: "1002:73bf" });
  const name = "gpu-amdgpu-1002-73bf";
  assert.equal(
    (await checkedScan(machine.host)).entry("/dev/dri/renderD128").config.with,
    undefined,
  );

  machine.nodes(VIRTUAL, { kfd: ["kfd"] });
  const { offered, entry } = await checkedScan(machine.host);
  assert.deepEqual(Object.keys(offered), [name, "vfio-gpu-1002-73bf"]);
  assert.deepEqual(
    offered[name].map(Object.keys),
    [128, 129, 130, 131].map((n) => [`/dev/dri/renderD${n}`, "/dev/kfd"]),
  );
  assert.equal(entry("/dev/dri/card4").name, "display-ast-1a03-2000");
});

test("of the GPUs, only Intel's get udev's links, which their libraries read", async () => {
  const machine = new Machine(), drivers = ["i915", "xe", "amdgpu"];
  for (const [n, driver] of drivers.entries()) machine.gpu(`0000:0${n}:00.0`, n, { driver });
  const { entry } = await checkedScan(machine.host);
  const keys = drivers.map((_, n) => entry(`/dev/dri/renderD${128 + n}`).config.udev);
  assert.deepEqual(keys, [true, true, undefined]);
});

test("a server's cards are offered, commented out or listed", async () => {
  const machine = new Machine(
    hostWith("/dev/nvidia0", "/dev/nvidia1", "/dev/nvidiactl", "/dev/odd"),
  );
  const cards = [
    ["offered", "1ac1:089a", "0880ff", "apex", { apex: ["apex_0"] }],
    ["offered", "8086:7d1d", "120000", "intel_vpu", { accel: ["accel/accel0"] }],
    ["commented-out", "15b3:1017", "020700", "mlx5_core", {
      infiniband_verbs: ["infiniband/uverbs0"],
    }],
    ["commented-out", "10ee:5005", "120000", "xocl", { drm: ["dri/renderD140"] }],
    ["commented-out", "8086:1533", "020000", "igb", { ptp: ["ptp0"] }],
    ["commented-out", "10de:1af1", "068000", "nvidia-nvswitch"],
    ["commented-out", "10de:2330", "030200", "nvidia"],
    ["commented-out", "10de:20b0", "030200"],
    ["not-recognised", "abcd:0001", "068000"],
    ["not-recognised", "abcd:0002", "ff0000", "acme", { acme: ["acme0"] }],
  ];
  for (const [i, [, id, code, driver, nodes]] of cards.entries()) {
    machine.pci(`0000:1${i}:00.0`, { id, code, driver, nodes });
  }
  machine.nodes(VIRTUAL, { misc: ["infiniband/rdma_cm", "watchdog", "fuse"] });
  plugDisk(machine.host, 1, 0, "eui.1", [1, 2]);
  machine.host.link("/dev/disk/by-id/nvme-eui.1", "../../nvme0n1");
  const { text, entry, offered } = await checkedScan(machine.host);
  for (const [status, id] of cards) {
    assert.equal(entry(id).status, status, id);
    assert.ok(text.includes(id), id);
  }
  assert.deepEqual(Object.keys(offered), [
    "coral-apex-1ac1-089a",
    "fuse",
    "npu-intel-vpu-8086-7d1d",
  ]);
  assert.deepEqual(entry("15b3:1017").config.with, ["/dev/infiniband/rdma_cm"]);
  assert.deepEqual(entry("/dev/nvidia1").config, {
    path: ["/dev/nvidia0", "/dev/nvidia1"],
    with: ["/dev/nvidiactl"],
  });
  assert.deepEqual(entry("/dev/nvme0n1").config, { path: "/dev/disk/by-id/nvme-eui.1" });
  assert.match(text, /# Not recognised:\n# - Device files: \/dev\/odd\./);
});

test("a board's buses are commented out, each by its controller", async () => {
  const machine = new Machine();
  const board = {
    "ff010000.gpio": { gpio: ["gpiochip0"] },
    "ff020000.i2c": { "i2c-dev": ["i2c-1"] },
    "ff030000.spi": { spidev: ["spidev0.0"] },
    "ff040000.serial": { tty: ["ttyS0", "ttyS1"] },
    "ff050000.csi": { video4linux: ["video0"] },
    "ff060000.sound": { sound: ["snd/controlC2", "snd/pcmC2D0p"] },
    "ff070000.video-codec": { video4linux: ["video1"], media: ["media0"] },
  };
  for (const [name, nodes] of Object.entries(board)) {
    const driver = name.endsWith("codec") ? "hantro-vpu" : undefined;
    machine.device(`${PLATFORM}/${name}`, "platform", { driver });
    machine.nodes(`${PLATFORM}/${name}`, nodes);
  }
  machine.nodes(VIRTUAL, { dma_heap: ["dma_heap/system"] });
  machine.host.write("/sys/class/tty/console/active", "tty0 ttyS1\n");
  const { offered, uncommented } = await checkedScan(machine.host);
  assert.deepEqual(targets(offered), ["/dev/media0", "/dev/video1", "/dev/dma_heap"]);
  assert.deepEqual(Object.keys(uncommented), [
    "codec-ff070000-video",
    "console-ff040000-serial",
    "gpio-ff010000",
    "i2c-ff020000",
    "sound-ff060000",
    "spi-ff030000",
    "uart-ff040000-serial",
    "video-ff050000-csi",
  ]);
  assert.deepEqual(uncommented["uart-ff040000-serial"].map(Object.values), [["/dev/ttyS0"]]);
});

test("an optical drive is told from the disk beside it, and from its twin on USB", async () => {
  const machine = new Machine();
  machine.pci("0000:00:17.0", { id: "8086:a102", code: "010601", driver: "ahci" });
  machine.usb(1, { number: 2, interfaces: ["08/02/50"] });
  const sata = pciDirectory("0000:00:17.0"),
    usb = `${pciDirectory("0000:00:04.0")}/usb1/1-1/1-1:1.0`;
  for (const [n, [at, node]] of [[sata, "sda"], [sata, "sr0"], [usb, "sr1"]].entries()) {
    const directory = `${at}/host${n}/${n}:0:0:0`, driver = node.slice(0, 2);
    machine.device(directory, "scsi", { driver, files: { model: `${driver} [1]` } });
    machine.nodes(directory, { block: [node], scsi_generic: [`sg${n}`] });
  }
  const { offered, uncommented } = await checkedScan(machine.host);
  assert.deepEqual(offered, {});
  assert.deepEqual(uncommented["optical-sr-1"].map(Object.values), [["/dev/sr0", "/dev/sg1"]]);
});

test("a second name of a node is not offered in the first one's place", async () => {
  const machine = new Machine();
  machine.usb(1, { number: 2, ttys: [0], interfaces: ["03/01/01"] });
  machine.host.plug("/dev/kvm", { type: "char", major: 188, minor: 0 });
  assert.deepEqual((await checkedScan(machine.host)).offered, {});
});

test("scan names a PCI function from the host's list, but not its resource", async () => {
  const host = new MemoryHost();
  plugPci(host, "0000:41:00.0", { group: 1 });
  host.write(
    "/usr/share/misc/pci.ids",
    "10dd  Other\n\t20f1  No\n10de  Maker\n\t0001  Old\n\t20f1  Big GPU\n",
  );
  assert.match(await scan(host), /Maker Big GPU \(10de:20f1\)[^]*\n {2}vfio-gpu-10de-20f1:/);
});

test("a large host takes few lines, and reads that grow as it does", async () => {
  const measure = async (scale) => {
    const machine = new Machine(), { host } = machine;
    const hex = (n) => n.toString(16).padStart(2, "0");
    for (let n = 0; n < 160 * scale; n++) {
      const address = `0000:${hex(64 + (n >> 8))}:${hex((n >> 3) & 31)}.${n & 7}`;
      const vf = { id: "8086:154c", code: "020000" };
      if (n % 2) plugPci(host, address, { ...vf, group: 100 + n });
      else machine.pci(address, { ...vf, driver: "iavf" });
    }
    for (let n = 0; n < 30 * scale; n++) machine.usb(n + 1, { number: n + 2, ttys: [n] });
    machine.device(`${PLATFORM}/serial8250`, "platform");
    for (let n = 0; n < 16 * scale; n++) {
      morph(host, {}, nodeTree(`${VIRTUAL}/tty/tty${n}`, `/dev/tty${n}`, 4, n));
      morph(host, {}, nodeTree(`${PLATFORM}/serial8250/tty/ttyS${n}`, `/dev/ttyS${n}`, 4, 64 + n));
    }
    let calls = 0;
    for (const method of ["entry", "list", "read"]) {
      const real = host[method].bind(host);
      host[method] = (...args) => (calls++, real(...args));
    }
    const text = await scan(host);
    return { host, text, calls };
  };
  const small = await measure(1), { host, text, calls } = await measure(4);
  assert.ok(calls <= small.calls * 4, `${small.calls} and ${calls} reads`);
  assert.ok(text.split("\n").length < 40, text);
  assert.match(text, /\/dev\/ttyS0 to \/dev\/ttyS63/);
  assert.deepEqual(Object.values((await checkedScan(host)).offered).map((d) => d.length), [
    120,
    320,
  ]);
});

/** An Intel GPU whose virtual functions have its own IDs, with as many of them as it is given nodes. */
function plugSplitGpu(machine, bus, [own, ...virtual]) {
  const physfn = `0000:${bus}:00.0`, model = { id: "8086:56c0", driver: "i915" };
  machine.gpu(physfn, own, model);
  machine.host.write(`${pciDirectory(physfn)}/sriov_vf_device`, "56c0\n");
  for (const [i, n] of virtual.entries()) {
    machine.gpu(`0000:${bus}:00.${i + 1}`, n, { ...model, physfn });
  }
}

test("a GPU's virtual functions are a pool of their own, and the GPU that they split is not offered", async () => {
  const machine = new Machine();
  plugSplitGpu(machine, "03", [0, 1, 2]);
  plugSplitGpu(machine, "04", [3, 4]);
  plugSplitGpu(machine, "05", [5]);
  const { offered, uncommented, entry } = await checkedScan(machine.host);
  const minors = (devices) => targets([devices]).map((path) => +path.slice(-3) - 128);
  assert.deepEqual(Object.entries(offered).map(([name, devices]) => [name, minors(devices)]), [
    ["gpu-i915-8086-56c0", [5]],
    ["gpu-vf-i915-8086-56c0", [1, 2, 4]],
  ]);
  assert.deepEqual(minors(uncommented["gpu-pf-i915-8086-56c0"]), [0, 3]);
  assert.match(entry("/dev/dri/renderD128").reason, /split into virtual functions/);
});

test("virtual functions that are made after the scan do not join their GPU's pool", async () => {
  const machine = new Machine();
  plugSplitGpu(machine, "03", [0]);
  const { text } = await checkedScan(machine.host);
  plugSplitGpu(machine, "03", [0, 1, 2]);
  await using rig = await startRig(load(text), machine.host);
  const [{ devices }] = (await rig.explain()).resources;
  assert.equal(devices.length, 1);
});

test("a physical function on VFIO is not pooled with its virtual ones either", async () => {
  const host = new MemoryHost();
  for (const n of [0, 1, 2]) {
    plugPci(host, `0000:03:00.${n}`, { group: n });
    if (n > 0) host.link(`${pciDirectory(`0000:03:00.${n}`)}/physfn`, "../0000:03:00.0");
  }
  const { offered, entry } = await checkedScan(host);
  assert.deepEqual(Object.keys(offered), ["vfio-gpu-vf-10de-20f1"]);
  assert.equal(offered["vfio-gpu-vf-10de-20f1"].length, 2);
  assert.equal(entry("0000:03:00.0").status, "commented-out");
});

// The kernel has named these devices in two ways.
for (const stem of ["amdgpu_xcp_", "amdgpu_xcp."]) {
  test(`of an MI300's ${stem}N nodes, only those with a partition are offered, with kfd`, async () => {
    const machine = new Machine();
    machine.gpu("0000:03:00.0", 0, { id: "1002:74a1" });
    machine.nodes(VIRTUAL, { kfd: ["kfd"] });
    for (let n = 1; n < 8; n++) {
      const directory = `${PLATFORM}/${stem}${n - 1}`;
      machine.device(directory, "platform");
      machine.nodes(directory, { drm: [`dri/card${n}`, `dri/renderD${128 + n}`] });
    }
    const split = (...minors) => {
      for (const [i, minor] of [0, ...minors].entries()) {
        const properties = `simd_count 304\ndrm_render_minor ${minor}\nhive_id 0\n`;
        machine.host.write(`${VIRTUAL}/kfd/kfd/topology/nodes/${i}/properties`, properties);
      }
      return checkedScan(machine.host);
    };
    const whole = await split(128);
    assert.deepEqual(targets(whole.offered), ["/dev/dri/renderD128", "/dev/kfd"]);
    assert.match(whole.entry("/dev/dri/renderD129").about, /^Spare render nodes/);

    const { offered, entry } = await split(128, 129, 130, 131);
    assert.deepEqual(Object.keys(offered), ["gpu-amdgpu-1002-74a1", "gpu-partition-amdgpu"]);
    assert.deepEqual(
      offered["gpu-partition-amdgpu"].map(Object.keys),
      [129, 130, 131].map((n) => [`/dev/dri/renderD${n}`, "/dev/kfd"]),
    );
    assert.equal(entry("/dev/dri/renderD132").config, undefined);
  });
}

test("a render node that is of no use alone is not offered", async () => {
  const machine = new Machine();
  machine.gpu("0000:03:00.0", 0, { id: "10de:2330", driver: "nvidia" });
  machine.device(`${PLATFORM}/vgem`, "platform");
  machine.nodes(`${PLATFORM}/vgem`, { drm: ["dri/renderD129"] });
  // Newer kernels have it on a bus of its own.
  machine.device("/sys/devices/faux/vgem", "faux");
  machine.nodes("/sys/devices/faux/vgem", { drm: ["dri/renderD130"] });
  assert.deepEqual((await checkedScan(machine.host)).offered, {});
});

test("a Hailo-10 is offered apart from a Hailo-8, wherever sysfs has their nodes", async () => {
  for (const isBelowCard of [true, false]) {
    const machine = new Machine();
    const cards = [["1e60:2864", "hailo", "hailo0"], ["1e60:45c4", "hailo1x", "h1x-0"]];
    for (const [i, [id, driver, node]] of cards.entries()) {
      const address = `0000:0${i + 1}:00.0`;
      machine.pci(address, { id, driver, code: "0b4000" });
      machine.nodes(isBelowCard ? pciDirectory(address) : VIRTUAL, { [driver]: [node] });
    }
    const { offered, text } = await checkedScan(machine.host);
    const pools = Object.values(offered).map((devices) => targets([devices]));
    assert.deepEqual(pools.sort(), [["/dev/h1x-0"], ["/dev/hailo0"]]);
    assert.doesNotMatch(text, /Not recognised/);
  }
});
