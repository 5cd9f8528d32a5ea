// When `release` runs, and what a pod meets that comes while it does.
import assert from "node:assert/strict";
import { test } from "node:test";
import { loadConfig } from "../../src/config/load.ts";
import { readProgram } from "../../src/hooks/program.ts";
import { hooksFor } from "../../src/hooks/program_hooks.ts";
import { config, hostWith, SETTLE_MS, startRig } from "../support/rig.ts";
import {
  manualHook,
  PLUGINS,
  program,
  startLab as startPhones,
  startProgram,
  USED,
} from "./lab.ts";

/** Long enough for the daemon to ask the kubelet, and to have its checkpoint written. */
const NOTICE_MS = 7000;

/** A lab with the phone P in port 1, whose release a test ends by hand. */
async function startLab(keys = {}) {
  const release = manualHook(), lab = await startPhones({ release, ...keys });
  const end = async (pod) => (await pod.end(), await lab.settle(NOTICE_MS));
  return Object.assign(lab, { release, wipes: release.calls, end });
}

/** Restarts a pod's container, which must then run. */
async function restart(pod) {
  await pod.restart();
  assert.ok(pod.main, pod.waiting);
}

for (const [mode, keys] of [["a device plugin", {}], ["DRA", { dra: true }]]) {
  test(`under ${mode}, a device is released once, after its pod has gone`, async () => {
    await using lab = await startLab(keys);
    const pod = await lab.take();
    await restart(pod);
    await lab.settle(600_000);
    assert.equal(lab.wipes.length, 0);
    await lab.end(pod);
    assert.deepEqual(lab.wipes.map(({ device }) => device.attributes.serial), ["P"]);
    assert.deepEqual(lab.wipes[0].device.nodes.map(({ localPath }) => localPath), ["/dev/ttyUSB0"]);
    lab.wipes[0].resolve();
    await lab.settle(600_000);
    assert.deepEqual([lab.wipes.length, lab.host.list(USED)], [1, []]);
  });

  test(`under ${mode}, the next pod starts as soon as the release has resolved`, async () => {
    await using lab = await startLab(keys);
    await (await lab.take()).end();
    let hasStarted = false;
    const next = lab.take().then((pod) => (hasStarted = true, pod));
    while (lab.wipes.length === 0) await lab.settle();
    const since = lab.clock.now();
    await lab.settle(3000);
    assert.equal(hasStarted, false);
    lab.wipes[0].resolve();
    assert.equal((await next).waiting, undefined);
    assert.ok(lab.clock.now() - since < 20_000);
  });

  test(`under ${mode}, a release that a stop cut short is run again by the next daemon`, async () => {
    await using lab = await startLab(keys);
    await lab.end(await lab.take());
    lab.wipes[0].signal.onabort = () => lab.wipes[0].resolve();
    await lab.restartPlugin();
    await lab.settle(SETTLE_MS);
    assert.deepEqual(lab.wipes.map(({ signal }) => signal.aborted), [true, false]);
    lab.wipes[1].resolve();
  });

  test(`under ${mode}, a used phone is released where it comes back, and its successor is not`, async () => {
    await using lab = await startLab(keys);
    const pod = await lab.take();
    lab.phone.unplug();
    await lab.end(pod);
    lab.plug("Q", "1");
    await lab.restartPlugin();
    await lab.settle(300_000);
    assert.match(await lab.misses("phone"), /released once it is back/);
    const other = await lab.take();
    assert.deepEqual([other.waiting, lab.wipes], [undefined, []]);
    lab.plug("P", "2");
    await lab.settle(SETTLE_MS);
    assert.deepEqual(lab.wipes.map(({ device }) => device.attributes.serial), ["P"]);
    lab.wipes[0].resolve();
  });
}

