import assert from "node:assert/strict";
import { readdirSync, readFileSync, readlinkSync, rmSync } from "node:fs";
import { dirname } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { createNodeTransport } from "../../mod.ts";
import { unaryRoute } from "../../src/core/rpc.ts";
import { Registration } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import { Kubelet, ManualClock } from "../../testing.ts";
import { eventually } from "../support/process.ts";
import { deferred, devices, R, serving, temporaryFolder } from "../support/serving.ts";

/** The process's open sockets, inotify watches and timers. */
function openThings() {
  const descriptors = readdirSync("/proc/self/fd").map((fd) => {
    try {
      return readlinkSync(`/proc/self/fd/${fd}`) + readFileSync(`/proc/self/fdinfo/${fd}`, "utf8");
    } catch {
      return ""; // The one that listed the folder.
    }
  }).join("\n");
  const timers = process.getActiveResourcesInfo().filter((kind) => kind === "Timeout");
  return [
    ...descriptors.match(/^(socket:\[\d+\]|inotify wd:\w+)/gm) ?? [],
    ...timers.map((_, i) => `timer ${i}`),
  ];
}

/** Runs on real sockets, with a kubelet that is not started yet, and then looks for leaks. */
function scenario(name, body) {
  test(`on real sockets, ${name}`, async () => {
    using folder = temporaryFolder();
    const before = openThings(), pluginDirectory = `${folder.path}/kubelet/plugins`;
    {
      await using kubelet = new Kubelet({ transport: createNodeTransport(), pluginDirectory });
      // With time stopped, only events can explain a recovery.
      const start = (plugin = { devices: devices("a") }, options = { clock: new ManualClock() }) =>
        serving(kubelet, plugin, options);
      await body(kubelet, start);
    }
    assert.deepEqual(createNodeTransport().sockets(pluginDirectory), []);
    await eventually(() =>
      assert.deepEqual(openThings().filter((thing) => !before.includes(thing)), [])
    );
  });
}

scenario("a kubelet that starts late is found", async (kubelet, start) => {
  await using plugin = start();
  await plugin.until(({ state }) => state === "blocked");
  assert.match(plugin.logs[0].reason, /plugins" does not exist/);
  await kubelet.start();
  await kubelet.waitFor(R, { healthy: ["a"] });
});

scenario("100 quick restarts each end in a list", async (kubelet, start) => {
  await kubelet.start();
  await using _ = start();
  for (let i = 0; i < 100; i++) {
    await kubelet.restart();
    if (i % 3 !== 1) await kubelet.waitFor(R, { healthy: ["a"] });
  }
  assert.equal(readdirSync(kubelet.pluginDirectory).length, 2);
});

scenario("a dropped stream is answered with a fresh socket", async (kubelet, start) => {
  await kubelet.start();
  await using plugin = start();
  await plugin.until(({ state }) => state === "registered");
  const { path } = kubelet.plugin(R);
  await kubelet.dropStream(R);
  await kubelet.waitFor(R, { registrations: 2 });
  assert.notEqual(kubelet.plugin(R).path, path);
  assert.ok(plugin.statuses.some(({ reason }) => reason === "it closed the stream"));
});

scenario(
  "a restart that keeps sockets, and a deleted socket, are noticed",
  async (kubelet, start) => {
    await kubelet.start();
    await using _ = start(undefined, {});
    await kubelet.waitFor(R);
    await kubelet.restart({ keepSockets: true });
    await kubelet.waitFor(R, { registrations: 2 });
    rmSync(kubelet.plugin(R).path);
    await kubelet.waitFor(R, ({ registrations }) => registrations > 2);
  },
);

scenario("a recreated plugin directory is followed", async (kubelet, start) => {
  await kubelet.start();
  await using _ = start();
  for (let i = 0; i < 3; i++) {
    await kubelet.waitFor(R, { healthy: ["a"] });
    await kubelet.stop();
    rmSync(dirname(kubelet.pluginDirectory), { recursive: true });
    await kubelet.start();
  }
  await kubelet.waitFor(R, { healthy: ["a"] });
});

scenario(
  "a refused registration is reported once and tried again on new sockets",
  async (kubelet, start) => {
    const { transport, pluginDirectory } = kubelet, endpoints = new Set(), enough = deferred();
    transport.makeDirectory(pluginDirectory);
    const refusing = await transport.serve(
      `${pluginDirectory}/kubelet.sock`,
      unaryRoute(Registration.method.register, ({ endpoint }) => {
        if (endpoints.add(endpoint).size === 4) enough.resolve();
        throw new Error(`not ${endpoint}`);
      }),
    );
    await using plugin = start(undefined, {});
    await enough.promise;
    assert.equal(plugin.state, "waiting");
    assert.equal(
      plugin.logs.filter(({ reason }) => /registration failed: not/.test(reason)).length,
      1,
    );
    await refusing.close();
    await kubelet.start();
    await kubelet.waitFor(R);
  },
);

scenario("a second instance stands by, and takes over", async (kubelet, start) => {
  await kubelet.start();
  await using first = start();
  await kubelet.waitFor(R);
  await using second = start({ devices: devices("b") }, {});
  await second.until(({ state }) => state === "standby");
  await kubelet.dropStream(R);
  await kubelet.waitFor(R, { healthy: ["a"], registrations: 2 });
  await first.close();
  await kubelet.waitFor(R, { healthy: ["b"] });
});

scenario("a slow reader skips to the newest list, and holds nobody up", async (kubelet, start) => {
  await kubelet.start();
  await using plugin = start({});
  const list = (round) =>
    Array.from({ length: 2000 }, (_, i) => ({ id: `${round}-${i}`.padEnd(60) }));
  plugin.feed(list(0));
  await kubelet.waitFor(R);
  const slow = kubelet.plugin(R).listAndWatch();
  await slow.next();
  for (let round = 1; round <= 60; round++) {
    plugin.feed(list(round));
    await kubelet.waitFor(R, ({ healthy }) => healthy[0].startsWith(`${round}-`));
  }
  let read = 0;
  for await (const [{ id }] of slow) if (++read && id.startsWith("60-")) break;
  assert.ok(read < 30, `it was sent ${read} lists`);
  assert.equal(kubelet.view(R).registrations, 1);
});

scenario("a hook that hangs or throws fails only its own pod", async (kubelet, start) => {
  await kubelet.start();
  const clock = new ManualClock(), hanging = deferred();
  await using _ = start({
    devices: devices("hangs", "throws", "works"),
    allocate([{ id }]) {
      if (id === "throws") throw new Error("Firmware missing");
      if (id === "hangs") return hanging.resolve(), new Promise(() => {});
    },
  }, { clock });
  await kubelet.waitFor(R);
  const hung = assert.rejects(kubelet.admit({ [R]: ["hangs"] }), /did not answer/);
  await hanging.promise;
  await clock.advance(10_000);
  await hung;
  await assert.rejects(kubelet.admit({ [R]: ["throws"] }), /Firmware missing/);
  assert.equal((await kubelet.admit({ [R]: ["works"] })).nodes.length, 1);
});
