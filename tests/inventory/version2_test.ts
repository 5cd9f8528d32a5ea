// An upgrade from release 0.2.0: this build starts on the files that the release really wrote, beside
// the pods and claims that it admitted. Running pods depend on every name in the fixture, and a
// rollback depends on every key. So a failure here needs a change to the code, not a new recording.
import assert from "node:assert/strict";
import { test } from "node:test";
import { fixture, morph } from "../support/fixtures.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import { END_MS, load, SETTLE_MS, startRig, STATE } from "../support/rig.ts";
import { Version2Host } from "../support/version2_host.ts";

const recorded = fixture("version2");
const { config, foreignConfig, files } = recorded;

/** The hardware that the config selects and no pod holds. One grant of `ended` is over. */
const FREE = ["claimSpare", "ended", "otherUart", "pooledSpare"];
/** The hardware that has a count above 1, and what comes with it. Pods hold only some shares. */
const SHARED = ["fuse", "gpu", "kfd", "kvm", "stale"];
/** These responses name a numbered host path, so they cannot follow their hardware to another. */
const CANNOT_FOLLOW = ["kernel-named", "vfio", "mdev"];

/**
 * A kubelet with the release's pods and claims, and this build on the release's files. A release that
 * is stopped removes its claims' CDI specs, and one that `crashed` leaves them.
 */
async function upgrade({ text = config, crashed = false, whileDown, without = ["ended"] } = {}) {
  const machine = new Version2Host(), old = {};
  const rig = await startRig({ resources: [] }, machine.host);
  await rig.restartDaemon(async () => {
    for (const [name, pod] of Object.entries(recorded.pods)) {
      if (!without.includes(name)) old[name] = await admitAsRecorded(rig, pod);
    }
    // The rig numbers claims in order, so these get the names and UIDs that the ledger has.
    for (const [name, { results, cdi }] of Object.entries(recorded.claims)) {
      const pod = rig.claims.allocate(results.map((one) => ({ ...one, name: one.device })));
      old[name] = Object.assign(pod, { cdi, isPrepared: true });
    }
    for (const slice of recorded.slices) rig.api.slices.put(structuredClone(slice));
    morph(rig.host, {}, files);
    if (!crashed) recorded.removedAtStop.forEach((path) => rig.host.unplug(path));
    whileDown?.(Object.assign(rig, { machine, old }));
  }, load(text));
  await rig.another(load(foreignConfig));
  await rig.settle(SETTLE_MS);
  return Object.assign(rig, { machine, old });
}

/** Has the kubelet store a recorded Allocate response, which a stand-in for the release gives. */
async function admitAsRecorded(rig, { resource, ids, nodes, env: envs, cdi }) {
  const devices = nodes.map(({ path: hostPath, ...rest }) => ({ hostPath, ...rest }));
  const answer = () => ({ devices, envs, cdiDevices: cdi.map((name) => ({ name })) });
  await using plugin = await rawPlugin(rig.kubelet, { resource, ids, answer });
  await plugin.register();
  await rig.kubelet.waitFor(resource);
  await rig.settle();
  return await rig.admit(resource, ids);
}

/** Every node is made anew with another's numbers, /run is emptied, and claims are prepared again. */
function reboot({ machine, host, old }) {
  machine.boot("second");
  machine.plugAll({ isShuffled: true });
  for (const name of host.list("/run/cdi")) host.unplug(`/run/cdi/${name}`);
  for (const name of Object.keys(recorded.claims)) old[name].isPrepared = false;
}

const distinct = (values) => [...new Set(values)].sort();
const grantOf = (name) => recorded.pods[name] ?? recorded.claims[name];

/** Restarts every old pod, and checks that it has all the nodes that it was granted and no other. */
async function assertOwnHardware(rig, { refused = [], isRenumbered = refused.length > 0 } = {}) {
  for (const [name, pod] of Object.entries(rig.old)) {
    if (refused.includes(name)) {
      await assert.rejects(rig.restart(pod), /PreStartContainer/, `${name} has started`);
      continue;
    }
    const inside = await rig.restart(pod).catch(({ message }) =>
      assert.fail(`${name}: ${message}`)
    );
    const { inside: granted, cdi } = grantOf(name), now = rig.machine.ownersIn(inside);
    assert.deepEqual(distinct(Object.values(now)), distinct(Object.values(granted)), name);
    assert.deepEqual(pod.cdi, cdi, name);
    for (const [path, owner] of Object.entries(granted)) {
      // A path that the config did not choose may follow the kernel's number.
      const mayMove = isRenumbered && /^\/dev\/(bus|dri|vfio|ttyUSB)/.test(path);
      if (!mayMove) assert.equal(now[path], owner, `${name} ${path}`);
    }
  }
}

