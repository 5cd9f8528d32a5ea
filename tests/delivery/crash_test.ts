// A container restarts from the CDI spec that a crashed daemon has left behind.
import assert from "node:assert/strict";
import { test } from "node:test";
import { busNode, morph, nodeTree, plugPci, plugUsb, usbTree } from "../support/fixtures.ts";
import { Machine } from "../support/machine.ts";
import { load, SETTLE_MS, startRig, STATE } from "../support/rig.ts";

/** Runs `work` while the daemon is down and its specs are still there. */
function whileCrashed(rig, work) {
  const { host } = rig;
  const specs = host.list("/run/cdi").map((name) => `/run/cdi/${name}`).map((
    at,
  ) => [at, host.read(at)]);
  return rig.restartDaemon(() => (specs.forEach((spec) => host.write(...spec)), work()));
}

const onCriO = (keys) => load(`resources: { t.io/r: { ${keys} } }`, { onCriO: true });

const stick = (host, port, serial, number) => plugUsb(host, port, { serial, number, ttys: [0] });
const inOnePort = ({ host }) => {
  const unplug = stick(host, 1, "A", 2);
  return () => (unplug(), stick(host, 1, "B", 3));
};
const toAnotherSlot = (machine) => {
  const unplug = machine.gpu("0000:01:00.0", 0);
  return () => (unplug(), machine.gpu("0000:02:00.0", 0));
};

/** Each has a resource, and plugs its device. It returns how to give its name and numbers to another. */
const CASES = {
  "usb": ["usb: { vendor: '0403' }, nodes: [tty]", inOnePort],
  "usb with its bus node": ["usb: { vendor: '0403' }", inOnePort],
  "a path that the kernel named": ["path: /dev/ttyUSB0", inOnePort],
  "a path that is a link": ["path: /dev/zigbee", (machine) => {
    machine.host.link("/dev/zigbee", "ttyUSB0");
    return inOnePort(machine);
  }],
  "a bundle": ["bundle: [/dev/ttyUSB0]", inOnePort],
  "a directory": ["path: /dev/dri", toAnotherSlot],
  "pci": ["pci: { driver: amdgpu }", toAnotherSlot],
  "a virtual sysfs device": ["sysfs: { subsystem: input }", (machine) => {
    const plug = (n) =>
      machine.device(`/sys/devices/virtual/input/input${n}/event3`, "input", {
        node: "input/event3",
      });
    const unplug = plug(7);
    return () => (unplug(), plug(8));
  }],
  "vfio": ["vfio: { address: '0000:01:00.0' }", ({ host }) => {
    plugPci(host, "0000:01:00.0", { group: 1 });
    return () => {
      plugPci(host, "0000:01:00.0", { group: 2 });
      plugPci(host, "0000:02:00.0", { group: 1 });
    };
  }],
  "a disk that comes back under its name while another has its numbers": [
    "path: /dev/nvme0n1",
    ({ host }) => {
      const plug = (n, minor) => {
        const directory = `/sys/devices/pci0000:00/0000:0${n}:00.0/nvme/nvme${n}/nvme${n}n1`;
        morph(host, {}, nodeTree(directory, `/dev/nvme${n}n1`, 259, minor, "block"));
      };
      plug(0, 0);
      return () => (plug(1, 0), plug(0, 1));
    },
  ],
};

for (const [name, [keys, plug]] of Object.entries(CASES)) {
  test(`after a crash a claim starts on its own device and on no other: ${name}`, async () => {
    const machine = new Machine(), replace = plug(machine);
    await using rig = await startRig({ r: `${keys}, dra: true` }, machine.host);
    await rig.settle(SETTLE_MS);
    const pod = await rig.claims.admit("r"), granted = rig.inside(pod);
    await whileCrashed(rig, async () => {
      assert.deepEqual(await rig.restart(pod), granted);
      replace();
      await assert.rejects(rig.restart(pod), /cannot be mounted/);
    });
  });

  test(`on CRI-O, a spec that is left behind fails once its device has gone: ${name}`, async () => {
    const machine = new Machine(), replace = plug(machine);
    await using rig = await startRig(onCriO(keys), machine.host);
    await rig.settle(SETTLE_MS);
    const { nodes, cdi } = await rig.admit("r");
    assert.deepEqual(nodes, []);
    const canStart = () => rig.cdi(cdi[0]).mounts.every(({ hostPath }) => rig.host.entry(hostPath));
    await rig.restartDaemon(() => {
      assert.ok(canStart());
      replace();
      assert.ok(!canStart());
    });
  });
}

