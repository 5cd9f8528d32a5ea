// One set of scenarios, played against the embedded kubelet and the real one.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { rawPlugin } from "../support/raw_plugin.ts";
import { deferred } from "../support/serving.ts";
import { soon } from "./cluster.ts";
import { embedded, real } from "./kubelets.ts";

const telling = (ids) => ({ envs: { IDS: ids.toSorted().join() } });

const failed = (cause, resource) =>
  new RegExp(`Allocate failed due to ${cause}; cannot allocate unhealthy devices ${resource}`);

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

  async "a limit of 0 calls nothing, and -1 and fractions are refused"(world, resource) {
    await using plugin = await rawPlugin(world.place, {
      resource,
      options: { preStartRequired: true },
    });
    await plugin.register();
    await world.counts(resource, 2);
    await world.admit({ [resource]: 0, "parity.io/unknown": 0 });
    assert.deepEqual([plugin.calls.allocate, plugin.calls.preStart], [0, 0]);
    await assert.rejects(world.admit({ [resource]: -1 }), /must be greater than or equal to 0/);
    await assert.rejects(world.admit({ [resource]: 0.5 }), /must be an integer/);
    plugin.send(["a", "b"], "Unhealthy");
    await world.counts(resource, 0, 2);
    await assert.rejects(world.admit({ [resource]: 0 }), /no healthy devices present/);
  },

  async "later containers reuse an init container's IDs, but not a sidecar's"(world, resource) {
    const calls = [], text = (ids) => ids.toSorted().join("");
    await using plugin = await rawPlugin(world.place, {
      ...{ resource, ids: ["a", "b", "c", "d", "e"] },
      options: { getPreferredAllocationAvailable: true, preStartRequired: true },
      answer: (ids) => (calls.push(`allocate ${text(ids)}`), telling(ids)),
      prefer({ availableDeviceIds: available, mustIncludeDeviceIds: must, allocationSize: size }) {
        calls.push(`prefer ${size} of ${text(available)} with [${text(must)}]`);
        return available.filter((id) => !must.includes(id)).sort().slice(must.length - size);
      },
    });
    await plugin.register();
    await world.counts(resource, 5);
    const asking = (n, sidecar = false) => ({ limits: { [resource]: n }, sidecar });
    const pod = await world.admit({ [resource]: 3 }, [asking(1), asking(1, true), asking(2)]);
    assert.deepEqual(calls, [
      ...["prefer 1 of abcde with []", "allocate e", "allocate e"],
      ...["prefer 2 of abcd with []", "allocate cd", "prefer 3 of abcd with [cd]", "allocate bcd"],
    ]);
    assert.deepEqual([await pod.env("IDS"), plugin.calls.preStart], ["b,c,d", 4]);
    assert.deepEqual(await world.holders(resource), ["init-2 e", "main b", "main c", "main d"]);
    await pod.restart();
    assert.equal(plugin.calls.preStart, 5);
    await assert.rejects(world.admit({ [resource]: 3 }, [asking(1)]), /Requested: 2, Available: 0/);
  },

  async "an init container's IDs stay held, though they are not listed"(world, resource) {
    await using plugin = await rawPlugin(world.place, { resource, answer: telling });
    await plugin.register();
    await world.counts(resource, 2);
    await world.admit({}, [{ limits: { [resource]: 2 } }]);
    assert.deepEqual(await world.holders(resource), []);
    await assert.rejects(world.admit({ [resource]: 1 }), /Requested: 1, Available: 0/);
  },

  async "a pod's status has the health that was last listed, or else Healthy"(world, resource) {
    await using plugin = await rawPlugin(world.place, { resource, answer: telling });
    await plugin.register();
    await world.counts(resource, 2);
    const pod = await world.admit({ [resource]: 2 });
    const shows = (a, b) =>
      soon(async () => assert.deepEqual(await pod.health(), { [resource]: { a, b } }));
    await shows("Healthy", "Healthy");
    plugin.send(["a", "b"], "healthy");
    await shows("Unhealthy", "Unhealthy");
    plugin.send(["b"], "Unhealthy");
    await shows("Healthy", "Unhealthy");
    plugin.send([{ id: "a", health: "Unhealthy" }, "b"]);
    await shows("Unhealthy", "Healthy");
    await plugin.close();
    await world.counts(resource, 0, 2);
    await pod.restart(); // The status is then sure to be newer than the plugin's end.
    await shows("Unhealthy", "Healthy");
    await world.restart();
    await shows("Healthy", "Healthy");
  },

  async "a reboot fails a pod whose plugin is late, and frees its ID"(world, resource) {
    await using before = await rawPlugin(world.place, { resource, answer: telling });
    await before.register();
    await world.counts(resource, 2);
    const pod = await world.admit({ [resource]: 1 }), plain = await world.admit({});
    await world.reboot();
    assert.match(await pod.rebooted(), failed("no healthy devices present", resource));
    assert.equal(await plain.rebooted(), undefined);
    await using after = await rawPlugin(world.place, {
      resource,
      socket: "after.sock",
      answer: telling,
    });
    await after.register();
    await world.counts(resource, 2);
    await world.admit({ [resource]: 2 });
  },

  async "a reboot replays the answers for healthy IDs, and fails other pods"(world, resource) {
    await using before = await rawPlugin(world.place, { resource, ids: [], answer: telling });
    await before.register();
    const ids = [], pods = [], limits = { [resource]: 1 };
    const specs = { a: [limits, [{ limits }]], b: [limits], c: [limits], d: [{}, [{ limits }]] };
    for (const [id, spec] of Object.entries(specs)) {
      ids.push(id);
      before.send(ids);
      await world.counts(resource, ids.length);
      pods.push(await world.admit(...spec));
    }
    await using stack = { [Symbol.asyncDispose]: () => stack.after?.close() };
    await world.reboot(async () => {
      stack.after = await rawPlugin(world.place, {
        ...{ resource, socket: "after.sock", options: { preStartRequired: true } },
        ids: ["a", { id: "b", health: "Unhealthy" }, "new"],
      });
      await stack.after.register();
      await world.listed(resource, "new");
      assert.deepEqual(await world.holders(resource), []);
    });
    const [kept, ...lost] = pods;
    for (const pod of lost) {
      const cause = "previously allocated devices are no longer healthy";
      assert.match(await pod.rebooted(), failed(cause, resource));
    }
    assert.equal(await kept.rebooted(), undefined);
    const { allocate, preStart } = stack.after.calls;
    assert.deepEqual([await kept.env("IDS"), allocate, preStart], ["a", 0, 2]);
    assert.deepEqual(await world.holders(resource), ["main a"]);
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
