// Devices that lie below a PCI function in sysfs.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Machine, pciDirectory } from "../support/machine.ts";
import { startRig } from "../support/rig.ts";

const ADDRESS = "0000:03:00.0", PF = pciDirectory(ADDRESS), SF = `${PF}/mlx5_core.sf.2`;
const CARD = "pci: { driver: mlx5_core }";
const same = (...paths) => Object.fromEntries(paths.map((path) => [path, path]));
const [UVERBS0, UVERBS1] = ["/dev/infiniband/uverbs0", "/dev/infiniband/uverbs1"];

function card() {
  const m = new Machine();
  m.pci(ADDRESS, { driver: "mlx5_core", nodes: { infiniband_verbs: ["infiniband/uverbs0"] } });
  return m;
}

function addSubfunction(m, directory = SF) {
  m.device(directory, "auxiliary", { files: { sfnum: 88 } });
  m.nodes(directory, { infiniband_verbs: ["infiniband/uverbs1"] });
}

test("a function and its subfunction go to different pods, each with its own nodes", async () => {
  const m = card();
  addSubfunction(m);
  await using rig = await startRig({ pf: CARD, sf: "sysfs: { subsystem: auxiliary }" }, m.host);
  assert.deepEqual(await rig.restart(await rig.admit("pf")), same(UVERBS0));
  assert.deepEqual(await rig.restart(await rig.admit("sf")), same(UVERBS1));
});

test("a function does not come with the node of a mediated device", async () => {
  const m = card();
  m.nodes(`${PF}/11111111-1111-4111-8111-111111111111`, { "vfio-dev": ["vfio/devices/vfio0"] });
  await using rig = await startRig({ pf: CARD }, m.host);
  assert.deepEqual(await rig.restart(await rig.admit("pf")), same(UVERBS0));
});

test("a pod that was granted a subfunction's node with its function keeps it", async () => {
  // A directory of this name is no subfunction's, and gives its node the role that one's has.
  const m = card(), lookalike = `${PF}/mlx5_core.sf-2`;
  addSubfunction(m, lookalike);
  await using rig = await startRig({ pf: `${CARD}, nodes: [infiniband_verbs]` }, m.host);
  const pod = await rig.admit("pf");
  assert.ok(pod.nodes.some(({ path }) => path.endsWith(".dev-mlx5_core.sf-uverbs0")));
  await rig.restartDaemon(() => {
    m.host.unplug(lookalike);
    addSubfunction(m);
  });
  await rig.configure({
    sf: "sysfs: { subsystem: auxiliary }",
    pf: `${CARD}, nodes: [infiniband_verbs]`,
  });
  assert.deepEqual(await rig.restart(pod), same(UVERBS0, UVERBS1));
  assert.equal(rig.view("sf").allocatable, 0);
});

test("a node whose uevent is empty goes by its directory's name", async () => {
  const m = card(), directory = `${PF}/vdpa0/vhost-vdpa-3`;
  m.host.write(`${directory}/dev`, "511:3\n");
  m.host.write(`${directory}/uevent`, "");
  m.host.plug("/dev/vhost-vdpa-3", { type: "char", major: 511, minor: 3 });
  await using rig = await startRig({ pf: `${CARD}, nodes: [vhost-vdpa]` }, m.host);
  assert.deepEqual(await rig.restart(await rig.admit("pf")), same("/dev/vhost-vdpa-3"));
});