test("on CRI-O a node has its host's mode, and a fixed one still needs no daemon to restart", async () => {
  const kvm = { "/dev/kvm": { type: "char", major: 10, minor: 232, mode: 0o660, gid: 36 } };
  await using rig = await startRig(onCriO("path: /dev/kvm"), kvm);
  const pod = await rig.admit("r");
  const { deviceNodes: [{ fileMode, gid }], mounts } = rig.cdi(pod.cdi[0]);
  assert.deepEqual([pod.nodes, fileMode, gid, mounts], [[], 0o660, 36, undefined]);
  assert.doesNotMatch(JSON.stringify(await rig.explain()), /CDI turned/);
  await rig.restartDaemon(async () => {
    assert.deepEqual(await rig.restart(pod), { "/dev/kvm": "/dev/kvm" });
  });
  await rig.configure(onCriO("path: /dev/kvm, count: 2, cdi: false"));
  assert.equal(rig.served("r").plugin.snapshot.spec.cdi, undefined);
});

test("on CRI-O a tty stays at its path after a replug, and a bus node has its present one", async () => {
  const { host } = new Machine(), unplug = stick(host, 1, "A", 2);
  await using rig = await startRig(onCriO("usb: { serial: A }"), host);
  const pod = await rig.admit("r");
  unplug();
  plugUsb(host, 1, { serial: "A", number: 3, ttys: [1] });
  assert.deepEqual(await rig.restart(pod), {
    "/dev/ttyUSB0": "/dev/ttyUSB1",
    [busNode(3)]: busNode(3),
  });
});

test("on CRI-O, a pod from before CDI was its default keeps its links", async () => {
  const { host } = new Machine(), keys = "usb: { serial: A }, nodes: [tty]";
  const unplug = stick(host, 1, "A", 2);
  await using rig = await startRig({ r: keys }, host);
  const pod = await rig.admit("r");
  await rig.restartDaemon(() => {
    unplug();
    plugUsb(host, 1, { serial: "A", number: 3, ttys: [1] });
  }, onCriO(keys));
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB1" });
});

const LINKED = "usb: { serial: A }, nodes: [tty]";
const DELIVERIES = {
  "links and a CDI name": LINKED,
  "links alone": `${LINKED}, cdi: false`,
  "a CDI name alone": `${LINKED}, cdi: true`,
};

for (const [given, before] of Object.entries(DELIVERIES)) {
  for (const after of Object.values(DELIVERIES).filter((keys) => keys !== before)) {
    test(`with the ledger lost, a pod that was given ${given} restarts under ${after}`, async () => {
      const { host } = new Machine();
      stick(host, 1, "A", 2);
      await using rig = await startRig({ r: before }, host, { checkpoint: true });
      await rig.settle(SETTLE_MS);
      const pod = await rig.admit("r");
      await rig.restartDaemon(() => host.remove(`${STATE}/ledger`), { r: after });
      assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
    });
  }
}

test("a witness mounts an ordinary file, which a user namespace can map", async () => {
  const { host } = new Machine();
  stick(host, 1, "A", 2);
  await using rig = await startRig({ r: "usb: { vendor: '0403' }, dra: true" }, host);
  const [metadata, ...witnesses] = rig.cdi((await rig.claims.admit("r")).cdi[0]).mounts;
  const text = host.read(metadata.hostPath);
  assert.deepEqual(witnesses.map(({ hostPath }) => host.read(hostPath)), [text, text]);
});

test("where only the host root has sysfs, a USB device's bus file is the witness", async () => {
  const { host } = new Machine(), tree = usbTree(1, { number: 2, ttys: [0] });
  for (const [path, entry] of Object.entries(tree)) {
    for (const root of path.startsWith("/dev") ? ["", "/host"] : ["/host"]) {
      host.plug(root + path, entry);
    }
  }
  await using rig = await startRig({ r: "path: /dev/ttyUSB0, dra: true" }, host, {
    more: { hostRoot: "/host" },
  });
  const pod = await rig.claims.admit("r");
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
  host.unplug(busNode(2));
  await assert.rejects(rig.restart(pod), /cannot be mounted/);
});
