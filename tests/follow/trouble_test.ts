// Containers that cannot be wholly followed, by their own doing or not. Each loses its device if that
// can be done, is counted as failed with a reason, and holds up nobody else.
import assert from "node:assert/strict";
import { test } from "node:test";
import { parseRule } from "../../src/follow/rules.ts";
import { MemoryHost } from "../../testing.ts";
import { textOf, unwrapped } from "../support/explanations.ts";
import { listClaims } from "../support/claims.ts";
import { startFollowing } from "../support/containers.ts";
import { plugUsb } from "../support/fixtures.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import { END_MS, SETTLE_MS } from "../support/rig.ts";
import { char } from "./sticks.ts";

const STICK =
  "usb: { vendor: '0403' }, nodes: [tty], containerPath: { tty: /dev/stick }, follow: true";
const HUGE = "<".repeat(5 << 20), NEVER = new Promise(() => {});

/** A host with two sticks, A as ttyUSB0 and B as ttyUSB1. */
function twoSticks() {
  const host = new MemoryHost(), unplugs = {};
  let address = 1;
  const plug = (serial, tty) => {
    unplugs[serial]?.();
    const keys = { serial, number: ++address, ttys: [tty] };
    unplugs[serial] = plugUsb(host, serial === "A" ? "1" : "2", keys);
  };
  plug("A", 0);
  plug("B", 1);
  return { host, plug, unplug: (serial) => (unplugs[serial](), delete unplugs[serial]) };
}

const explained = async (rig) => unwrapped(textOf(await rig.explain()));

/** Checks that just one pod has been reported, and is counted as failed. */
async function assertFailed(rig, { pod }, reason) {
  await rig.settle(40_000);
  const logged = rig.logs.filter(({ msg }) => /Cannot follow/.test(msg));
  assert.deepEqual(logged.map((line) => line.pod), [`default/${pod.name}`]);
  assert.match(logged[0].reason, reason);
  assert.equal(rig.daemon.follower.count("t.io/s").failed, 1);
}

test("a /dev that never answers costs one call, and its container still loses its stick", async () => {
  const { host, plug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host);
  const stuck = await rig.run("s"), bystander = await rig.run("s");
  let answer;
  stuck.devAnswers = new Promise((resolve) => answer = resolve);
  const before = rig.calls.nodes;
  for (const tty of [2, 3, 4]) {
    plug("A", tty);
    await rig.settle(SETTLE_MS);
    assert.deepEqual(stuck.allowed(), [`c 188:${tty} rw`]);
  }
  assert.equal(rig.calls.nodes - before, 1);
  plug("B", 0);
  await rig.settle();
  assert.deepEqual(bystander.opens(), { "/dev/stick": "188:0" });
  await assertFailed(rig, stuck, /its \/dev does not answer/);

  answer();
  await rig.settle();
  assert.deepEqual(stuck.opens(), { "/dev/stick": "188:4" });
  await rig.settle(1000);
  assert.deepEqual(rig.daemon.follower.count("t.io/s"), { followed: 2, failed: 0 });
});

