import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { renameSync } from "node:fs";
import { test } from "node:test";
import { PodResourcesLister } from "../../gen/podresources/v1/api_pb.ts";
import { acceptPlugins, connectPlugin, listHolders } from "../../kubelet.ts";
import { createNodeTransport } from "../../mod.ts";
import { unaryRoute } from "../../src/core/rpc.ts";
import { createMemoryTransport, ManualClock, startKubelet } from "../../testing.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import { deferred, R, temporaryFolder } from "../support/serving.ts";

const DONE = { done: true, value: undefined };
const REASON = new Error("Enough");

for (const adapter of ["memory", "node"]) {
  /** `options` names a transport only in memory, so that real sockets test the default. */
  const each = (behaviour, body) =>
    test(`${behaviour} (${adapter})`, async () => {
      using folder = temporaryFolder();
      const transport = adapter === "node" ? createNodeTransport() : createMemoryTransport();
      const directory = folder.path, options = adapter === "node" ? {} : { transport };
      transport.makeDirectory(directory);
      const sockets = () => transport.sockets(directory).sort();
      await body({ transport, pluginDirectory: directory, directory, options, sockets });
    });
  const watched = async (place, options) => {
    const ended = deferred();
    const onStream = (signal) => signal.addEventListener("abort", ended.resolve);
    return { ...await rawPlugin(place, { ...options, onStream }), ended: ended.promise };
  };

  each("listAndWatch can be left during a read, and the connection stays", async (place) => {
    await using raw = await watched(place, { options: { preStartRequired: true } });
    using plugin = await connectPlugin(`${place.directory}/raw.sock`, place.options);
    assert.deepEqual(plugin.options, { preStart: true, prefer: false });
    const listeners = getEventListeners(plugin.disconnected, "abort"),
      lists = plugin.listAndWatch();
    assert.deepEqual((await lists.next()).value.map(({ id }) => id), ["a", "b"]);
    raw.send(["c"], "Unhealthy");
    assert.deepEqual((await lists.next()).value, [{ id: "c", health: "Unhealthy", numa: [] }]);
    assert.deepEqual(await Promise.all([lists.next(), lists.return()]), [DONE, DONE]);
    await raw.ended;
    assert.equal((await plugin.allocate(["c"])).nodes[0].path, "/dev/c");
    assert.deepEqual(getEventListeners(plugin.disconnected, "abort"), listeners);
  });

  each("connectPlugin's signal ends a dial, and later a pending read", async (place) => {
    const socket = `${place.directory}/raw.sock`, early = new AbortController();
    const dialling = connectPlugin(socket, { ...place.options, signal: early.signal });
    early.abort(REASON);
    await assert.rejects(dialling, REASON);
    await assert.rejects(connectPlugin("raw.sock", place.options), TypeError);

    await using raw = await watched(place);
    const stop = new AbortController(), options = { ...place.options, signal: stop.signal };
    (await connectPlugin(socket, options)).disconnect();
    assert.equal(getEventListeners(stop.signal, "abort").length, 0);
    const lists = (await connectPlugin(socket, options)).listAndWatch();
    await lists.next();
    const pending = lists.next();
    stop.abort(REASON);
    await assert.rejects(pending, REASON);
    await raw.ended;
  });

  each("after a hang-up every call rejects with its reason, whatever its signal", async (place) => {
    await using raw = await rawPlugin(place, { answer: () => new Promise(() => {}) });
    const plugin = await connectPlugin(`${place.directory}/raw.sock`, place.options);
    const signals = [undefined, new AbortController().signal];
    const open = signals.map((signal) => plugin.allocate(["a"], signal));
    plugin.disconnect(REASON);
    const later = signals.map((signal) => plugin.preStart(["a"], signal));
    await Promise.all([...open, ...later].map((call) => assert.rejects(call, REASON)));
    assert.equal(raw.calls.preStart, 0);
  });

  each("acceptPlugins keeps plugins that register before and between reads", async (place) => {
    const refused = [], seen = [], { directory, options } = place;
    const onRefused = (resource) => refused.push(resource);
    const plugins = acceptPlugins({ directory, ...options, onRefused });
    await plugins.ready;
    await using raw = await rawPlugin(place);
    await raw.register({ resourceName: "t.io/1" });
    await assert.rejects(raw.register({ resourceName: "bad" }), /is invalid/);
    await raw.register({ resourceName: "t.io/2" });
    for await (const registered of plugins) {
      if (seen.push(registered) === 1) await raw.register({ resourceName: "t.io/3" });
      if (seen.length === 3) break;
    }
    assert.deepEqual(seen.map(({ resource }) => resource), ["t.io/1", "t.io/2", "t.io/3"]);
    assert.ok(seen.every(({ plugin }) => plugin.disconnected.aborted));
    assert.deepEqual([refused, place.sockets()], [["bad"], ["raw.sock"]]);
  });

  for (const way of ["left", "aborted"]) {
    each(`acceptPlugins lets go when it is ${way} during a read`, async (place) => {
      const stop = new AbortController(), { directory, options } = place;
      const plugins = acceptPlugins({ directory, ...options, signal: stop.signal });
      const reader = plugins[Symbol.asyncIterator]();
      await plugins.ready;
      await using raw = await watched(place);
      await raw.register();
      await (await reader.next()).value.plugin.listAndWatch().next();
      const pending = reader.next();
      if (way === "left") {
        assert.deepEqual(await Promise.all([pending, reader.return()]), [DONE, DONE]);
      } else {
        stop.abort(REASON);
        await assert.rejects(pending, REASON);
      }
      assert.deepEqual(place.sockets(), ["raw.sock"]);
      assert.equal(getEventListeners(stop.signal, "abort").length, 0);
      await raw.ended;
    });
  }

  each("acceptPlugins deletes nothing if it is stopped before it listens", async (place) => {
    await using _ = await rawPlugin(place);
    const options = { directory: place.directory, ...place.options };
    await acceptPlugins(options).close();
    const aborted = acceptPlugins({ ...options, signal: AbortSignal.abort(REASON) });
    await assert.rejects(aborted[Symbol.asyncIterator]().next(), REASON);
    assert.deepEqual(place.sockets(), ["raw.sock"]);
  });

  each("acceptPlugins displaces no kubelet, even one that starts with it", async (place) => {
    const options = { directory: place.directory, ...place.options };
    await using one = acceptPlugins(options), other = acceptPlugins(options);
    const outcomes = await Promise.allSettled([one.ready, other.ready]);
    assert.deepEqual(outcomes.map(({ status }) => status).sort(), ["fulfilled", "rejected"]);
    await using raw = await rawPlugin(place);
    await assert.rejects(async () => {
      for await (const _ of acceptPlugins(options));
    }, /a kubelet answers there/);
    assert.deepEqual(place.sockets(), ["kubelet.sock", "raw.sock"]);
    await raw.register();
  });

  each("listHolders names each ID's container", async ({ transport, directory, options }) => {
    const socket = `${directory}/list/kubelet.sock`;
    await assert.rejects(listHolders({ ...options, socket }), { code: 14 });
    await using kubelet = await startKubelet(
      { transport, pluginDirectory: directory, podResourcesSocket: socket },
    );
    await using raw = await rawPlugin(kubelet);
    await raw.register();
    await kubelet.waitFor(R);
    await kubelet.admit({ [R]: 1 }, { name: "p" });
    assert.deepEqual(await listHolders({ ...options, socket }), [
      { resource: R, id: "a", namespace: "default", pod: "p", container: "main" },
    ]);
  });
}

