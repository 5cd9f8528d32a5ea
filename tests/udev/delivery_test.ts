// What a container has of udev when it starts and restarts.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { config, END_MS, SETTLE_MS, startRig, STATE } from "../support/rig.ts";
import { DATA, mountsOf, plugStick, ttysIn, udevHost, udevIn } from "../support/udev.ts";

const stick = (serial, more = "") => `usb: { serial: ${serial} }, nodes: [tty], udev: true${more}`;
const BY_ID = "/dev/serial/by-id";

/** A rig with the sticks A as ttyUSB0 and B as ttyUSB1, and a way to make them swap numbers. */
async function startWithSticks(resources, { a: forA = {}, ...options } = {}) {
  const host = udevHost();
  const a = plugStick(host, "A", { port: 1, tty: 0, ...forA });
  const b = plugStick(host, "B", { port: 2, tty: 1 });
  const rig = await startRig(resources, host, { checkpoint: true, ...options });
  const swap = async () => {
    a.unplug();
    b.unplug();
    plugStick(host, "B", { port: 2, tty: 0 });
    plugStick(host, "A", { port: 1, tty: 1, ...forA });
    await rig.settle(SETTLE_MS);
  };
  return Object.assign(rig, { a, b, swap });
}

const MODES = { "a device plugin": "", "CDI alone": ", cdi: true", "a claim": ", dra: true" };
const admit = (rig, mode, name, wanted) =>
  mode.includes("dra") ? rig.claims.admit(name, wanted) : rig.admit(name, wanted);

for (const [title, mode] of Object.entries(MODES)) {
  test(`through ${title}, a container has its own records and links, and no neighbour's`, async () => {
    await using rig = await startWithSticks({ a: stick("A", mode), b: stick("B", mode) });
    const pod = await admit(rig, mode, "a");
    await admit(rig, mode, "b");
    assert.deepEqual(udevIn(rig, pod), {
      records: {
        "c188:0": "S:serial/by-id/usb-A\nE:ID_SERIAL_SHORT=A\n",
        "+usb:1-1:1.0": "E:ID_OF=A\n",
        [rig.a.busRecord]: "E:ID_SERIAL_SHORT=A\nG:seat\nQ:seat\nV:1\n",
        "+pci:0000:00:04.0": "I:1\nE:ID_PATH=pci\n",
      },
      links: { [`${BY_ID}/usb-A`]: "/dev/ttyUSB0" },
    });
    const mounts = mountsOf(rig, pod), { path } = mounts.get("/run/udev");
    assert.ok([...mounts.values()].every(({ readOnly }) => readOnly));
    assert.equal(rig.host.read(`${path}/control`), "");
    assert.deepEqual(rig.host.list(`${path}/tags/seat`), [rig.a.busRecord]);
  });

  test(`through ${title}, two pods each find their own stick after a swap`, async () => {
    await using rig = await startWithSticks({ a: stick("A", mode), b: stick("B", mode) });
    const pods = [await admit(rig, mode, "a"), await admit(rig, mode, "b")];
    await rig.swap();
    for (const pod of pods) await rig.restart(pod);
    assert.deepEqual(pods.map((pod) => ttysIn(rig, pod)), [
      { A: "/dev/ttyUSB1" },
      { B: "/dev/ttyUSB0" },
    ]);
    assert.deepEqual(udevIn(rig, pods[0]).links, { [`${BY_ID}/usb-A`]: "/dev/ttyUSB1" });
  });

  test(`through ${title}, two sticks of one resource swap their names in one container`, async () => {
    await using rig = await startWithSticks({ s: stick('"*"', mode) });
    const pod = await admit(rig, mode, "s", 2);
    await rig.swap();
    await rig.restart(pod);
    assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1", B: "/dev/ttyUSB0" });
  });

  test(`through ${title}, a containerPath is a second name`, async () => {
    const named = stick("A", `${mode}, containerPath: { tty: /dev/serial/zigbee }`);
    await using rig = await startWithSticks({ a: named });
    const pod = await admit(rig, mode, "a");
    const both = { "/dev/serial/zigbee": "/dev/ttyUSB0", "/dev/ttyUSB0": "/dev/ttyUSB0" };
    assert.deepEqual(rig.inside(pod), both);
    if (mode === "") assert.deepEqual(rig.inside(pod, { cdi: false }), both);
    assert.ok(!mountsOf(rig, pod).has("/dev/serial"));
    await rig.swap();
    assert.equal((await rig.restart(pod))["/dev/serial/zigbee"], "/dev/ttyUSB1");
    assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1" });
  });

  test(`through ${title}, a link outside the by- directories is a device file`, async () => {
    await using rig = await startWithSticks({ a: stick("A", mode) }, { a: { links: ["zigbee"] } });
    const pod = await admit(rig, mode, "a");
    assert.equal(rig.inside(pod, { cdi: mode !== "" })["/dev/zigbee"], "/dev/ttyUSB0");
    assert.match(udevIn(rig, pod).records["c188:0"], /^S:zigbee$/m);
  });

  test(`through ${title}, the folder empties with an unplug, and fills again in place`, async () => {
    await using rig = await startWithSticks({ a: stick("A", mode) });
    const pod = await admit(rig, mode, "a"), { path } = mountsOf(rig, pod).get("/run/udev");
    const inode = rig.host.inode(`${path}/data`);
    rig.a.unplug();
    await rig.settle(60_000);
    assert.deepEqual(rig.host.list(`${path}/data`), []);
    plugStick(rig.host, "A", { port: 3, tty: 4 });
    await rig.settle(SETTLE_MS);
    assert.ok(rig.host.entry(`${path}/data/c188:4`));
    assert.equal(rig.host.inode(`${path}/data`), inode, "a running container would not see it");
  });

  test(`through ${title}, a new daemon puts right what changed while it was down`, async () => {
    await using rig = await startWithSticks({ a: stick("A", mode), b: stick("B", mode) });
    const pod = await admit(rig, mode, "a");
    await rig.restartDaemon(rig.swap);
    await rig.settle(SETTLE_MS);
    assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1" });
  });
}

