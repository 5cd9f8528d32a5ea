import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { loadAnyConfig } from "../../src/config/load.ts";
import { MemoryHost } from "../../testing.ts";
import { assertHeldThenFree, hostWith, PLUGINS, startRig } from "../support/rig.ts";

const HOUR_MS = 3600_000;
const full = (name) => `smarter-devices/${name}`;

/** A config in smarter-device-manager's format, from the count for each pattern. */
function rules(counts) {
  const list = Object.entries(counts).map(([devicematch, nummaxdevices]) => (
    { devicematch, nummaxdevices }
  ));
  return loadAnyConfig({ file: { name: "c.yaml", text: JSON.stringify(list) }, env: {} });
}

const start = async (counts, host, options) => await startRig(await rules(counts), host, options);
const names = (rig) =>
  rig.daemon.resources.map(({ plugin }) => plugin.snapshot.spec.name.split("/")[1]).sort();
const reasons = async (rig) =>
  (await rig.explain()).skipped.map(({ name, reason }) => `${name}: ${reason}`).join("\n");

/** Counts the calls that read the host's /dev. */
function countReads(host) {
  const reads = { count: 0 };
  for (const method of ["entry", "list"]) {
    const original = host[method].bind(host);
    host[method] = (path) => (path.startsWith("/dev") && reads.count++, original(path));
  }
  return reads;
}

test("each node, directory, file and link that matches is a resource with numbered IDs", async () => {
  const host = hostWith("/dev/snd/timer", "/dev/net/tun", "/dev/kvm", "/dev/other");
  host.link("/dev/a.link", "nowhere");
  host.write("/dev/a-file", "");
  await using rig = await start({ "^snd$": 3, "t/tu": 1, "^a": 1, "^kvm$": 0 }, host);
  assert.deepEqual(names(rig), ["a-file", "a_link", "kvm", "net_tun", "snd"]);
  assert.deepEqual(rig.view(full("snd")).healthy, ["0", "1", "2"]);
  assert.deepEqual(rig.view(full("a_link")).healthy, ["0"]);
  const { capacity, registrations } = rig.view(full("kvm"));
  assert.deepEqual([capacity, registrations], [0, 1]);
  const { nodes, env, cdi, mounts } = await rig.admit(full("snd"), 2);
  assert.deepEqual(nodes, [{ path: "/dev/snd", containerPath: "/dev/snd", permissions: "rw" }]);
  assert.deepEqual([env, cdi, mounts], [{}, [], []]);
  const { startCheck, spec } = rig.served(full("snd")).plugin.snapshot;
  assert.deepEqual([startCheck, spec.sharing], [false, undefined]);
});

test("the last rule gives a name its count and its path", async () => {
  const host = hostWith("/dev/a/b", "/dev/a.b", "/dev/c");
  await using rig = await start({ "^c": 5, "c$": 2, "^a/b": 1, "^a\\.b": 3 }, host);
  assert.equal(rig.view(full("c")).capacity, 2);
  assert.equal((await rig.admit(full("a_b"))).nodes[0].path, "/dev/a.b");
  assert.match(await reasons(rig), /^\/dev\/a\/b: its name, \S+a_b, goes to \/dev\/a\.b/);
  assert.match(await reasons(rig), /\. Match only one of them$/m);
  host.unplug("/dev/a.b");
  await rig.settle();
  assert.deepEqual(rig.view(full("a_b")).healthy, ["0"]);
  assert.equal(await reasons(rig), 'The pattern "^a\\\\.b": nothing under /dev matches it yet');
});

test("a name that the kubelet would refuse, and a rule with no match, get a reason", async () => {
  const host = hostWith("/dev/.x", `/dev/${"x".repeat(64)}`, "/dev/x");
  await using rig = await start({ x: 1, "^/dev/x": 1 }, host);
  assert.deepEqual(names(rig), ["x"]);
  assert.match(await reasons(rig), /leave out \/dev\/\n.*at each end.*\n.*longer than 63/);
  assert.match(await reasons(rig), /\. Match another path to the device$/m);
  host.plug("/dev/x2");
  await rig.settle();
  assert.equal(rig.logs.filter(({ msg }) => msg === "Not served").length, 3);
});

