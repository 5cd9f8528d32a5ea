import assert from "node:assert/strict";
import { test } from "node:test";
import { DRAResourceHealth } from "../../gen/drahealth/v1alpha1/api_pb.ts";
import { Daemon } from "../../src/daemon/daemon.ts";
import { deviceClassName } from "../../src/frontends/dra/manifests.ts";
import { MemoryHost } from "../../testing.ts";
import { listClaims } from "../support/claims.ts";
import { plugPci, plugUsb } from "../support/fixtures.ts";
import { config, END_MS, hostWith, load, SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const PLAIN = "usb: { vendor: '0403' }, nodes: [tty], containerPath: { tty: '/dev/s{index}' }";
const STICKS = `${PLAIN}, dra: true`;
const stick = (host, serial, number, tty) =>
  plugUsb(host, serial.charCodeAt(0) - 64, { serial, number, ttys: [tty] });
const free = (rig) =>
  rig.claims.free().map(({ id, attributes }) => attributes.serial?.string ?? id);

async function withSticks(keys = STICKS, options = {}) {
  const host = new MemoryHost(), unplug = { A: stick(host, "A", 2, 0), B: stick(host, "B", 3, 1) };
  const rig = await startRig({ s: keys }, host, options);
  await rig.settle(100);
  return Object.assign(rig, { unplug });
}

test("a claim gets its nodes, mounts, variables and description, with no device plugin", async () => {
  const host = new MemoryHost({ "/opt/lib": { type: "dir" } });
  stick(host, "A", 2, 0);
  stick(host, "B", 3, 1);
  await using rig = await startRig({ s: `${STICKS}, env: { X: y }, mounts: [/opt/lib]` }, host);
  const pod = await rig.claims.admit("s", 2);
  assert.deepEqual(await rig.restart(pod), {
    "/dev/s0": "/dev/ttyUSB0",
    "/dev/s1": "/dev/ttyUSB1",
  });
  assert.deepEqual([rig.env(pod).X, rig.env(pod).USB_RESOURCE_T_IO_S], ["y", "1:2,1:3"]);
  const [library, file] = rig.cdi(pod.cdi[0]).mounts;
  assert.equal(library.hostPath, "/opt/lib");
  assert.match(
    file.containerPath,
    /attributes\/resourceclaims\/claimer-1\/dev\/nodeplug.local-metadata.json$/,
  );
  const { requests: [{ devices }] } = JSON.parse(host.read(file.hostPath).split("\n")[0]);
  assert.deepEqual(devices.map(({ attributes }) => attributes.serial.string), ["A", "B"]);
  assert.deepEqual([rig.kubelet.resources(), rig.daemon.unready()], [[], []]);

  await pod.release();
  await pod.unprepare();
  assert.deepEqual([host.list("/run/cdi"), host.entry(file.hostPath)], [[], undefined]);
});

test("each request of a claim has a CDI device of its own", async () => {
  await using rig = await withSticks("usb: { vendor: '0403' }, nodes: [tty], dra: true");
  const [a, b] = rig.claims.free();
  const pod = rig.claims.allocate([{ ...a, request: "one" }, { ...b, request: "two/sub" }]);
  await rig.during(pod.prepare());
  assert.deepEqual(
    pod.cdi.map((
      name,
    ) => [
      rig.inside({ ...pod, cdi: [name] }),
      rig.cdi(name).mounts[0].containerPath.split("/").at(-2),
    ]),
    [[{ "/dev/ttyUSB0": "/dev/ttyUSB0" }, "one"], [{ "/dev/ttyUSB1": "/dev/ttyUSB1" }, "two"]],
  );
});

test("a claim follows its stick, and never resolves while it is away or the daemon is down", async () => {
  await using rig = await withSticks();
  const pod = await rig.claims.admit("s"), { cdi } = pod;
  for (const unplug of Object.values(rig.unplug)) unplug();
  stick(rig.host, "B", 4, 0);
  await rig.settle(SETTLE_MS);
  await assert.rejects(rig.restart(pod), /unresolvable/);
  stick(rig.host, "A", 5, 1);
  await rig.settle();
  assert.deepEqual(await rig.restart(pod), { "/dev/s0": "/dev/ttyUSB1" });

  rig.api.fault = () => Promise.reject(new Error("away"));
  await rig.restartDaemon(() => assert.rejects(pod.restartContainer(), /unresolvable/));
  await rig.settle(10 * END_MS);
  assert.deepEqual(await rig.restart(pod), { "/dev/s0": "/dev/ttyUSB1" });
  rig.host.unplug("/run/cdi");
  await rig.during(pod.prepare());
  assert.deepEqual([pod.cdi, await rig.restart(pod)], [cdi, { "/dev/s0": "/dev/ttyUSB1" }]);
});

test("a claim of a fixed node restarts while the daemon is down", async () => {
  await using rig = await startRig(
    { f: "path: /dev/fuse, count: 2, dra: true" },
    hostWith("/dev/fuse"),
  );
  const pod = await rig.claims.admit("f", 2);
  await rig.restartDaemon(() => pod.restartContainer());
  assert.deepEqual(rig.inside(pod), { "/dev/fuse": "/dev/fuse" });
});

test("a prepare waits for a late device, and in the end says what it waits for", async () => {
  await using rig = await withSticks();
  const [late, never] = rig.claims.free().map((device) => rig.claims.allocate([device]));
  await rig.restartDaemon(() => Object.values(rig.unplug).forEach((unplug) => unplug()));
  const refused = assert.rejects(never.prepare(), /is absent. The pod starts once it is back/);
  rig.clock.after(20_000, () => stick(rig.host, "A", 4, 7));
  await rig.during(Promise.all([late.prepare(), refused]));
  assert.deepEqual(rig.inside(late), { "/dev/s0": "/dev/ttyUSB7" });
});

test("a prepare asks a failing API server less and less often, and answers in time", async () => {
  await using rig = await withSticks();
  const pod = rig.claims.allocate(rig.claims.free().slice(0, 1)), started = rig.clock.now();
  rig.api.fault = (right) => right === "get resourceclaims" && { status: 503 };
  await assert.rejects(rig.during(pod.prepare()), /503/);
  const asked = rig.api.requests.filter((right) => right === "get resourceclaims").length;
  assert.ok(asked >= 5 && asked < 15, `${asked} requests`);
  assert.ok(rig.clock.now() - started < 45_000, "the kubelet has given up by now");
});

test("a prepare is refused for another claim of the name, or a failed write", async () => {
  await using rig = await withSticks();
  const [device] = rig.claims.free(), started = rig.clock.now();
  const refusal = (edit) => rig.during(rig.claims.allocate([device], edit).prepare());
  await assert.rejects(refusal((c) => c.metadata.uid = "newer"), /a newer one has its name/);
  await assert.rejects(
    refusal((c) => c.status.allocation.devices.results[0].pool = "x/y"),
    /has the pool "x\/y"/,
  );
  assert.ok(rig.clock.now() - started < 1000, "it waited for what cannot change");
  rig.host.write = () => assert.fail("ENOSPC");
  await assert.rejects(refusal(), /cannot be recorded: ENOSPC/);
});

test("opaque parameters for the driver are refused, except in a claim that has been prepared", async () => {
  await using rig = await withSticks();
  const give = (source, driver) => ({ status }) =>
    status.allocation.devices.config = [{ source, opaque: { driver, parameters: { baud: 9600 } } }];
  const prepare = (edit) => {
    const pod = rig.claims.allocate(rig.claims.free().slice(0, 1), edit);
    return rig.during(pod.prepare()).then(() => pod, (error) => (pod.vanish(), error.message));
  };
  assert.match(await prepare(give("FromClaim", "nodeplug.local")), /^The claim has opaque param/);
  assert.match(await prepare(give("FromClass", "nodeplug.local")), /DeviceClass has opaque param/);
  const pod = await prepare(give("FromClaim", "gpu.io"));

  // Release 0.2.0 prepared such claims.
  give("FromClaim", "nodeplug.local")(pod.claim);
  await rig.during(pod.prepare());
  listClaims(rig, [pod]);
  await rig.restartDaemon(() => rig.host.unplug(STATE));
  await rig.claims.call("nodeplug.local");
  await rig.settle(3000);
  assert.deepEqual(await rig.restart(pod), { "/dev/s0": "/dev/ttyUSB0" });
});

test("another node's device is not taken for this node's of the same name", async () => {
  await using rig = await withSticks();
  const [device] = rig.claims.free();
  const pod = rig.claims.allocate([{ ...device, pool: device.pool.replace("node-1", "node-2") }]);
  await assert.rejects(rig.during(pod.prepare()), /has the pool "node-2\//);
});

test("a device that the scheduler gives again waits for the last claim's unprepare", async () => {
  await using rig = await withSticks();
  const first = await rig.claims.admit("s");
  first.vanish();
  const second = rig.claims.allocate(rig.claims.free().slice(0, 1));
  await assert.rejects(
    rig.during(second.prepare()),
    /not free yet: the ResourceClaim default\/claimer-1/,
  );
  rig.clock.after(5000, () => first.unprepare());
  await rig.during(second.prepare());
  assert.deepEqual([rig.cdi(first.cdi[0]), rig.inside(second)], [undefined, {
    "/dev/s0": "/dev/ttyUSB0",
  }]);
});

test("a claim that is never unprepared is released once nobody knows it", async () => {
  await using rig = await withSticks();
  const gone = await rig.claims.admit("s"), running = await rig.claims.admit("s");
  for (const pod of [gone, running]) pod.vanish();
  listClaims(rig, [running]);
  await rig.restartDaemon();
  await rig.claims.call("nodeplug.local");
  await rig.settle(50_000);
  assert.ok(rig.cdi(gone.cdi[0]));
  await rig.settle(20_000);
  assert.deepEqual([gone, running].map(({ cdi: [name] }) => !!rig.cdi(name)), [false, true]);
});

test("a claim that was allocated anew with no unprepare gets its new device", async () => {
  await using rig = await withSticks();
  const pod = await rig.claims.admit("s");
  pod.results[0].device = rig.claims.free()[0].name;
  pod.cdi = [];
  await rig.during(pod.prepare());
  assert.deepEqual([pod, await rig.claims.admit("s")].map((one) => rig.inside(one)["/dev/s0"]), [
    "/dev/ttyUSB1",
    "/dev/ttyUSB0",
  ]);
});

const FATES = {
  "is on another node": (_, { results: [result] }) => {
    result.pool = result.pool.replace("node-1", "node-2");
    return [];
  },
  "has a successor of its name": async (rig, old) => {
    const next = rig.claims.allocate(rig.claims.free(), undefined, old.name);
    rig.claims.pods.delete(old);
    await rig.during(next.prepare());
    return [next];
  },
};

for (const [name, fate] of Object.entries(FATES)) {
  test(`a claim with no unprepare gives way once it ${name}`, async () => {
    await using rig = await withSticks();
    const running = await fate(rig, await rig.claims.admit("s"));
    listClaims(rig, running);
    const pod = rig.claims.allocate(rig.claims.free().slice(0, 1));
    await assert.rejects(rig.during(pod.prepare()), /not free yet/);
    await rig.settle(65_000);
    await rig.during(pod.prepare());
    assert.deepEqual(rig.inside(pod), { "/dev/s0": "/dev/ttyUSB0" });
    for (const other of running) await rig.restart(other);
  });
}

test("a running claim is prepared again if the ledger is lost, and explain names its pod", async () => {
  await using rig = await withSticks();
  const pod = await rig.claims.admit("s");
  listClaims(rig, [pod]);
  await rig.restartDaemon(() => rig.host.unplug(STATE));
  await rig.claims.call("nodeplug.local");
  await rig.settle(3000);
  assert.deepEqual(await rig.restart(pod), { "/dev/s0": "/dev/ttyUSB0" });
  const { resources: [{ devices }], apiProblems } = await rig.during(rig.explain());
  assert.deepEqual([devices.map(({ holders }) => holders[0]?.pod), apiProblems], [[
    pod.name,
    undefined,
  ], []]);
});

for (const late of ["the kubelet's list", "its device"]) {
  test(`a claim whose record is lost is prepared again though ${late} is late`, async () => {
    await using rig = await withSticks();
    const pod = await rig.claims.admit("s"), isAway = late === "its device";
    const listed = isAway ? [pod] : [];
    listClaims(rig, listed);
    await rig.restartDaemon(() => (rig.host.unplug(STATE), isAway && rig.unplug.A()));
    await rig.claims.call("nodeplug.local");
    await rig.settle(isAway ? 120_000 : 10_000);
    if (isAway) stick(rig.host, "A", 4, 0);
    else listed.push(pod);
    await rig.settle(60_000);
    assert.deepEqual(await rig.restart(pod), { "/dev/s0": "/dev/ttyUSB0" });
  });
}

for (const checkpoint of [false, true]) {
  test(`a resource moves to DRA and back, ${checkpoint ? "with" : "without"} a checkpoint`, async () => {
    await using rig = await withSticks(PLAIN, { checkpoint });
    const before = await rig.admit("s");
    await rig.configure({ s: STICKS });
    await rig.restartDaemon();
    await rig.settle(60_000);
    assert.deepEqual([free(rig), rig.view("s").allocatable], [["B"], 0]);
    assert.deepEqual(await rig.restart(before), { "/dev/s0": "/dev/ttyUSB0" });
    before.release();
    await rig.settle(END_MS);
    assert.deepEqual([free(rig), rig.view("s").connected], [["A", "B"], false]);

    const claimed = await rig.claims.admit("s");
    await rig.restartDaemon(undefined, { s: PLAIN });
    await rig.settle(120_000);
    assert.deepEqual([rig.api.slices.byName.size, rig.view("s").allocatable], [0, 1]);
    assert.deepEqual(await rig.restart(claimed), { "/dev/s0": "/dev/ttyUSB0" });
    await claimed.release();
    await rig.settle(60_000);
    assert.deepEqual([rig.view("s").allocatable, rig.daemon.cluster.drivers.size], [2, 0]);
  });
}

test("the shares of one device are counted across both front ends", async () => {
  const keys = "path: /dev/fuse, count: 3";
  await using rig = await startRig({ f: keys }, hostWith("/dev/fuse"), { checkpoint: true });
  await rig.admit("f");
  await rig.configure({ f: `${keys}, dra: true` });
  await rig.claims.admit("f");
  assert.equal(free(rig).length, 1);
  await rig.restartDaemon(undefined, { f: keys });
  await rig.settle(END_MS);
  assert.deepEqual(rig.view("f").healthy, ["/dev/fuse", "/dev/fuse#2"]);
});

test("a claim that was allocated just before dra was turned off is still prepared", async () => {
  await using rig = await withSticks();
  const pod = rig.claims.allocate(rig.claims.free().slice(0, 1));
  await rig.configure({ s: PLAIN });
  await rig.settle(10_000);
  await rig.during(pod.prepare());
  assert.equal(rig.view("s").allocatable, 1);
});

test("the driver stays after dra is turned off for a claim whose prepare failed", async () => {
  await using rig = await withSticks();
  const pod = rig.claims.allocate(rig.claims.free().slice(0, 1));
  rig.unplug.A();
  await assert.rejects(rig.during(pod.prepare()));
  await rig.configure({ s: PLAIN });
  await rig.settle(300_000);
  await pod.release();
  await rig.settle(60_000);
  assert.equal(rig.daemon.cluster.drivers.size, 0);
});

test("a claim keeps its stick when its resource or the driver is renamed", async () => {
  await using rig = await withSticks();
  const pod = await rig.claims.admit("s");
  const renamed = load(`domain: t.io\ndriver: Other.io\nresources: { s: { ${STICKS} } }`);
  for (const next of [{ other: STICKS }, renamed]) {
    await rig.configure(next);
    await rig.settle(120_000);
    assert.deepEqual([free(rig), await rig.restart(pod)], [["B"], { "/dev/s0": "/dev/ttyUSB0" }]);
  }
  await pod.release();
  await rig.settle(100);
  assert.deepEqual(rig.claims.free().map(({ driver }) => driver), ["other.io", "other.io"]);
});

test("a newcomer stands by through a kubelet's restart, and then takes over with no gap", async () => {
  await using rig = await withSticks();
  const pod = await rig.claims.admit("s"), next = await rig.another({ s: STICKS });
  await rig.kubelet.restart();
  await rig.settle(SETTLE_MS);
  assert.deepEqual([rig.served("s").plugin.isOwner, rig.served("s", next).plugin.isOwner], [
    true,
    false,
  ]);
  assert.deepEqual(next.unready(), []);
  rig.api.requests.length = 0;
  await rig.daemon.close();
  await rig.settle(SETTLE_MS);
  assert.deepEqual([rig.api.writes, free(rig)], [[], ["B"]]);
  await rig.restart(pod);
  await pod.release();
});

test("a second installation that has taken the driver for its claims gives it back", async () => {
  await using rig = await withSticks();
  const pod = await rig.claims.admit("s");
  await rig.another({ "other.io/x": "path: /dev/none" });
  await rig.restartDaemon(async () => {
    await rig.settle(SETTLE_MS);
    await rig.restart(pod);
  });
  await rig.settle(2 * SETTLE_MS);
  assert.deepEqual([free(rig), rig.served("s").plugin.isOwner], [["B"], true]);
  await rig.restart(pod);
});

for (const [name, next] of [["has", { s: STICKS }], ["has lost", {}]]) {
  test(`an installation that cannot reach the registry gives way to one that ${name} the resource`, async () => {
    await using rig = await withSticks();
    const pod = await rig.claims.admit("s");
    const other = new Daemon({ ...rig.options, registryDirectory: "/unmounted" });
    try {
      await rig.during(other.configure(config({ "other.io/x": "path: /dev/none" }).resources));
      await rig.restartDaemon(() => rig.settle(SETTLE_MS), next);
      await rig.settle(2 * SETTLE_MS);
      assert.deepEqual([free(rig), await rig.restart(pod)], [next.s ? ["B"] : [], {
        "/dev/s0": "/dev/ttyUSB0",
      }]);
      await pod.release();
    } finally {
      await other.close();
    }
  });
}

test("a claimed device's health is reported at a change, and again before it would expire", async () => {
  await using rig = await withSticks();
  await rig.claims.admit("s");
  const reports = [], stop = new AbortController();
  const reading = rig.claims.call("nodeplug.local", async (client) => {
    for await (
      const { devices } of client.stream(
        DRAResourceHealth.method.nodeWatchResources,
        {},
        stop.signal,
      )
    ) {
      reports.push(devices.map(({ health, message }) => `${health} ${message}`).join());
    }
  }).catch(() => {});
  await rig.settle();
  rig.unplug.B();
  await rig.settle(1000);
  rig.unplug.A();
  await rig.settle(25_000);
  const gone = "2 The device is unhealthy: it is gone. The container starts once it is back";
  assert.deepEqual(reports, ["1 ", gone, gone]);
  stop.abort();
  await reading;
});

test("devices have every attribute of their kind, within the API's limits", async () => {
  const host = new MemoryHost();
  plugUsb(host, "1", { number: 2, name: "é".repeat(60) });
  plugPci(host, "0000:01:00.0", { group: 1, numa: 1 });
  const resources = {
    u: "usb: { vendor: '0403' }, dra: true",
    v: "vfio: { vendor: 10de }, dra: true",
  };
  await using rig = await startRig(resources, host);
  await rig.settle(100);
  const [usb, vfio] = rig.api.slices.devices().map(({ attributes }) => attributes);
  assert.deepEqual([usb.serial, usb.vendor], [{ string: "" }, { string: "0403" }]);
  assert.match(usb.name.string, /^é{23}~[\da-f]{16}$/);
  const standard = (name) => vfio[`resource.kubernetes.io/${name}`];
  assert.deepEqual(["pciBusID", "pcieRoot", "numaNode"].map(standard), [
    { string: "0000:01:00.0" },
    { string: "pci0000:00" },
    { int: 1 },
  ]);
});

test("a config that DRA cannot serve is refused, and two resources never share a class", () => {
  assert.throws(() => config({ a: `${STICKS}, cdi: false` }), /dra: it is delivered through CDI/);
  assert.throws(() => config({ a: `${STICKS}, count: 1001` }), /at most 1000/);
  assert.throws(() => config({ ["a".repeat(60)]: STICKS }), /at most 64 characters/);
  assert.throws(() => load("driver: a_b\nresources: {}"), /expected a DNS name/);
  const names = ["a-b", "a_b", "a.b", "A-b"].map((name) => deviceClassName(`t.io/${name}`));
  assert.deepEqual([names[0], new Set(names).size], ["a-b.t.io", 4]);
});
