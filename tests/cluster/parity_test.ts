// One set of scenarios, played against the embedded kubelet and the real one.
import assert from "node:assert/strict";
import { existsSync, statSync } from "node:fs";
import { test } from "node:test";
import { createNodeTransport } from "../../mod.ts";
import { startKubelet } from "../../testing.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import { deferred, temporaryFolder } from "../support/serving.ts";
import { counts, createPod, kubelet as realKubelet, PLUGIN_DIRECTORY, soon } from "./cluster.ts";

async function embedded() {
  const folder = temporaryFolder();
  const kubelet = await startKubelet({ pluginDirectory: folder.path });
  return {
    place: kubelet,
    counts: (resource, allocatable, capacity = allocatable) =>
      soon(() =>
        assert.deepEqual([kubelet.view(resource).allocatable, kubelet.view(resource).capacity], [
          allocatable,
          capacity,
        ])
      ),
    restart: () => kubelet.restart(),
    async admit(limits) {
      const pod = await kubelet.admit(limits);
      if (pod.waiting) throw new Error(`waiting: ${pod.waiting}`);
      return {
        ...{ restart: () => pod.restartContainer(), release: () => pod.release() },
        env: (name) => pod.env[name],
        minor: (path) =>
          statSync(pod.nodes.find((node) => node.containerPath === path).path).rdev & 0xff,
      };
    },
    close: () => kubelet.stop().then(folder[Symbol.dispose]),
  };
}

function real() {
  const pods = [];
  return {
    place: { transport: createNodeTransport(), pluginDirectory: PLUGIN_DIRECTORY },
    counts,
    restart: () => realKubelet("stop").then(() => realKubelet("start")),
    async admit(limits) {
      // Naming the node goes round the scheduler, so that the kubelet does the refusing.
      const pod = await createPod(limits, { nodeName: "test-node" });
      pods.push(pod);
      const { phase, message, state } = await soon(async () => {
        const status = await pod.status();
        assert.ok(
          status.phase === "Failed" || status.state.running || status.state.waiting.message,
        );
        return status;
      });
      if (phase === "Failed") throw new Error(message);
      if (state.waiting) throw new Error(`waiting: ${state.waiting.message}`);
      return {
        ...{ restart: () => pod.kill().then(() => pod.running(1)), release: pod.delete },
        env: (name) => pod.exec(`echo $${name}`),
        minor: async (path) => parseInt((await pod.number(path)).split(":")[1], 16),
      };
    },
    close: () => Promise.all(pods.map((pod) => pod.delete())),
  };
}

const telling = (ids) => ({ envs: { IDS: ids.toSorted().join() } });

