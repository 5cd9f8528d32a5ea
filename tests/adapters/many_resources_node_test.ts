import assert from "node:assert/strict";
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { test } from "node:test";
import { Registration } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import { createNodeTransport } from "../../mod.ts";
import { Changes } from "../../src/core/changes.ts";
import { unaryRoute } from "../../src/core/rpc.ts";
import { abortable } from "../../src/core/waiting.ts";
import { ManualClock, startKubelet } from "../../testing.ts";
import { devices, patience, serving, temporaryFolder } from "../support/serving.ts";

const NAMES = Array.from({ length: 100 }, (_, i) => `t.io/r${i}`);

/** Serves every name on one transport. With time stopped, only events can explain a recovery. */
function serveAll(transport, pluginDirectory) {
  const plugins = NAMES.map((resource) =>
    serving({ transport, pluginDirectory }, { resource, devices: devices(resource) }, {
      clock: new ManualClock(),
    })
  );
  return { plugins, [Symbol.asyncDispose]: () => Promise.all(plugins.map(({ close }) => close())) };
}

/** Waits for one name at a time, so that a busy machine gets a whole deadline for each. */
async function listed(kubelet, names) {
  for (const name of names) await kubelet.waitFor(name, { healthy: [name] });
}

test("many resources share their watch, their readings and their connection", async (t) => {
  using folder = temporaryFolder();
  await using kubelet = await startKubelet({ pluginDirectory: folder.path });
  const transport = createNodeTransport();
  const spies = ["watch", "attach", "connect"].map((name) => t.mock.method(transport, name));
  spies.push(t.mock.method(fs, "readdirSync"));
  syncBuiltinESMExports();

  await using _ = serveAll(transport, folder.path);
  await listed(kubelet, NAMES);
  assert.deepEqual(spies.map(({ mock }) => mock.callCount()), [1, 1, 1, 2]);
  await kubelet.restart();
  await listed(kubelet, NAMES);
  for (const { mock } of spies) assert.ok(mock.callCount() < 30, `${mock.callCount()} calls`);
});

test("registrations take turns, and a kubelet that never answers holds nobody", async () => {
  using folder = temporaryFolder();
  const transport = createNodeTransport(), changes = new Changes(), open = new Set();
  let most = 0;
  const frozen = await transport.serve(
    `${folder.path}/kubelet.sock`,
    unaryRoute(Registration.method.register, ({ resourceName }, signal) => {
      most = Math.max(most, open.add(resourceName).size);
      changes.notify();
      return abortable(new Promise(() => {}), signal).finally(() => open.delete(resourceName));
    }),
  );
  await using all = serveAll(transport, folder.path);
  await changes.until(() => open.size >= 16, patience());
  await all.plugins.at(-1).close();
  await all.plugins[0].close();
  await changes.until(() => open.has(NAMES[16]), patience());
  assert.ok(most <= 17, `${most} calls were open at once`);

  await frozen.close();
  await using kubelet = await startKubelet({ pluginDirectory: folder.path });
  await listed(kubelet, NAMES.slice(1, -1));
});
