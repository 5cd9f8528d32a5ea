import assert from "node:assert/strict";
import { test } from "node:test";
import { renderMetrics } from "../../src/daemon/metrics.ts";
import { MemoryHost } from "../../testing.ts";
import { SECRET, startFollowing } from "../support/containers.ts";
import { busNode, detach } from "../support/fixtures.ts";
import { Machine } from "../support/machine.ts";
import { config, END_MS, SETTLE_MS } from "../support/rig.ts";
import { char, stick } from "./sticks.ts";

const STICK = "usb: { vendor: '0403' }, containerPath: { tty: '/dev/stick{index}' }, follow: true";
const warnings = (rig, pattern) => rig.logs.filter(({ msg }) => pattern.test(msg));
const metrics = ({ daemon }) => renderMetrics({ daemon, version: "", reloads: {}, memory: {} });

for (const delivery of ["", ", cdi: true", ", cdi: false"]) {
  test(`two holders follow their sticks through a swap${delivery}`, async () => {
    const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
    await using rig = await startFollowing({ s: STICK + delivery }, host);
    const a = await rig.run("s"), b = await rig.run("s");
    assert.deepEqual(a.opens(), { [busNode(2)]: "189:1", "/dev/stick0": "188:0" });

    for (const one of unplug) one();
    await rig.settle();
    assert.deepEqual([a.allowed(), b.allowed(), a.opens()], [[], [], {}]);
    assert.ok(!a.nodes.has("/dev/stick0") && !a.nodes.has(busNode(2)));
    stick(host, "B", 4, 0);
    stick(host, "A", 5, 1);
    await rig.settle();
    assert.deepEqual(a.allowed(), ["c 188:1 rw", "c 189:4 rw"]);
    assert.deepEqual(b.allowed(), ["c 188:0 rw", "c 189:3 rw"]);
    assert.deepEqual(a.told, a.rules);
    const old = delivery === ", cdi: true" ? {} : { [busNode(2)]: "189:4" };
    const expected = { ...old, [busNode(5)]: "189:4", "/dev/stick0": "188:1" };
    assert.deepEqual([a.opens(), a.nodes.size], [expected, Object.keys(expected).length]);

    await rig.settle(SETTLE_MS);
    assert.deepEqual((await rig.rerun(a)).opens(), expected, "a restart gives the same");
    assert.deepEqual([warnings(rig, /stale|Cannot/), (await rig.explain()).stale], [[], []]);
  });
}

test("a bus node is given before the device has settled, at a node that was made ahead", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  stick(host, "B", 9, 1);
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s");
  unplug();
  await rig.settle();
  const ahead = Array.from({ length: 16 }, (_, i) => [busNode(10 + i), 9 + i]);
  assert.deepEqual([...a.nodes.values()].map(({ path, minor }) => [path, minor]), ahead);
  assert.deepEqual(a.allowed(), []);
  stick(host, "A", 10);
  await rig.settle();
  assert.equal(rig.view("s").allocatable, 1);
  assert.deepEqual(a.opens(), { [busNode(2)]: "189:9", [busNode(10)]: "189:9" });
});

test("a holder keeps its bus node while it has detached a driver that the config names", async () => {
  const host = new MemoryHost();
  stick(host, "A", 2, 0);
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s");
  detach(host, "1", 0);
  await rig.settle(SETTLE_MS);
  assert.deepEqual([a.allowed(), [...a.nodes.keys()]], [["c 189:1 rw"], [busNode(2)]]);
});

test("a holder gains a node that the resource would give, and no other", async () => {
  const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
  await using rig = await startFollowing({
    all: "usb: { serial: A }, follow: true, permissions: r",
    one: "usb: { serial: B }, follow: true, nodes: [if0-tty0]",
  }, host);
  const all = await rig.run("all"), one = await rig.run("one");
  for (const each of unplug) each();
  stick(host, "A", 4, 0, 2);
  stick(host, "B", 5, 1, 3);
  await rig.settle();
  assert.deepEqual(all.allowed(), ["c 188:0 r", "c 188:2 r", "c 189:3 r"]);
  assert.equal(all.opens()["/dev/ttyUSB2"], "188:2");
  assert.deepEqual(one.opens(), { "/dev/ttyUSB1": "188:1" });
  assert.deepEqual((await rig.rerun(all)).allowed(), all.allowed());
});

