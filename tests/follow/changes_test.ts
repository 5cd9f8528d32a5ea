// What a followed container keeps through edits, and beside its other devices.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { startFollowing } from "../support/containers.ts";
import { busNode, plugUsb } from "../support/fixtures.ts";
import { all, Machine, usbPlace } from "../support/machine.ts";
import { SETTLE_MS } from "../support/rig.ts";
import { char, stick, tty } from "./sticks.ts";

test("with CDI, a path that a device has left is not taken from its next owner", async () => {
  const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
  const keys = "cdi: true, follow: true";
  await using rig = await startFollowing({ a: tty("A", keys), b: tty("B", keys) }, host);
  const first = await rig.run(["a", "b"]);
  for (const one of unplug) one();
  stick(host, "A", 4, 1);
  stick(host, "B", 5, 0);
  await rig.settle(SETTLE_MS);
  const expected = { "/dev/ttyUSB0": "188:0", "/dev/ttyUSB1": "188:1" };
  assert.deepEqual((await rig.rerun(first)).opens(), expected);
});

test("with CDI, another plugin's node at a path that a device has left is kept", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ a: tty("A", "cdi: true, follow: true") }, host);
  const first = await rig.run("a");
  unplug();
  stick(host, "A", 3, 1);
  await rig.settle(SETTLE_MS);
  const others = [{ ...char(188, 7), path: "/dev/ttyUSB0", permissions: "rw" }];
  const expected = { "/dev/ttyUSB0": "188:7", "/dev/ttyUSB1": "188:1" };
  assert.deepEqual((await rig.rerun(first, { others })).opens(), expected);
});

test("with CDI, a permission that an edit took away is not given back", async () => {
  const host = new MemoryHost(), keys = "cdi: true, follow: true";
  stick(host, "A", 2, 0);
  await using rig = await startFollowing({ a: tty("A", keys) }, host);
  const first = await rig.run("a");
  await rig.configure({ a: tty("A", `${keys}, permissions: r`) });
  assert.deepEqual((await rig.rerun(first)).allowed(), ["c 188:0 r"]);
});

test("a bus node is where libusb looks, though another resource was granted that path", async () => {
  const host = new MemoryHost(), unplug = [stick(host, "A", 2), stick(host, "B", 3)];
  const bus = (serial) => `usb: { serial: ${serial} }, follow: true`;
  await using rig = await startFollowing({ a: bus("A"), b: bus("B") }, host);
  const both = await rig.run(["a", "b"]);
  for (const one of unplug) one();
  stick(host, "A", 3);
  stick(host, "B", 2);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(both.opens(), { [busNode(2)]: "189:1", [busNode(3)]: "189:2" });
});

test("with CDI, two resources that swap their paths each have the host's", async () => {
  const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
  const keys = "cdi: true, follow: true";
  await using rig = await startFollowing({ a: tty("A", keys), b: tty("B", keys) }, host);
  const both = await rig.run(["a", "b"]);
  for (const one of unplug) one();
  stick(host, "A", 4, 1);
  stick(host, "B", 5, 0);
  await rig.settle();
  assert.deepEqual(both.opens(), { "/dev/ttyUSB0": "188:0", "/dev/ttyUSB1": "188:1" });
});

test("a gained node does not take the path at which another was granted", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ a: "usb: { serial: A }, follow: true" }, host);
  const a = await rig.run("a");
  unplug();
  stick(host, "A", 3, 1, 0, 2);
  await rig.settle(SETTLE_MS);
  assert.deepEqual([a.opens()["/dev/ttyUSB0"], a.opens()["/dev/ttyUSB2"]], ["188:1", "188:2"]);
});

test("a container is stale if its device comes back after follow has been turned off", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ a: tty("A", "follow: true") }, host);
  await rig.run("a");
  unplug();
  await rig.settle(SETTLE_MS);
  await rig.configure({ a: tty("A", "") });
  stick(host, "A", 3, 1);
  await rig.settle(SETTLE_MS);
  assert.deepEqual((await rig.explain()).stale.map(({ pod }) => pod), ["pod-1"]);
});

test("turning follow on while the device is away takes its old numbers at once", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ a: tty("A", "") }, host);
  const a = await rig.run("a");
  unplug();
  stick(host, "B", 3, 0);
  await rig.settle(SETTLE_MS);
  await rig.configure({ a: tty("A", "follow: true") });
  await rig.settle(200);
  assert.deepEqual(a.allowed(), []);
  await rig.configure({ a: tty("A", "") });
  assert.equal(rig.daemon.follower, undefined);
});

test("a device that does not follow is usable again once it has its first numbers", async () => {
  const host = new MemoryHost();
  stick(host, "A", 2, 0);
  const unplug = stick(host, "B", 3, 1);
  await using rig = await startFollowing({ a: tty("A", "follow: true"), b: tty("B", "") }, host);
  const both = await rig.run(["a", "b"]), first = both.opens();
  unplug();
  await rig.settle(60_000);
  stick(host, "B", 4, 1);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(both.opens(), first);
});

