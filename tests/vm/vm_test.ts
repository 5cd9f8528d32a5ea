import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { before, test } from "node:test";
import { parse } from "yaml";
import { codeBlocks } from "../support/markdown.ts";
import { port } from "../support/fixtures.ts";
import { eventually } from "../support/process.ts";
import { kernelNodes, kubelet, nodeplug, nodesOf, pathTo, qmp, sent, VM, vm } from "./guest.ts";

const CONFIG = `domain: t.io
resources:
  a: { usb: { serial: FTA00001 }, containerPath: { tty: /dev/stick } }
  b: { usb: { port: 1-2 }, containerPath: { tty: /dev/stick } }
  pair: { vfio: { address: 00:05.0 } }
  rest: { vfio: [{ vendor: 1234 }, { vendor: 8086 }, { physfn: 81:00.0 }] }
  mdev: { mdev: { type: mtty-2 } }
  gpu: { pci: { vendor: 1af4, class: "03" }, with: [/dev/zero] }
  nic: { pci: { netdev: "lab*" } }
  nvme: { pci: { address: "84:00.0" } }
  disk: { sysfs: { subsystem: scsi, driver: sd }, nodes: ["sd*", "sg*"] }
  speakers: { usb: { serial: LATE* } }
  sound: { sysfs: { subsystem: sound, name: "card*" } }
  bench:
    hub: { vendor: "0409" }
    nodes: [p1-if0-tty0, p2-if0-tty0]
    containerPath: { p1-if0-tty0: /dev/left, p2-if0-tty0: /dev/right }
`;

/** Each group's node, and whether the kernel itself calls the group viable. */
async function verdicts() {
  return new Map(
    (await vm("viable")).split("\n").map((
      line,
    ) => [line.split(" ")[0], line.split(" ")[1] === "viable"]),
  );
}

/** Gives QEMU a medium for a drive. Its size tells it from the others. */
const addMedium = (name, mebibytes) =>
  qmp("blockdev-add", {
    driver: "null-co",
    "node-name": name,
    size: mebibytes << 20,
    "read-zeroes": true,
  });

/** Waits for a line in the daemon's log. */
const logged = (pattern) =>
  vm("exec", `until grep -q '${pattern}' /share/nodeplug.log; do sleep 0.2; done`);

/** Opens a disk and asks for its size. */
const mebibytesAt = async (path) => Number(await vm("exec", `blockdev --getsize64 ${path}`)) >> 20;

before(async () => {
  writeFileSync(`${VM}/share/config.yaml`, CONFIG);
  await vm(
    "exec",
    `mkfifo /tmp/orders /tmp/answers; node /share/agent.cjs > /share/agent.log 2>&1 &
    ${nodeplug("serve")} > /share/nodeplug.log 2>&1 &`,
  );
  // On a busy host the emulated kubelet is too slow for a first registration, which is then dropped.
  const { length } = Object.keys(parse(CONFIG).resources);
  await vm(
    "exec",
    `until [ "$(grep -c Registered /share/nodeplug.log)" -ge ${length} ]; do sleep 1; done`,
  );
});

test("bytes written through an answer from before a swap reach the right adapter", async () => {
  const paths = {};
  for (const name of ["a", "b"]) {
    await kubelet("waitFor", name, { allocatable: 1 });
    paths[name] = pathTo(await kubelet("admit", name), "/dev/stick");
  }
  const targets = () => vm("exec", `echo $(readlink ${paths.a}) $(readlink ${paths.b})`);
  assert.equal(await targets(), "/dev/ttyUSB0 /dev/ttyUSB1");

  // The recipe's liveness probe, as a container that was started now would run it.
  const { code } = codeBlocks("yaml").find(({ code }) => code.includes("livenessProbe"));
  const probe = parse(code).spec.containers[0].livenessProbe.exec.command[2].replace(
    "A1B2",
    "FTA00001",
  );
  await vm("exec", `mknod /dev/zigbee c 188 0\n${probe}`);

  await vm("unplug", "serA");
  await vm("unplug", "serB");
  await kubelet("waitFor", "a", { unhealthy: ["serial-FTA00001"] });
  await kubelet("waitFor", "b", { unhealthy: [port(2)] });
  await assert.rejects(kubelet("restart", "a"), /is unhealthy/);
  await vm("exec", "while [ -e /dev/ttyUSB0 -o -e /dev/ttyUSB1 ]; do sleep 0.1; done");
  await vm("plug", "serB", "2");
  await kubelet("waitFor", "b", { allocatable: 1 });
  await vm("plug", "serA", "1");
  await kubelet("waitFor", "a", { allocatable: 1 });
  assert.equal(await targets(), "/dev/ttyUSB1 /dev/ttyUSB0");
  await assert.rejects(vm("exec", probe));

  for (const name of ["a", "b"]) {
    await kubelet("restart", name);
    await vm("exec", `printf for-${name} > ${paths[name]}`);
  }
  await eventually(() => assert.deepEqual(["serA", "serB"].map(sent), ["for-a", "for-b"]));
});

