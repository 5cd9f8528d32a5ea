// Claims with adminAccess, which monitors use. The scheduler gives them devices that others have or will have.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { listClaims } from "../support/claims.ts";
import { startFollowing } from "../support/containers.ts";
import { plugUsb } from "../support/fixtures.ts";
import { END_MS, SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const STICK = "usb: { vendor: '0403' }, nodes: [tty], containerPath: { tty: '/dev/s{index}' }";
const SHARED = `${STICK}, count: 2, dra: true`;
const stick = (host, serial, number, tty) =>
  plugUsb(host, serial.charCodeAt(0) - 64, { serial, number, ttys: [tty] });

async function withStick(keys = SHARED) {
  const host = new MemoryHost(), unplug = stick(host, "A", 2, 0);
  const rig = await startRig({ s: keys }, host, { checkpoint: true });
  await rig.settle(100);
  return Object.assign(rig, { unplug });
}

/** Starts a monitor on these published devices, or else on all of them. */
async function monitor(rig, devices = rig.api.slices.devices()) {
  const pod = rig.claims.allocate(devices.map((one) => ({ ...one, adminAccess: true })));
  await rig.during(pod.prepare());
  return pod;
}

for (const place of [0, 1, 2]) {
  test(`a monitor that comes after ${place} of a device's two users takes no share`, async () => {
    await using rig = await withStick();
    const pods = [];
    for (const i of [0, 1, 2]) {
      pods.push(await (i === place ? monitor(rig) : rig.claims.admit("s")));
    }
    pods.push(await monitor(rig));
    const assertAllAt = async (path) => {
      for (const pod of pods) assert.deepEqual(await rig.restart(pod), { "/dev/s0": path });
    };
    await assertAllAt("/dev/ttyUSB0");

    await rig.restartDaemon(() => rig.unplug());
    await assert.rejects(rig.restart(pods[place]), /unresolvable/);
    stick(rig.host, "A", 3, 5);
    await rig.settle(SETTLE_MS);
    for (const pod of pods) await rig.during(pod.prepare());
    while (pods.length > 0) {
      await assertAllAt("/dev/ttyUSB5");
      await pods.shift().release();
    }
    assert.deepEqual(rig.host.list("/run/cdi"), []);
  });
}

test("two users still cannot have one share while a monitor has it too", async () => {
  await using rig = await withStick();
  const [share] = rig.claims.free(), user = await rig.claims.admit("s");
  await monitor(rig);
  await assert.rejects(
    rig.during(rig.claims.allocate([share]).prepare()),
    new RegExp(`not free yet: the ResourceClaim default/${user.name} `),
  );
});

test("exclusive hardware is refused to a monitor at once, whether or not it has a user", async () => {
  await using rig = await withStick(`${STICK}, dra: true`);
  const reason = /adminAccess is refused.*exclusive device.*t.io\/s by giving it a count/;
  const started = rig.clock.now();
  await assert.rejects(monitor(rig), reason);
  const user = await rig.claims.admit("s");
  await assert.rejects(monitor(rig), reason);
  assert.ok(rig.clock.now() - started < 1000, "it waited for what cannot change");
  assert.deepEqual(await rig.restart(user), { "/dev/s0": "/dev/ttyUSB0" });
});

for (const [name, keys] of [["DRA", `${STICK}, dra: true`], ["the device plugin", STICK]]) {
  test(`hardware that an edit makes exclusive is not offered through ${name} under a monitor`, async () => {
    await using rig = await withStick();
    const pod = await monitor(rig, rig.api.slices.devices().slice(0, 1));
    const offered = () => keys === STICK ? rig.view("s").allocatable : rig.claims.free().length;
    await rig.configure({ s: keys });
    await rig.settle(END_MS);
    await rig.restartDaemon();
    await rig.settle(END_MS);
    assert.deepEqual([offered(), await rig.restart(pod)], [0, { "/dev/s0": "/dev/ttyUSB0" }]);
    await pod.release();
    await rig.settle(SETTLE_MS);
    assert.equal(offered(), 1);
  });
}

test("after dra is turned off, a monitor takes no share from the device plugin, and can end", async () => {
  await using rig = await withStick();
  const pod = await monitor(rig);
  await rig.restartDaemon(undefined, { s: `${STICK}, count: 2` });
  await rig.settle(120_000);
  const users = [await rig.admit("s"), await rig.admit("s")];
  rig.unplug();
  stick(rig.host, "A", 3, 5);
  await rig.settle(SETTLE_MS);
  for (const one of [...users, pod]) {
    assert.deepEqual(await rig.restart(one), { "/dev/s0": "/dev/ttyUSB5" });
  }
  await pod.release();
  for (const user of users) await rig.restart(user);
});

test("a monitor and a user of one share are both recorded again if the ledger is lost", async () => {
  await using rig = await withStick();
  const pods = [await monitor(rig), await rig.claims.admit("s")];
  listClaims(rig, pods);
  await rig.restartDaemon(() => rig.host.unplug(STATE));
  await rig.claims.call("nodeplug.local");
  await rig.settle(3000);
  for (const pod of pods) assert.deepEqual(await rig.restart(pod), { "/dev/s0": "/dev/ttyUSB0" });
});

test("follow keeps a monitor's layout apart from that of a user of the same share", async () => {
  const host = new MemoryHost(), unplug = [stick(host, "A", 2, 0), stick(host, "B", 3, 1)];
  await using rig = await startFollowing({ s: `${SHARED}, follow: true` }, host);
  await rig.settle(100);
  const user = rig.claims.allocate(rig.api.slices.devices().slice(-1));
  await rig.during(user.prepare());
  const ofB = rig.api.slices.devices().slice(-1), ofA = rig.api.slices.devices().slice(0, 1);
  const containers = [rig.create(user), rig.create(await monitor(rig, [...ofA, ...ofB]))];
  for (const each of unplug) each();
  stick(host, "B", 4, 2);
  stick(host, "A", 5, 3);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(containers.map((container) => container.opens()), [
    { "/dev/s0": "188:2" },
    { "/dev/s0": "188:3", "/dev/s1": "188:2" },
  ]);
});