/** Starts a pod on every ID and DRA device that is on offer, and returns whose nodes they got. */
async function takeAllOnOffer(rig) {
  const pods = [];
  for (const resource of rig.kubelet.resources()) {
    const held = [...rig.pods].flatMap(({ ids }) => ids[resource] ?? []);
    const free = rig.view(resource).healthy.filter((id) => !held.includes(id));
    for (const id of free) pods.push(await rig.admit(resource, [id]));
  }
  for (const device of rig.claims.free()) pods.push(rig.claims.allocate([device]));
  const owners = [];
  for (const pod of pods) {
    owners.push(...Object.values(rig.machine.ownersIn(await rig.restart(pod))));
  }
  return distinct(owners.map((owner) => owner.split("/")[0]));
}

/** Checks that `now` has every key of `before` with the same value. It may have more. */
function assertKeeps(now, before, where) {
  if (typeof before !== "object") return assert.equal(now, before, where);
  assert.equal(typeof now, "object", `${where} is gone`);
  for (const key of Object.keys(before)) assertKeeps(now[key], before[key], `${where}.${key}`);
}

for (const crashed of [false, true]) {
  const how = crashed ? "crashed" : "stopped";
  test(`pods and claims of a 0.2.0 that ${how} restart on their own hardware`, async () => {
    await using rig = await upgrade({ crashed });
    for (const [name, { resource, ids }] of Object.entries(recorded.pods)) {
      assert.deepEqual(ids.filter((id) => !rig.view(resource).healthy.includes(id)), [], name);
    }
    await assertOwnHardware(rig);
    const [{ uid, gid, fileMode }] = rig.cdi(rig.old.owned.cdi[0]).deviceNodes;
    assert.deepEqual([uid, gid, fileMode], [1000, 1000, 0o600]);
    assert.deepEqual(await takeAllOnOffer(rig), distinct([...FREE, ...SHARED]));
  });
}

const SHUFFLES = {
  "a replug under this build": async () => {
    const rig = await upgrade();
    rig.machine.plugAll({ isShuffled: true });
    return rig;
  },
  "a replug during the upgrade": () =>
    upgrade({ crashed: true, whileDown: ({ machine }) => machine.plugAll({ isShuffled: true }) }),
  "a reboot into this build": () => upgrade({ whileDown: reboot }),
  "a reboot after the upgrade": async () => {
    const rig = await upgrade();
    await rig.restartDaemon(() => reboot(rig));
    return rig;
  },
};

for (const [shuffle, start] of Object.entries(SHUFFLES)) {
  test(`they follow their hardware to other numbers and ports, in ${shuffle}`, async () => {
    await using rig = await start();
    await rig.settle(SETTLE_MS);
    await assertOwnHardware(rig, { refused: CANNOT_FOLLOW });
    // Free hardware may be withheld, if it is now at a path or a number that a refused pod has.
    const taken = await takeAllOnOffer(rig);
    assert.deepEqual(taken.filter((name) => ![...FREE, ...SHARED].includes(name)), []);
    assert.ok(taken.includes("pooledSpare"));
  });
}

test("resources that the upgrade renames offer nothing that 0.2.0's pods hold, until they end", async () => {
  const text = config.replace(/^ {2}(?=\S)/gm, "  new-").replace(/, count: \d/g, "");
  await using rig = await upgrade({ text });
  await rig.settle(60_000);
  await assertOwnHardware(rig);
  assert.deepEqual(await takeAllOnOffer(rig), FREE);

  for (const pod of Object.values(rig.old)) await pod.release();
  await rig.settle(END_MS);
  const granted = Object.keys(rig.old).flatMap((name) => Object.values(grantOf(name).inside));
  assert.deepEqual(await takeAllOnOffer(rig), distinct(granted.map((one) => one.split("/")[0])));
});

test("hardware that is away during the upgrade reaches its pods when it is back", async () => {
  const away = { radio: "radio", "twins 1": "twin1", "c-pool": "claimed", "by-wwid": "wwidDisk" };
  await using rig = await upgrade({
    crashed: true,
    whileDown: ({ machine }) => Object.values(away).forEach((name) => machine.unplug(name)),
  });
  for (const name of Object.keys(away)) await assert.rejects(rig.restart(rig.old[name]), name);
  rig.machine.plugAll();
  await rig.settle(SETTLE_MS);
  await assertOwnHardware(rig);
});

