import assert from "node:assert/strict";
import { test } from "node:test";
import { Daemon } from "../../src/daemon/daemon.ts";
import { config, hostWith, startRig } from "../support/rig.ts";

test("a path is Unhealthy while away, Healthy again under one ID, and gone after an hour", async () => {
  await using rig = await startRig({ s: "path: /dev/ttyUSB*" });
  assert.deepEqual([rig.view("s").connected, rig.view("s").capacity], [true, 0]);
  for (let round = 0; round < 2; round++) {
    rig.host.plug("/dev/ttyUSB0");
    await rig.settle();
    assert.deepEqual(rig.view("s").healthy, ["/dev/ttyUSB0"]);
    rig.host.unplug("/dev/ttyUSB0");
    await rig.settle();
    assert.deepEqual(rig.view("s").unhealthy, ["/dev/ttyUSB0"]);
  }
  assert.equal(rig.served("s").log.losses, 2);
  assert.equal(rig.logs.filter(({ msg }) => msg === "Device is unhealthy").length, 2);
  await rig.settle(3_599_000);
  assert.equal(rig.view("s").capacity, 1);
  await rig.settle(1000);
  assert.equal(rig.view("s").capacity, 0);
});

test("a container gets the path unresolved, with permissions, mounts, env and a description", async () => {
  const host = hostWith("/dev/ttyUSB0");
  const link = `/dev/serial/by-id/usb-${"Long_Name_".repeat(9)}-if00`;
  host.link(link, "../../ttyUSB0");
  await using rig = await startRig({
    s: "path: /dev/serial/by-id/*, containerPath: /dev/radio, permissions: r, env: { A: 007 }, " +
      "mounts: [{ path: /usr/share/x, readOnly: true }]",
  }, host);
  const pod = await rig.admit("s");
  const [id] = pod.ids["t.io/s"];
  assert.match(id, /^\/dev\/serial\/by-id\/usb-Long_Name_.*~[\da-f]{16}$/);
  assert.equal(id.length, 63);
  assert.deepEqual(pod.nodes, [{ path: link, containerPath: "/dev/radio", permissions: "r" }]);
  assert.deepEqual(pod.mounts, [{
    path: "/usr/share/x",
    containerPath: "/usr/share/x",
    readOnly: true,
  }]);
  assert.deepEqual(pod.env, {
    A: "007",
    NODEPLUG_T_IO_S: JSON.stringify([{ id, paths: ["/dev/radio"] }]),
  });
});

test("directories that appear, vanish and return are followed, as is a link's target", async () => {
  await using rig = await startRig({ s: "path: /dev/serial/by-id/*" }, hostWith("/dev/ttyUSB0"));
  for (let round = 0; round < 2; round++) {
    rig.host.link("/dev/serial/by-id/a", "/dev/ttyUSB0");
    await rig.settle();
    assert.equal(rig.view("s").allocatable, 1);
    rig.host.unplug(round === 0 ? "/dev/serial" : "/dev/ttyUSB0");
    await rig.settle();
    assert.equal(rig.view("s").allocatable, 0);
  }
  assert.match(rig.misses("s"), /by-id\/a: it is a link that leads nowhere/);
});

test("the slow poll finds what no event told of", async () => {
  const host = hostWith("/dev/a0", ...Array.from({ length: 50 }, (_, i) => `/dev/b${i}`));
  host.watch = () => () => {};
  await using rig = await startRig({ a: "path: /dev/a*", b: "path: /dev/b*" }, host);
  host.plug("/dev/a1");
  host.unplug("/dev/b7");
  host.unplug("/dev/a0");
  await rig.settle(30_000);
  assert.deepEqual([rig.view("a").healthy, rig.view("b").unhealthy], [["/dev/a1"], ["/dev/b7"]]);
});

test("one change reads only what changed, and leaves other resources alone", async () => {
  const host = hostWith("/dev/b/0", ...Array.from({ length: 100 }, (_, i) => `/dev/a/${i}`));
  await using rig = await startRig({ a: "path: /dev/a/*", b: "path: /dev/b/*" }, host);
  const asked = [], entry = host.entry.bind(host);
  host.entry = (path) => (path.startsWith("/dev") && asked.push(path), entry(path));
  host.plug("/dev/a/new");
  await rig.settle();
  assert.deepEqual([rig.view("a").allocatable, asked], [101, ["/dev/a/new"]]);
  assert.equal(rig.daemon.inventory.scans("t.io/b").ok, 1);
});

test("IDs do not depend on count, and shares of one node are delivered once", async () => {
  await using rig = await startRig({ f: "path: /dev/fuse" }, hostWith("/dev/fuse"));
  assert.deepEqual(rig.view("f").healthy, ["/dev/fuse"]);
  await rig.configure({ f: "path: /dev/fuse, count: 3" });
  assert.deepEqual(rig.view("f").healthy, ["/dev/fuse", "/dev/fuse#1", "/dev/fuse#2"]);
  assert.equal(
    (await rig.kubelet.plugin("t.io/f").allocate(rig.view("f").healthy)).nodes.length,
    1,
  );
});

