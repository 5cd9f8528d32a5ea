import assert from "node:assert/strict";
import { test } from "node:test";
import { plugPci } from "../support/fixtures.ts";
import { Machine, pciDirectory } from "../support/machine.ts";
import { assertHeldThenFree, END_MS, SETTLE_MS, startRig } from "../support/rig.ts";

const A = "0000:01:00.0", B = "0000:02:00.0", IGPU = "0000:00:02.0";
const AMD = "pci: { driver: amdgpu }";
const NIC = { id: "15b3:101b", code: "020000", driver: "mlx5_core" };
const warnings = (rig) => rig.logs.filter(({ level }) => level === "warn");

function twoGpus() {
  const machine = new Machine();
  machine.host.plug("/dev/kfd");
  machine.gpu(IGPU, 0, { id: "8086:5917", driver: "i915" });
  return {
    machine,
    host: machine.host,
    unplugs: [A, B].map((at, i) => machine.gpu(at, i + 1, { numa: i })),
  };
}

test("a pool keeps each GPU's nodes together, with its NUMA node and one /dev/kfd", async () => {
  await using rig = await startRig({
    gpu: `${AMD}, with: [/dev/kfd]`,
    igpu: 'pci: { driver: [i915, xe] }, nodes: ["renderD*"], count: 2',
  }, twoGpus().host);
  assert.deepEqual(rig.view("gpu").devices.map(({ id, numa }) => [id, numa]), [[A, [0]], [B, [1]]]);
  const pod = await rig.admit("gpu", [B]);
  assert.deepEqual(Object.keys(rig.inside(pod)), [
    "/dev/dri/card2",
    "/dev/dri/renderD130",
    "/dev/kfd",
  ]);
  assert.equal(pod.env.PCIDEVICE_T_IO_GPU, B);
  assert.deepEqual(rig.view("gpu").healthy, [A, B]);
  pod.release();
  const both = await rig.admit("gpu", 2);
  assert.equal(both.nodes.filter(({ path }) => path === "/dev/kfd").length, 1);
  assert.deepEqual(Object.keys(rig.inside(await rig.admit("igpu"))), ["/dev/dri/renderD128"]);
  assert.deepEqual([rig.misses("igpu"), warnings(rig)], ["", []]);
});

test("a GPU whose nodes are renumbered restarts on its own, under the kernel's new names too", async () => {
  const { machine, host, unplugs } = twoGpus();
  await using rig = await startRig({ gpu: AMD }, host);
  const pod = await rig.admit("gpu", [A]);
  for (const unplug of unplugs) unplug();
  await rig.settle();
  assert.deepEqual(rig.view("gpu").healthy, []);
  await assert.rejects(rig.restart(pod), /it is gone/);
  machine.gpu(B, 1);
  machine.gpu(A, 2);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await rig.restart(pod), {
    "/dev/dri/card1": "/dev/dri/card2",
    "/dev/dri/renderD129": "/dev/dri/renderD130",
    "/dev/dri/card2": "/dev/dri/card2",
    "/dev/dri/renderD130": "/dev/dri/renderD130",
  });
});

test("a function is offered only once its driver has made all its nodes", async () => {
  const machine = new Machine(), files = { modalias: "pci:v1002" };
  await using rig = await startRig({ gpu: AMD }, machine.host);
  for (const [n, address] of [A, B].entries()) {
    machine.pci(address, { driver: "amdgpu", nodes: { drm: [`dri/renderD${128 + n}`] } });
    machine.device(pciDirectory(address), "pci", { files });
    await rig.settle(50);
    assert.equal(rig.view("gpu").allocatable, n);
    machine.nodes(pciDirectory(address), { drm: [`dri/card${n}`] });
    await rig.settle(100);
    assert.equal(rig.view("gpu").allocatable, n + 1);
  }
});

test("a function that cannot be offered says why", async () => {
  const machine = new Machine();
  machine.pci(A, {});
  machine.pci(B, { driver: "quiet" });
  plugPci(machine.host, "0000:03:00.0", { group: 1, id: "1002:73bf" });
  machine.gpu("0000:04:00.0", 0);
  machine.gpu("0000:05:00.0", 1);
  machine.host.unplug("/dev/dri/card1");
  await using rig = await startRig({
    all: 'pci: { vendor: 1002 }, exclude: [{ address: "04:00.0" }]',
    accel: 'pci: { address: "04:00.0" }, nodes: [accel]',
    other: 'pci: { address: "04:00.0", driver: i915 }',
  }, machine.host);
  assert.deepEqual(rig.misses("all").replace(/PCI 0000:| \(.*?\)/g, "").split("\n"), [
    "01:00.0: it is bound to no driver; load one",
    "02:00.0: its driver, quiet, has made no device file",
    "03:00.0: it is a VFIO device, on vfio-pci; select it with vfio",
    "05:00.0: /dev/dri/card1 has not appeared",
    "04:00.0: exclude leaves it out",
  ]);
  assert.match(
    rig.misses("accel"),
    /no accel device file, which the key "nodes" names; it has dev-card0 \(card0\), dev-renderD0/,
  );
  assert.match(rig.misses("other"), /address matches, but the driver is amdgpu/);
});