test("a used device that goes by its path is released under its new name", async () => {
  await using lab = await startLab({ path: "/dev/ttyUSB*" });
  const pod = await lab.take();
  lab.phone.unplug();
  await lab.end(pod);
  lab.plug("Q", "2");
  lab.plug("P", "3");
  await lab.settle(NOTICE_MS);
  assert.deepEqual(lab.wipes.map(({ device }) => device.id), ["/dev/ttyUSB1"]);
  lab.wipes[0].resolve();
});

test("a device whose pod never started is not released", async () => {
  await using lab = await startLab();
  await lab.kubelet.plugin("t.io/phone").allocate(lab.view("phone").healthy);
  await lab.settle(600_000);
  assert.deepEqual(lab.wipes, []);
});

test("a long release refuses the start with its reason, and the device stays on the list", async () => {
  await using lab = await startLab();
  await lab.end(await lab.take());
  assert.equal(lab.view("phone").allocatable, 1);
  const next = await lab.take();
  assert.match(next.waiting, /is not ready: it is being released/);
  lab.wipes[0].resolve();
  await restart(next);
  assert.equal(lab.wipes.length, 1);
});

test("a release that throws makes the device unhealthy, and is tried again", async () => {
  await using lab = await startLab();
  await lab.end(await lab.take());
  lab.wipes[0].reject(new Error("fastboot\nfailed"));
  await lab.settle();
  assert.equal(lab.view("phone").allocatable, 0);
  const [problem] = await lab.reasons("phone");
  assert.equal(problem, "its release failed: fastboot\\u000afailed");
  assert.ok(lab.log.some(({ message }) => message === "Cannot release a device"));
  await lab.settle(5000);
  assert.equal(lab.view("phone").allocatable, 0, "it is not healthy before a try has succeeded");
  lab.wipes[1].resolve();
  await lab.settle();
  assert.equal(lab.view("phone").allocatable, 1);
});

test("a release that passes its deadline is not run again until it has ended", async () => {
  await using lab = await startLab({ timeoutsMs: { release: 60_000 } });
  await lab.end(await lab.take());
  await lab.settle(600_000);
  assert.deepEqual(lab.wipes.map(({ signal }) => signal.aborted), [true]);
  assert.match((await lab.reasons("phone"))[0], /did not answer in 60000 ms/);
  lab.wipes[0].resolve();
  await lab.settle();
  assert.equal(lab.wipes.length, 2, "a hook that was told to stop may not have finished");
  lab.wipes[1].resolve();
});

test("a phone that restarts during its wipe is kept from the next pod until that has ended", async () => {
  await using lab = await startLab();
  await lab.end(await lab.take());
  const next = await lab.take();
  lab.phone.unplug();
  await lab.settle(SETTLE_MS);
  lab.plug("P", "1");
  await lab.settle(SETTLE_MS);
  await next.restart();
  assert.match(next.waiting, /it is being released/);
  lab.wipes[0].resolve();
  await restart(next);
  assert.equal(lab.wipes.length, 1);
});

test("a new pod is steered to a device that needs no release", async () => {
  await using lab = await startLab();
  const first = await lab.take();
  lab.plug("Q", "2");
  await lab.settle(SETTLE_MS);
  await first.end();
  const next = await lab.take();
  assert.deepEqual([next.waiting, Object.keys(next.main.devices)], [undefined, ["/dev/ttyUSB1"]]);
  await lab.settle(NOTICE_MS);
  lab.wipes[0].resolve();
});

test("a shared device is released when the last of its pods has gone", async () => {
  await using lab = await startLab({ count: 3 });
  const [first, second] = [await lab.take(), await lab.take()];
  await lab.end(first);
  const third = await lab.take();
  await lab.end(second);
  assert.deepEqual([third.waiting, lab.wipes], [undefined, []]);
  await lab.end(third);
  assert.equal(lab.wipes.length, 1);
  lab.wipes[0].resolve();
});