test("a directory is one device, and what is no device has a reason", async () => {
  const host = hostWith("/dev/dri/card0", "/dev/dri/renderD128");
  host.link("/dev/dri/by-path/x", "../card0");
  host.link("/dev/loop", "loop");
  host.write("/dev/notes", "");
  await using rig = await startRig({
    d: "path: [/dev/dri, /dev/dri/by-path, /dev/notes, /dev/loop, /dev/z*]",
  }, host);
  assert.deepEqual(rig.inside(await rig.admit("d")), { "/dev/dri": "/dev/dri" });
  assert.deepEqual(rig.misses("d").split("\n"), [
    "/dev/dri/by-path: it holds no device files, and runtimes skip links in a directory; try /dev/dri/by-path/*",
    "/dev/notes: it is not a device file; list it under mounts instead",
    "/dev/loop: it is a link that leads nowhere",
    "/dev/z*: nothing matches this pattern",
  ]);
  host.plug("/dev/dri/card1");
  await rig.settle();
  assert.equal(rig.logs.filter(({ subject }) => subject === "/dev/notes").length, 1);
});

test("a bundle needs its required paths, and keeps its ID as optional ones come", async () => {
  const bundle = "bundle: [/dev/ttyS0, { path: /dev/ttyUSB*, optional: true, permissions: r }]";
  await using rig = await startRig({ b: bundle }, hostWith("/dev/ttyUSB1"));
  assert.match(rig.misses("b"), /ttyS0: it does not exist \(the bundle waits for it\)/);
  assert.equal(rig.view("b").capacity, 0);
  rig.host.plug("/dev/ttyS0");
  await rig.settle();
  const { healthy } = rig.view("b");
  rig.host.plug("/dev/ttyUSB0");
  await rig.settle();
  assert.deepEqual(rig.view("b").healthy, healthy);
  const pod = await rig.admit("b"), inside = rig.inside(pod);
  assert.deepEqual(pod.nodes.map((n) => `${inside[n.containerPath]} ${n.permissions}`), [
    "/dev/ttyS0 rw",
    "/dev/ttyUSB0 r",
    "/dev/ttyUSB1 r",
  ]);
});

test("a node and its alias are delivered alike in one bundle", async () => {
  const host = hostWith("/dev/dri/renderD128");
  host.link("/dev/dri/by-path/p-render", "../renderD128");
  await using rig = await startRig({
    g: "bundle: [/dev/dri/renderD128, /dev/dri/by-path/*], cdi: true",
  }, host);
  const [{ path: _a, ...node }, { path: _b, ...alias }] =
    rig.cdi((await rig.admit("g")).cdi[0]).deviceNodes;
  assert.deepEqual(alias, node);
});

test("{index} counts within a container, and a fixed path refuses a second device", async () => {
  await using rig = await startRig({
    n: 'path: /dev/acc*, containerPath: "/dev/card{index}"',
    f: "path: /dev/fix*, containerPath: /dev/card",
    d: "path: /dev/dir*, containerPath: /dev/ports/",
  }, hostWith("/dev/acc3", "/dev/acc5", "/dev/fix0", "/dev/fix1", "/dev/dir0"));
  const pod = await rig.admit("n", 2);
  assert.deepEqual(rig.inside(pod), { "/dev/card0": "/dev/acc3", "/dev/card1": "/dev/acc5" });
  assert.deepEqual(JSON.parse(pod.env.NODEPLUG_T_IO_N)[1], {
    id: "/dev/acc5",
    paths: ["/dev/card1"],
  });
  await assert.rejects(rig.admit("f", 2), /would be at "\/dev\/card"/);
  assert.deepEqual(rig.inside(await rig.admit("d")), { "/dev/ports/dir0": "/dev/dir0" });
});

test("{target} follows the kernel's name under one ID, and renaming a DRM node is warned of", async () => {
  const host = hostWith(), link = "/dev/dri/by-path/pci-0000:03:00.0-render";
  const boot = (minor) => {
    host.unplug("/dev/dri");
    host.plug(`/dev/dri/renderD${minor}`, { type: "char", major: 226, minor });
    host.link(link, `../renderD${minor}`);
  };
  boot(129);
  await using rig = await startRig(
    { g: `path: "${link}", containerPath: "{target}", cdi: true` },
    host,
  );
  const pod = await rig.admit("g");
  await rig.restartDaemon(() => boot(128));
  assert.deepEqual(rig.view("g").healthy, [link]);
  assert.deepEqual(rig.inside(pod), { "/dev/dri/renderD128": "/dev/dri/renderD128" });
  assert.ok(!rig.logs.some(({ msg }) => /VA-API/.test(msg)));
  await rig.configure({ g: `path: "${link}", containerPath: /dev/dri/renderD200` });
  assert.ok(rig.logs.some(({ level, msg }) => level === "warn" && /VA-API/.test(msg)));
});