test("a systemd that never answers holds up no container", async () => {
  const { host, plug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s"), b = await rig.run("s");
  rig.kernel.tellSystemd = () => NEVER;
  for (const [serial, container, tty] of [["A", a, 2], ["B", b, 0], ["A", a, 1]]) {
    plug(serial, tty);
    await rig.settle();
    assert.deepEqual(container.opens(), { "/dev/stick": `188:${tty}` });
  }
});

const UNDESCRIBED = {
  "its variables": ({ info }) => info.runtimeSpec.process.env.push(`BIG=${HUGE}`),
  "its entry in the list": ({ labels }) => labels.big = HUGE,
};
for (const [what, edit] of Object.entries(UNDESCRIBED)) {
  test(`a holder fails if the runtime cannot send ${what}, and the next is followed`, async () => {
    const { host, plug } = twoSticks();
    await using rig = await startFollowing({ s: STICK }, host);
    const large = await rig.run("s", 1, { edit }), bystander = await rig.run("s");
    plug("B", 2);
    await rig.settle();
    assert.deepEqual(bystander.opens(), { "/dev/stick": "188:2" });
    await assertFailed(rig, large, /larger than 4 MiB/);
    assert.ok(rig.calls.status <= 2, "the large answer is not asked for again");
    assert.match(await explained(rig), /is left alone at a replug Cause The runtime's account/);
  });

  test(`so does a claim's holder, but not a neighbour with no claim: ${what}`, async () => {
    const { host, plug } = twoSticks();
    await using rig = await startFollowing({ s: `${STICK}, dra: true` }, host);
    const pods = [await rig.claims.admit("s"), await rig.claims.admit("s")];
    listClaims(rig, pods);
    const large = rig.create(pods[0], { edit }), bystander = rig.create(pods[1]);
    rig.create({ ...pods[0], name: "neighbour", cdi: [] }, { edit });
    plug("B", 2);
    await rig.settle(200);
    assert.deepEqual(bystander.opens(), { "/dev/stick": "188:2" });
    await assertFailed(rig, large, /larger than 4 MiB/);
  });
}

test("a holder that the runtime fails to describe is counted, and followed once it does", async () => {
  const { host, plug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s", 1, { edit: (c) => c.statusError = new Error("the shim is busy") });
  plug("A", 2);
  await assertFailed(rig, a, /does not describe it: .*the shim is busy/);
  a.statusError = undefined;
  await rig.settle(30_000);
  assert.deepEqual(a.opens(), { "/dev/stick": "188:2" });
});

const WITHOUT_NODES = {
  "its /dev is a volume": ({ mounts }) => mounts.push({ destination: "/dev", type: "bind" }),
  "it has a user namespace": ({ linux }) => linux.namespaces.push({ type: "user" }),
};
for (const [reason, edit] of Object.entries(WITHOUT_NODES)) {
  test(`a container's rules follow, and no node is made, if ${reason}`, async () => {
    const { host, plug } = twoSticks();
    await using rig = await startFollowing({ s: STICK }, host);
    const a = await rig.run("s", 1, { edit: ({ info }) => edit(info.runtimeSpec) });
    plug("A", 2);
    await rig.settle();
    assert.deepEqual([a.allowed(), a.told, rig.calls.nodes], [["c 188:2 rw"], a.rules, 0]);
    await assertFailed(rig, a, new RegExp(reason));
    assert.match(await explained(rig), new RegExp(`is only partly followed Cause ${reason}`, "i"));
  });
}

const underCrio = (handler) => (container) => {
  delete container.info.runtimeType;
  container.handler = handler;
};
const crio = {
  DefaultRuntime: "nvidia",
  Runtimes: {
    nvidia: { RuntimePath: "/usr/bin/nvidia-container-runtime" },
    crun: { RuntimePath: "/usr/libexec/crio/crun" },
  },
};
const WITH_OTHER_DEVICES = {
  KubeVirt({ labels, pod }) {
    pod.name = labels["io.kubernetes.pod.name"] = "virt-launcher-x";
    labels["io.kubernetes.container.name"] = "compute";
  },
  "nvidia-container-runtime": underCrio(""),
};
for (const [reason, edit] of Object.entries(WITH_OTHER_DEVICES)) {
  test(`under ${reason} a container only loses its stick, and keeps what else it has`, async () => {
    const { host, plug, unplug } = twoSticks();
    await using rig = await startFollowing({ s: STICK }, host, { crio });
    const pod = await rig.admit("s"), { read } = host;
    if (reason === "KubeVirt") {
      host.read = (path) => read.call(host, path)?.replace('"main"', '"compute"');
    }
    const a = rig.create({ ...pod }, { edit });
    a.rules = [...a.rules, parseRule("c 195:0 rw")];
    await rig.settle(200);
    unplug("A");
    await rig.settle();
    assert.deepEqual(a.allowed(), ["c 195:0 rw"]);
    plug("A", 2);
    await rig.settle(SETTLE_MS);
    assert.deepEqual(a.allowed(), ["c 195:0 rw"]);
    plug("A", 0);
    await rig.settle();
    assert.deepEqual(a.allowed(), ["c 188:0 rw", "c 195:0 rw"]);
    assert.deepEqual([a.told, rig.calls.nodes], [undefined, 0]);
    await assertFailed(rig, a, new RegExp(reason));
  });
}

test("under CRI-O a container whose handler is crun is followed", async () => {
  const { host, plug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host, { crio });
  const a = await rig.run("s", 1, { edit: underCrio("crun") });
  plug("A", 2);
  await rig.settle();
  assert.deepEqual(a.opens(), { "/dev/stick": "188:2" });
});

for (const waitMs of [0, END_MS]) {
  test(`a holder that is deleted by force loses its stick to a pod that comes after ${waitMs} ms`, async () => {
    const { host, plug, unplug } = twoSticks();
    unplug("B");
    await using rig = await startFollowing({ s: STICK }, host);
    const old = await rig.run("s");
    old.pod.release();
    await rig.settle(waitMs);
    const next = await rig.run("s");
    assert.deepEqual([old.allowed(), old.nodes.size], [[], 0]);
    plug("A", 2);
    await rig.settle(SETTLE_MS);
    assert.deepEqual([old.allowed(), next.allowed()], [[], ["c 188:2 rw"]]);
  });
}

test("nor does it get the next pod's stick before the kubelet has written its checkpoint", async () => {
  const { host, plug, unplug } = twoSticks();
  unplug("B");
  await using rig = await startFollowing({ s: STICK }, host);
  const old = await rig.run("s");
  const { write } = host;
  host.write = (path, text) => path.endsWith("_checkpoint") || write.call(host, path, text);
  unplug("A");
  old.pod.release();
  await rig.settle(10 * END_MS);
  plug("A", 2);
  await rig.settle(SETTLE_MS);
  await rig.kubelet.admit({ "t.io/s": 1 });
  assert.deepEqual(old.allowed(), []);
});

test("a container that outlives its claim does not follow the next claim's stick", async () => {
  const { host, plug, unplug } = twoSticks();
  unplug("B");
  await using rig = await startFollowing({ s: `${STICK}, dra: true` }, host);
  const old = rig.create(await rig.claims.admit("s"));
  await rig.settle(200);
  await old.pod.release();
  const next = rig.create(await rig.claims.admit("s"));
  await rig.settle(200);
  plug("A", 2);
  await rig.settle(SETTLE_MS);
  assert.deepEqual([old.allowed(), next.allowed()], [[], ["c 188:2 rw"]]);
});

test("another plugin's node below a granted directory is kept, by a new daemon too", async () => {
  const host = new MemoryHost({ "/dev/snd/a": char(116, 0), "/dev/snd/b": char(116, 1) });
  await using rig = await startFollowing({ s: "path: /dev/snd, follow: true" }, host);
  const devices = [{
    containerPath: "/dev/snd/theirs",
    hostPath: "/dev/elsewhere",
    permissions: "rw",
  }];
  const answer = () => ({ devices });
  await using other = await rawPlugin(rig.kubelet, { resource: "x.io/x", ids: ["x"], answer });
  await other.register();
  await rig.kubelet.waitFor("x.io/x");
  host.plug("/dev/elsewhere", char(116, 9));
  const both = await rig.run(["s", "x.io/x"]);
  const kept = { "/dev/snd/b": "116:1", "/dev/snd/theirs": "116:9" };
  assert.deepEqual(both.opens(), { ...kept, "/dev/snd/a": "116:0" });
  await rig.restartDaemon(() => host.unplug("/dev/snd/a"));
  await rig.settle(200);
  assert.deepEqual([both.opens(), both.allowed().length], [kept, 2]);
});

test("rules that a resize has undone are put back once the runtime has written to the cgroup", async () => {
  const { host, plug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s");
  plug("A", 2);
  await rig.settle(200);
  a.rules = a.told = a.firstRules;
  for (const listener of a.watchers) listener();
  await rig.settle(20);
  assert.deepEqual([a.allowed(), a.told], [["c 188:2 rw"], a.rules]);
  a.end();
  await rig.settle(30_000);
  assert.equal(a.watchers.size, 0);
});

test("a pod whose /dev never answers costs one call, however often it restarts", async () => {
  const { host, plug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host);
  let answer;
  const devAnswers = new Promise((resolve) => answer = resolve);
  let stuck = await rig.run("s", 1, { edit: (c) => c.devAnswers = devAnswers });
  for (let i = 0; i < 3; i++) {
    stuck = await rig.rerun(stuck, { edit: (c) => c.devAnswers = devAnswers });
  }
  plug("A", 2);
  await rig.settle();
  assert.deepEqual([rig.calls.nodes, stuck.allowed()], [1, ["c 188:2 rw"]]);
  answer();
  await rig.settle();
  assert.deepEqual([rig.calls.nodes, stuck.opens()], [3, { "/dev/stick": "188:2" }]);
});

/** Has the daemon stand by for its resource, or serve it again. */
function setOwner(rig, value) {
  Object.defineProperty(rig.served("s").plugin, "isOwner", { value, configurable: true });
  rig.daemon.follower.look();
}

test("an instance that serves again does not give back the numbers that it last knew", async () => {
  const { host, plug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s");
  setOwner(rig, false);
  plug("A", 2);
  plug("B", 0);
  await rig.settle(SETTLE_MS);
  setOwner(rig, true);
  await rig.settle(2000);
  assert.deepEqual([a.allowed(), a.opens()], [["c 188:2 rw"], { "/dev/stick": "188:2" }]);
});

const ENDS = {
  "has closed": (rig) => rig.daemon.close(),
  "stands by": (rig) => setOwner(rig, false),
};
for (const [what, end] of Object.entries(ENDS)) {
  test(`a slow change of nodes does not go on once the daemon ${what}`, async () => {
    const { host, plug } = twoSticks();
    await using rig = await startFollowing({ s: STICK }, host);
    const a = await rig.run("s"), before = [...a.nodes.values()];
    let answer;
    a.devAnswers = new Promise((resolve) => answer = resolve);
    plug("A", 2);
    await rig.settle(SETTLE_MS);
    await end(rig);
    answer();
    await rig.settle();
    assert.deepEqual([...a.nodes.values()], before);
  });
}

test("an instance that stands by does not tell systemd the rules that it had yet to", async () => {
  const { host, plug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host);
  await rig.run("s");
  await rig.run("s");
  const answers = [];
  rig.kernel.tellSystemd = () => new Promise((resolve) => answers.push(resolve));
  plug("A", 2);
  plug("B", 3);
  await rig.settle(SETTLE_MS);
  setOwner(rig, false);
  answers[0]();
  await rig.settle();
  assert.equal(answers.length, 1);
});

test("a container whose list cannot be replaced still loses its stick", async () => {
  const { host, plug, unplug } = twoSticks();
  await using rig = await startFollowing({ s: STICK }, host);
  const a = await rig.run("s");
  plug("A", 2);
  await rig.settle(SETTLE_MS);
  rig.kernel.setRules = () => assert.fail("its cgroup has another's program");
  await rig.settle(2000);
  assert.deepEqual(a.allowed(), ["c 188:2 rw"]);
  unplug("A");
  await rig.settle();
  assert.deepEqual(a.allowed(), []);
  await assertFailed(rig, a, /another's program/);
});