for (const delivery of ["", ", cdi: true"]) {
  test(`one of a container's sticks never takes another's place${delivery}`, async () => {
    const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
    await using rig = await startFollowing({ s: `${STICK}, nodes: [tty]${delivery}` }, host);
    const both = await rig.run("s", 2);
    await rig.restartDaemon(() => {
      for (const one of unplug) one();
      stick(host, "B", 4, 0);
    });
    await rig.settle(200);
    assert.deepEqual([both.opens(), both.nodes.size], [{ "/dev/stick1": "188:0" }, 1]);
  });
}

test("a new daemon removes the nodes and rules that an earlier one gave", async () => {
  const host = new MemoryHost();
  let unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ s: STICK }, host);
  let a = await rig.run("s");
  const replug = (number, tty) => (unplug(), unplug = stick(host, "A", number, tty));
  replug(3, 1);
  await rig.settle(SETTLE_MS);
  a = await rig.rerun(a); // It starts with a bus path that the response does not name.
  replug(4, 2);
  await rig.settle();
  await rig.restartDaemon(() => replug(5, 3));
  await rig.settle(SETTLE_MS);
  assert.deepEqual(a.allowed(), ["c 188:3 rw", "c 189:4 rw"]);
  assert.deepEqual([...a.nodes.keys()].sort(), [busNode(2), busNode(5), "/dev/stick0"]);
  assert.deepEqual(warnings(rig, /stale/), []);
});

test("a replug between the start check and the container's start is made good", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ s: STICK }, host);
  const a = rig.create(await rig.admit("s")), { labels } = a;
  a.labels = {}; // The runtime has its spec, but does not list it as running yet.
  unplug();
  stick(host, "A", 3, 1);
  await rig.settle(3000);
  a.labels = labels;
  await rig.settle(100);
  assert.equal(a.opens()["/dev/stick0"], "188:1");
});

test("a link, a directory, a bundle and a disk are followed too", async () => {
  const host = new MemoryHost({
    ...{ "/dev/x0": char(200, 0), "/dev/snd/a": char(116, 0) },
    ...{ "/dev/b1": char(201, 1), "/dev/b2": char(201, 2) },
  });
  host.link("/dev/by-id/x", "../x0");
  const machine = new Machine(host), files = { wwid: "naa.1" };
  const plugDisk = (node) =>
    machine.device(`/sys/devices/platform/ata/block/${node}`, "block", { node, files });
  const unplug = plugDisk("sda");
  await using rig = await startFollowing({
    link: "path: /dev/by-id/x, containerPath: /dev/x, follow: true",
    directory: "path: /dev/snd, follow: true",
    bundle: "bundle: [/dev/b1, /dev/b2], follow: true",
    disk: "sysfs: { subsystem: block }, containerPath: { block: /dev/disk }, follow: true",
  }, host);
  const all = await rig.run(["link", "directory", "bundle", "disk"]), first = all.opens();
  for (const path of ["/dev/x0", "/dev/snd/a", "/dev/b2"]) host.unplug(path);
  unplug();
  await rig.settle(200);
  assert.deepEqual([all.allowed(), all.nodes.size], [[], 0]);
  host.plug("/dev/x1", char(200, 1));
  host.link("/dev/by-id/x", "../x1");
  host.plug("/dev/snd/b", char(116, 1));
  host.plug("/dev/b2", char(201, 3));
  plugDisk("sdb");
  await rig.settle();
  const { "/dev/disk": disk, ...rest } = all.opens();
  assert.ok(disk && disk !== first["/dev/disk"]);
  assert.deepEqual(rest, {
    ...{ "/dev/x": "200:1", "/dev/snd/b": "116:1" },
    ...{ "/dev/b1": "201:1", "/dev/b2": "201:3" },
  });
});

test("a holder keeps its other devices, and one that does not follow is only ever lost", async () => {
  const host = new MemoryHost({ "/dev/kfd": char(235, 0) });
  const unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
  await using rig = await startFollowing({
    a: "usb: { serial: A }, nodes: [tty], with: [/dev/kfd], follow: true",
    b: "usb: { serial: B }, nodes: [tty]",
  }, host);
  const others = [{ ...char(188, 7), path: "/dev/ttyUSB7", permissions: "rw" }];
  const both = await rig.run(["a", "b"], 1, { others });
  const kept = { "/dev/kfd": "235:0", "/dev/ttyUSB7": "188:7" };
  unplug[0]();
  await rig.settle();
  assert.deepEqual(both.opens(), { ...kept, "/dev/ttyUSB1": "188:1" });
  unplug[1]();
  stick(host, "B", 4, 2);
  await rig.settle(SETTLE_MS);
  assert.deepEqual([both.opens(), both.allowed().length], [kept, 2]);
  assert.deepEqual(warnings(rig, /stale/).map(({ resource }) => resource), ["t.io/b"]);
});

