import assert from "node:assert/strict";
import { test } from "node:test";
import { assertHeldThenFree, END_MS, hostWith, startRig } from "../support/rig.ts";

const A = { "/dev/a": "/dev/a" }, B = { "/dev/b": "/dev/b" };

test("a bundle keeps its old paths for its pod when an edit gives it others", async () => {
  await using rig = await startRig(
    { b: "bundle: [/dev/a, /dev/b], cdi: true" },
    hostWith("/dev/a", "/dev/b", "/dev/c"),
  );
  const pod = await rig.admit("b");
  await rig.configure({ b: "bundle: [/dev/c], cdi: true", a: "path: /dev/a" });
  assert.deepEqual(Object.values(await rig.restart(pod)), ["/dev/a", "/dev/b"]);
  assert.equal(rig.view("b").allocatable, 0);
  await assertHeldThenFree(rig, pod, "a");
  assert.deepEqual(Object.values(rig.inside(await rig.admit("b"))), ["/dev/c"]);
});

test("a pod restarts without an optional path that has gone, and has it again once it is back", async () => {
  const bundle = "bundle: [/dev/a, { path: /dev/b, optional: true }], count: 2";
  await using rig = await startRig({ b: bundle }, hostWith("/dev/a", "/dev/b"));
  const early = await rig.admit("b");
  rig.host.unplug("/dev/b");
  await rig.settle();
  assert.equal((await rig.admit("b")).waiting, undefined);
  assert.deepEqual(await rig.restart(early), A);
  rig.host.plug("/dev/b");
  await rig.restartDaemon();
  assert.deepEqual(await rig.restart(early), { ...A, "/dev/b": "/dev/b" });
});

test("so does a pod whose optional path is in with", async () => {
  const keys = "path: /dev/a, with: [{ path: /dev/b, optional: true }]";
  await using rig = await startRig({ b: keys }, hostWith("/dev/a", "/dev/b"));
  const pod = await rig.admit("b");
  assert.deepEqual(rig.inside(pod), { ...A, "/dev/b": "/dev/b" });
  rig.host.unplug("/dev/b");
  assert.deepEqual(await rig.restart(pod), A);
});

test("a pod does not wait for a path that an edit added after its grant", async () => {
  await using rig = await startRig({ b: "bundle: [/dev/a]" }, hostWith("/dev/a", "/dev/b"));
  const pod = await rig.admit("b");
  await rig.configure({ b: "bundle: [/dev/a, /dev/b]" });
  rig.host.unplug("/dev/b");
  await rig.settle();
  assert.deepEqual(await rig.restart(pod), A);
});

test("a CDI pod gets a path that an edit adds only once the pod that has it has gone", async () => {
  await using rig = await startRig(
    { b: "bundle: [/dev/a], cdi: true", x: "path: /dev/b" },
    hostWith("/dev/a", "/dev/b"),
  );
  const pod = await rig.admit("b"), other = await rig.admit("x");
  await rig.configure({ b: "bundle: [/dev/a, /dev/b], cdi: true" });
  assert.deepEqual(await rig.restart(pod), A);
  other.release();
  await rig.settle(END_MS);
  assert.deepEqual(await rig.restart(pod), { ...A, ...B });
});

test("an optional path that appears goes to the earlier resource, not to a CDI pod", async () => {
  await using rig = await startRig(
    { x: "path: /dev/b", b: "bundle: [/dev/a, { path: /dev/b, optional: true }], cdi: true" },
    hostWith("/dev/a"),
  );
  const pod = await rig.admit("b");
  rig.host.plug("/dev/b");
  await rig.settle();
  assert.deepEqual([await rig.restart(pod), rig.view("x").allocatable], [A, 1]);
});

for (const cdi of [false, true]) {
  test(`with cdi: ${cdi}, a path that an edit drops stays with the shares that have it`, async () => {
    const keys = (paths) => ({ b: `bundle: [${paths}], count: 100, cdi: ${cdi}` });
    await using rig = await startRig(keys("/dev/a, /dev/b"), hostWith("/dev/a", "/dev/b"));
    const old = await rig.admit("b");
    await rig.configure(keys("/dev/a"));
    assert.equal(rig.view("b").allocatable, 100);
    const next = await rig.admit("b");
    await rig.restartDaemon();
    assert.deepEqual([await rig.restart(old), await rig.restart(next)], [{ ...A, ...B }, A]);
  });
}

test("a pod restarts without an optional path, even while a path that an edit added is missing", async () => {
  const keys = (more) => ({
    b: `bundle: [/dev/a, { path: /dev/b, optional: true }${more}], cdi: true`,
  });
  await using rig = await startRig(keys(""), hostWith("/dev/a", "/dev/b"));
  const [{ hardware }] = rig.served("b").plugin.snapshot.offers;
  assert.deepEqual(hardware.paths.map(({ optional }) => optional), [undefined, true]);
  const pod = await rig.admit("b");
  await rig.configure(keys(", /dev/c"));
  rig.host.unplug("/dev/b");
  assert.deepEqual(await rig.restart(pod), A);
});