for (const server of ["the same daemon", "another daemon"]) {
  test(`a shared device is released when its last pod is of a hookless resource of ${server}`, async () => {
    const release = manualHook(), shared = { usb: { vendor: "0403" }, count: 2 };
    const isApart = server === "another daemon";
    await using lab = await startProgram({
      wiped: { ...shared, release },
      ...!isApart && { plain: shared },
    });
    lab.plugUsb({ vendor: "0403", product: "6001", serial: "P" });
    await lab.settle(NOTICE_MS);
    const first = await lab.admit({ wiped: 1 });
    if (isApart) await lab.startPlugin({ domain: "t.io", resources: { plain: shared } });
    const last = await lab.admit({ plain: 1 });
    await first.end();
    await lab.settle(600_000);
    assert.deepEqual(release.calls, []);
    await last.end();
    await lab.settle(NOTICE_MS);
    assert.equal(release.calls.length, 1);
    release.calls[0].resolve();
  });
}

test("nothing is released between an init container and the main one", async () => {
  await using lab = await startLab();
  const limits = { phone: 1 };
  const pod = await lab.admit(limits, { initContainers: [{ limits, runsMs: 60_000 }] });
  await lab.until(() => pod.main);
  await restart(pod);
  assert.deepEqual([pod.waiting, lab.wipes], [undefined, []]);
});

test("a grant that ends on an empty list releases nothing while the checkpoint has its pod", async () => {
  await using lab = await startLab();
  const pod = await lab.take();
  await lab.restartKubelet();
  await lab.settle(600_000);
  await restart(pod);
  assert.deepEqual(lab.wipes, []);
});

test("with no checkpoint, a device is released when the kubelet allocates it again", async () => {
  await using lab = await startLab();
  const checkpoint = `${PLUGINS}/kubelet_internal_checkpoint`,
    write = lab.host.write.bind(lab.host);
  lab.host.write = (path, text) => path === checkpoint || write(path, text);
  lab.host.remove(checkpoint);
  const pod = await lab.take();
  await restart(pod);
  await lab.end(pod);
  await lab.settle(600_000);
  assert.deepEqual(lab.wipes, []);
  const next = await lab.take();
  assert.match(next.waiting, /it is being released/);
  lab.wipes[0].resolve();
  await restart(next);
});

test("a pod from before the hook counts as having used its device", async () => {
  await using lab = await startLab();
  await lab.restartPlugin(program({}));
  const pod = await lab.take();
  await lab.restartPlugin(program({ release: lab.release }));
  await lab.settle(600_000);
  assert.deepEqual(lab.wipes, []);
  await lab.end(pod);
  assert.equal(lab.wipes.length, 1);
  lab.wipes[0].resolve();
});

test("only the serving instance releases", async () => {
  await using lab = await startLab();
  assert.equal((await lab.startPlugin()).state, "standby");
  await lab.end(await lab.take());
  assert.equal(lab.wipes.length, 1);
  lab.wipes[0].resolve();
  await lab.settle(NOTICE_MS);
  await lab.plugin.stop();
  await lab.settle(NOTICE_MS);
  assert.deepEqual([lab.wipes.length, (await lab.take()).waiting], [1, undefined]);
});

test("a container does not start while its use cannot be put on disk", async () => {
  await using lab = await startLab();
  const { write } = lab.host;
  lab.host.write = function (path, text) {
    if (path.startsWith(`${USED}/`)) throw new Error("ENOSPC");
    write.call(this, path, text);
  };
  assert.match((await lab.take()).waiting, /its use cannot be recorded: ENOSPC/);
});

// The test kit runs only programs, so this takes a rig.
test("a daemon without the program's code starts none of its pods", async () => {
  const hooked = readProgram(program({ path: "/dev/phone", release() {} }));
  await using rig = await startRig(
    loadConfig({ program: hooked.config, env: {} }),
    hostWith("/dev/phone"),
    { checkpoint: true, more: { createHooks: hooksFor(hooked) } },
  );
  const pod = await rig.admit("phone");
  rig.options.createHooks = undefined;
  await rig.restartDaemon(undefined, config({}));
  await assert.rejects(
    rig.restart(pod),
    /The program that has the hooks of t.io\/phone is not running/,
  );
});