test("a bridge does not bring the functions behind it", async () => {
  const machine = new Machine();
  machine.pci(A, { code: "060400", driver: "pcieport" });
  machine.nodes(`${pciDirectory(A)}/${B}`, { drm: ["dri/card0"] });
  await using rig = await startRig({ bridge: "pci: { class: 06 }" }, machine.host);
  assert.match(rig.misses("bridge"), /has made no device file/);
});

test("an adapter goes by its interface, also after a rename and inside a pod", async () => {
  const machine = new Machine(), { host } = machine;
  host.plug("/dev/infiniband/rdma_cm");
  machine.pci(A, { ...NIC, netdev: "eth0", nodes: { infiniband_verbs: ["infiniband/uverbs0"] } });
  await using rig = await startRig({
    rdma: 'pci: { netdev: "enp1*" }, with: /dev/infiniband/rdma_cm',
    vf: "pci: { physfn: enp1s0 }",
    again: "pci: { physfn: 01:00.0 }",
  }, host);
  machine.pci(B, { ...NIC, netdev: "eth1", physfn: A });
  const rename = (from, to) => {
    for (const parent of [`${pciDirectory(A)}/net`, "/sys/class/net"]) {
      host.unplug(`${parent}/${from}`);
    }
    if (to) machine.device(`${pciDirectory(A)}/net/${to}`, "net");
    return rig.settle(5000);
  };
  await rig.settle(5000);
  assert.deepEqual([rig.view("rdma").healthy, rig.view("again").healthy], [[], [B]]);
  await rename("eth0", "enp1s0");
  assert.deepEqual([rig.view("rdma").healthy, rig.view("vf").healthy], [[A], [B]]);
  assert.match(
    rig.misses("again"),
    /belongs to t.io\/vf/,
    "a function with no node is still one device",
  );
  const vf = await rig.admit("vf"), pod = await rig.admit("rdma");
  assert.deepEqual([await rig.restart(vf), rig.env(vf).PCIDEVICE_T_IO_VF], [{}, B]);
  await rename("enp1s0");
  assert.equal(Object.keys(await rig.restart(pod)).length, 2);
  assert.deepEqual(rig.view("rdma").healthy, [A]);
});

test("a function that changes sides between its driver and VFIO is not in two pods", async () => {
  const machine = new Machine(), { host } = machine;
  const toVfio = () => plugPci(host, A, { group: 1, id: "1002:73bf" });
  let unplug = machine.gpu(A, 0);
  await using rig = await startRig(
    { host: "pci: { vendor: 1002 }", vm: "vfio: { vendor: 1002 }" },
    host,
  );
  const pod = await rig.admit("host");
  unplug();
  toVfio();
  await rig.settle(SETTLE_MS);
  assert.equal(rig.view("vm").allocatable, 0);
  await assert.rejects(rig.restart(pod), /it is a VFIO device/);
  pod.release();
  await rig.settle(END_MS);

  const vm = await rig.admit("vm");
  host.unplug("/dev/vfio/1");
  unplug = machine.gpu(A, 0);
  await rig.settle(SETTLE_MS);
  assert.equal(rig.view("host").allocatable, 0);
  vm.release();
  await rig.settle(END_MS);
  assert.equal(rig.view("host").allocatable, 1);
});

test("a GPU that is renamed or excluded stays its pod's, and another card in its slot does not", async () => {
  const machine = new Machine(), unplug = machine.gpu(A, 0);
  await using rig = await startRig({ gpu: AMD }, machine.host);
  const first = await rig.admit("gpu");
  await rig.configure({
    gpu: `${AMD}, exclude: { address: "${A}" }`,
    render: "path: /dev/dri/render*",
  });
  assert.deepEqual(rig.view("gpu").unhealthy, [A]);
  await assertHeldThenFree(rig, first, "render");
  await rig.configure({ gpu: AMD });
  const second = await rig.admit("gpu");
  unplug();
  machine.gpu(A, 0, { id: "1002:6900" });
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(second), /another device \(1002:6900\) is at its address/);
});

for (const code of ["0c0900", "ff0000"]) {
  test(`a CAN card of class ${code} is offered for its interface, and stays its pod's inside the pod`, async () => {
    const machine = new Machine();
    machine.pci(A, { id: "001c:0013", code, driver: "peak_pciefd", netdev: "can0" });
    await using rig = await startRig({ can: "pci: { driver: peak_pciefd }" }, machine.host);
    const pod = await rig.admit("can", [A]);
    await rig.restartDaemon(() => {
      for (const path of ["/sys/class/net/can0", `${pciDirectory(A)}/net`]) {
        machine.host.unplug(path);
      }
    });
    await rig.restart(pod);
    assert.deepEqual(rig.view("can").healthy, [A]);
  });
}
