import assert from "node:assert/strict";
import { test } from "node:test";
import { CHECKS, runChecks } from "../../src/kubelet/conformance/run.ts";
import { createMemoryTransport, ManualClock, startKubelet } from "../../testing.ts";
import { rawPlugin } from "../support/raw_plugin.ts";
import { deferred, devices, serving } from "../support/serving.ts";

const pluginDirectory = "/plugins";

async function check(launch, transport = createMemoryTransport()) {
  const clock = new ManualClock(), results = [], place = { transport, pluginDirectory };
  const options = { ...place, clock, signal: new AbortController().signal };
  let done = false;
  const running = (async () => {
    for await (const result of runChecks({ ...options, launch: () => launch(place, clock) })) {
      results.push(result);
    }
  })().finally(() => done = true);
  running.catch(() => {});
  while (!done) await clock.advance(500);
  await running;
  assert.ok(clock.now() <= 60_000);
  return results;
}

const failed = (results) => results.filter((r) => r.verdict === "fail").map(({ name }) => name);

let launches = 0;

/** A plugin written by hand, right in every way but for `flaws`. */
const handWritten = (flaws) => (place, clock) => {
  const { transport } = place, run = ++launches, ended = deferred();
  const kubelet = () => transport.stamp(`${pluginDirectory}/kubelet.sock`);
  const socket = flaws.uniqueSocket ? `raw-${run}.sock` : "raw.sock";
  const ids = flaws.changingIds ? [`a${run}`] : flaws.ids === undefined ? ["a", "b"] : flaws.ids;
  const grant = (id) => {
    if (!flaws.trusting && !ids.includes(id)) throw new Error("Unknown ID");
    const containerPath = flaws.containerPath ?? `/dev/${id}`;
    return { hostPath: `/dev/${id}`, containerPath, permissions: flaws.permissions ?? "rw" };
  };
  let plugin, seen, dropped = false, cancel, stopped = false;

  async function tick() {
    if (flaws.needsKubelet && !plugin && !kubelet()) return ended.resolve("exit code 1");
    const restarted = kubelet() !== seen && !(flaws.registersOnce && plugin);
    if (!flaws.mute && kubelet() && (restarted || (dropped && kubelet() === seen && !flaws.deaf))) {
      seen = kubelet();
      await plugin?.close();
      transport.remove(`${pluginDirectory}/${socket}`);
      plugin = await rawPlugin(place, {
        ...{ socket, ids, ...flaws.raw },
        answer: (asked) => ({ devices: asked.slice(0, flaws.grants).map(grant) }),
        onStream: (signal) => signal.addEventListener("abort", () => dropped = true),
      });
      dropped = false;
      await plugin.register(flaws.request).catch(() => {});
    } else if (flaws.chatty) plugin?.send(ids);
    if (!stopped) cancel = clock.after(flaws.everyMs ?? 400, tick);
  }
  void tick();

  async function stop(leaveSocket) {
    if (stopped) return;
    stopped = true;
    cancel?.();
    await plugin?.close();
    if (leaveSocket && plugin) await transport.serve(`${pluginDirectory}/${socket}`, {});
    ended.resolve();
  }
  return {
    ended: ended.promise,
    terminate() {
      if (flaws.farewell) plugin.send([]);
      if (!flaws.stubborn) clock.after(1, () => stop(flaws.untidy));
    },
    kill: () => stop(true),
  };
};

const BROKEN = [
  ["registration", { mute: true }],
  ["registration", { request: { version: "v1" } }],
  ["registration resource-names", { raw: { resource: "kubernetes.io/x" } }],
  ["first-list", { ids: null }],
  ["device-ids", { ids: ["a", "x".repeat(64)] }],
  ["repeated-lists", { chatty: true }],
  ["options", { request: { options: { preStartRequired: true } } }],
  ["options", { raw: { prefer: () => ["a"] } }],
  ["options", {
    raw: { options: { preStartRequired: true }, preStart: () => Promise.reject("No") },
  }],
  ["allocate", { permissions: "" }],
  ["allocate-unknown", { trusting: true }],
  ["allocate-several", { grants: 1 }],
  ["container-paths", { containerPath: "/dev/x" }],
  ["kubelet-restart", { registersOnce: true }],
  ["recovery-time", { everyMs: 5000 }],
  ["dropped-stream", { deaf: true }],
  ["clean-exit", { stubborn: true }],
  ["clean-exit", { farewell: true }],
  ["clean-exit", { untidy: true }],
  ["late-kubelet", { needsKubelet: true }],
  ["stable-ids", { changingIds: true }],
  ["crash-recovery", { uniqueSocket: true }],
];

for (const [names, flaws] of BROKEN) {
  test(`check fails only ${names} for a plugin with ${JSON.stringify(flaws).slice(0, 50)}`, async () => {
    assert.deepEqual(failed(await check(handWritten(flaws))), names.split(" "));
  });
}

test("every check has a plugin that fails it", () => {
  const covered = new Set(BROKEN.flatMap(([names]) => names.split(" ")));
  assert.deepEqual([...covered].sort(), CHECKS.map(({ name }) => name).sort());
});

test("a sound plugin passes every check, written by hand or with the library", async () => {
  const withLibrary = (place, clock) => {
    const plugin = serving(place, { devices: devices("a", "b") }, { clock });
    return { ended: plugin.done, terminate: plugin.close, kill: plugin.close };
  };
  for (const launch of [handWritten({}), withLibrary]) {
    assert.deepEqual((await check(launch)).filter(({ verdict }) => verdict !== "pass"), []);
  }
});

test("check leaves others' sockets alone, and refuses a live kubelet's directory", async () => {
  const transport = createMemoryTransport();
  transport.makeDirectory(pluginDirectory);
  await transport.serve(`${pluginDirectory}/other.sock`, {});
  await check(handWritten({}), transport);
  assert.deepEqual(transport.sockets(pluginDirectory), ["other.sock"]);

  await using _ = await startKubelet({ transport, pluginDirectory });
  await transport.serve(`${pluginDirectory}/other.sock`, {});
  await assert.rejects(check(() => assert.fail("launched"), transport), /a kubelet answers there/);
  assert.deepEqual(transport.sockets(pluginDirectory).sort(), ["kubelet.sock", "other.sock"]);
});
