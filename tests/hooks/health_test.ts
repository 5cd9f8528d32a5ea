import assert from "node:assert/strict";
import { test } from "node:test";
import { manualHook, startProgram } from "./lab.ts";
import { END_MS, hostWith } from "../support/rig.ts";

/** Two boards, whose health is whatever a test puts in `says`. */
async function startBoards(keys = {}) {
  const says = {}, checks = [];
  const health = ({ id }) => {
    checks.push(id);
    if (says[id] instanceof Error) throw says[id];
    return says[id];
  };
  const resources = { board: { path: "/dev/board*", health, ...keys } };
  const node = await startProgram(resources, hostWith("/dev/board0", "/dev/board1"));
  return Object.assign(node, { says, checks });
}

test("a reason or a throw makes just its own device unhealthy, until a later check", async () => {
  await using node = await startBoards();
  assert.equal(node.view("board").allocatable, 2);
  node.says["/dev/board0"] = "it is too hot";
  await node.settle(10_000);
  assert.deepEqual(node.view("board").healthy, ["/dev/board1"]);
  assert.ok(node.log.some(({ fields }) => fields.reason === "it is too hot"));
  Object.assign(node.says, { "/dev/board0": undefined, "/dev/board1": new Error("EIO") });
  await node.settle(10_000);
  assert.deepEqual(await node.reasons("board"), [undefined, "its health check failed: EIO"]);
  node.says["/dev/board1"] = false;
  await node.settle(10_000);
  assert.match((await node.reasons("board"))[1], /returned a boolean/);
});

test("a device that answers at once is never listed as unhealthy", async () => {
  await using node = await startBoards();
  node.host.plug("/dev/board2");
  await node.settle();
  assert.equal(node.view("board").allocatable, 3);
  assert.deepEqual(node.log.filter(({ level }) => level === "warn"), []);
  assert.equal(node.checks.filter((id) => id === "/dev/board0").length, 1);
});

test("a check that hangs affects only its device, and is never run beside itself", async () => {
  const hung = manualHook();
  const health = (device, signal) => device.id === "/dev/board0" ? hung(device, signal) : undefined;
  await using node = await startBoards({ health });
  assert.deepEqual(await node.reasons("board"), ["its health is being checked", undefined]);
  await node.settle(60_000);
  assert.match((await node.reasons("board"))[0], /The health hook did not answer in 10000 ms/);
  assert.deepEqual(hung.calls.map(({ signal }) => signal.aborted), [true]);
  hung.calls[0].resolve();
  await node.settle(10_000);
  hung.calls[1].resolve();
  await node.settle();
  assert.equal(node.view("board").allocatable, 2);
});

test("an ill device's pod restarts and outlasts a reboot, and the next pod waits", async () => {
  await using node = await startBoards({ path: "/dev/board0", evictAfter: "5s" });
  const pod = await node.admit({ board: 1 });
  node.says["/dev/board0"] = "it is too hot";
  await node.settle(60_000);
  await pod.restart();
  assert.ok(pod.main);
  await node.reboot();
  assert.deepEqual([pod.failure, pod.waiting, node.pods.length], [undefined, undefined, 1]);

  await pod.end();
  const next = await node.admit({ board: 1 });
  assert.match(next.waiting, /is not ready: it is too hot/);
  await next.end();
  await node.settle(END_MS);
  assert.equal(node.view("board").allocatable, 0);
});

test("only the held shares of an ill device stay healthy", async () => {
  await using node = await startBoards({ path: "/dev/board0", count: 3 });
  const held = node.free("board").slice(1, 2);
  await node.admit({ board: held });
  node.says["/dev/board0"] = "it is too hot";
  await node.settle(10_000);
  assert.deepEqual([node.view("board").healthy, node.view("board").capacity], [held, 3]);
});

test("under DRA an ill device is not published, and its pod is told with an Event", async () => {
  await using node = await startBoards({ dra: true });
  const pod = await node.admit({ board: ["/dev/board0"] });
  node.says["/dev/board0"] = "it is too hot";
  await node.settle(60_000);
  assert.deepEqual(node.published().map(({ id }) => id), ["/dev/board1"]);
  await pod.restart();
  assert.ok(pod.main);
  assert.deepEqual(
    node.events.map(({ reason, message }) => `${reason}: ${message}`),
    [
      "DeviceUnhealthy: The device /dev/board0 of t.io/board is unhealthy: it is too hot",
    ],
  );
});

test("the pod that waits for a release does not start on a device that the last one broke", async () => {
  const release = manualHook();
  await using node = await startBoards({ path: "/dev/board0", release });
  await (await node.admit({ board: 1 })).end();
  const next = await node.admit({ board: 1 }), checks = node.checks.length;
  await node.settle(60_000);
  assert.equal(node.checks.length, checks, "a device is not checked during its release");
  node.says["/dev/board0"] = "it does not boot";
  release.calls[0].resolve();
  await next.restart();
  assert.match(next.waiting, /it does not boot/);
});

test("hardware that an earlier resource has is not checked", async () => {
  const checks = [], health = ({ id }) => void checks.push(id);
  const resources = { first: { path: "/dev/board0" }, board: { path: "/dev/board*", health } };
  await using _node = await startProgram(resources, hostWith("/dev/board0", "/dev/board1"));
  assert.deepEqual(checks, ["/dev/board1"]);
});