test("a path makes a resource at once, which outlasts it by an hour", async () => {
  await using rig = await start({ "^serial/by-id/.": 1 }, {});
  const { host } = rig, name = full("serial_by-id_a");
  for (const awayMs of [HOUR_MS - 1000, HOUR_MS, HOUR_MS]) {
    host.plug("/dev/ttyUSB0");
    host.link("/dev/serial/by-id/a", "../../ttyUSB0");
    await rig.settle();
    assert.deepEqual(rig.view(name).healthy, ["0"]);
    host.unplug("/dev/serial");
    await rig.settle();
    assert.deepEqual(rig.view(name).unhealthy, ["0"]);
    await rig.settle(awayMs);
    assert.equal(names(rig).length, +(awayMs < HOUR_MS));
  }
  assert.equal(rig.view(name).registrations, 2);
});

test("a reload keeps what still matches, and ends the rest at once", async () => {
  await using rig = await start({ "^[abc]$": 1 }, hostWith("/dev/a", "/dev/b", "/dev/c", "/dev/d"));
  rig.host.unplug("/dev/c");
  await rig.settle();
  await rig.configure(await rules({ "^a$": 2, "^[cd]$": 1 }));
  assert.deepEqual(names(rig), ["a", "c", "d"]);
  const { healthy, registrations } = rig.view(full("a"));
  assert.deepEqual([healthy, registrations], [["0", "1"], 1]);
  await rig.settle(HOUR_MS);
  assert.deepEqual(names(rig), ["a", "d"]);
});

test("links to directories are followed eleven names deep, and as they change", async () => {
  const host = hostWith("/dev/d/n", "/dev/e/m");
  host.link("/dev/d/l", ".");
  host.link("/dev/out", "../../../mnt/x");
  await using rig = await start({ "^d/.*n$": 1, "^out/": 1 }, host);
  assert.equal(names(rig).length, 10);
  assert.equal(names(rig)[0], `d_${"l_".repeat(9)}n`);
  host.plug("/mnt/x/k");
  await rig.settle();
  assert.equal(rig.view(full("out_k")).allocatable, 1);
  host.link("/dev/out", "e");
  await rig.settle();
  assert.deepEqual(["out_k", "out_m"].map((n) => rig.view(full(n)).allocatable), [0, 1]);
});

test("cycles that branch are cut short with a reason, and hide no real node", async () => {
  const host = hostWith("/dev/z/z/z/z/node");
  for (const name of "abcdefgh") host.link(`/dev/${name}`, ".");
  await using rig = await start({ "^z.*node$|^$": 1 }, host);
  assert.deepEqual(names(rig), ["z_z_z_z_node"]);
  assert.match(await reasons(rig), /at most 10000 entries behind links/);
});

test("/proc is never searched, and /dev/shm only for a rule that names it", async () => {
  const host = hostWith("/proc/1/fd/x", "/dev/shm/x", "/dev/x");
  host.link("/dev/fd", "../proc/1/fd");
  await using rig = await start({ ".*": 1 }, host);
  assert.deepEqual(names(rig), ["fd", "shm", "x"]);
  const reads = countReads(host);
  host.write("/dev/shm/y", "");
  await rig.settle();
  assert.equal(reads.count, 0);
  await rig.configure(await rules({ "^shm/x": 1 }));
  assert.deepEqual(names(rig), ["shm_x"]);
});

test("an event costs a few reads and no scan of another resource", async () => {
  for (const pattern of ["^tty[0-9]", "tty[0-9]"]) {
    const host = hostWith(...Array.from({ length: 2000 }, (_, i) => `/dev/n${i}`), "/dev/tty0");
    await using rig = await start({ [pattern]: 1 }, host);
    const reads = countReads(host);
    host.plug("/dev/unrelated");
    await rig.settle();
    assert.ok(reads.count <= 2, `${reads.count} reads`);
    host.plug("/dev/tty1");
    await rig.settle();
    assert.ok(reads.count <= 6, `${reads.count} reads`);
    assert.deepEqual([names(rig), rig.daemon.inventory.scans(full("tty0")).ok], [
      ["tty0", "tty1"],
      1,
    ]);
  }
});

