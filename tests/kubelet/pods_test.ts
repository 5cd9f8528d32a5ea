import assert from "node:assert/strict";
import { test } from "node:test";
import { startKubelet } from "../../testing.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import { R } from "../support/serving.ts";

async function registered(kubelet, options) {
  const plugin = await rawPlugin(kubelet, { options: { preStartRequired: true }, ...options });
  await plugin.register();
  await kubelet.waitFor(R, { capacity: 2 });
  return plugin;
}

test("a limit of 0 calls nothing, and one that the API server refuses is an error", async () => {
  await using kubelet = await startKubelet();
  await using plugin = await registered(kubelet);
  assert.deepEqual((await kubelet.admit({ [R]: 0 })).ids, {});
  for (const limit of [-1, 0.5, NaN]) {
    await assert.rejects(kubelet.admit({ [R]: limit }), RangeError);
  }
  assert.deepEqual([plugin.calls.allocate, plugin.calls.preStart], [0, 0]);
});

test("a released pod does not restart", async () => {
  await using kubelet = await startKubelet();
  await using plugin = await registered(kubelet);
  const pod = await kubelet.admit({ [R]: 1 });
  pod.release();
  await assert.rejects(pod.restartContainer(), /the pod was released/);
  assert.equal(plugin.calls.preStart, 1);
});

test("a wait that fails gives the expected and the actual values", async () => {
  await using kubelet = await startKubelet();
  await using _ = await registered(kubelet);
  await assert.rejects(
    kubelet.waitFor(R, { capacity: 2, healthy: ["a"] }, { timeoutMs: 0 }),
    /healthy\. Expected healthy \["a"\], but got \["a","b"\]\.$/,
  );
});

test("the main container reuses an init container's ID, and not a sidecar's", async () => {
  await using kubelet = await startKubelet();
  await using _ = await registered(kubelet);
  const limits = { [R]: 1 };
  const pod = await kubelet.admit(limits, {
    initContainers: [{ limits, sidecar: true }, { limits }],
  });
  assert.deepEqual([...pod.initContainers, pod].map(({ ids }) => ids[R]), [["a"], ["b"], ["b"]]);
});

test("a pod shows the health of its devices", async () => {
  await using kubelet = await startKubelet();
  await using plugin = await registered(kubelet);
  const pod = await kubelet.admit({ [R]: 2 });
  plugin.send([{ id: "a", health: "Unhealthy" }, "b"]);
  await kubelet.waitFor(R, { allocatable: 1 });
  assert.deepEqual(pod.health, { [R]: { a: "Unhealthy", b: "Healthy" } });
});

test("a reboot keeps a pod only if its plugin is in time with its ID healthy", async () => {
  await using kubelet = await startKubelet();
  await using _ = await registered(kubelet);
  const [a, b] = [await kubelet.admit({ [R]: 1 }), await kubelet.admit({ [R]: 1 })];
  let after;
  await kubelet.reboot({
    async beforePods() {
      const ids = ["a", { id: "b", health: "Unhealthy" }];
      after = await registered(kubelet, { socket: "after.sock", ids });
    },
  });
  await using plugin = after;
  assert.deepEqual([a.failure, plugin.calls.allocate, plugin.calls.preStart], [undefined, 0, 1]);
  assert.match(b.failure, /previously allocated devices are no longer healthy/);
  await assert.rejects(b.restartContainer(), /no longer healthy/);

  await kubelet.reboot();
  assert.match(a.failure, /no healthy devices present/);
});
