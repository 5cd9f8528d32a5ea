import assert from "node:assert/strict";
import { test } from "node:test";
import { holderSource } from "../../src/kube/pod_resources.ts";
import { createMemoryTransport, ManualClock, startKubelet } from "../../testing.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import { devices, R, serving } from "../support/serving.ts";

test("the kubelet refuses registrations in the real one's words", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet({ clock });
  await using plugin = await rawPlugin(kubelet);
  await assert.rejects(plugin.register({ version: "v1" }), {
    code: 2,
    message: /not supported by kubelet/,
  });
  await assert.rejects(plugin.register({ resourceName: "x" }), /the ResourceName "x" is invalid/);
  const undialled = assert.rejects(plugin.register({ endpoint: "no.sock" }), /failed to dial/);
  await clock.advance(10_000);
  await undialled;
  await using _ = await kubelet.transport.serve(`${kubelet.pluginDirectory}/mute.sock`, {})
    .then(({ close }) => ({ [Symbol.asyncDispose]: close }));
  await assert.rejects(
    plugin.register({ endpoint: "mute.sock" }),
    /failed to get device plugin options/,
  );
  await assert.rejects(
    kubelet.waitFor(R, {}, { timeoutMs: 0 }),
    /not connected.*Last refused: failed/,
  );
});

test("the kubelet needs an absolute directory, and does not displace a live kubelet", async () => {
  const transport = createMemoryTransport();
  await assert.rejects(startKubelet({ transport, pluginDirectory: "x" }), /not absolute/);
  await using _ = await startKubelet({ transport });
  await assert.rejects(startKubelet({ transport }), /a kubelet answers there/);
});

test("a lost plugin's devices are unhealthy for five minutes, then forgotten", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet({ clock });
  await using plugin = await rawPlugin(kubelet);
  await plugin.register();
  await kubelet.waitFor(R, { allocatable: 2 });
  const pod = await kubelet.admit({ [R]: 1 });
  await kubelet.dropStream(R);
  await clock.advance(5 * 60_000);
  assert.deepEqual(kubelet.view(R).unhealthy, ["a", "b"]);
  assert.equal(plugin.calls.streams, 1, "the stream was reopened");
  await assert.rejects(kubelet.admit({ [R]: 1 }), /no healthy devices present/);
  await pod.restartContainer();
  await clock.advance(1);
  assert.equal(kubelet.view(R).capacity, 0);
  await assert.rejects(pod.restartContainer(), /endpoint not found in cache/);
  await assert.rejects(kubelet.admit({ [R]: 1 }), /unregistered device/);
});

test("a list above 4 MiB ends the stream", async () => {
  const ends = [];
  await using kubelet = await startKubelet({
    onEvent: ({ reason }) => reason && ends.push(reason),
  });
  await using plugin = await rawPlugin(kubelet, { ids: ["x".repeat(4 * 1024 * 1024)] });
  await plugin.register();
  await new ManualClock().advance(0);
  assert.match(ends[0], /larger than max/);
});

test("when an older stream ends, the newer plugin is cut off", async () => {
  await using kubelet = await startKubelet();
  await using older = await rawPlugin(kubelet);
  await using newer = await rawPlugin(kubelet, { socket: "newer.sock", ids: ["c"] });
  await older.register();
  await newer.register();
  await kubelet.waitFor(R, { healthy: ["c"] });
  await older.close();
  await kubelet.waitFor(R, { connected: false, unhealthy: ["c"] });
});

test("the first entry wins, and a restart replays the answer", async () => {
  await using kubelet = await startKubelet();
  const answer = (ids) => ({
    devices: ids.map((id) => ({ hostPath: `/dev/${id}`, containerPath: "/x" })),
  });
  await using plugin = await rawPlugin(kubelet, { answer, options: { preStartRequired: true } });
  await plugin.register();
  await kubelet.waitFor(R);
  const pod = await kubelet.admit({ [R]: 2 });
  assert.deepEqual(pod.nodes.map(({ path }) => path), ["/dev/a"]);
  await pod.restartContainer();
  assert.deepEqual([plugin.calls.allocate, plugin.calls.preStart], [1, 2]);
  await kubelet.restart();
  await pod.restartContainer();
  assert.equal(plugin.calls.preStart, 2, "options are not in the checkpoint");
});

test("IDs are held across a restart until their pod is released", async () => {
  await using kubelet = await startKubelet();
  await using _ = serving(kubelet, { devices: devices("a", "b") });
  await kubelet.waitFor(R);
  const [first, second] = await Promise.all([kubelet.admit({ [R]: 1 }), kubelet.admit({ [R]: 1 })]);
  assert.deepEqual([first.ids[R], second.ids[R]], [["a"], ["b"]]);
  await kubelet.restart();
  await kubelet.waitFor(R, { allocatable: 2 });
  await assert.rejects(kubelet.admit({ [R]: 1 }), /Requested: 1, Available: 0/);
  second.release();
  assert.deepEqual((await kubelet.admit({ [R]: 1 })).ids[R], ["b"]);
});

test("a failed preference fails the pod, and PreStartContainer has 30 s", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet({ clock });
  let prefer = () => Promise.reject(new Error("No idea"));
  await using plugin = await rawPlugin(kubelet, {
    options: { getPreferredAllocationAvailable: true, preStartRequired: true },
    prefer: () => prefer(),
    preStart: () => new Promise(() => {}),
  });
  await plugin.register();
  await kubelet.waitFor(R);
  await assert.rejects(kubelet.admit({ [R]: 1 }), /Allocate failed due to .*No idea/);
  prefer = () => ["unknown", "b"];
  const admitted = kubelet.admit({ [R]: 1 });
  await clock.advance(30_000);
  assert.deepEqual((await admitted).ids[R], ["b"]);
  assert.match((await admitted).waiting, /PreStartContainer rpc failed/);
});

test("the grace after a restart begins when the kubelet starts", async () => {
  const clock = new ManualClock();
  await using kubelet = await startKubelet({ clock });
  await using plugin = await rawPlugin(kubelet);
  await plugin.register();
  await kubelet.stop();
  await clock.advance(600_000);
  await kubelet.start();
  await clock.advance(300_000);
  assert.deepEqual(kubelet.resources(), [R]);
  await clock.advance(1);
  assert.deepEqual(kubelet.resources(), []);
});

test("a kubelet that has just restarted lists no pods, until it has heard of them", async () => {
  const clock = new ManualClock(),
    podResourcesSocket = "/var/lib/kubelet/pod-resources/kubelet.sock";
  await using kubelet = await startKubelet({ clock, podResourcesSocket });
  await using plugin = await rawPlugin(kubelet);
  await plugin.register();
  await kubelet.waitFor(R);
  await kubelet.admit({ [R]: 1 });
  const source = holderSource({ transport: kubelet.transport, clock, podResourcesSocket });
  const count = async () => (await source.list()).length;
  assert.equal(await count(), 1);
  await kubelet.restart();
  assert.equal(await count(), 0);
  await clock.advance(1000);
  assert.equal(await count(), 1);
});

test("the kubelet makes one connection to a plugin that is listening", async () => {
  await using kubelet = await startKubelet({ clock: new ManualClock() });
  await using plugin = await rawPlugin(kubelet);
  const { transport } = kubelet, dialled = [];
  for (const way of ["connect", "attach"]) {
    const dial = transport[way];
    transport[way] = (path, ...rest) => (dialled.push(path), dial.call(transport, path, ...rest));
  }
  await plugin.register();
  assert.equal(dialled.filter((path) => !path.endsWith("/kubelet.sock")).length, 1);
});