test("each of two resources in one container has the devices of both in its folder", async () => {
  await using rig = await startWithSticks({ a: stick("A"), b: stick("B") });
  const pod = await rig.admit(["a", "b"]);
  const folders = () =>
    rig.host.list(STATE).flatMap((key) =>
      rig.host.list(`${STATE}/${key}/udev`).map((name) => `${STATE}/${key}/udev/${name}`)
    );
  const assertBoth = () => {
    assert.equal(folders().length, 2);
    for (const folder of folders()) {
      assert.deepEqual(rig.host.list(folder + BY_ID).sort(), ["usb-A", "usb-B"]);
    }
  };
  await rig.restart(pod);
  assertBoth();
  await rig.swap();
  await rig.restart(pod);
  assertBoth();
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1", B: "/dev/ttyUSB0" });
});

for (const [title, keys] of [["an owner", ", owner: 1000"], ["CDI alone", ", cdi: true"]]) {
  test(`with ${title}, two resources' specs never name one path after a swap`, async () => {
    await using rig = await startWithSticks({ a: stick("A", keys), b: stick("B", keys) });
    const pod = await rig.admit(["a", "b"]);
    await rig.swap();
    await rig.restart(pod);
    // A runtime applies them in any order.
    const paths = pod.cdi.flatMap((name) => rig.cdi(name).deviceNodes.map(({ path }) => path));
    assert.deepEqual(paths.sort(), ["/dev/ttyUSB0", "/dev/ttyUSB1"]);
    assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1", B: "/dev/ttyUSB0" });
  });
}

test("two claims of one pod each have the devices of both", async () => {
  const dra = ", dra: true";
  await using rig = await startWithSticks({ a: stick("A", dra), b: stick("B", dra) });
  await rig.settle(100);
  const forOnePod = (claim) => claim.status.reservedFor = [{ resource: "pods", uid: "one" }];
  const claims = rig.claims.free().map((device) => rig.claims.allocate([device], forOnePod));
  for (const claim of claims) await rig.during(claim.prepare());
  for (const claim of claims) {
    assert.deepEqual(Object.keys(udevIn(rig, claim).links).sort(), [
      `${BY_ID}/usb-A`,
      `${BY_ID}/usb-B`,
    ]);
  }
  await claims[1].release();
  assert.deepEqual(Object.keys(udevIn(rig, claims[0]).links), [`${BY_ID}/usb-A`]);
});

test("two users of a shared stick do not see each other's second device", async () => {
  await using rig = await startWithSticks({ a: stick("A", ", count: 2"), b: stick("B") });
  const both = await rig.admit(["a", "b"]), single = await rig.admit("a");
  await rig.restart(both);
  assert.deepEqual(ttysIn(rig, single), { A: "/dev/ttyUSB0" });
  assert.deepEqual(ttysIn(rig, both), { A: "/dev/ttyUSB0", B: "/dev/ttyUSB1" });
});

