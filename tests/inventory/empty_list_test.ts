import assert from "node:assert/strict";
import { test } from "node:test";
import { Machine } from "../support/machine.ts";
import { interceptList, NO_PODS, SETTLE_MS, startRig } from "../support/rig.ts";

test("shares with different responses all restart after the kubelet's list was empty for long", async () => {
  const m = new Machine(), unplug = m.usb(1, { number: 2, ttys: [0], serial: "A" });
  await using rig = await startRig({ s: "usb: { serial: A }, count: 2" }, m.host);
  const list = interceptList(rig), first = await rig.admit("s");
  unplug();
  m.usb(2, { number: 3, ttys: [1], serial: "A" });
  await rig.settle(SETTLE_MS);
  const second = await rig.admit("s");
  for (const answer of [NO_PODS, undefined]) {
    list.answer = answer;
    await rig.kubelet.restart();
    await rig.settle(60_000);
  }
  for (const pod of [first, second]) {
    await rig.restart(pod);
    assert.ok(rig.cdi(pod.cdi[0]), `${pod.name} has no CDI device`);
  }
});
