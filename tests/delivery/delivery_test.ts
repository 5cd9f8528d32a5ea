import assert from "node:assert/strict";
import { test } from "node:test";
import { Daemon } from "../../src/daemon/daemon.ts";
import { MemoryHost } from "../../testing.ts";
import { plugPci, plugUsb, port, usbTree } from "../support/fixtures.ts";
import { config, startRig } from "../support/rig.ts";

const STICK = "usb: { vendor: 0403 }";
const TWO = { ...usbTree(1, { number: 2, ttys: [0] }), ...usbTree(2, { number: 3, ttys: [1] }) };

test("a CDI spec has resolved nodes with the host's mode, or the owner and mode given", async () => {
  const host = new MemoryHost({
    "/dev/dri/card0": { type: "char", major: 226, minor: 0, mode: 0o640, gid: 44 },
    "/dev/disk": { type: "block", major: 8, minor: 0 },
  });
  await using rig = await startRig({
    a: "path: /dev/dri, containerPath: /dev/gpu, cdi: true, env: { A: b }",
    b: "path: /dev/disk, permissions: r, cdi: true, owner: '1000:2000', mode: 0600",
  }, host);
  const a = await rig.admit("a"), b = await rig.admit("b");
  assert.deepEqual([a.nodes, a.env], [[], { A: "b" }]);
  assert.deepEqual(rig.cdi(a.cdi[0]).deviceNodes, [{
    ...{ path: "/dev/gpu/card0", hostPath: "/dev/dri/card0", type: "c", major: 226, minor: 0 },
    ...{ fileMode: 0o640, permissions: "rw", uid: 0, gid: 44 },
  }]);
  assert.deepEqual(rig.cdi(b.cdi[0]).deviceNodes, [{
    ...{ path: "/dev/disk", hostPath: "/dev/disk", type: "b", major: 8, minor: 0 },
    ...{ fileMode: 0o600, permissions: "r", uid: 1000, gid: 2000 },
  }]);
  host.unplug("/dev/disk");
  await rig.settle();
  assert.equal(host.list("/run/cdi").length, 1);
});

test("several devices in one container share a CDI device, which outlives a reboot", async () => {
  await using rig = await startRig({
    s: `${STICK}, cdi: true, containerPath: { tty: "/dev/s{index}" }`,
  }, TWO);
  const pod = await rig.admit("s", 2);
  await rig.restartDaemon(() => rig.host.unplug("/run"));
  assert.deepEqual([rig.inside(pod)["/dev/s0"], rig.inside(pod)["/dev/s1"]], [
    "/dev/ttyUSB0",
    "/dev/ttyUSB1",
  ]);
  assert.ok(rig.cdi(pod.cdi[0]).env.includes("USB_RESOURCE_T_IO_S=1:2,1:3"));
});

test("links stay at shutdown, and are pruned with their resource", async () => {
  await using rig = await startRig({ s: STICK, c: "path: /dev/c, cdi: true" }, {
    ...TWO,
    "/dev/c": { type: "char", major: 1, minor: 1 },
  });
  const pod = await rig.admit("s");
  await rig.restartDaemon(() => {
    assert.equal(rig.inside(pod)["/dev/ttyUSB0"], "/dev/ttyUSB0");
    assert.equal(rig.host.list("/run/cdi").length, 1);
  }, { other: "path: /dev/other" });
  assert.equal(rig.inside(pod)["/dev/ttyUSB0"], undefined);
  assert.deepEqual(rig.host.list("/run/cdi"), []);
});

test("another instance neither prunes nor rewrites the owner's files until it takes over", async () => {
  await using rig = await startRig({ s: STICK }, TWO);
  const pod = await rig.admit("s", [port(1)]);
  const stranger = new Daemon(rig.options), standby = new Daemon(rig.options);
  await stranger.configure([]);
  await standby.configure(config({ s: "usb: { port: 1-2 }" }).resources);
  await rig.settle();
  assert.deepEqual([standby.resources[0].status.state, standby.unready()], ["standby", []]);
  assert.equal(rig.inside(pod)["/dev/ttyUSB0"], "/dev/ttyUSB0");
  await Promise.all([stranger.close(), rig.daemon.close()]);
  rig.daemon = standby;
  await rig.kubelet.waitFor("t.io/s", { healthy: [port(2)] });
  assert.equal(rig.inside(pod)["/dev/ttyUSB0"], undefined);
});