test("a new node has the owner that the container started with, or the config's", async () => {
  const host = new MemoryHost({ "/dev/a": { ...char(200, 0), gid: 20 }, "/dev/b": char(201, 0) });
  await using rig = await startFollowing({
    a: "path: /dev/a, follow: true",
    b: "path: /dev/b, follow: true, owner: 1000",
  }, host);
  const both = await rig.run(["a", "b"]);
  host.plug("/dev/a", { ...char(200, 1), mode: 0o600 });
  host.plug("/dev/b", char(201, 1));
  await rig.settle();
  assert.deepEqual(
    [...both.nodes.values()].map(({ minor, uid, gid, mode }) => [minor, uid, gid, mode]),
    [[1, 0, 20, 0o660], [1, 1000, 0, 0o660]],
  );
});

test("a pod of the same name, a sibling and a forged variable gain nothing", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ s: STICK }, host);
  const pod = await rig.admit("s"), empty = { ...pod, nodes: [], cdi: [] };
  const claim = (label, value) => rig.create(empty, { edit: (c) => c.labels[label] = value });
  const fakes = [claim("io.kubernetes.pod.uid", "old"), claim("io.kubernetes.container.name", "x")];
  const forged = 'NODEPLUG_T_IO_S=[{"paths":["/etc/passwd","/dev/sda"]}]';
  const holder = rig.create(pod, { edit: (c) => c.info.runtimeSpec.process.env.push(forged) });
  unplug();
  stick(host, "A", 3, 1);
  await rig.settle(200);
  for (const fake of fakes) assert.deepEqual([fake.rules, fake.nodes.size], [fake.firstRules, 0]);
  assert.deepEqual(holder.allowed(), ["c 188:1 rw", "c 189:2 rw"]);
  assert.deepEqual([...holder.nodes.keys()].sort(), [busNode(2), busNode(3), "/dev/stick0"]);
});

test("a container that is left alone is named once, is stale, and its spec is not logged", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ s: STICK }, host);
  const edit = ({ info }) => info.runtimeSpec.linux.resources.devices.push({ allow: true });
  const a = await rig.run("s", 1, { edit });
  unplug();
  stick(host, "A", 3, 1);
  await rig.settle(100_000);
  assert.equal(a.rules, a.firstRules);
  assert.deepEqual(warnings(rig, /Cannot follow|stale/).map(({ msg, pod }) => [msg, pod]).sort(), [
    ["A container is stale", "default/pod-1"],
    ["Cannot follow replugs into a container", "default/pod-1"],
  ]);
  assert.ok(!JSON.stringify(rig.logs).includes(SECRET));
  const { resources: [{ follow }] } = await rig.explain();
  assert.deepEqual(follow.leftAlone.map(({ reason }) => reason), ["it is privileged"]);
  assert.match(metrics(rig), /followed_containers{resource="t.io\/s",state="failed"} 1/);
});

test("rules that a resize has undone are put back, and a container that ends is forgotten", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s");
  unplug();
  await rig.settle(1000);
  a.rules = a.told = a.firstRules;
  await rig.settle(2000);
  assert.deepEqual([a.allowed(), a.told], [[], a.rules]);
  a.end();
  a.pod.release();
  await rig.settle(END_MS);
  assert.deepEqual(warnings(rig, /Cannot/), []);
  assert.match(metrics(rig), /state="followed"} 0/);
});

test("known containers are followed while the runtime is away, which is said once", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s");
  await rig.stopRuntime();
  await rig.settle(60_000);
  unplug();
  stick(host, "A", 3, 1);
  await rig.settle();
  assert.equal(a.opens()["/dev/stick0"], "188:1");
  const [only, ...more] = warnings(rig, /Cannot/);
  assert.deepEqual([/no container runtime at .*--runtime-socket/.test(only.reason), more], [
    true,
    [],
  ]);
  await rig.startRuntime();
  await rig.settle(2000);
  assert.match(metrics(rig), /nodeplug_following{resource="t.io\/s"} 1/);
});

