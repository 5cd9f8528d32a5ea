import assert from "node:assert/strict";
import { test } from "node:test";
import { manualHook, startProgram } from "../support/program.ts";
import { END_MS, hostWith } from "../support/rig.ts";

/** Two boards, whose health is whatever a test puts in `reasons`. */
async function startBoards(keys = {}, options) {
  const reasons = {}, checks = [];
  const health = ({ id }) => {
    checks.push(id);
    if (reasons[id] instanceof Error) throw reasons[id];
    return reasons[id];
  };
  const resources = { board: { path: "/dev/board*", health, ...keys } };
  const rig = await startProgram(resources, hostWith("/dev/board0", "/dev/board1"), options);
  return Object.assign(rig, { reasons, checks });
}

const problems = (rig) => rig.served("board").plugin.snapshot.offers.map(({ problem }) => problem);

test("a reason or a throw makes just its own device unhealthy, until a later check", async () => {
  await using rig = await startBoards();
  assert.equal(rig.view("board").allocatable, 2);
  rig.reasons["/dev/board0"] = "it is too hot";
  await rig.settle(10_000);
  assert.deepEqual(rig.view("board").healthy, ["/dev/board1"]);
  assert.ok(rig.logs.some(({ reason }) => reason === "it is too hot"));
  Object.assign(rig.reasons, { "/dev/board0": undefined, "/dev/board1": new Error("EIO") });
  await rig.settle(10_000);
  assert.deepEqual(problems(rig), [undefined, "its health check failed: EIO"]);
  rig.reasons["/dev/board1"] = false;
  await rig.settle(10_000);
  assert.match(problems(rig)[1], /returned a boolean/);
});

test("a device that answers at once is never listed as unhealthy", async () => {
  await using rig = await startBoards();
  rig.host.plug("/dev/board2");
  await rig.settle();
  assert.equal(rig.view("board").allocatable, 3);
  assert.deepEqual(rig.logs.filter(({ level }) => level === "warn"), []);
  assert.equal(rig.checks.filter((id) => id === "/dev/board0").length, 1);
});

test("a check that hangs affects only its device, and is never run beside itself", async () => {
  const hung = manualHook();
  const health = (device, signal) => device.id === "/dev/board0" ? hung(device, signal) : undefined;
  await using rig = await startBoards({ health });
  assert.deepEqual(problems(rig), ["its health is being checked", undefined]);
  await rig.settle(60_000);
  assert.match(problems(rig)[0], /The health hook did not answer in 10000 ms/);
  assert.deepEqual(hung.calls.map(({ signal }) => signal.aborted), [true]);
  hung.calls[0].resolve();
  await rig.settle(10_000);
  hung.calls[1].resolve();
  await rig.settle();
  assert.equal(rig.view("board").allocatable, 2);
});

test("an ill device's pod restarts and outlasts a reboot, and the next pod waits", async () => {
  await using rig = await startBoards({ path: "/dev/board0", evictAfter: "5s" });
  const pod = await rig.admit("board");
  rig.reasons["/dev/board0"] = "it is too hot";
  await rig.settle(60_000);
  await rig.restart(pod);
  await rig.during(rig.kubelet.reboot({ beforePods: () => rig.kubelet.waitFor("t.io/board") }));
  assert.deepEqual([pod.failure, pod.waiting, rig.api.pods.size], [undefined, undefined, 1]);

  pod.release();
  const next = await rig.admit("board");
  assert.match(next.waiting, /is not ready: it is too hot/);
  next.release();
  await rig.settle(END_MS);
  assert.equal(rig.view("board").allocatable, 0);
});

test("only the held shares of an ill device stay healthy", async () => {
  await using rig = await startBoards({ path: "/dev/board0", count: 3 });
  const pod = await rig.admit("board");
  rig.reasons["/dev/board0"] = "it is too hot";
  await rig.settle(10_000);
  assert.deepEqual([rig.view("board").healthy, rig.view("board").capacity], [
    pod.ids["t.io/board"],
    3,
  ]);
});

test("under DRA an ill device is not published, and its pod is told with an Event", async () => {
  await using rig = await startBoards({ dra: true }, { more: { events: true } });
  const pod = await rig.claims.admit("board", ["/dev/board0"]);
  rig.reasons["/dev/board0"] = "it is too hot";
  await rig.settle(60_000);
  assert.deepEqual(rig.claims.published().map(({ id }) => id), ["/dev/board1"]);
  await rig.restart(pod);
  assert.deepEqual(
    rig.api.events.map(({ reason, message }) => `${reason}: ${message}`),
    [
      "DeviceUnhealthy: The device /dev/board0 of t.io/board is unhealthy: it is too hot",
    ],
  );
});

test("the pod that waits for a release does not start on a device that the last one broke", async () => {
  const release = manualHook();
  await using rig = await startBoards({ path: "/dev/board0", release });
  (await rig.admit("board")).release();
  const next = await rig.admit("board"), checks = rig.checks.length;
  await rig.settle(60_000);
  assert.equal(rig.checks.length, checks, "a device is not checked during its release");
  rig.reasons["/dev/board0"] = "it does not boot";
  release.calls[0].resolve();
  await assert.rejects(rig.restart(next), /it does not boot/);
});

test("hardware that an earlier resource has is not checked", async () => {
  const checks = [], health = ({ id }) => void checks.push(id);
  const resources = { first: { path: "/dev/board0" }, board: { path: "/dev/board*", health } };
  await using _rig = await startProgram(resources, hostWith("/dev/board0", "/dev/board1"));
  assert.deepEqual(checks, ["/dev/board1"]);
});
