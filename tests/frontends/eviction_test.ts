import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { ownExplanation, textOf, unwrapped } from "../support/explanations.ts";
import { detach, morph, nodeTree, plugPci, plugUsb } from "../support/fixtures.ts";
import { pciDirectory } from "../support/machine.ts";
import { config, SETTLE_MS, startRig } from "../support/rig.ts";

const MODES = { "a device plugin": "", "a claim": ", dra: true" };

/** A pod that holds a stick. */
async function holding(
  mode,
  { keys = ", evictAfter: 60s", events = false, checkpoint = true } = {},
) {
  const host = new MemoryHost({ "/dev": { type: "dir" } });
  let number = 1, unplug;
  const plug = (serial = "A") =>
    unplug = plugUsb(host, "1", { serial, number: ++number, ttys: [0] });
  plug();
  const resources = { s: `usb: { vendor: '0403' }, containerPath: { tty: /dev/s }${keys}${mode}` };
  const rig = await startRig(resources, host, { checkpoint, more: { events } });
  const pod = await (mode ? rig.claims.admit("s") : rig.admit("s"));
  return Object.assign(rig, {
    ...{ pod, plug, unplug: () => unplug() },
    isThere: async (ms) => (await rig.settle(ms), rig.api.pods.has(pod.name)),
    reasons: (of = pod) =>
      rig.api.events.filter(({ involvedObject }) => involvedObject.name === of.name)
        .map(({ reason }) => reason),
  });
}

for (const [name, mode] of Object.entries(MODES)) {
  test(`the pod of ${name} is removed once its device has been away or replaced that long`, async () => {
    await using rig = await holding(mode);
    rig.unplug();
    await rig.settle(59_000);
    rig.plug();
    assert.ok(await rig.isThere(600_000), "it came back in time");
    rig.unplug();
    await rig.settle(30_000);
    rig.plug("another");
    assert.deepEqual([await rig.isThere(29_900), await rig.isThere(200)], [true, false]);
    assert.equal(rig.daemon.cluster.evictor.counts.get("t.io/s"), 1);
  });

  test(`the pod of ${name} is never removed by default, or for a detached driver`, async () => {
    await using byDefault = await holding(mode, { keys: "", events: true });
    byDefault.unplug();
    await using detached = await holding(mode);
    detach(detached.host, "1", 0);
    assert.deepEqual([await byDefault.isThere(600_000), await detached.isThere(600_000)], [
      true,
      true,
    ]);
  });

  for (const [kind, driver] of [["pci", "amdgpu"], ["vfio", "vfio-pci"]]) {
    test(`the pod of ${name} stays while its ${kind} function has only lost its driver`, async () => {
      const host = new MemoryHost({ "/dev": { type: "dir" } });
      const address = "0000:03:00.0", directory = pciDirectory(address);
      plugPci(host, address, { group: 1, driver });
      const files = nodeTree(`${directory}/drm/card0`, "/dev/dri/card0", 226, 0);
      if (kind === "pci") morph(host, {}, files);
      const resources = { s: `${kind}: { vendor: 10de }, evictAfter: 60s${mode}` };
      await using rig = await startRig(resources, host, { checkpoint: true });
      const pod = await (mode ? rig.claims.admit("s") : rig.admit("s"));

      for (const path of [`${directory}/driver`, `${directory}/drm`, "/dev/dri", "/dev/vfio/1"]) {
        host.unplug(path);
      }
      await rig.settle(600_000);
      assert.ok(rig.api.pods.has(pod.name));

      for (const path of [`/sys/bus/pci/devices/${address}`, directory]) host.unplug(path);
      await rig.settle(120_000);
      assert.ok(!rig.api.pods.has(pod.name), "it goes once the function has gone too");
    });
  }

  test(`a newer pod of the same name, or another node's, is not taken for that of ${name}`, async () => {
    for (const change of [{ metadata: { uid: "newer" } }, { spec: { nodeName: "node-2" } }]) {
      await using rig = await holding(mode);
      Object.assign(rig.api.pods.get(rig.pod.name), change);
      rig.unplug();
      assert.ok(await rig.isThere(120_000));
    }
    await using rig = await holding(mode);
    rig.api.fault = (right) =>
      void (right === "delete pods" && (rig.api.pods.get(rig.pod.name).metadata.uid = "x"));
    rig.unplug();
    assert.ok(await rig.isThere(120_000));
  });

  test(`the pod of ${name} gets an Event when its device leaves, returns or is stale`, async () => {
    await using rig = await holding(mode, { keys: "", events: true });
    rig.unplug();
    await rig.settle(3000);
    rig.plug();
    await rig.settle(600_000);
    assert.deepEqual(rig.reasons(), ["DeviceAway", "DeviceBack", "DeviceStale"]);
    const [{ involvedObject, source }] = rig.api.events.values();
    assert.deepEqual([involvedObject.uid, source.host], [rig.pod.podUid, "node-1"]);
  });
}

