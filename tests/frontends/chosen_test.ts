// A prepare gives the hardware that the scheduler chose, though a device's name may be only its place.
import assert from "node:assert/strict";
import { test } from "node:test";
import { claimsIn } from "../../src/model/binding.ts";
import { deviceName } from "../../src/delivery/dra_device.ts";
import { listClaims } from "../support/claims.ts";
import { plugPci, plugUsb } from "../support/fixtures.ts";
import { Machine } from "../support/machine.ts";
import { SETTLE_MS, startRig, STATE } from "../support/rig.ts";

const PHONES = "usb: { vendor: '0403' }, nodes: [tty], containerPath: { tty: '/dev/s{index}' }";
const REPLACED = /Other hardware has taken the place/;

let number = 1;
const inPort = (device) => ({ host }) =>
  plugUsb(host, 1, { number: number++ % 120 + 2, ttys: [0], ...device });
const phone = (serial) => inPort({ serial });
const card = (id) => (machine) => machine.gpu("0000:01:00.0", 0, { id });
const hub = (serial) => (machine) => {
  const undo = [
    machine.usb("1", { hub: true, vendor: "05e3", serial, number: number++ % 120 + 2 }),
    machine.usb("1.1", { ttys: [0], number: number++ % 120 + 2 }),
  ];
  return () => undo.reverse().forEach((unplug) => unplug());
};
const vfio = (id) => ({ host }) => {
  plugPci(host, "0000:01:00.0", { group: 1, id });
  return () =>
    ["/dev/vfio/1", "/sys/bus/pci/devices/0000:01:00.0"].forEach((at) => host.unplug(at));
};

/** A rig in which `swap` puts other hardware in the place of the first. */
async function withPlace(keys, first) {
  const machine = new Machine();
  let unplug = first(machine);
  const rig = await startRig({ r: `${keys}, dra: true` }, machine.host);
  await rig.settle(SETTLE_MS);
  const put = (next) => (unplug(), unplug = next(machine));
  return Object.assign(rig, {
    put,
    swap: (next) => (put(next), rig.settle(3 * SETTLE_MS)),
    allocate: () => rig.claims.allocate(rig.claims.free()),
    serials: () => rig.claims.free().map(({ attributes }) => attributes.serial.string),
  });
}

const CASES = {
  "usb with another serial": [PHONES, phone("PIXEL"), phone("OTHER")],
  "usb with no serial": [PHONES, phone("PIXEL"), phone(undefined)],
  "usb with a serial where there was none": [PHONES, phone(undefined), phone("OTHER")],
  "hub": ["hub: { vendor: 05e3 }", hub("A"), hub("B")],
  "pci": ["pci: { driver: amdgpu }", card("1002:73bf"), card("1002:744c")],
  "vfio": ["vfio: { vendor: 10de }", vfio("10de:20f1"), vfio("10de:2330")],
};

for (const [name, [keys, chosen, other]] of Object.entries(CASES)) {
  for (const isDown of [false, true]) {
    test(`a prepare waits while ${name} has the place${isDown ? ", across a restart" : ""}`, async () => {
      await using rig = await withPlace(keys, chosen);
      const pod = rig.allocate();
      if (isDown) await rig.restartDaemon(() => rig.put(other));
      else await rig.swap(other);
      await assert.rejects(rig.during(pod.prepare()), REPLACED);
      await (await rig.claims.admit("r")).release();
      await rig.swap(chosen);
      assert.deepEqual(rig.claims.free(), []);
      await rig.restart(pod);
    });
  }
}

test("a claim for the second phone in a port does not take the first, or a third", async () => {
  await using rig = await withPlace(PHONES, phone("A"));
  await rig.swap(phone("B"));
  const pod = rig.allocate();
  for (const serial of ["A", "C"]) {
    await rig.swap(phone(serial));
    await assert.rejects(rig.during(pod.prepare()), REPLACED);
  }
  await rig.swap(phone("B"));
  await rig.restart(pod);
  assert.equal(rig.api.slices.byName.size, 2, "the slices of phones that have gone were kept");
});

test("a phone that is swapped while the prepare waits for the kubelet is not taken", async () => {
  await using rig = await withPlace(PHONES, phone("A"));
  const pod = rig.allocate(), { grants } = rig.daemon.inventory;
  grants.prepare = async (...args) => {
    delete grants.prepare;
    rig.put(phone("B"));
    await new Promise((resolve) => rig.clock.after(SETTLE_MS, resolve));
    return await grants.prepare(...args);
  };
  await assert.rejects(rig.during(pod.prepare()), REPLACED);
});

test("identity: port takes whatever is there", async () => {
  await using rig = await withPlace(`${PHONES}, identity: port`, phone("A"));
  const pod = rig.allocate();
  await rig.swap(phone("B"));
  assert.deepEqual([rig.serials(), await rig.restart(pod)], [[], { "/dev/s0": "/dev/ttyUSB0" }]);
});