test("turning follow off for one of a container's resources leaves it that device", async () => {
  const host = new MemoryHost();
  stick(host, "A", 2, 0);
  const unplug = stick(host, "B", 3, 1), a = tty("A", "follow: true");
  await using rig = await startFollowing({ a, b: tty("B", "follow: true") }, host);
  const both = await rig.run(["a", "b"]);
  unplug();
  const again = stick(host, "B", 4, 2);
  await rig.settle(SETTLE_MS);
  await rig.configure({ a, b: tty("B", "") });
  await rig.settle(60_000);
  assert.deepEqual(both.opens(), { "/dev/ttyUSB0": "188:0", "/dev/ttyUSB1": "188:2" });
  again();
  await rig.settle();
  assert.deepEqual(both.allowed(), ["c 188:0 rw"]);
});

test("the node of a device that does not follow never leads to a followed one", async () => {
  const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
  await using rig = await startFollowing({
    a: tty("A", "containerPath: { tty: /dev/a }, follow: true"),
    b: tty("B", "containerPath: { tty: /dev/b }"),
  }, host);
  const both = await rig.run(["a", "b"]);
  for (const one of unplug) one();
  stick(host, "A", 4, 1);
  await rig.settle();
  assert.deepEqual(both.opens(), { "/dev/a": "188:1" });
});

test("a directory's holder keeps its nodes when another pod's device appears there", async () => {
  const host = new MemoryHost({ "/dev/bus/usb/001/001": char(189, 0) });
  const unplug = plugUsb(host, "1", { serial: "A", number: 2, bus: 2 });
  await using rig = await startFollowing({
    one: "usb: { serial: A }, follow: true",
    all: "path: /dev/bus/usb/001, follow: true",
  }, host);
  const one = await rig.run("one");
  unplug();
  await rig.settle(SETTLE_MS);
  const directory = await rig.run("all");
  stick(host, "A", 3);
  await rig.settle(SETTLE_MS);
  assert.deepEqual([one.allowed(), directory.allowed()], [["c 189:2 rw"], ["c 189:0 rw"]]);
});

test("a gained node gets the owner that udev gives it a moment later", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2);
  await using rig = await startFollowing({ a: "usb: { serial: A }, follow: true" }, host);
  const a = await rig.run("a");
  unplug();
  stick(host, "A", 3, 0);
  await rig.settle();
  host.plug("/dev/ttyUSB0", { ...char(188, 0), gid: 20 });
  await rig.settle();
  assert.equal(a.nodes.get("/dev/ttyUSB0").gid, 20);
  a.nodes.get("/dev/ttyUSB0").gid = 1000;
  await rig.settle(60_000);
  assert.equal(a.nodes.get("/dev/ttyUSB0").gid, 1000, "the container's own chown stands");
});

test("systemd is not told rules that are the container's first", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ a: tty("A", "follow: true") }, host);
  const a = await rig.run("a");
  await rig.restartDaemon();
  await rig.settle(60_000);
  assert.equal(a.told, undefined);
  unplug();
  await rig.settle();
  a.told = undefined; // As if the daemon had ended between the cgroup and systemd.
  await rig.restartDaemon();
  await rig.settle(200);
  assert.deepEqual([a.allowed(), a.told], [[], a.rules]);
});

test("a container that started with a camera's present name loses the camera under that name too", async () => {
  const m = new Machine();
  const plug = (video) =>
    all([
      m.usb(1, { number: 2, serial: "A" }),
      m.nodes(`${usbPlace(1)}/1-1:1.0`, { video4linux: [`video${video}`] }),
    ]);
  let unplug = plug(0);
  const a = "usb: { serial: A }, nodes: [video], follow: true";
  await using rig = await startFollowing({ a }, m.host);
  const first = await rig.run("a");
  unplug();
  unplug = plug(2);
  await rig.settle(SETTLE_MS);
  const second = await rig.rerun(first);
  assert.deepEqual(Object.keys(second.opens()).sort(), ["/dev/video0", "/dev/video2"]);
  unplug();
  await rig.settle();
  assert.deepEqual([second.allowed(), [...second.nodes.keys()]], [[], []]);
});

for (const [hidden, shown] of [[0, 1], [1, 0]]) {
  test(`a stick is taken away though another's CDI spec replaced its node: ${hidden}`, async () => {
    const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
    const keys = "cdi: true, containerPath: { tty: /dev/stick }, follow: true";
    await using rig = await startFollowing({ a: tty("A", keys), b: tty("B", keys) }, host);
    // The runtime keeps only the later node at a path, but both rules. The rule for FUSE is from
    // the runtime's config.
    const edit = ({ info }) =>
      info.runtimeSpec.linux.resources.devices.push(
        { allow: true, type: "c", major: 188, minor: hidden, access: "rw" },
        { allow: true, type: "c", major: 10, minor: 229, access: "rw" },
      );
    const pod = await rig.admit(["a", "b"]);
    const both = rig.create({ ...pod, cdi: [pod.cdi[hidden], pod.cdi[shown]] }, { edit });
    await rig.settle(200);
    assert.deepEqual(both.opens(), { "/dev/stick": `188:${shown}` });
    for (const one of unplug) one();
    await rig.settle();
    assert.deepEqual(both.allowed(), ["c 10:229 rw"]);
    await rig.restartDaemon();
    await rig.settle(200);
    assert.deepEqual(both.allowed(), ["c 10:229 rw"]);
  });
}
