import assert from "node:assert/strict";
import { test } from "node:test";
import { MemoryHost } from "../../testing.ts";
import { fixture, morph, plugPci } from "../support/fixtures.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import { END_MS, load, startRig, STATE } from "../support/rig.ts";
import { version1Host } from "../support/version1_host.ts";

// Running pods depend on every name in the fixture. A change needs a migration, not a new recording.
const { config, pods: responses, files } = fixture("version1");

/** A kubelet with the pods that 0.1.0 admitted, and this daemon on the files that 0.1.0 left. */
async function upgrade({ text = config, whileDown = () => {}, ...options } = {}) {
  const host = new MemoryHost(), unplug = version1Host(host), pods = {};
  const rig = await startRig({ resources: [] }, host, options);
  let before;
  await rig.restartDaemon(async () => {
    for (const [name, { ids, nodes, env: envs, cdi }] of Object.entries(responses)) {
      const devices = nodes.map(({ path: hostPath, ...rest }) => ({ hostPath, ...rest }));
      const answer = () => ({ devices, envs, cdiDevices: cdi.map((name) => ({ name })) });
      const resource = `t.io/${name}`, options = { preStartRequired: true };
      await using plugin = await rawPlugin(rig.kubelet, { resource, ids, answer, options });
      await plugin.register();
      await rig.kubelet.waitFor(resource);
      pods[name] = await rig.admit(name, ids);
    }
    morph(host, {}, files);
    before = Object.values(pods).map((pod) => rig.inside(pod));
    whileDown(host);
  }, load(text));
  return Object.assign(rig, { old: pods, before, unplug });
}

const restartAll = async (rig) => {
  const insides = [];
  for (const pod of Object.values(rig.old)) insides.push(await rig.restart(pod));
  return insides;
};

for (const options of [{ list: true }, { list: false, checkpoint: true }, { list: false }]) {
  test(`pods from 0.1.0 restart and follow a replug, with ${JSON.stringify(options)}`, async () => {
    await using rig = await upgrade(options);
    assert.ok(rig.before.every((inside) => Object.values(inside).every((path) => path)));
    for (const [name, { ids }] of Object.entries(responses)) {
      assert.deepEqual(ids.filter((id) => !rig.view(name).healthy.includes(id)), []);
    }
    assert.deepEqual(await restartAll(rig), rig.before);
    assert.deepEqual(
      rig.host.list(STATE).filter((key) => rig.host.entry(`${STATE}/${key}/grants.json`)),
      [],
    );

    await rig.restartDaemon(
      () => [rig.unplug(), version1Host(rig.host, 10), rig.host.unplug("/run")],
    );
    const [radio, midi, pair, shared, , owned] = await restartAll(rig);
    assert.deepEqual(
      [
        radio["/dev/radio"],
        midi["/dev/midi1"],
        pair["/dev/s1"],
        shared["/dev/ttyUSB2"],
        owned["/dev/owned"],
      ],
      ["/dev/ttyUSB11", "/dev/midi11", "/dev/ttyUSB14", "/dev/ttyUSB12", "/dev/owned"],
    );
    assert.equal(rig.cdi(rig.old.owned.cdi[0]).deviceNodes[0].uid, 1000);
  });
}

test("links and CDI names from 0.1.0 are true before any start check", async () => {
  await using rig = await upgrade();
  assert.deepEqual(Object.values(rig.old).map((pod) => rig.inside(pod)), rig.before);
});

test("a VFIO group that was renumbered during the upgrade is refused by 0.1.0's record", async () => {
  await using rig = await upgrade({
    whileDown: (host) => plugPci(host, "0000:01:00.0", { group: 2 }),
  });
  await assert.rejects(
    rig.restart(rig.old.gpu),
    /granted as \/dev\/vfio\/1, but is now at \/dev\/vfio\/2/,
  );
});

test("a stick that is away during the upgrade reaches its pod when it is back", async () => {
  await using rig = await upgrade({
    whileDown: (host) => ["/dev/bus", "/sys/bus/usb"].forEach((path) => host.unplug(path)),
  });
  await assert.rejects(rig.restart(rig.old.radio), /it is gone/);
  rig.unplug();
  version1Host(rig.host, 10);
  assert.equal((await rig.restart(rig.old.radio))["/dev/radio"], "/dev/ttyUSB11");
  assert.equal((await rig.restart(rig.old.pair))["/dev/s0"], "/dev/ttyUSB13");
});

test("resources that the upgrade renames keep their pods, and hold their hardware back", async () => {
  await using rig = await upgrade({
    text: config.replace(/^ {2}(radio|pair|gpu|plain):/gm, "  new-$1:"),
  });
  await rig.settle(60_000);
  const counts = () =>
    ["radio", "pair", "gpu", "plain"].map((name) => rig.view(`new-${name}`).allocatable);
  assert.deepEqual(counts(), [0, 0, 0, 0]);
  assert.equal((await rig.restart(rig.old.radio))["/dev/radio"], "/dev/ttyUSB1");
  assert.deepEqual(await rig.restart(rig.old.gpu), rig.before[4]);
  assert.deepEqual(await rig.restart(rig.old.pair), rig.before[2]);
  assert.deepEqual(rig.view("plain").unhealthy, ["/dev/plain"]);
  assert.ok(rig.view("plain").connected);
  for (const pod of Object.values(rig.old)) pod.release();
  await rig.settle(END_MS);
  assert.deepEqual(counts(), [1, 2, 1, 1]);
});

test("with an emptied grants.json free devices are offered, and its pods wait to be deleted", async () => {
  const path = Object.keys(files).find((path) => /t-io-shared.*grants.json/.test(path));
  await using rig = await upgrade({ whileDown: (host) => host.write(path, "") });
  assert.equal(rig.view("shared").allocatable, 3);
  await assert.rejects(rig.restart(rig.old.shared), /damaged record/);
  assert.equal((await rig.admit("shared")).waiting, undefined);
});

test("a share that 0.1.0 gave links keeps them when the resource has turned to CDI", async () => {
  await using rig = await upgrade({ text: config.replace("count: 3", "count: 3, cdi: true") });
  const next = await rig.admit("shared");
  await rig.restartDaemon();
  assert.deepEqual(await rig.restart(rig.old.shared), rig.before[3]);
  assert.equal((await rig.restart(next))["/dev/ttyUSB2"], "/dev/ttyUSB2");
});