const SCENARIOS = {
  async "registrations are refused in the same words"({ place }, resource) {
    await using plugin = await rawPlugin(place, { resource });
    await assert.rejects(plugin.register({ version: "v1" }), {
      code: 2,
      message: /^requested API version "v1" is not supported by kubelet/,
    });
    await assert.rejects(plugin.register({ resourceName: "notkubernetes.io/x" }), {
      code: 2,
      message: 'the ResourceName "notkubernetes.io/x" is invalid',
    });
    await assert.rejects(plugin.register({ endpoint: "none.sock" }), {
      code: 2,
      message: /failed to dial device plugin/,
    });
  },

  async "a lost plugin's devices turn unhealthy, and a running pod can restart"(world, resource) {
    await using plugin = await rawPlugin(world.place, { resource, answer: telling });
    await plugin.register();
    await world.counts(resource, 2);
    plugin.send(["a", "a", "b", "c"], "healthy");
    await world.counts(resource, 0, 3);
    plugin.send(["a", "b"]);
    await world.counts(resource, 2);
    const pod = await world.admit({ [resource]: 1 });
    await plugin.close();
    await world.counts(resource, 0, 2);
    await assert.rejects(
      world.admit({ [resource]: 1 }),
      /Allocate failed due to no healthy devices present/,
    );
    await pod.restart();
  },

  async "preferences count, IDs are held until release, and answers are replayed"(world, resource) {
    await using plugin = await rawPlugin(world.place, {
      ...{ resource, ids: ["a", "b", "c"], answer: telling, prefer: () => ["unknown", "b", "c"] },
      options: { getPreferredAllocationAvailable: true, preStartRequired: true },
    });
    await plugin.register();
    await world.counts(resource, 3);
    const pod = await world.admit({ [resource]: 2 });
    await pod.restart();
    assert.deepEqual([await pod.env("IDS"), plugin.calls.allocate, plugin.calls.preStart], [
      "b,c",
      1,
      2,
    ]);
    await assert.rejects(
      world.admit({ [resource]: 2 }),
      /requested number of devices unavailable for \S+ Requested: 2, Available: 1/,
    );
    await pod.release();
    assert.equal(await (await world.admit({ [resource]: 3 })).env("IDS"), "a,b,c");
  },

  async "the first node at a container path wins"(world, resource) {
    const at = (hostPath) => ({ hostPath, containerPath: "/dev/x", permissions: "rw" });
    await using plugin = await rawPlugin(world.place, {
      resource,
      answer: () => ({ devices: [at("/dev/full"), at("/dev/zero")] }),
    });
    await plugin.register();
    await world.counts(resource, 2);
    assert.equal(await (await world.admit({ [resource]: 1 })).minor("/dev/x"), 7);
  },

  async "a failed Allocate fails the pod, and a failed PreStartContainer makes it wait"(
    world,
    resource,
  ) {
    let answer = () => assert.fail("Not today");
    await using plugin = await rawPlugin(world.place, {
      ...{ resource, answer: () => answer(), options: { preStartRequired: true } },
      preStart: () => assert.fail("Not yet"),
    });
    await plugin.register();
    await world.counts(resource, 2);
    await assert.rejects(world.admit({ [resource]: 1 }), /Allocate failed due to .*Not today/);
    answer = () => ({});
    await assert.rejects(
      world.admit({ [resource]: 1 }),
      /waiting: device plugin PreStartContainer rpc failed .*Not yet/,
    );
  },

  async "a list above 4 MiB ends the stream, which is not reopened"(world, resource) {
    const ended = deferred();
    await using plugin = await rawPlugin(world.place, {
      resource,
      onStream: (signal) => signal.onabort = ended.resolve,
    });
    await plugin.register();
    await world.counts(resource, 2);
    plugin.send(["x".repeat(2 ** 22)]);
    await ended.promise;
    await world.counts(resource, 0, 2);
    assert.equal(plugin.calls.streams, 1);
  },

  async "the end of an older stream cuts off the newer plugin"(world, resource) {
    await using older = await rawPlugin(world.place, { resource });
    await using newer = await rawPlugin(world.place, {
      resource,
      socket: "newer.sock",
      ids: ["c"],
    });
    await older.register();
    await world.counts(resource, 2);
    await newer.register();
    await world.counts(resource, 1);
    await older.close();
    await world.counts(resource, 0, 1);
  },

  async "a restart deletes sockets, and keeps what pods hold"(world, resource) {
    await using before = await rawPlugin(world.place, { resource, answer: telling });
    await before.register();
    await world.counts(resource, 2);
    await world.admit({ [resource]: 1 });
    await world.restart();
    assert.equal(existsSync(`${world.place.pluginDirectory}/raw.sock`), false);
    await world.counts(resource, 0);
    await using after = await rawPlugin(world.place, {
      resource,
      socket: "after.sock",
      answer: telling,
    });
    await after.register();
    await world.counts(resource, 2);
    await assert.rejects(world.admit({ [resource]: 2 }), /Requested: 2, Available: 1/);
  },
};

for (const [i, [name, scenario]] of Object.entries(SCENARIOS).entries()) {
  test(`on both kubelets, ${name}`, async () => {
    const worlds = [await embedded(), real()];
    const outcomes = await Promise.allSettled(
      worlds.map((world) => scenario(world, `parity.io/r${i}`)),
    );
    for (const world of worlds) await world.close();
    assert.deepEqual(outcomes.map(({ reason }) => reason?.stack ?? "as expected"), [
      "as expected",
      "as expected",
    ]);
  });
}