test("rebinding a sibling turns its group Unhealthy and back, as the kernel agrees", async () => {
  const id = "0000:00:06.0";
  const others = ["0000:86:01.0"];
  for (const [driver, viable] of [["vfio-pci", true], ["e1000", false], ["pci-stub", true]]) {
    await vm("exec", `rebind ${driver} 00:06.1`);
    await kubelet("waitFor", "rest", { unhealthy: viable ? others : [id, ...others] });
    assert.equal((await verdicts()).get("/dev/vfio/5"), viable);
  }
});

test("every group's health is the kernel's own verdict", async () => {
  const { resources } = JSON.parse(await vm("exec", nodeplug("explain --json")));
  const groups = resources.filter(({ name }) => /\/(pair|rest|mdev)$/.test(name))
    .flatMap(({ devices }) => devices);
  const kernel = await verdicts();
  assert.equal(groups.length, 11);
  for (const { health, container: { nodes: [{ path }] } } of groups) {
    assert.equal(health === "Healthy", kernel.get(path), path);
  }
});

test("a GPU's holder gets that GPU's nodes after its driver has renumbered them", async () => {
  const [own, other] = ["0000:00:12.0", "0000:00:13.0"], zero = "char 1:5";
  const driver = (verb, address) => `echo ${address} > /sys/bus/pci/drivers/virtio-pci/${verb}`;
  await kubelet("waitFor", "gpu", { healthy: [own, other] });
  const pod = await kubelet("admit", "gpu", [own]), before = await kernelNodes(own);
  assert.ok(pathTo(pod, "/dev/dri/card0") && pathTo(pod, "/dev/dri/renderD128"));
  assert.deepEqual(await nodesOf(pod), [zero, ...before]);

  await vm("exec", `${driver("unbind", own)}; ${driver("unbind", other)}`);
  await kubelet("waitFor", "gpu", { allocatable: 0 });
  await assert.rejects(kubelet("restart", "gpu"), /bound to no driver/);
  // The other GPU takes the numbers that the pod was granted.
  await vm("exec", driver("bind", other));
  await kubelet("waitFor", "gpu", { healthy: [other], unhealthy: [own] });
  assert.deepEqual(await kernelNodes(other), before);
  await assert.rejects(kubelet("restart", "gpu"), /bound to no driver/);

  await vm("exec", driver("bind", own));
  await kubelet("waitFor", "gpu", { healthy: [own, other] });
  await kubelet("restart", "gpu");
  assert.deepEqual(await nodesOf(pod), [zero, ...await kernelNodes(own)]);
});

test("a hot-plugged NVMe drive is offered with all its nodes and its NUMA node", async () => {
  const address = "0000:84:00.0";
  await kubelet("waitFor", "nvme", { capacity: 0 });
  await addMedium("flash", 8);
  await qmp("device_add", { driver: "nvme", id: "ssd", bus: "rp84", drive: "flash", serial: "S2" });
  const { devices } = await kubelet("waitFor", "nvme", { healthy: [address] });
  const numa = await vm("exec", `cat /sys/bus/pci/devices/${address}/numa_node`);
  assert.deepEqual(devices[0].numa, [Number(numa)]);

  await vm("exec", "until [ -e /dev/nvme1n1 -a -e /dev/ng1n1 ]; do sleep 0.1; done");
  const pod = await kubelet("admit", "nvme");
  assert.deepEqual(await nodesOf(pod), await kernelNodes(address));
  assert.equal(await mebibytesAt(pathTo(pod, "/dev/nvme1n1")), 8);

  await vm("unplug", "ssd");
  await kubelet("waitFor", "nvme", { unhealthy: [address] });
  await assert.rejects(kubelet("restart", "nvme"), /is unhealthy/);
});

test("a netdev selector follows a rename, and a holder may take the interface away", async () => {
  const address = "0000:42:00.0", interfaces = `ls /sys/bus/pci/devices/${address}/net`;
  await kubelet("waitFor", "nic", { capacity: 0 });
  await vm("exec", `ip link set $(${interfaces}) name lab0`);
  await kubelet("waitFor", "nic", { healthy: [address] });
  const pod = await kubelet("admit", "nic");
  assert.ok(Object.values(pod.env).includes(address));
  // Its one node is its clock.
  assert.deepEqual(await nodesOf(pod), await kernelNodes(address));

  // A network plugin moves the interface to the pod's namespace, where the host cannot see it.
  await vm(
    "exec",
    `mkfifo /tmp/ready /tmp/end
    unshare -n sh -c 'echo $$ > /tmp/ready; cat /tmp/end' > /dev/null &
    ip link set lab0 netns $(cat /tmp/ready)`,
  );
  assert.equal(await vm("exec", interfaces), "");
  await kubelet("restart", "nic");
  await kubelet("waitFor", "nic", { healthy: [address] });
  await vm("exec", "echo > /tmp/end");
});