test("the limits hold with a reason, and what has gone makes way", async () => {
  const host = hostWith(...Array.from({ length: 502 }, (_, i) => `/dev/n${1000 + i}`));
  await using rig = await start({ ".*": 153 }, host);
  const listed = () => names(rig).reduce((sum, name) => sum + rig.view(full(name)).capacity, 0);
  assert.deepEqual([names(rig).length, listed()], [500, 496 * 153]);
  assert.match(await reasons(rig), /n1500: nodeplug serves at most 500 resources.* 1 more/);
  assert.match(rig.misses(full("n1499")), /at most 76000 IDs/);
  host.unplug("/dev/n1000");
  await rig.settle();
  assert.deepEqual([names(rig)[0], names(rig).at(-1), listed()], ["n1001", "n1500", 496 * 153]);
});

test("churn leaves no resource, watch or socket behind", async () => {
  await using rig = await start({ "n$": 1 }, hostWith("/dev/n"));
  await rig.settle(60_000);
  const { host, options: { transport } } = rig;
  const held = () => [names(rig), host.watches, transport.sockets(PLUGINS).length], before = held();
  for (let i = 0; i < 60; i++) {
    host.plug(`/dev/d${i}/n`);
    await rig.settle();
    host.unplug(`/dev/d${i}`);
  }
  await rig.settle();
  assert.equal(names(rig).length, 51);
  await rig.settle(HOUR_MS + 60_000);
  assert.deepEqual(held(), before);
});

test("after any changes, the healthy resources are those of a fresh look", async () => {
  const path = fc.constantFrom("a", "b", "a/b", "a/n", "b/n", "a/b/n", "n");
  const step = fc.tuple(path, fc.constantFrom("node", "gone", "gone", "/dev/a", "/dev/b", "../n"));
  const history = async (steps) => {
    const host = new MemoryHost();
    await using rig = await start({ "^(./){0,3}n$": 1 }, host);
    for (const [below, what] of steps) {
      const parents = ["/dev/a", "/dev/a/b", "/dev/b"].filter((p) =>
        `/dev/${below}`.startsWith(`${p}/`)
      );
      if (parents.some((p) => (host.entry(p)?.type ?? "dir") !== "dir")) continue;
      host.unplug(`/dev/${below}`);
      if (what === "node" && below.endsWith("n")) host.plug(`/dev/${below}`);
      else if (what.includes("/") && !below.endsWith("n")) host.link(`/dev/${below}`, what);
      await rig.settle();
    }
    assert.deepEqual(
      names(rig).map(full).filter((name) => rig.view(name).allocatable > 0),
      (await rig.explain()).resources.map(({ name }) => name).sort(),
    );
  };
  await fc.assert(fc.asyncProperty(fc.array(step, { size: "medium", maxLength: 20 }), history));
});

test("its grant holds back nodeplug's format after a move, and a restart", async () => {
  await using rig = await start({ "^snd$": 2 }, hostWith("/dev/snd/pcm"));
  const pod = await rig.admit(full("snd"), ["1"]);
  await rig.restartDaemon(undefined, { pcm: "path: /dev/snd/pcm" });
  assert.match(rig.misses("pcm"), /holds? it as smarter-devices\/snd/);
  await assertHeldThenFree(rig, { ...pod, restartContainer: () => Promise.resolve() }, "pcm");
});

test("so does an ID that the other plugin granted, in either of its spellings", async () => {
  for (const id of ["1", "\u0001"]) {
    const host = hostWith("/dev/a");
    const PodDeviceEntries = [{ PodUID: "p", ResourceName: full("a"), DeviceIDs: { "-1": [id] } }];
    host.write(
      `${PLUGINS}/kubelet_internal_checkpoint`,
      JSON.stringify({ Data: { PodDeviceEntries } }),
    );
    await using rig = await start({ "^a$": 2 }, host, { list: false });
    assert.deepEqual(rig.view(full("a")).healthy, ["0", id].sort(), "the held share is counted");
    await rig.restartDaemon();
    assert.deepEqual(rig.view(full("a")).healthy, ["0", id].sort());
    await rig.restartDaemon(undefined, { a: "path: /dev/a" });
    await rig.settle(60_000);
    assert.match(rig.misses("a"), /may still hold it as smarter-devices\/a/);
  }
});