test("no kernel name displaces another resource's containerPath", async () => {
  const other = "usb: { serial: B }, nodes: [tty], containerPath: { tty: /dev/ttyUSB0 }";
  const own = stick("A", ", containerPath: { tty: /dev/zigbee }");
  await using rig = await startWithSticks({ a: own, b: other });
  const pod = await rig.admit(["a", "b"]);
  assert.deepEqual(await rig.restart(pod), {
    "/dev/zigbee": "/dev/ttyUSB0",
    "/dev/ttyUSB0": "/dev/ttyUSB1",
  });
  // A program that found A's record would open B.
  assert.deepEqual(ttysIn(rig, pod), {});
  assert.deepEqual(udevIn(rig, pod).links, { [`${BY_ID}/usb-A`]: "/dev/zigbee" });
});

test("a pod has its kernel name although another pod has that as a containerPath", async () => {
  const other = "usb: { serial: B }, nodes: [tty], containerPath: { tty: /dev/ttyUSB0 }";
  const own = stick("A", ", containerPath: { tty: /dev/zigbee }");
  await using rig = await startWithSticks({ a: own, b: other });
  await rig.admit("b");
  const pod = await rig.admit("a");
  await rig.restart(pod);
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB0" });
});

test("a stick without udev keeps its granted name when one with udev gets that number", async () => {
  await using rig = await startWithSticks({ a: stick("A"), b: "usb: { serial: B }, nodes: [tty]" });
  const pod = await rig.admit(["a", "b"]);
  await rig.swap();
  assert.deepEqual(await rig.restart(pod), {
    "/dev/ttyUSB0": "/dev/ttyUSB1",
    "/dev/ttyUSB1": "/dev/ttyUSB0",
  });
  assert.deepEqual(udevIn(rig, pod).links, { [`${BY_ID}/usb-A`]: "/dev/ttyUSB0" });
});

test("a directory with a container path in it is not mounted over", async () => {
  await using rig = await startWithSticks({ a: stick("A"), b: `path: ${BY_ID}/usb-B` });
  const pod = await rig.admit(["a", "b"]);
  assert.deepEqual([...mountsOf(rig, pod).keys()], ["/run/udev", "/dev/serial/by-path"]);
  assert.deepEqual(rig.inside(pod, { cdi: false }), {
    "/dev/ttyUSB0": "/dev/ttyUSB0",
    [`${BY_ID}/usb-A`]: "/dev/ttyUSB0",
    [`${BY_ID}/usb-B`]: "/dev/ttyUSB1",
  });
});

test("a device file that is called /dev/serial leaves no room for links", async () => {
  await using rig = await startWithSticks({
    a: stick("A", ", containerPath: { tty: /dev/serial }"),
  });
  const pod = await rig.admit("a");
  assert.deepEqual([...mountsOf(rig, pod).keys()], ["/run/udev"]);
  assert.deepEqual(Object.keys(rig.inside(pod)), ["/dev/serial", "/dev/ttyUSB0"]);
  assert.equal(udevIn(rig, pod).records["c188:0"], "E:ID_SERIAL_SHORT=A\n");
});

test("a path that is a link also has the kernel's name, before and after a swap", async () => {
  await using rig = await startWithSticks({ a: `path: ${BY_ID}/usb-A, udev: true` });
  const pod = await rig.admit("a");
  assert.equal(rig.inside(pod, { cdi: false })["/dev/ttyUSB0"], "/dev/ttyUSB0");
  await rig.swap();
  assert.equal((await rig.restart(pod))[`${BY_ID}/usb-A`], "/dev/ttyUSB1");
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1" });
});

test("a shared stick's link leads to it after a swap, whether or not the runtime has CDI on", async () => {
  await using rig = await startWithSticks({ a: stick("A", ", count: 2") });
  const pod = await rig.admit("a");
  await rig.swap();
  await rig.restart(pod);
  const target = udevIn(rig, pod).links[`${BY_ID}/usb-A`];
  for (const cdi of [true, false]) assert.equal(rig.inside(pod, { cdi })[target], "/dev/ttyUSB1");
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1" });
});

test("with cdi: false, a link leads to the name that the container has", async () => {
  await using rig = await startWithSticks({ a: stick("A", ", cdi: false") });
  const pod = await rig.admit("a");
  await rig.swap();
  assert.deepEqual(await rig.restart(pod), { "/dev/ttyUSB0": "/dev/ttyUSB1" });
  assert.deepEqual(udevIn(rig, pod).links, { [`${BY_ID}/usb-A`]: "/dev/ttyUSB0" });
});

test("a container has its data although the kubelet's checkpoint cannot be read", async () => {
  await using rig = await startWithSticks({ s: stick('"*"') }, { checkpoint: false });
  const pod = await rig.admit("s", 2);
  await rig.swap();
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1", B: "/dev/ttyUSB0" });
});