test("a grant that 0.2.0 had ended comes back if the kubelet shows its pod", async () => {
  await using rig = await upgrade({ without: [] });
  // Adopting the ID afresh would not know the path that the pod's tty was given at.
  rig.machine.plugAll({ isShuffled: true });
  await rig.settle(SETTLE_MS);
  await assertOwnHardware(rig, { refused: CANNOT_FOLLOW });
});

test("a container that 0.2.0 knew to be stale is so until it restarts", async () => {
  await using rig = await upgrade();
  const stale = async () => (await rig.explain()).stale.map(({ pod }) => pod);
  assert.deepEqual(await stale(), [rig.old.stale.name]);
  await rig.restart(rig.old.stale);
  await rig.settle(SETTLE_MS);
  assert.deepEqual(await stale(), []);
});

test("0.2.0's claims can be unprepared, which removes their files", async () => {
  await using rig = await upgrade({ crashed: true });
  for (const [name, { cdi }] of Object.entries(recorded.claims)) {
    await rig.old[name].release();
    assert.deepEqual(cdi.filter((device) => rig.cdi(device)), [], name);
  }
  const described = Object.keys(files).filter((path) => path.includes("/claims/"));
  assert.equal(described.length, 8);
  assert.deepEqual(described.filter((path) => rig.host.entry(path)), []);
});

test("files that this build rewrites keep every key of 0.2.0's, with its value", async () => {
  await using rig = await upgrade();
  // All hardware goes to other numbers and comes back, which rewrites what is stored about it.
  for (const isShuffled of [true, false]) {
    rig.machine.plugAll({ isShuffled });
    await rig.settle(SETTLE_MS);
  }
  await assertOwnHardware(rig);
  await rig.settle(SETTLE_MS);

  for (const [path, { target, content }] of Object.entries(files)) {
    if (path.includes("t-io-ended")) continue;
    if (target) {
      assert.equal(rig.host.entry(path)?.target, target, path);
      continue;
    }
    const text = rig.host.read(path) ?? assert.fail(`${path} is gone`);
    if (path.startsWith(`${STATE}/ledger/`)) {
      const { stale: _, ...entry } = JSON.parse(content);
      for (const node of entry.nodes) node.stamp = rig.host.entry(node.path).stamp;
      assertKeeps(JSON.parse(text), entry, path);
    } else if (path.startsWith("/run/cdi/")) {
      assertKeepsSpec(JSON.parse(text), JSON.parse(content), path);
    } else {
      // A claim's description has one line for each version of its format.
      const [now, before] = [text, content].map((all) => all.trim().split("\n").map(JSON.parse));
      assertKeeps(now, before, path);
    }
  }
});

/** A CDI spec must give all that it gave, except for the mounts that only stop a stale start. */
function assertKeepsSpec(now, { kind, devices: [{ name, containerEdits }] }, where) {
  assertKeeps(now, { kind, devices: [{ name }] }, where);
  const edits = now.devices[0].containerEdits, { deviceNodes, env, mounts = [] } = containerEdits;
  assert.deepEqual(env.filter((variable) => !edits.env.includes(variable)), [], where);
  for (const node of deviceNodes) {
    assertKeeps(edits.deviceNodes.find(({ path }) => path === node.path), node, where);
  }
  for (const mount of mounts.filter(({ containerPath }) => !containerPath.includes("plugged"))) {
    assertKeeps(edits.mounts.find(({ hostPath }) => hostPath === mount.hostPath), mount, where);
  }
}

test("a container that goes stale under this build is stored as 0.2.0 stored one", async () => {
  await using rig = await upgrade();
  const [path] = Object.keys(files).filter((path) => path.includes("/ledger/t-io-radio"));
  const { numbers } = JSON.parse(files[path].content);
  rig.machine.plugAll({ isShuffled: true });
  await rig.settle(SETTLE_MS);
  const { stale, keys } = JSON.parse(rig.host.read(path));
  assertKeeps(stale, [{ ids: ["serial-RADIO"], numbers }], "stale");
  assertKeeps(keys, [{ port: "0000:00:04.0-usbv2-23", serial: "RADIO" }], "keys");
});