test("a kubelet replaces a dead pod-resources socket, and stops again at a live one", async () => {
  using folder = temporaryFolder();
  const transport = createNodeTransport(), podResourcesSocket = `${folder.path}/list.sock`;
  const killed = await transport.serve(`${folder.path}/old.sock`, {});
  renameSync(`${folder.path}/old.sock`, podResourcesSocket);
  await killed.close();
  const start = (name) =>
    startKubelet({ pluginDirectory: `${folder.path}/${name}`, podResourcesSocket });
  await using _ = await start("one");
  await assert.rejects(start("other"), /a kubelet answers there/);
  assert.deepEqual(transport.sockets(`${folder.path}/other`), []);
  assert.deepEqual(await listHolders({ socket: podResourcesSocket }), []);
});

test("listHolders asks at the usual place, until its signal or its deadline", async () => {
  const transport = createMemoryTransport(), clock = new ManualClock();
  transport.makeDirectory("/var/lib/kubelet/pod-resources");
  await transport.serve("/var/lib/kubelet/pod-resources/kubelet.sock", {
    "/v1.PodResourcesLister/List": { unary: () => new Promise(() => {}) },
  });
  const stop = new AbortController();
  const late = assert.rejects(listHolders({ transport, clock }), /did not answer in 2000 ms/);
  const aborted = assert.rejects(listHolders({ transport, clock, signal: stop.signal }), REASON);
  stop.abort(REASON);
  await Promise.all([late, aborted, clock.advance(2000)]);
  await assert.rejects(listHolders({ transport, socket: "kubelet.sock" }), TypeError);
});

test("listHolders gives a device once, though a kubelet lists it for each NUMA node", async () => {
  const transport = createMemoryTransport(), socket = "/list.sock";
  const devices = [["a"], ["a"], ["b"]].map((deviceIds) => ({ resourceName: R, deviceIds }));
  const list = () => ({ podResources: [{ containers: [{ devices }] }] });
  await transport.serve(socket, unaryRoute(PodResourcesLister.method.list, list));
  assert.deepEqual((await listHolders({ transport, socket })).map(({ id }) => id), ["a", "b"]);
});