test("a SCSI disk's holder gets its sd and sg after another disk has taken their names", async () => {
  const plug = (id, drive, port, serial) =>
    qmp("device_add", { driver: "usb-storage", bus: "xhci.0", id, drive, port, serial });
  const { healthy: [id] } = await kubelet("waitFor", "disk", { allocatable: 1 });
  const pod = await kubelet("admit", "disk"), before = await kernelNodes("2-5:1.0");
  assert.deepEqual(pod.nodes.map(({ containerPath }) => containerPath), ["/dev/sda", "/dev/sg0"]);
  // Its bsg node is the one that is left out.
  const chosen = (nodes) => nodes.filter((node) => /^(block|char 21:)/.test(node));
  assert.deepEqual(await nodesOf(pod), chosen(before));

  await vm("unplug", "disk");
  await kubelet("waitFor", "disk", { unhealthy: [id] });
  await vm("exec", "while [ -e /sys/bus/usb/devices/2-5 ]; do sleep 0.1; done");
  writeFileSync(`${VM}/larger.img`, new Uint8Array(32 << 20));
  await qmp("blockdev-add", {
    driver: "file",
    "node-name": "larger",
    filename: `${VM}/larger.img`,
  });
  await plug("stranger", "larger", "6", "DISK0002");
  // The pod's container has the stranger's numbers, until a refused start shows that it is down.
  await logged("a running container can open it");
  assert.equal(await mebibytesAt("/dev/sda"), 32);
  await assert.rejects(kubelet("restart", "disk"), /is unhealthy/);
  await kubelet("waitFor", "disk", { allocatable: 1, unhealthy: [id] });

  await vm("exec", "mkswap /dev/sda && swapon /dev/sda");
  await kubelet("waitFor", "disk", { allocatable: 0 });
  await logged("the host.*swap");
  await vm("exec", "swapoff /dev/sda");
  await kubelet("waitFor", "disk", { allocatable: 1 });

  await plug("disk", "stick", "7", "DISK0001");
  await kubelet("waitFor", "disk", { unhealthy: [] });
  await kubelet("restart", "disk");
  assert.deepEqual(await nodesOf(pod), chosen(await kernelNodes("2-7:1.0")));
  assert.equal(await mebibytesAt(pathTo(pod, "/dev/sda")), 16);
});

test("a sound card has the nodes that the kernel made for it", async () => {
  await kubelet("waitFor", "sound", { allocatable: 1 });
  const nodes = await nodesOf(await kubelet("admit", "sound"));
  assert.equal(nodes.length, 2);
  assert.deepEqual(nodes, await kernelNodes("3-1:1.0"));
});

test("a USB device has all its nodes in a pod that is admitted at once", async () => {
  for (const n of [1, 2, 3]) {
    await kubelet("ambush", "speakers", n);
    const place = { bus: "xhci1.0", port: `${n + 1}` };
    await qmp("device_add", {
      driver: "usb-audio",
      audiodev: "silence",
      serial: `LATE${n}`,
      ...place,
    });
    const nodes = await nodesOf(await kubelet("ambushed", "speakers"));
    await kubelet("waitFor", "speakers", { allocatable: n });
    assert.equal(nodes.length, 3);
    assert.deepEqual(
      nodes.filter((node) => !node.includes(" 189:")),
      await kernelNodes(`3-${n + 1}`),
    );
  }
});

test("bytes written through a hub's old answer reach the adapter in the right port", async () => {
  await kubelet("waitFor", "bench", { healthy: [port(3)] });
  const pod = await kubelet("admit", "bench");
  const [left, right] = ["/dev/left", "/dev/right"].map((path) => pathTo(pod, path));
  const targets = () => vm("exec", `echo $(readlink ${left}) $(readlink ${right})`);
  assert.equal(await targets(), "/dev/ttyUSB2 /dev/ttyUSB3");

  /** Pulls both adapters, and plugs them in again in the given order. */
  async function replug(...plugs) {
    for (const [id] of plugs) await vm("unplug", id);
    await kubelet("waitFor", "bench", { unhealthy: [port(3)] });
    await vm("exec", "while [ -e /dev/ttyUSB2 -o -e /dev/ttyUSB3 ]; do sleep 0.1; done");
    for (const [i, plug] of plugs.entries()) {
      await assert.rejects(kubelet("restart", "bench"), /is unhealthy/);
      await vm("plug", ...plug);
      await vm("exec", `until [ -e /dev/ttyUSB${2 + i} ]; do sleep 0.1; done`);
    }
    await kubelet("waitFor", "bench", { healthy: [port(3)] });
    await kubelet("restart", "bench");
    await vm("exec", `printf L > ${left}; printf R > ${right}`);
  }

  await replug(["serD", "3.2"], ["serC", "3.1"]);
  assert.equal(await targets(), "/dev/ttyUSB3 /dev/ttyUSB2");
  await eventually(() => assert.deepEqual(["serC", "serD"].map(sent), ["L", "R"]));

  // A role stands for a port, so adapters that change places also change paths.
  await replug(["serD", "3.1"], ["serC", "3.2"]);
  await eventually(() => assert.deepEqual(["serC", "serD"].map(sent), ["LR", "RL"]));
});