test("a daemon that has just started gives a device that it has not seen two minutes", async () => {
  await using rig = await holding("", { keys: ", evictAfter: 1s" });
  await rig.restartDaemon(() => rig.unplug());
  assert.deepEqual([await rig.isThere(119_000), await rig.isThere(2000)], [true, false]);
});

test("no pod is removed while the host cannot be read", async () => {
  const fail = (host, method, pattern) => {
    const real = host[method].bind(host);
    host[method] = (path, ...rest) => pattern.test(path) ? assert.fail("EIO") : real(path, ...rest);
  };
  const troubles = [
    ({ host }) => fail(host, "read", /idVendor/),
    ({ host }) => fail(host, "readSlow", /serial/),
    ({ host }) => fail(host, "list", /usb\/devices/),
  ];
  for (const trouble of troubles) {
    await using rig = await holding("");
    rig.unplug();
    await rig.settle(SETTLE_MS);
    trouble(rig);
    rig.plug();
    assert.ok(await rig.isThere(600_000), String(trouble));
  }
  await using rig = await holding("");
  rig.unplug();
  rig.host.unplug("/sys");
  assert.ok(await rig.isThere(600_000));
  assert.equal(rig.logs.filter(({ reason }) => /the host cannot be read/.test(reason)).length, 1);
});

test("a pod is removed once the API server is back, unless its device is back first", async () => {
  for (const isBack of [false, true]) {
    await using rig = await holding("");
    rig.api.fault = () => new Promise(() => {});
    rig.unplug();
    await rig.settle(200_000);
    if (isBack) rig.plug();
    rig.api.fault = undefined;
    assert.equal(await rig.isThere(80_000), isBack);
  }
});

test("an API server that keeps failing is asked less and less often", async () => {
  await using rig = await holding("");
  rig.api.fault = () => ({ status: 503 });
  rig.unplug();
  await rig.settle(660_000);
  const asked = rig.api.requests.filter((right) => right === "get pods").length;
  assert.ok(asked >= 10 && asked < 25, `${asked} requests in ten minutes`);
});

test("a pod whose UID cannot be confirmed is left, with the reason", async () => {
  await using rig = await holding("", { checkpoint: false });
  rig.unplug();
  assert.ok(await rig.isThere(120_000));
  assert.match(rig.logs.find(({ msg }) => msg === "Cannot remove a pod").reason, /checkpoint/);
});

test("an edit that drops evictAfter spares the pod", async () => {
  await using rig = await holding("");
  rig.unplug();
  await rig.settle(50_000);
  await rig.configure({ s: "usb: { vendor: '0403' }" });
  assert.ok(await rig.isThere(600_000));
});

test("a pod whose device went before its claim was prepared is removed too", async () => {
  await using rig = await holding(", dra: true");
  await rig.pod.release();
  const pod = rig.claims.allocate(rig.claims.free());
  rig.unplug();
  await assert.rejects(rig.during(pod.prepare()), /unhealthy: it is gone/);
  await rig.settle(100_000);
  assert.ok(!rig.api.pods.has(pod.name));
});

test("a return between two prepares starts the delay again", async () => {
  await using rig = await holding(", dra: true", { keys: ", evictAfter: 5m" });
  await rig.pod.release();
  const pod = rig.claims.allocate(rig.claims.free());
  rig.unplug();
  await assert.rejects(rig.during(pod.prepare()));
  await rig.settle(240_000);
  rig.plug();
  await rig.settle(20_000);
  rig.unplug();
  const isThere = async (ms) => (await rig.settle(ms), rig.api.pods.has(pod.name));
  assert.deepEqual([await isThere(299_000), await isThere(2000)], [true, false]);
});

/** Has a controller replace each removed pod at once, with one that joins the same claim. */
function replaceAtOnce({ api, pod: { claim } }) {
  const removed = [];
  api.onDeletePod = (old) => {
    const name = `replacement-${removed.push(old)}`;
    api.pods.set(name, { metadata: { name, uid: name }, spec: { nodeName: "node-1" } });
    claim.status.reservedFor = claim.status.reservedFor.filter((user) => user.name !== old)
      .concat({ resource: "pods", name, uid: name });
  };
  return removed;
}

test("a pod that has joined a claim whose last pod was removed is left, with the reason", async () => {
  await using rig = await holding(", dra: true", { events: true });
  const removed = replaceAtOnce(rig),
    fix = /ResourceClaim default\/claimer-1.*ResourceClaimTemplate/;
  rig.unplug();
  await rig.settle(3_600_000);
  assert.deepEqual(removed, [rig.pod.name]);
  const logged = rig.logs.filter(({ reason }) => fix.test(reason));
  const posted = rig.api.events.filter(({ message }) => fix.test(message));
  assert.deepEqual([logged.map(({ pod }) => pod), posted.map((one) => one.involvedObject.name)], [
    ["default/replacement-1"],
    ["replacement-1"],
  ]);
  assert.equal(posted[0].reason, "DeviceEvictionSkipped");
  const explained = async () => unwrapped(textOf(await ownExplanation(rig)));
  assert.match(await explained(), fix);

  rig.plug();
  await rig.settle(SETTLE_MS);
  assert.doesNotMatch(await explained(), fix);
  rig.unplug();
  await rig.settle(3_600_000);
  assert.deepEqual(removed, [rig.pod.name, "replacement-1"]);
});

