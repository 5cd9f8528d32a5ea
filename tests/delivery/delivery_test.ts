import assert from "node:assert/strict";
import { test } from "node:test";
import { safeName } from "../../src/core/ids.ts";
import { Daemon } from "../../src/daemon/daemon.ts";
import { MemoryHost } from "../../testing.ts";
import { busNode, detach, morph, plugUsb, port, usbTree } from "../support/fixtures.ts";
import { config, END_MS, hostWith, SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const STICK = "usb: { vendor: 0403 }";
const LINKS = `${STATE}/${safeName("t.io/s")}/links`;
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
  assert.deepEqual([a.nodes, a.env], [[], rig.env(a)]);
  assert.deepEqual(Object.keys(a.env), ["NODEPLUG_T_IO_A", "A"]);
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

test("a grant's files stay at shutdown, and go when it ends", async () => {
  await using rig = await startRig({ s: STICK }, TWO);
  const pod = await rig.admit("s");
  await rig.restartDaemon(() => {
    assert.equal(rig.inside(pod)["/dev/ttyUSB0"], "/dev/ttyUSB0");
    assert.equal(rig.host.list("/run/cdi").length, 1);
  }, { other: "path: /dev/other" });
  pod.release();
  await rig.settle(END_MS + 5000);
  assert.deepEqual([rig.host.list(LINKS), rig.host.list("/run/cdi")], [[], []]);
  await rig.restartDaemon();
  assert.deepEqual(rig.host.list(STATE), ["ledger"]);
});

test("another instance writes none of the owner's files until it takes over", async () => {
  const host = new MemoryHost(), unplug = plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s"), written = [];
  const fs = new Proxy(host, {
    get: (_, method) => (path, ...rest) => {
      if (/write|link|remove/.test(method) && !path.includes("/wanted/")) written.push(path);
      return host[method](path, ...rest);
    },
  });
  const standby = new Daemon({ ...rig.options, fs });
  await standby.configure(config({ s: STICK }).resources);
  unplug();
  plugUsb(host, 2, { number: 3, ttys: [1], serial: "A" });
  await rig.settle(SETTLE_MS);
  assert.deepEqual([rig.served("s", standby).plugin.status.state, standby.unready()], [
    "standby",
    [],
  ]);
  assert.deepEqual(written, []);
  await rig.daemon.close();
  rig.daemon = standby;
  await rig.settle();
  assert.equal((await rig.restart(pod))["/dev/ttyUSB0"], "/dev/ttyUSB1");
});

test("after a replug a USB device has its granted paths, and with CDI its new bus path too", async () => {
  const host = new MemoryHost(), unplug = plugUsb(host, 1, { number: 2, ttys: [0] });
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  unplug();
  plugUsb(host, 1, { number: 7, ttys: [3] });
  const linked = { [busNode(2)]: busNode(7), "/dev/ttyUSB0": "/dev/ttyUSB3" };
  assert.deepEqual(await rig.restart(pod, { cdi: false }), linked);
  assert.deepEqual(await rig.restart(pod), { ...linked, [busNode(7)]: busNode(7) });
  assert.equal(rig.env(pod).USB_RESOURCE_T_IO_S, "1:7");
  assert.deepEqual(JSON.parse(rig.env(pod).NODEPLUG_T_IO_S)[0].paths, [busNode(7), "/dev/ttyUSB0"]);
});

test("shares from before and after a replug each keep their own paths", async () => {
  const host = new MemoryHost(), unplug = plugUsb(host, 1, { number: 2, ttys: [0] });
  await using rig = await startRig({ s: `${STICK}, count: 3, owner: 1000` }, host);
  const early = await rig.admit("s");
  unplug();
  plugUsb(host, 1, { number: 7, ttys: [3] });
  await rig.restartDaemon();
  const late = await rig.admit("s");
  await rig.restartDaemon();
  const owned = async (
    pod,
  ) => (await rig.restart(pod), rig.cdi(pod.cdi[0]).deviceNodes.map(({ path }) => path));
  assert.deepEqual(await owned(early), [busNode(7), "/dev/ttyUSB0"]);
  assert.deepEqual(await owned(late), [busNode(7), "/dev/ttyUSB3"]);
});

test("a CDI name is left out with cdi: false, and where no spec can be written", async () => {
  for (const [keys, cdi, failure] of [["cdi: false", true], ["", false], ["", true, "Read-only"]]) {
    await using rig = await startRig({ s: `${STICK}, ${keys}` }, TWO, { cdi });
    const { link } = rig.host;
    rig.host.link = (path, target) =>
      failure && path.startsWith("/run") ? assert.fail(failure) : link.call(rig.host, path, target);
    const pod = await rig.admit("s");
    assert.deepEqual([pod.cdi, pod.nodes.length, pod.waiting], [[], 2, undefined]);
    assert.equal(rig.host.entry("/run/cdi") !== undefined, cdi);
  }
});

test("owner and mode need no cdi key, follow an edit, and leave the nodes in the response", async () => {
  await using rig = await startRig({
    t: "path: /dev/ttyUSB0, owner: 1000, env: { NODEPLUG_T_IO_T: mine }",
  }, TWO);
  const pod = await rig.admit("t"), node = () => rig.cdi(pod.cdi[0]).deviceNodes[0];
  assert.deepEqual([pod.nodes[0].path, node().uid, rig.env(pod).NODEPLUG_T_IO_T], [
    "/dev/ttyUSB0",
    1000,
    "mine",
  ]);
  await rig.configure({ t: "path: /dev/ttyUSB0, mode: 0666" });
  assert.deepEqual([node().uid, node().fileMode], [0, 0o666]);
  await rig.configure({ renamed: "path: /dev/ttyUSB0" });
  assert.equal(node().fileMode, 0o666);
});

test("a detached driver is no loss, and the container restarts without its node", async () => {
  await using rig = await startRig({ s: STICK }, usbTree(1, { number: 2, ttys: [0] }));
  const pod = await rig.admit("s");
  detach(rig.host, 1, 0);
  await rig.settle();
  assert.deepEqual([rig.view("s").allocatable, rig.served("s").log.losses], [1, 0]);
  plugUsb(rig.host, 2, { number: 3, ttys: [0] });
  for (const cdi of [true, false]) {
    assert.deepEqual(await rig.restart(pod, { cdi }), { [busNode(2)]: busNode(2) });
  }
  morph(rig.host, usbTree(1, { number: 2 }), usbTree(1, { number: 2, ttys: [1] }));
  assert.equal((await rig.restart(pod))["/dev/ttyUSB0"], "/dev/ttyUSB1");
});

test("a container does not start without a node that containerPath names", async () => {
  const resource = `${STICK}, containerPath: { tty: "/dev/s{index}" }`;
  await using rig = await startRig({ s: resource }, usbTree(1, { number: 2, ttys: [0, 1] }));
  const pod = await rig.admit("s");
  detach(rig.host, 1, 1, 1);
  await assert.rejects(rig.restart(pod), /lost its device file if1-tty0.*once its driver is back/);
  assert.equal(rig.inside(pod)["/dev/s1"], undefined);
  detach(rig.host, 1, 0);
  await assert.rejects(
    rig.restart(pod),
    /no tty device file, which the key "containerPath" names. Load the device's kernel module/,
  );
});

test("a set of devices keeps its CDI device however many others are granted", async () => {
  const host = hostWith(...Array.from({ length: 40 }, (_, i) => `/dev/d/${i}`));
  await using rig = await startRig({ d: "path: /dev/d/*, cdi: true" }, host);
  const pod = await rig.admit("d", ["/dev/d/0", "/dev/d/1"]);
  for (let a = 2; a < 40; a++) {
    for (let b = a + 1; b < 40; b++) {
      await rig.kubelet.plugin("t.io/d").allocate([`/dev/d/${a}`, `/dev/d/${b}`]);
    }
  }
  assert.deepEqual(Object.values(rig.inside(pod)), ["/dev/d/0", "/dev/d/1"]);
  assert.ok(host.list("/run/cdi").length <= 40, "the specs of ended grants were kept");
});

test("an init container keeps its CDI device when later containers reuse its IDs", async () => {
  await using rig = await startRig({ s: `${STICK}, cdi: true` }, TWO);
  const plugin = rig.kubelet.plugin("t.io/s"), ids = [port(1), port(2)];
  const init = await plugin.allocate(ids);
  for (const id of ids) await plugin.allocate([id]);
  await plugin.preStart(ids);
  assert.equal(rig.cdi(init.cdi[0]).deviceNodes.length, 4);
});

test("on a full disk Allocate answers, only the new grant waits, and old pods restart", async () => {
  const host = new MemoryHost(), { write } = host;
  const unplug = plugUsb(host, 1, { number: 2, ttys: [0], serial: "A" });
  plugUsb(host, 2, { number: 3, ttys: [1], serial: "B" });
  await using rig = await startRig({ s: STICK }, host);
  const old = await rig.admit("s");
  host.write = (path, text) =>
    path.startsWith("/run") ? write.call(host, path, text) : assert.fail("No space left");
  const fresh = await rig.admit("s");
  assert.match(fresh.waiting, /cannot be recorded: No space left/);
  unplug();
  plugUsb(host, 3, { number: 4, ttys: [2], serial: "A" });
  assert.equal((await rig.restart(old))["/dev/ttyUSB0"], "/dev/ttyUSB2");
  assert.equal(rig.view("s").allocatable, 2);
  host.write = write;
  assert.equal((await rig.restart(fresh))["/dev/ttyUSB1"], "/dev/ttyUSB1");
});

test("a link that cannot be repointed is removed, and the start waits for it", async () => {
  const host = new MemoryHost(),
    { link } = host,
    unplug = plugUsb(host, 1, { number: 2, ttys: [0] });
  await using rig = await startRig({ s: STICK }, host);
  const pod = await rig.admit("s");
  host.link = () => assert.fail("Read-only file system");
  await rig.restartDaemon(() => [unplug(), plugUsb(host, 1, { number: 3, ttys: [1] })]);
  assert.equal(rig.inside(pod)["/dev/ttyUSB0"], undefined);
  await assert.rejects(rig.restart(pod), /files cannot be kept: Read-only/);
  host.link = link;
  assert.equal((await rig.restart(pod))["/dev/ttyUSB0"], "/dev/ttyUSB1");
});

test("a CDI spec that is deleted is back before the next start", async () => {
  await using rig = await startRig({ c: "path: /dev/ttyUSB0, cdi: true" }, TWO);
  const pod = await rig.admit("c");
  rig.host.unplug("/run");
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB0" });
});