test("a pod keeps its data after the key is removed, even under a new daemon", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const pod = await rig.admit("a");
  await rig.restartDaemon(rig.swap, config({ a: "usb: { serial: A }, nodes: [tty]" }));
  await rig.restart(pod);
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1" });
});

test("a folder that no pod needs is removed, and one that was damaged is put right", async () => {
  await using rig = await startWithSticks({ a: stick("A"), b: stick("B") });
  const [gone, kept] = [await rig.admit("a"), await rig.admit("b")];
  const pathOf = (pod) => mountsOf(rig, pod).get("/run/udev").path;
  rig.host.write(`${pathOf(kept)}/data/c188:1`, "damaged");
  gone.release();
  await rig.configure({ a: stick("A", ", count: 2"), b: stick("B") });
  await rig.settle(END_MS + 60_000);
  assert.equal(rig.host.entry(pathOf(gone)), undefined);
  assert.deepEqual(ttysIn(rig, kept), { B: "/dev/ttyUSB1" });
});

test("a container waits while its folder cannot be written, and has nothing outdated", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const pod = await rig.admit("a"), { write } = rig.host;
  rig.host.write = function (path, text) {
    if (path.startsWith(STATE) && path.includes("/udev/")) throw new Error("ENOSPC");
    write.call(this, path, text);
  };
  await rig.swap();
  await assert.rejects(rig.restart(pod), /udev data cannot be written: ENOSPC/);
  assert.deepEqual(ttysIn(rig, pod), {});
  rig.host.write = write;
  await rig.restart(pod);
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1" });
});

test("a new stick is offered once udev has finished, or after two seconds", async () => {
  await using rig = await startRig({ s: stick('"*"') }, udevHost());
  const a = plugStick(rig.host, "A", { port: 1, tty: 0, isLate: true });
  plugStick(rig.host, "B", { port: 2, tty: 1, isLate: true });
  rig.host.write(`${DATA}/c188:0`, "E:ID_PROCESSING=1\n");
  await rig.settle(1500);
  assert.equal(rig.view("s").allocatable, 0);
  assert.match(rig.misses("s"), /udev has not finished with it/);
  a.process();
  await rig.settle();
  assert.equal(rig.view("s").allocatable, 1);
  await rig.settle(500);
  assert.equal(rig.view("s").allocatable, 2);
});

test("a start waits for udev, and never gets the record of the last device with its numbers", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const pod = await rig.admit("a");
  rig.a.unplug();
  rig.b.unplug({ isLate: true });
  const again = plugStick(rig.host, "A", { port: 1, tty: 1, isLate: true });
  await rig.settle(300);
  assert.equal(
    rig.view("a").allocatable,
    1,
    "a pod that is admitted again after a reboot would fail",
  );
  assert.deepEqual(udevIn(rig, pod).records, {});
  let hasStarted = false;
  const starting = pod.restartContainer().then(() => hasStarted = true);
  await rig.settle(500);
  assert.equal(hasStarted, false);
  again.process();
  await rig.during(starting);
  assert.deepEqual(ttysIn(rig, pod), { A: "/dev/ttyUSB1" });
});

test("a host with no udev serves at once without the data, and explain says so", async () => {
  const named = stick("A", ", containerPath: { tty: /dev/zigbee }");
  await using rig = await startRig({ a: named }, new MemoryHost());
  plugStick(rig.host, "A", { port: 1, tty: 0, isLate: true });
  await rig.settle(200);
  const pod = await rig.admit("a");
  assert.deepEqual(Object.keys(rig.inside(pod)), ["/dev/zigbee", "/dev/ttyUSB0"]);
  assert.deepEqual(udevIn(rig, pod), { records: {}, links: {} });
  const [{ advice, devices }] = (await rig.explain()).resources;
  assert.match(advice.join(), /There is no \/run\/udev\/data/);
  assert.equal(devices[0].udev[0].problem, "this host has no udev");
});

test("explain shows each device file's links", async () => {
  await using rig = await startWithSticks({ a: stick("A") });
  const [{ devices }] = (await rig.explain()).resources;
  assert.deepEqual(devices[0].udev, [
    { path: "/dev/ttyUSB0", links: [`${BY_ID}/usb-A`], problem: undefined },
  ]);
});

test("udev is refused for vfio, and beside a mount of /run/udev", () => {
  assert.throws(() => config({ a: "vfio: { vendor: 10de }, udev: true" }), /udev is for path/);
  const mounted = stick("A", ", mounts: [/run/udev/data]");
  assert.throws(() => config({ a: mounted }), /its own \/run\/udev\/data, so remove that mount/);
});
