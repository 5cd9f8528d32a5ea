import assert from "node:assert/strict";
import { test } from "node:test";
import { renderMetrics } from "../../src/daemon/metrics.ts";
import { MemoryHost } from "../../testing.ts";
import { detach, plugUsb } from "../support/fixtures.ts";
import { interceptList, SETTLE_MS, startRig } from "../support/rig.ts";

async function withStick(keys = "", options = {}) {
  const host = new MemoryHost();
  const plug = (number, tty) => plugUsb(host, "1", { serial: "A", number, ttys: [tty] });
  let unplug = plug(2, 0);
  const rig = await startRig({ s: `usb: { serial: A }, ${keys}` }, host, options);
  return Object.assign(rig, {
    replug: (number, tty) => (unplug(), unplug = plug(number, tty)),
    /** The stale pods, as the metric and explain agree on them. */
    async stale() {
      await rig.settle(SETTLE_MS);
      const pods = (await rig.explain()).stale.map(({ pod }) => pod);
      const text = renderMetrics({ daemon: rig.daemon, version: "", reloads: {}, memory: {} });
      assert.match(text, new RegExp(`nodeplug_stale_containers{resource="t.io/s"} ${pods.length}`));
      return pods;
    },
    logged: () => rig.logs.filter(({ msg }) => /stale/.test(msg)).map(({ pod, id }) => pod ?? id),
  });
}

test("each holder is stale from a renumbering until its own restart", async () => {
  await using rig = await withStick("count: 3");
  const first = await rig.admit("s"), second = await rig.admit("s");
  assert.deepEqual(await rig.stale(), []);
  rig.replug(3, 1);
  assert.deepEqual(await rig.stale(), ["pod-1", "pod-2"]);
  await rig.admit("s");
  await rig.restart(first);
  assert.deepEqual(await rig.stale(), ["pod-2"]);
  assert.deepEqual(rig.logged(), ["default/pod-1", "default/pod-2"]);
  second.release();
  await rig.settle(30_000);
  assert.deepEqual(await rig.stale(), []);
  await rig.admit("s");
  assert.deepEqual(await rig.stale(), [], "the ID's next pod is not stale");
  await rig.settle(30_000); // A scrape has the kubelet asked once.
  const list = interceptList(rig);
  await rig.settle(600_000);
  assert.equal(list.calls, 0);
});

test("a container that is put right within a second is not named, even if a look was due", async () => {
  await using rig = await withStick();
  const pod = await rig.admit("s");
  await rig.settle(SETTLE_MS);
  rig.daemon.stale.lookSoon();
  await rig.settle(700);
  rig.replug(3, 1);
  await rig.settle(600);
  await rig.restart(pod);
  assert.deepEqual([await rig.stale(), rig.logged()], [[], []]);
});

test("a renumbering while the daemon is down is seen, and is remembered across a restart", async () => {
  await using rig = await withStick();
  await rig.admit("s");
  await rig.restartDaemon(() => rig.replug(3, 1));
  assert.deepEqual(await rig.stale(), ["pod-1"]);
  await rig.restartDaemon();
  assert.deepEqual(await rig.stale(), ["pod-1"]);
});

test("a holder is not stale if its nodes have their numbers again, or a driver is detached", async () => {
  await using rig = await withStick("nodes: [tty]");
  await rig.admit("s");
  rig.replug(3, 1);
  assert.deepEqual(await rig.stale(), ["pod-1"]);
  rig.replug(4, 0);
  assert.deepEqual(await rig.stale(), []);
  detach(rig.host, "1", 0);
  assert.deepEqual(await rig.stale(), []);
});

test("a container whose start was refused is not stale when its stick comes back", async () => {
  const host = new MemoryHost(), unplug = plugUsb(host, "1", { serial: "A", number: 2, ttys: [0] });
  await using rig = await startRig({ s: "usb: { serial: A }" }, host);
  const pod = await rig.admit("s");
  unplug();
  await assert.rejects(rig.restart(pod));
  plugUsb(host, "1", { serial: "A", number: 3, ttys: [1] });
  await rig.settle(SETTLE_MS);
  assert.deepEqual((await rig.explain()).stale, []);
});

test("nor is one that was stale until its start was refused", async () => {
  await using rig = await withStick("nodes: [tty]");
  const pod = await rig.admit("s");
  rig.replug(3, 1);
  assert.deepEqual(await rig.stale(), ["pod-1"]);
  detach(rig.host, "1", 1);
  await assert.rejects(rig.restart(pod));
  assert.deepEqual(await rig.stale(), []);
});

test("with no way to ask the kubelet, the log names the ID", async () => {
  await using rig = await withStick("", { list: false });
  await rig.admit("s");
  rig.replug(3, 1);
  await rig.settle(100_000);
  assert.deepEqual([rig.logged(), rig.daemon.stale.count("t.io/s")], [["serial-A"], 1]);
});
