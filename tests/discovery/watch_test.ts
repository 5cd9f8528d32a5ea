import assert from "node:assert/strict";
import { mkdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { watchDevices, watchHost } from "../../discovery.ts";
import { ManualClock, MemoryHost, startKubelet } from "../../testing.ts";
import { port } from "../support/fixtures.ts";
import { Machine, pciDirectory, usbPlace } from "../support/machine.ts";
import { hostWith, SETTLE_MS } from "../support/rig.ts";
import { R, serving, temporaryFolder } from "../support/serving.ts";

const brief = (list) => list.map(({ id, healthy }) => healthy === false ? `!${id}` : id).join(" ");

/** Reads a stream all the while, on a manual clock. `after` gives the lists that some time brings. */
function reading(watch, fs, options = {}) {
  const clock = new ManualClock(),
    lists = [],
    reader = watch({ fs, clock, ...options }).getReader();
  const done = (async () => {
    for (let read; !(read = await reader.read()).done;) lists.push(read.value);
  })();
  return {
    after: (ms = 0) => clock.advance(ms).then(() => lists.splice(0)),
    async [Symbol.asyncDispose]() {
      await reader.cancel();
      await done;
      assert.deepEqual([fs.watches, clock.pending], [0, 0]);
    },
  };
}

test("a USB device comes with its nodes and attributes, and stays as unhealthy for an hour", async () => {
  const machine = new Machine(), unplug = machine.usb(1, { number: 2, ttys: [0], serial: "A" });
  const resource = {
    usb: { vendor: "0403" },
    nodes: "tty",
    containerPath: { tty: "/dev/stick" },
    count: 2,
  };
  await using watch = reading((options) => watchDevices(resource, options), machine.host);
  const [[first, second], ...more] = await watch.after();
  assert.deepEqual([first, second.id, more], [
    {
      id: port(1),
      healthy: true,
      numa: [],
      nodes: [{ path: "/dev/ttyUSB0", containerPath: "/dev/stick", permissions: "rw" }],
      mounts: [],
      env: {},
      attributes: {
        vendor: "0403",
        product: "6001",
        port: port(1),
        serial: "A",
        sysfs: usbPlace(1),
      },
    },
    `${port(1)}#1`,
    [],
  ]);

  machine.usb(2, { number: 3, vendor: "046d" });
  machine.host.plug("/dev/other");
  assert.deepEqual(await watch.after(60_000), [], "nothing that it lists has changed");
  unplug();
  assert.deepEqual((await watch.after()).at(-1)[0], {
    ...first,
    healthy: false,
    reason: "it is gone",
  });
  const again = machine.usb(1, { number: 4, ttys: [7], serial: "A" });
  assert.deepEqual((await watch.after(SETTLE_MS)).map(([{ nodes }]) => nodes[0].path), [
    "/dev/ttyUSB7",
  ]);
  again();
  assert.equal((await watch.after(3599_000)).length, 1);
  assert.deepEqual(await watch.after(1000), [[]]);
});

test("nothing is read until a list is asked for, and a slow reader gets only the newest", async () => {
  const fs = hostWith("/dev/a0"), clock = new ManualClock();
  let scans = 0;
  const stream = watchHost((host) => (scans++, host.glob("/dev/a*").map((id) => ({ id }))), {
    fs,
    clock,
  });
  await clock.advance(5000);
  assert.deepEqual([scans, fs.watches], [0, 0]);
  const reader = stream.getReader();
  await reader.read();
  for (const n of [1, 2, 3]) {
    fs.plug(`/dev/a${n}`);
    await clock.advance(5000);
  }
  assert.equal(scans, 1);
  assert.equal(brief((await reader.read()).value), "/dev/a0 /dev/a1 /dev/a2 /dev/a3");
  const pending = reader.read();
  await reader.cancel();
  assert.deepEqual([await pending, scans, fs.watches, clock.pending], [
    { done: true, value: undefined },
    2,
    0,
    0,
  ]);
});

test("an abort errors the stream and lets go of every watch, also before the first read", async () => {
  const fs = hostWith("/dev/a"), stop = new AbortController(), reason = new Error("Enough");
  const watch = () => watchDevices({ path: "/dev/a" }, { fs, signal: stop.signal }).getReader();
  const reader = watch();
  await reader.read();
  const pending = reader.read();
  stop.abort(reason);
  await assert.rejects(pending, reason);
  await assert.rejects(watch().read(), reason);
  assert.equal(fs.watches, 0);
});

test("no watch is left by a cancel that comes just after an event, or an abort during a scan", async () => {
  const clock = new ManualClock();
  for (let ticks = 0; ticks < 10; ticks++) {
    const fs = hostWith("/dev/a0");
    const reader = watchDevices({ path: "/dev/a*" }, { fs, clock }).getReader();
    await reader.read();
    const pending = reader.read();
    await clock.advance(0);
    fs.plug("/dev/a1");
    for (let i = 0; i < ticks; i++) await Promise.resolve();
    await Promise.all([reader.cancel(), pending, clock.advance(0)]);
    assert.deepEqual([ticks, fs.watches, clock.pending], [ticks, 0, 0]);
  }
  const fs = hostWith("/dev/a0"), stop = new AbortController();
  const scan = (host) => (stop.abort(), host.devices({ path: "/dev/a*" }));
  await assert.rejects(watchHost(scan, { fs, clock, signal: stop.signal }).getReader().read());
  await clock.advance(0);
  assert.deepEqual([fs.watches, clock.pending], [0, 0]);
});

test("a scan runs again only when what it read changes, though sysfs gives no event", async () => {
  const machine = new Machine(), { host: fs } = machine, { watch: real } = fs;
  fs.watch = (directory, listener) =>
    real.call(fs, directory, directory.startsWith("/sys") ? () => {} : listener);
  const plug = (n) => {
    const unplug = machine.gpu(`0000:0${n}:00.0`, n, { numa: n });
    fs.write(`${pciDirectory(`0000:0${n}:00.0`)}/state`, "ok\n");
    return unplug;
  };
  plug(1);
  let scans = 0;
  const scan = (host) => {
    scans++;
    return host.glob("/sys/bus/pci/devices/*").map((at) => {
      const nodes = host.nodesBelow(at),
        numa = [...host.numa(at), ...nodes[0] ? host.numa(nodes[0]) : []];
      return {
        id: at.slice(-7),
        nodes,
        numa,
        healthy: host.read(`${at}/state`) === "ok" && nodes.length > 0,
      };
    });
  };
  await using watch = reading((options) => watchHost(scan, options), fs);
  assert.deepEqual(await watch.after(), [
    [{
      id: "01:00.0",
      nodes: ["/dev/dri/card1", "/dev/dri/renderD129"],
      numa: [1, 1],
      healthy: true,
    }],
  ]);
  fs.plug("/dev/other");
  assert.deepEqual([await watch.after(60_000), scans], [[], 1]);
  const unplug = plug(2);
  assert.equal(brief((await watch.after(100)).at(-1)), "01:00.0 02:00.0");
  fs.write(`${pciDirectory("0000:01:00.0")}/state`, "hot\n");
  assert.deepEqual((await watch.after(1000)).map(brief), ["!01:00.0 02:00.0"]);
  unplug();
  assert.deepEqual((await watch.after()).map(brief), ["!01:00.0 !02:00.0"]);
});

test("lists are compared by value, though a scan or a reader changes its objects", async () => {
  const fs = hostWith("/dev/a", "/dev/b"), handle = new Map(), found = [];
  const cards = ["/dev/a", "/dev/b"].map((id) => ({ id, env: {}, celsius: NaN, handle }));
  const scan = (host) => {
    host.read("/sys/other");
    found.splice(0, Infinity, ...cards.filter(({ id }) => host.node(id)));
    for (const card of found) card.env.STATE = host.read("/sys/state") ?? "ok";
    return found;
  };
  await using watch = reading((options) => watchHost(scan, options), fs);
  const [[first]] = await watch.after();
  assert.equal(first.handle, handle);
  first.id = "renamed";
  fs.write("/sys/other", "1");
  assert.deepEqual(await watch.after(1000), []);
  fs.write("/sys/state", "hot");
  assert.deepEqual((await watch.after(1000)).map(([{ env }]) => env), [{ STATE: "hot" }]);
  fs.unplug("/dev/b");
  assert.deepEqual((await watch.after()).map(brief), ["/dev/a !/dev/b"]);
});

test("a first scan that throws fails the stream, and a later one only its devices", async () => {
  const fs = hostWith("/dev/a"), misses = [];
  for (
    const [scan, message] of [
      [(host) => host.read("x"), /not absolute/],
      [(host) => Promise.resolve().then(() => host.glob("/dev/*")), /cannot be async/],
    ]
  ) await assert.rejects(watchHost(scan, { fs }).getReader().read(), message);
  assert.equal(fs.watches, 0);

  let fault, view;
  const scan = (host) => {
    const devices = (view = host).devices({ path: ["/dev/a", "/dev/b"] });
    if (fault) throw fault;
    return devices;
  };
  await using watch = reading((o) => watchHost(scan, o), fs, {
    onMiss: (miss) => misses.push(miss),
  });
  await watch.after();
  assert.throws(() => view.read("/dev/a"), /after the scan has returned/);
  fault = new Error("Busy");
  fs.plug("/dev/b");
  assert.deepEqual((await watch.after(5000)).map(brief), ["!/dev/a"]);
  fault = undefined;
  assert.deepEqual((await watch.after(1000)).map(brief), ["/dev/a /dev/b"]);
  assert.deepEqual(misses, [
    { subject: "/dev/b", reason: "it does not exist" },
    { subject: "the scan", reason: "it failed: Busy" },
  ]);
});

test("a host that cannot be read is a failed scan, and not one with no devices", async () => {
  const fs = hostWith("/dev/a0"), { entry } = fs, misses = [];
  const deny = () =>
    fs.entry = (path) => path.startsWith("/dev/a") ? assert.fail("Denied") : entry.call(fs, path);
  const start = (options) => watchDevices({ path: "/dev/a*" }, options);
  const reasons = (lists) => lists.map((list) => list.map(({ reason }) => reason));
  deny();
  await assert.rejects(start({ fs }).getReader().read(), /Denied/);

  fs.entry = entry;
  await using watch = reading(start, fs, { onMiss: (miss) => misses.push(miss) });
  await watch.after();
  deny();
  fs.plug("/dev/a1");
  assert.deepEqual(reasons(await watch.after(5000)), [["the scan failed: Denied"]]);
  assert.deepEqual(misses, [{ subject: "the scan", reason: "it failed: Denied" }]);
  fs.entry = entry;
  fs.unplug("/dev/a0");
  assert.deepEqual(reasons(await watch.after(1000)), [["it is gone", undefined]]);
});

test("a resource that can never work is refused at once", () => {
  const cases = [
    [{ usb: { vendr: "0403" } }, /^Cannot watch the resource: Unknown key "vendr"/],
    [{ usb: { vendor: 0x0403 } }, /write vendor: 1027 as text/],
    [{ usb: { vendor: "0403", serial: /^A/ } }, /serial cannot be a RegExp/],
    [{ path: "/dev/a", cdi: true }, /cdi is only for the daemon/],
    [{ path: "/dev/a", follow: true }, /follow is only for the daemon/],
    [{ path: "/dev/a", dra: true }, /dra is only for the daemon/],
    [{ path: "/dev/a", evictAfter: "1m" }, /evictAfter is only for the daemon/],
    [{}, /needs one of/],
  ];
  for (const [resource, message] of cases) {
    assert.throws(() => watchDevices(resource, { fs: new MemoryHost() }), {
      name: "TypeError",
      message,
    });
  }
});

test("devices that are never seen again do not pile up", async () => {
  const fs = new MemoryHost();
  await using watch = reading(
    (options) => watchDevices({ path: "/dev/a*", count: 100 }, options),
    fs,
  );
  let last;
  for (let n = 0; n < 15; n++) {
    fs.unplug(`/dev/a${n - 1}`);
    fs.plug(`/dev/a${n}`);
    last = (await watch.after()).at(-1);
  }
  assert.equal(last.length, 1100);
});

test("serve takes a stream of the real file system as it is, under a root", async () => {
  using folder = temporaryFolder();
  const root = folder.path, at = (name) => `${root}/sys/devices/cards/${name}`;
  const plug = (name, state) => {
    mkdirSync(at(name), { recursive: true });
    writeFileSync(`${at(name)}/state`, state);
    mkdirSync(`${root}/sys/class/card`, { recursive: true });
    symlinkSync(`/sys/devices/cards/${name}`, `${root}/sys/class/card/${name}`);
  };
  const scan = (host) =>
    host.glob("/sys/class/card/*").map((path) => (
      { id: host.resolve(path).split("/").at(-1), healthy: host.read(`${path}/state`) === "ok" }
    ));
  await using kubelet = await startKubelet();
  await using _ = serving(kubelet, { devices: watchHost(scan, { root, pollMs: 10 }) });
  await kubelet.waitFor(R, { capacity: 0 });
  for (const name of ["a", "b"]) plug(name, "ok\n");
  await kubelet.waitFor(R, { healthy: ["a", "b"] });
  writeFileSync(`${at("a")}/state`, "hot\n");
  await kubelet.waitFor(R, { healthy: ["b"] });
  rmSync(at("b"), { recursive: true });
  await kubelet.waitFor(R, { unhealthy: ["a", "b"] });

  const zero = watchDevices({ path: "/dev/zero" }).getReader();
  assert.equal(brief((await zero.read()).value), "/dev/zero");
  await zero.cancel();
});
