import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { plugPci, plugUsb, usbDirectory } from "../support/fixtures.ts";
import { counts, createPod, kubelet, onNode, sh } from "./cluster.ts";

// A pod may open /dev/zero's numbers unasked, so only FUSE's prove anything.
const FUSE = { type: "char", major: 10, minor: 229 };

test("allocatable follows hot-plug, and only a pod that asks can open the device", async () => {
  await using node = onNode();
  node.configure(["fuse: { path: /dev/test/fuse?, containerPath: /dev/fuse }"]);
  node.serve();
  await counts("t.io/fuse", 0);
  node.host.plug("/dev/test/fuse0", FUSE);
  await counts("t.io/fuse", 1);
  await using asking = await createPod({ "t.io/fuse": 1 }),
    other = await createPod({}, {}, {
      main: { securityContext: { capabilities: { add: ["MKNOD"] } } },
    });
  await Promise.all([asking.running(), other.running()]);
  await asking.exec(": <> /dev/fuse");
  await assert.rejects(
    other.exec("mknod /dev/fuse c 10 229; : <> /dev/fuse"),
    /create \/dev\/fuse: Operation not permitted/,
  );
  assert.match(
    await node.nodeplug("explain", "--verbose", "--config", node.config),
    new RegExp(`by pod default/${asking.name} `),
  );
  node.host.unplug("/dev/test");
  await counts("t.io/fuse", 0, 1);
});

test("a pod whose container dies while the kubelet is down runs again", async () => {
  await using node = onNode();
  node.configure(["survivor: { path: /dev/fuse }"]);
  node.serve();
  await counts("t.io/survivor", 1);
  await using pod = await createPod({ "t.io/survivor": 1 });
  await pod.running();
  for (const restarts of [1, 2, 3]) {
    await kubelet("stop");
    await pod.kill();
    await kubelet("start");
    await pod.running(restarts);
  }
  await pod.exec(": <> /dev/fuse");
});

test("a restarted container waits for its USB device, and follows it to a new node", async () => {
  await using node = onNode();
  const unplugA = plugUsb(node.host, 1, { number: 2, ttys: [0], serial: "A" });
  node.configure(["stick: { usb: { serial: A }, containerPath: { tty: /dev/stick } }"]);
  node.serve();
  await counts("t.io/stick", 1);
  await using pod = await createPod({ "t.io/stick": 1 });
  await pod.running();
  assert.equal(await pod.number("/dev/stick"), "bc:0");
  unplugA();
  plugUsb(node.host, 2, { number: 3, ttys: [0], serial: "B" });
  await pod.kill();
  await pod.waiting(/"serial-A" is unhealthy: it is gone/);
  plugUsb(node.host, 3, { number: 4, ttys: [1], serial: "A" });
  await pod.running(1);
  assert.equal(await pod.number("/dev/stick"), "bc:1");
});

test("a renumbered VFIO group stops the start, and CDI follows it", async () => {
  await using node = onNode();
  const boot = (...groups) =>
    groups.forEach((group, i) => plugPci(node.host, `0000:0${i + 1}:00.0`, { group }));
  boot(1, 2);
  node.configure([
    "plain: { vfio: { address: 01:00.0 }, cdi: false }",
    "cdi: { vfio: { address: 02:00.0 }, cdi: true }",
  ]);
  const daemon = node.serve();
  await counts("t.io/plain", 1);
  await using plain = await createPod({ "t.io/plain": 1 }),
    cdi = await createPod({ "t.io/cdi": 1 });
  await Promise.all([plain.running(), cdi.running()]);
  await daemon.stop("SIGKILL");
  boot(2, 1);
  await node.serve().logged(/Registered/, 2);
  await Promise.all([plain.kill(), cdi.kill()]);
  await plain.waiting(/granted as \/dev\/vfio\/1, but is now at \/dev\/vfio\/2.*Delete the pod/);
  await cdi.running(1);
  assert.equal(
    await cdi.exec("echo /dev/vfio/* $PCI_RESOURCE_T_IO_CDI"),
    "/dev/vfio/1 /dev/vfio/vfio 0000:02:00.0",
  );
});

test("a non-root pod opens a CDI device that has an owner, and no other", async () => {
  await using node = onNode();
  node.host.plug("/dev/test/fuse", FUSE);
  const shared = "path: /dev/test/fuse, count: 2";
  node.configure([`owned: { ${shared}, cdi: true, owner: "1000:1000" }`, `roots: { ${shared} }`]);
  node.serve();
  await counts("t.io/owned", 2);
  const spec = { securityContext: { runAsUser: 1000, runAsGroup: 1000 } };
  await using owned = await createPod({ "t.io/owned": 1 }, spec),
    roots = await createPod({ "t.io/roots": 1 }, spec);
  await Promise.all([owned.running(), roots.running()]);
  assert.equal(
    await owned.exec(": <> /dev/test/fuse; stat -c '%u:%g %a' /dev/test/fuse"),
    "1000:1000 600",
  );
  await assert.rejects(roots.exec(": <> /dev/test/fuse"), /Permission denied/);
});

test("editing one resource while pods start on another fails none of them", async () => {
  await using node = onNode();
  const configure = (count) =>
    node.configure([
      "steady: { path: /dev/fuse, count: 20 }",
      `edited: { path: /dev/full, count: ${count} }`,
    ]);
  configure(1);
  const daemon = node.serve();
  await counts("t.io/steady", 20);
  const pods = [];
  for (let edit = 1; edit <= 8; edit++) {
    // Every third edit is broken.
    configure(edit % 3 === 0 ? "x" : edit + 1);
    pods.push(await createPod({ "t.io/steady": 1 }));
    await daemon.logged(/Reloaded|Cannot reload/, edit);
  }
  for (const pod of pods) assert.equal((await pod.running()).restartCount, 0);
  await counts("t.io/edited", 9);
  assert.equal(daemon.lines.filter((line) => /Registered/.test(line)).length, 2);
  await sh("kubectl", "delete", "pod", ...pods.map(({ name }) => name));
});

test("scan, explain and serve lead from an unknown stick to a running pod", async () => {
  await using node = onNode();
  plugUsb(node.host, 1, {
    number: 2,
    ttys: [0],
    vendor: "10c4",
    product: "ea60",
    serial: "Z1",
    name: "Zigbee Dongle",
  });
  node.host.link(`${usbDirectory(1)}/1-1:1.0/ttyUSB0/tty/ttyUSB0/subsystem`, "/sys/class/tty");
  node.host.link("/dev/serial/by-id/usb-Z1", "../../ttyUSB0");
  node.host.write("/run/udev/data/c188:0", "S:serial/by-id/usb-Z1\n");
  const scanned = await node.nodeplug("scan");
  writeFileSync(node.config, scanned);
  const explanation = await node.nodeplug("explain", "--verbose", "--config", node.config);
  const [, resource] = /limits: \{ (\S+zigbee\S+): 1 \}/.exec(explanation);
  const [, path] = /give it this one:\n *# (\S+)/.exec(scanned);
  node.serve();
  await using pod = await createPod({ [resource]: 1 });
  await pod.running();
  assert.equal(await pod.exec(`stat -L -c %t:%T ${path}`), "bc:0");
});