test("a Coral may change its model before and after the prepare", async () => {
  const [cold, warm] = [["1a6e", "089a"], ["18d1", "9302"]]
    .map(([vendor, product]) => inPort({ vendor, product, ttys: [] }));
  await using rig = await withPlace("usb: { vendor: [1a6e, 18d1] }", cold);
  const pod = rig.allocate();
  for (const next of [warm, cold]) {
    await rig.swap(next);
    await rig.during(pod.prepare());
    assert.deepEqual(rig.claims.free(), []);
  }
});

test("a device keeps the names that 0.2.0 allocated it by, which left no record of places", async () => {
  await using rig = await withPlace(PHONES, phone("A"));
  const [{ id, driver }] = rig.claims.free();
  const pod = rig.claims.allocate([{
    driver,
    pool: `node-1/${deviceName("t.io/r")}`,
    name: deviceName(id),
  }]);
  await rig.restartDaemon(() => rig.host.unplug(STATE));
  await rig.settle(SETTLE_MS);
  assert.deepEqual([rig.api.slices.devices().length, rig.serials()], [1, []]);
  await rig.restart(pod);
});

test("a claim is recorded under the names that 0.2.0 would work out for its allocation", async () => {
  await using rig = await withPlace(PHONES, phone("A"));
  await rig.swap(phone("B"));
  const { results: [{ pool, device }] } = await rig.claims.admit("r");
  const [{ response: { claim, ids: [id] } }] = claimsIn(rig.daemon.inventory.snapshot.bindings);
  assert.deepEqual([claim.pool, deviceName(id)], [pool, device]);
});

for (const lost of ["the record of places", "every record"]) {
  test(`claimed hardware stays in its claim's pool when ${lost} is lost`, async () => {
    await using rig = await withPlace(PHONES, phone("A"));
    await rig.swap(phone("B"));
    const pod = await rig.claims.admit("r"),
      key = rig.host.list(STATE).find((name) => name.startsWith("t-io-r"));
    listClaims(rig, [pod]);
    await rig.restartDaemon(() =>
      rig.host.unplug(lost === "every record" ? STATE : `${STATE}/${key}/places.json`)
    );
    await rig.claims.call("nodeplug.local");
    await rig.settle(2 * SETTLE_MS);
    assert.deepEqual([rig.serials(), await rig.restart(pod)], [[], { "/dev/s0": "/dev/ttyUSB0" }]);
  });
}

test("the first hardware in a place is remembered while the disk is full, and stored later", async () => {
  await using rig = await withPlace(PHONES, () => () => {});
  const { host } = rig, { write } = host;
  host.write = (path, text) =>
    path.endsWith("places.json") ? assert.fail("ENOSPC") : write.call(host, path, text);
  await rig.swap(phone("A"));
  const pod = rig.allocate();
  await rig.swap(phone("B"));
  await assert.rejects(rig.during(pod.prepare()), REPLACED);
  host.write = write;
  await rig.swap(phone("C"));
  await rig.restartDaemon();
  await assert.rejects(rig.during(pod.prepare()), REPLACED);
});

test("one request counts {index} across devices from two pools", async () => {
  await using rig = await withPlace(PHONES, phone("A"));
  const unplug = plugUsb(rig.host, 2, { serial: "C", number: 125, ttys: [1] });
  await rig.swap(phone("B"));
  const pod = await rig.claims.admit("r", 2);
  assert.equal(new Set(pod.results.map(({ pool }) => pool)).size, 2);
  await rig.restartDaemon();
  assert.deepEqual(await rig.restart(pod), {
    "/dev/s0": "/dev/ttyUSB0",
    "/dev/s1": "/dev/ttyUSB1",
  });
  const [line] = rig.host.read(rig.cdi(pod.cdi[0]).mounts[0].hostPath).split("\n");
  const pairs = (devices) =>
    devices.map(({ pool, name, device }) => `${pool} ${name ?? device}`).sort();
  assert.deepEqual(pairs(JSON.parse(line).requests[0].devices), pairs(pod.results));
  unplug();
  await rig.settle();
  assert.deepEqual(rig.host.list("/run/cdi"), []);
});

test("evictAfter removes a pod whose chosen phone has been replaced", async () => {
  await using rig = await withPlace(`${PHONES}, evictAfter: 60s`, phone("A"));
  const pod = rig.allocate();
  await rig.swap(phone("B"));
  await assert.rejects(rig.during(pod.prepare()), REPLACED);
  await rig.settle(120_000);
  assert.equal(rig.api.pods.has(pod.name), false);
});

test("phones that go by their serials and never come back leave no record behind", async () => {
  const machine = new Machine();
  await using rig = await startRig({ p: `${PHONES}, identity: serial, dra: true` }, machine.host);
  for (const serial of ["A", "B", "C"]) {
    const unplug = phone(serial)(machine);
    await rig.settle(SETTLE_MS);
    assert.equal(rig.claims.free().length, 1);
    unplug();
  }
  const kept = rig.host.list(STATE).filter((name) =>
    rig.host.entry(`${STATE}/${name}/places.json`)
  );
  assert.deepEqual(kept, []);
});