test("without the privileges the resource serves as before, and the reason is given", async () => {
  const host = new MemoryHost();
  stick(host, "A", 2, 0);
  await using rig = await startFollowing({ s: STICK }, host, { lacking: "it lacks a capability" });
  const a = await rig.run("s");
  await rig.settle(100_000);
  assert.equal(a.rules, a.firstRules);
  assert.deepEqual(warnings(rig, /Cannot/).map(({ reason }) => reason), ["it lacks a capability"]);
  assert.equal((await rig.explain()).resources[0].follow.problem, "it lacks a capability");
  assert.match(metrics(rig), /nodeplug_following{resource="t.io\/s"} 0/);
});

test("an edit turns following on and off, and with it off nothing is opened or asked", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  const off = { s: STICK.replace("true", "false") };
  await using rig = await startFollowing(off, host);
  const a = await rig.run("s");
  unplug();
  stick(host, "A", 3, 1);
  await rig.settle(60_000);
  assert.deepEqual(rig.calls, { open: 0, list: 0, status: 0, rules: 0, nodes: 0 });
  await rig.configure({ s: STICK });
  await rig.settle(SETTLE_MS);
  assert.deepEqual([a.opens()["/dev/stick0"], rig.daemon.stale.count("t.io/s")], ["188:1", 0]);
  await rig.configure(off);
  const calls = { ...rig.calls };
  await rig.settle(60_000);
  assert.deepEqual(rig.calls, calls);
});

test("a replug touches only its own holder, and an instance on standby touches none", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  stick(host, "B", 3, 1);
  await using rig = await startFollowing({ s: STICK }, host);
  await rig.run("s");
  await rig.run("s");
  await rig.another({ s: STICK });
  const before = { ...rig.calls };
  unplug();
  await rig.settle(500);
  assert.deepEqual([rig.calls.nodes - before.nodes, rig.calls.status], [1, 2]);
});

test("two claims in one container are followed, and a copy in another namespace is not", async () => {
  const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
  await using rig = await startFollowing(
    { s: "usb: { vendor: '0403' }, follow: true, dra: true" },
    host,
  );
  const [a, b] = [await rig.claims.admit("s"), await rig.claims.admit("s")];
  const pod = { ...a, cdi: [...a.cdi, ...b.cdi] };
  const replug = (...numbers) => {
    for (const each of unplug.splice(0)) each();
    unplug.push(stick(host, "A", ...numbers));
  };
  replug(4, 2);
  unplug.push(stick(host, "B", 5, 3));
  await rig.settle(60_000);
  // They start after that replug, and with no word to the driver.
  const both = rig.create(pod), bystander = rig.create({ ...pod, cdi: [] });
  const copy = rig.create(pod, { edit: (c) => c.labels["io.kubernetes.pod.namespace"] = "other" });
  replug(6, 3);
  await rig.settle();
  assert.deepEqual(both.opens(), { [busNode(6)]: "189:5", "/dev/ttyUSB3": "188:3" });
  assert.deepEqual(both.allowed(), ["c 188:3 rw", "c 189:5 rw"]);
  for (const other of [bystander, copy]) assert.equal(other.rules, other.firstRules);
});

test("a gained node that has no room does not keep the others out", async () => {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  const keys = "usb: { serial: A }, containerPath: { if0-tty0: /dev/ttyUSB1 }, follow: true";
  await using rig = await startFollowing({ s: keys }, host);
  const a = await rig.run("s");
  unplug();
  stick(host, "A", 3, 0, 1, 2);
  await rig.settle();
  assert.deepEqual([a.opens()["/dev/ttyUSB1"], a.opens()["/dev/ttyUSB2"]], ["188:0", "188:2"]);
});

test("follow is refused for a kind or a container path that it cannot serve", () => {
  assert.throws(
    () => config({ a: "vfio: { vendor: '8086' }, follow: true" }),
    /follow is for path/,
  );
  for (const keys of ["path: /opt/x", "usb: { serial: A }, containerPath: { tty: /run/tty }"]) {
    assert.throws(() => config({ a: `${keys}, follow: true` }), /follow: .*outside it/);
  }
  config({ a: "path: /opt/x, containerPath: /dev/, follow: true" });
});
