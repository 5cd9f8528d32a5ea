// What Events do across a restart of the daemon. eviction_test.ts has the rest.
import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { plugUsb } from "../support/fixtures.ts";
import { startRig } from "../support/rig.ts";

/** A pod that holds a stick, which has been unplugged. */
async function away(keys = "") {
  const host = new MemoryHost({ "/dev": { type: "dir" } });
  const plug = (number) => plugUsb(host, "1", { serial: "A", number, ttys: [0] });
  const unplug = plug(2), resources = { s: `usb: { vendor: '0403' }${keys}` };
  const rig = await startRig(resources, host, { checkpoint: true, more: { events: true } });
  const pod = await (keys.includes("dra") ? rig.claims.admit("s") : rig.admit("s"));
  unplug();
  await rig.settle(5000);
  return Object.assign(rig, {
    ...{ pod, resources, plug: () => plug(3) },
    files: () => host.list(`${rig.options.pluginDirectory}/nodeplug/told`),
    async reasons() {
      await rig.settle(10_000);
      return rig.api.events.map(({ reason }) => reason);
    },
  });
}

for (const keys of ["", ", dra: true"]) {
  test(`a restart repeats no Event, and the return is still told (${keys})`, async () => {
    await using rig = await away(`, nodes: [tty]${keys}`);
    for (let i = 0; i < 2; i++) {
      await rig.restartDaemon();
      assert.deepEqual(await rig.reasons(), ["DeviceAway"]);
    }
    await rig.restartDaemon(rig.plug);
    assert.deepEqual([await rig.reasons(), rig.files()], [["DeviceAway", "DeviceBack"], []]);
  });

  test(`an instance that takes over goes on from what the last one told (${keys})`, async () => {
    await using rig = await away(`, nodes: [tty]${keys}`);
    await rig.another(rig.resources);
    await rig.settle(5000);
    await rig.daemon.close();
    assert.deepEqual(await rig.reasons(), ["DeviceAway"]);
    rig.plug();
    assert.deepEqual(await rig.reasons(), ["DeviceAway", "DeviceBack"]);
  });
}

test("a restart does not repeat DeviceStale, and the record ends with the grant", async () => {
  await using rig = await away();
  rig.plug();
  const all = ["DeviceAway", "DeviceBack", "DeviceStale"];
  assert.deepEqual(await rig.reasons(), all);
  await rig.restartDaemon();
  assert.deepEqual([await rig.reasons(), rig.files().length], [all, 1]);
  rig.pod.release();
  await rig.settle(600_000);
  assert.deepEqual(rig.files(), []);
});

test("a record that is damaged costs one more Event", async () => {
  await using rig = await away();
  const path = `${rig.options.pluginDirectory}/nodeplug/told/${rig.files()[0]}`;
  await rig.restartDaemon(() => rig.host.write(path, '{"away":1'));
  assert.deepEqual(await rig.reasons(), ["DeviceAway", "DeviceAway"]);
  await rig.restartDaemon();
  assert.equal((await rig.reasons()).length, 2);
});