test("devices are Unhealthy while their files cannot be written", async () => {
  const host = new MemoryHost(TWO), link = host.link;
  host.link = () => assert.fail("Read-only file system");
  await using rig = await startRig({ s: STICK }, host);
  assert.deepEqual([rig.view("s").capacity, rig.view("s").allocatable], [2, 0]);
  assert.match(rig.logs.findLast(({ level }) => level === "warn").reason, /Read-only/);
  host.link = link;
  await rig.settle(5000);
  assert.equal(rig.view("s").allocatable, 2);
});

test("a start is refused if a node that was granted is no longer the device's", async () => {
  const host = new MemoryHost();
  const unplug = plugUsb(host, 1, { number: 2, ttys: [0, 1] });
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  await rig.restartDaemon(() => [unplug(), plugUsb(host, 1, { number: 3, ttys: [0] })]);
  await assert.rejects(pod.restartContainer(), /if1-tty0.*Delete the pod/);
});

test("records that are damaged or of a later version stop the start", async () => {
  const host = new MemoryHost();
  plugPci(host, "0000:01:00.0", { group: 1 });
  await using rig = await startRig({ g: "vfio: { vendor: 10de }" }, host);
  const pod = await rig.admit("g"), state = `${rig.options.pluginDirectory}/nodeplug`;
  for (const [text, cause] of [["{", /Cannot read/], ['{"version":2}', /format version 2/]]) {
    host.write(`${state}/${host.list(state)}/grants.json`, text);
    await assert.rejects(pod.restartContainer(), cause);
  }
});

// Running pods depend on each of these names. A change needs a migration, not a new expectation.
test("what format version 1 stored still opens", async () => {
  const state = "/var/lib/kubelet/device-plugins/nodeplug";
  const host = new MemoryHost(TWO);
  plugPci(host, "0000:01:00.0", { group: 2 });
  host.write(
    `${state}/t-io-g-158a6ada0f36/grants.json`,
    '{"version":1,"paths":{"0000:01:00.0":["/dev/vfio/1","/dev/vfio/vfio"]},"sets":[]}',
  );
  host.write(
    `${state}/t-io-s-55954ee1857c/grants.json`,
    JSON.stringify({ version: 1, paths: {}, sets: [[port(1), port(2)]] }),
  );
  await using rig = await startRig({ s: `${STICK}, cdi: true`, g: "vfio: { vendor: 10de }" }, host);
  await assert.rejects(
    rig.kubelet.plugin("t.io/g").preStart(["0000:01:00.0"]),
    /granted as \/dev\/vfio\/1/,
  );
  assert.equal(
    host.entry(`${state}/t-io-s-55954ee1857c/links/0000-00-04-0-usbv2-1-c2e137e0d8d2.if0-tty0`)
      .target,
    "/dev/ttyUSB0",
  );
  assert.equal(
    rig.cdi(
      "nodeplug.local/r-t-io-s-55954ee1857c=0000-00-04-0-usbv2-1-0000-00-04-0-usbv2-742e60c98678",
    ).deviceNodes.length,
    4,
  );
  assert.match(rig.kubelet.plugin("t.io/s").path, /\/np-55954ee1857c-\w{8}\.sock$/);
});

test("a grant that cannot be recorded turns the devices Unhealthy until one can", async () => {
  const host = new MemoryHost(TWO), { write } = host;
  await using rig = await startRig({ s: STICK }, host);
  host.write = () => assert.fail("No space left");
  await assert.rejects(rig.admit("s"), /No space left/);
  await rig.settle(60_000);
  assert.equal(rig.view("s").allocatable, 0);
  host.write = write;
  await rig.settle(5000);
  assert.equal(rig.view("s").allocatable, 2);
});

test("a CDI spec that is deleted comes back, at once for a new pod", async () => {
  await using rig = await startRig({ c: "path: /dev/ttyUSB0, cdi: true" }, TWO);
  rig.host.unplug("/run");
  const pod = await rig.admit("c");
  assert.ok(rig.cdi(pod.cdi[0]));
  rig.host.unplug("/run");
  await rig.settle(30_000);
  assert.ok(rig.cdi(pod.cdi[0]));
});
