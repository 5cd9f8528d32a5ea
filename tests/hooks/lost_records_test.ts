// What `release` does when the kubelet's checkpoint or nodeplug's own files are lost, damaged or out of date.
import assert from "node:assert/strict";
import { test } from "node:test";
import { NOTICE_MS, PLUGINS, program, recordingRelease, startLab, USED } from "./lab.ts";

const CHECKPOINT = `${PLUGINS}/kubelet_internal_checkpoint`;

/** Has each write of a file go through `change`, which may throw. Returns how to stop. */
function interceptWrites(host, prefix, change) {
  const { write } = host;
  host.write = (path, text) =>
    write.call(host, path, path.startsWith(prefix) ? change(text) : text);
  return () => void (host.write = write);
}

const diskIsFull = () => assert.fail("ENOSPC");

async function damageUses(lab) {
  await lab.plugin.stop();
  for (const file of lab.host.list(USED)) lab.host.write(`${USED}/${file}`, "\0\0");
}

test("a kubelet that has lost its checkpoint does not have a running pod's phone wiped", async () => {
  const { wiped, release } = recordingRelease();
  await using lab = await startLab({ release });
  const pod = await lab.take();
  lab.host.remove(CHECKPOINT);
  await lab.clock.advance(1000);
  const empty = JSON.stringify({ Data: { PodDeviceEntries: null } });
  const stop = interceptWrites(lab.host, CHECKPOINT, () => empty);
  await lab.restartKubelet();
  await lab.plugin.stop();
  await lab.startPlugin();
  await lab.clock.advance(60_000);
  assert.deepEqual(wiped, []);

  await pod.end();
  stop();
  assert.deepEqual([(await lab.take()).waiting, wiped], [undefined, ["/dev/ttyUSB0"]]);
});

test("a checkpoint that comes back with its pod is believed again", async () => {
  const { wiped, release } = recordingRelease();
  await using lab = await startLab({ release });
  const pod = await lab.take();
  lab.host.remove(CHECKPOINT);
  await lab.clock.advance(1000);
  await lab.restartKubelet();
  await pod.end();
  await lab.until(() => wiped.length === 1);
});

test("with no checkpoint, a used phone that has changed its ID does not strand the next pod", async () => {
  const { wiped, release } = recordingRelease();
  await using lab = await startLab({ path: "/dev/ttyUSB*", release });
  interceptWrites(lab.host, CHECKPOINT, () => "a format of the future");
  await (await lab.take()).end();
  lab.phone.unplug();
  lab.plug("Q", "2").unplug();
  const other = lab.plug("R", "3");
  lab.phone.plug();
  other.unplug();
  await lab.clock.advance(300_000);
  assert.deepEqual([(await lab.take()).waiting, wiped], [undefined, ["/dev/ttyUSB1"]]);
});

test("a claim that the ledger has lost does not strand the next pod on a phone with a new ID", async () => {
  const { wiped, release } = recordingRelease();
  await using lab = await startLab({ path: "/dev/ttyUSB*", dra: true, release });
  const pod = await lab.take();
  await lab.plugin.stop();
  await lab.startPlugin(program({ path: "/dev/ttyUSB*", dra: true }));
  const [file] = lab.host.list(USED), use = lab.host.read(`${USED}/${file}`);
  await pod.end();
  await lab.plugin.stop();
  lab.host.remove(`${PLUGINS}/nodeplug`);
  lab.host.write(`${USED}/${file}`, use);
  lab.phone.unplug();
  const other = lab.plug("Q", "2");
  lab.phone.plug();
  other.unplug();
  await lab.startPlugin(program({ path: "/dev/ttyUSB*", dra: true, release }));
  await lab.clock.advance(NOTICE_MS);
  assert.deepEqual([(await lab.take()).waiting, wiped], [undefined, ["/dev/ttyUSB1"]]);
});

for (const dra of [false, true]) {
  const mode = dra ? "DRA" : "a device plugin";

  test(`under ${mode}, a phone whose record is damaged is released once its pod has gone`, async () => {
    const { wiped, release } = recordingRelease();
    await using lab = await startLab({ dra, release });
    const pod = await lab.take();
    await damageUses(lab);
    await lab.startPlugin();
    await lab.clock.advance(60_000);
    assert.deepEqual(wiped, []);
    assert.ok(lab.log.some(({ message }) => message === "Cannot read the record of a used device"));
    await pod.end();
    await lab.clock.advance(60_000);
    assert.deepEqual([wiped, lab.host.list(USED)], [["/dev/ttyUSB0"], []]);
  });

  test(`under ${mode}, the running daemon puts back the record of a phone that is in use`, async () => {
    const { wiped, release } = recordingRelease();
    await using lab = await startLab({ dra, release });
    const pod = await lab.take();
    lab.host.remove(USED);
    await lab.clock.advance(NOTICE_MS);
    lab.plugin.crash();
    await lab.startPlugin();
    await pod.end();
    await lab.until(() => wiped.length === 1);
  });

  test(`under ${mode}, a pod that started under a version with no release is not wiped by the next`, async () => {
    await using lab = await startLab({ dra, release: () => new Promise(() => {}) });
    await (await lab.take()).end();
    const pod = await lab.take();
    assert.match(pod.waiting, /it is being released/);
    await lab.plugin.stop();
    await lab.startPlugin(program({ dra }));
    await lab.until(() => pod.main);

    const { wiped, release } = recordingRelease();
    await lab.plugin.stop();
    await lab.startPlugin(program({ dra, release }));
    await lab.clock.advance(60_000);
    assert.deepEqual(wiped, []);
    await pod.end();
    await lab.until(() => wiped.length === 1);
  });
}

test("a pod that waits for a phone whose record is damaged starts only after a release", async () => {
  await using lab = await startLab({ release: () => new Promise(() => {}) });
  await (await lab.take()).end();
  const pod = await lab.take();
  await damageUses(lab);
  const { wiped, release } = recordingRelease();
  await lab.startPlugin(program({ release }));
  await lab.until(() => pod.main);
  assert.deepEqual(wiped, ["/dev/ttyUSB0"]);
});

test("an instance that has lost the resource never writes what a full disk kept it from writing", async () => {
  const { wiped, release } = recordingRelease();
  await using lab = await startLab({ release: () => assert.fail("no power") });
  const pod = await lab.take(), first = lab.plugin;
  const second = await lab.startPlugin(program({ release }));
  const stop = interceptWrites(lab.host, USED, diskIsFull);
  await pod.end();
  await lab.clock.advance(NOTICE_MS);
  // Each restart is a toss between the two instances.
  while (second.state !== "serving" || first.state !== "standby") await lab.restartKubelet();
  stop();
  const next = await lab.take();
  await lab.clock.advance(60_000);
  assert.deepEqual([next.waiting, wiped], [undefined, ["/dev/ttyUSB0"]]);
});