test("there is no loop either if the claim is unprepared between its pods", async () => {
  await using rig = await holding(", dra: true");
  const removed = replaceAtOnce(rig);
  rig.unplug();
  await rig.settle(61_000);
  await rig.during(rig.pod.unprepare());
  await assert.rejects(rig.during(rig.pod.prepare()));
  await rig.settle(600_000);
  assert.deepEqual(removed, [rig.pod.name]);
  assert.equal(rig.daemon.cluster.evictor.problems().length, 1);
});

test("all the pods that name one claim are removed, since only that frees it", async () => {
  await using rig = await holding(", dra: true");
  rig.api.pods.set("other", {
    metadata: { name: "other", uid: "other" },
    spec: { nodeName: "node-1" },
  });
  rig.pod.claim.status.reservedFor.push({ resource: "pods", name: "other", uid: "other" });
  let deletions = 0;
  rig.api.fault = (right) => right === "delete pods" && ++deletions === 2 && { status: 503 };
  rig.unplug();
  await rig.settle(120_000);
  assert.deepEqual([[...rig.api.pods.keys()], rig.daemon.cluster.evictor.problems()], [[], []]);
});

test("a device that flaps makes few Events, and the last one is true", async () => {
  await using rig = await holding("", { keys: ", nodes: [tty]", events: true });
  for (let i = 0; i < 20; i++) {
    rig.unplug();
    await rig.settle(5000);
    rig.plug();
    await rig.settle(5000);
  }
  assert.equal(rig.reasons().length, 4);
  rig.unplug();
  await rig.settle(300_000);
  assert.deepEqual(rig.reasons().slice(3), ["DeviceBack", "DeviceAway"]);
});

test("Events are prompt again after the API server has been away", async () => {
  await using rig = await holding("", { keys: ", nodes: [tty]", events: true });
  rig.api.fault = () => ({ status: 503 });
  rig.unplug();
  await rig.settle(600_000);
  rig.api.fault = undefined;
  await rig.settle(30_000);
  rig.plug();
  await rig.settle(5000);
  assert.deepEqual(rig.reasons(), ["DeviceAway", "DeviceBack"]);
});

test("Events that are refused for one pod reach the other holders, and only once", async () => {
  await using rig = await holding(", dra: true", { keys: ", count: 3", events: true });
  const pods = [rig.pod, await rig.claims.admit("s"), await rig.claims.admit("s")];
  rig.api.fault = (_, body) => body?.involvedObject?.name === pods[1].name && { status: 403 };
  for (const change of [rig.unplug, rig.plug]) {
    change();
    await rig.settle(200_000);
  }
  rig.api.fault = undefined;
  await rig.settle(30_000);
  const all = ["DeviceAway", "DeviceBack", "DeviceStale"];
  assert.deepEqual(pods.map((pod) => rig.reasons(pod)), [all, ["DeviceStale"], all]);
});

test("Events of a return are not for a pod that came with it", async () => {
  await using rig = await holding("", { keys: "", events: true });
  rig.unplug();
  await rig.settle(5000);
  rig.pod.release();
  rig.plug();
  await rig.settle(1000);
  const next = await rig.admit("s");
  await rig.settle(10_000);
  assert.deepEqual([rig.reasons(), rig.reasons(next)], [["DeviceAway"], []]);
});

test("a claim whose device is late after a reboot is not called stale", async () => {
  await using rig = await holding(", dra: true", { keys: "", events: true });
  await rig.restartDaemon(() => {
    rig.unplug();
    rig.host.write("/proc/sys/kernel/random/boot_id", "next");
  });
  await rig.settle(5000);
  rig.plug();
  await rig.during(rig.pod.prepare());
  await rig.settle(60_000);
  assert.deepEqual(rig.reasons(), ["DeviceAway", "DeviceBack"]);
});

test("evictAfter takes a time as Kubernetes writes it, and no bare number", () => {
  const read = (text) =>
    config({ a: `path: /dev/a, evictAfter: ${text}` }).resources[0].evictAfterMs;
  assert.deepEqual(["90s", "1.5m", "1h30m", "' 2 M '"].map(read), [
    90_000,
    90_000,
    5_400_000,
    120_000,
  ]);
  for (const text of ["60", "true", "500ms", "-1s", "1d"]) {
    assert.throws(() => read(text), /with its unit/);
  }
  assert.throws(() => read("0s"), /at least 1s/);
});
