import assert from "node:assert/strict";
import { test } from "node:test";
import { renderMetrics } from "../../src/daemon/metrics.ts";
import { MemoryHost } from "../../testing.ts";
import { plugUsb } from "../support/fixtures.ts";
import { END_MS, hostWith, SETTLE_MS, startRig } from "../support/rig.ts";

const metrics = ({ daemon }) => renderMetrics({ daemon, version: "", reloads: {}, memory: {} });
const samples = (rig, name) =>
  metrics(rig).split("\n").filter((line) => line.startsWith(`${name}{`)).map((line) =>
    line.slice(name.length)
  );

test("models, holders and what is away are counted, with no serial or pod's name", async () => {
  const host = new MemoryHost();
  const unplug = plugUsb(host, "1", { serial: "SECRET1", number: 2 });
  await using rig = await startRig({ s: "usb: { serial: SECRET* }, count: 3" }, host);
  const held = () => samples(rig, "nodeplug_held_hardware").map((line) => +line.split(" ")[1]);
  const pods = [await rig.admit("s"), await rig.admit("s")];
  plugUsb(host, "2", { serial: "SECRET2", number: 3 });
  await rig.settle(SETTLE_MS);
  assert.deepEqual(samples(rig, "nodeplug_hardware"), ['{resource="t.io/s",model="0403:6001"} 2']);
  assert.deepEqual(held(), [1, 0]);
  unplug();
  await rig.settle(SETTLE_MS);
  assert.deepEqual(held(), [0, 1]);
  assert.doesNotMatch(metrics(rig), new RegExp(`SECRET|${pods[0].name}`));
  for (const pod of pods) pod.release();
  for (let scrapes = 0; scrapes < 4; scrapes++) await (metrics(rig), rig.settle(END_MS));
  assert.deepEqual(held(), [0, 0]);
});

test("hardware that another resource's pod holds is counted as withheld", async () => {
  await using rig = await startRig({ old: "path: /dev/a" }, hostWith("/dev/a", "/dev/b"));
  await rig.admit("old");
  await rig.configure({ next: "path: /dev/*" });
  assert.ok(samples(rig, "nodeplug_withheld_hardware").includes('{resource="t.io/next"} 1'));
});

test("a missing pod-resources socket is warned of once", async () => {
  for (const list of [true, false]) {
    await using rig = await startRig({ a: "path: /dev/a" }, hostWith("/dev/a"), { list });
    await rig.settle(60_000);
    await rig.kubelet.restart();
    await rig.settle(60_000);
    assert.equal(rig.logs.filter(({ msg }) => /no pod-resources socket/.test(msg)).length, +!list);
  }
});

test("an instance that stands by says so", async () => {
  await using rig = await startRig({ a: "path: /dev/a" }, hostWith("/dev/a"));
  const both = [rig, { daemon: await rig.another({ a: "path: /dev/a" }) }];
  assert.deepEqual(both.flatMap((one) => samples(one, "nodeplug_standby")), [
    '{resource="t.io/a"} 0',
    '{resource="t.io/a"} 1',
  ]);
});