test("the resource written first keeps a node, unless both share it", async () => {
  const host = hostWith("/dev/snd/pcm", "/dev/kvm", "/dev/snd/timer", "/dev/a", "/dev/b");
  host.link("/dev/alias", "snd/pcm");
  await using rig = await startRig({
    first: "path: [/dev/alias, /dev/snd/pcm]",
    7: "path: /dev/kvm, count: 2",
    dir: "path: /dev/snd, count: 2",
    shared: "path: /dev/kvm, count: 5",
    alone: "path: /dev/kvm",
    a: "bundle: [/dev/a, /dev/snd/timer]",
    b: "bundle: [/dev/b, /dev/snd/timer]",
  }, host);
  const counts = ["first", "7", "dir", "shared", "alone", "a", "b"].map((r) =>
    rig.view(r).capacity
  );
  assert.deepEqual(counts, [1, 2, 0, 5, 0, 1, 1]);
  assert.match(rig.misses("first"), /offered as \/dev\/alias already/);
  assert.match(rig.misses("alone"), /belongs to t.io\/7,/);
  assert.match(rig.misses("dir"), /\/dev\/snd\/pcm belongs to t.io\/first, which is written first/);
});

test("a resource whose scan fails keeps its claims, and the others serve", async () => {
  const host = hostWith("/dev/x", "/dev/y");
  host.link("/dev/links/x", "../x");
  await using rig = await startRig({ a: "path: /dev/links/*", b: "path: '/dev/[xy]'" }, host);
  const { entry } = host;
  host.link("/dev/links/other", "nowhere");
  host.entry = (path) => path === "/dev/links/other" ? assert.fail("EIO") : entry.call(host, path);
  await rig.settle();
  assert.match(rig.misses("a"), /the scan failed: EIO/);
  assert.deepEqual([rig.view("a").allocatable, rig.view("b").healthy], [0, ["/dev/y"]]);
  host.entry = entry;
  await rig.settle(5000);
  assert.equal(rig.view("a").allocatable, 1);
});

test("links resolve inside the host root, which the kubelet is not told", async () => {
  const host = hostWith("/host/dev/real", "/dev/outside");
  host.link("/host/dev/absolute", "/dev/real");
  host.link("/host/dev/above", "../../../dev/outside");
  await using rig = await startRig({ resources: [] }, host);
  await rig.daemon.close();
  rig.daemon = new Daemon({ ...rig.options, hostRoot: "/host" });
  await rig.configure(config({ a: "path: /dev/ab*" }));
  assert.deepEqual(rig.view("a").healthy, ["/dev/absolute"]);
  assert.equal((await rig.admit("a")).nodes[0].path, "/dev/absolute");
});

test("matches that would overflow the kubelet's limit are left out with a reason", async () => {
  await using rig = await startRig(
    { a: "path: /dev/a*, count: 40000" },
    hostWith("/dev/a0", "/dev/a1"),
  );
  assert.equal(rig.view("a").allocatable, 40_000);
  assert.match(rig.misses("a"), /1 of 2 matches are left out/);
});

test("an edit that would pass the limits is refused, and the old config serves on", async () => {
  const host = hostWith("/dev/a0", "/dev/a1", "/dev/b");
  await using rig = await startRig({ b: "path: /dev/b, count: 2000" }, host);
  await assert.rejects(
    rig.configure({ a: "path: /dev/a*, count: 38000", b: "path: /dev/b, count: 2000" }),
    /t.io\/b would pass a limit: nodeplug lists at most 76000 IDs/,
  );
  assert.deepEqual([rig.kubelet.resources(), rig.view("b").allocatable], [["t.io/b"], 2000]);
  const four = Object.fromEntries(
    ["a", "b", "c", "d"].map((r) => [r, "path: /dev/b, count: 70000"]),
  );
  assert.throws(() => config(four), /add up to 280000, and the limit is 76000/);
});

test("resources share the limit on devices, and one gets the room that another gives up", async () => {
  const host = hostWith(
    "/dev/b/0",
    "/dev/b/1",
    ...Array.from({ length: 9999 }, (_, i) => `/dev/a/${i}`),
  );
  await using rig = await startRig({ a: "path: /dev/a/*", b: "path: /dev/b/*" }, host);
  assert.match(rig.misses("b"), /1 of 2 matches are left out/);
  host.unplug("/dev/a/7");
  await rig.settle();
  assert.equal(rig.view("b").allocatable, 2);
});

test("only nodes that cannot come to mean anything else go without the start check", () => {
  const checked = (keys) => config({ a: keys }).resources[0].policy.startCheck;
  assert.deepEqual(
    [
      "path: /dev/fuse",
      "bundle: [/dev/kvm, /dev/net/tun]",
      "path: /dev/fuse, cdi: true",
      "path: /dev/kv*",
      "path: /dev/sda",
    ].map(checked),
    [false, false, true, true, true],
  );
});
