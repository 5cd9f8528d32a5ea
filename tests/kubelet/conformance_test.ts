import assert from "node:assert/strict";
import { test } from "node:test";
import { CHECKS, runChecks } from "../../src/kubelet/conformance/run.ts";
import { createMemoryTransport, ManualClock, startKubelet } from "../../testing.ts";
import { handWritten } from "../support/hand_written.ts";
import { devices, serving } from "../support/serving.ts";

const pluginDirectory = "/plugins";

const host = (path) =>
  /^\/dev\/\w+$/.test(path) ? "char" : { "/dev/dri/": "dir", "/etc/file": "file" }[path];

async function check(launch, { only, transport = createMemoryTransport(), lookUp = host } = {}) {
  const clock = new ManualClock(), results = [], place = { transport, pluginDirectory };
  const options = { ...place, clock, lookUp, signal: new AbortController().signal };
  const chosen = only && CHECKS.filter(({ name }) => only.split(" ").includes(name));
  let done = false;
  const running = (async () => {
    const trial = { ...options, launch: (say) => launch(place, clock, say) };
    for await (const result of runChecks(trial, chosen)) results.push(result);
  })().finally(() => done = true);
  running.catch(() => {});
  while (!done) await clock.advance(2000);
  await running;
  return results;
}

/** The failures and warnings, as in "allocate clean-exit?", where "?" marks a warning. */
const flawsIn = (results) =>
  results.flatMap(({ name, verdict }) => ({ fail: name, warn: `${name}?` })[verdict] ?? [])
    .join(" ");

const granting = (extra) => ({ extra: () => extra });
const node = (hostPath, containerPath = "/dev/extra") => (
  { devices: [{ hostPath, containerPath, permissions: "rw" }] }
);
const mount = (hostPath) => ({ mounts: [{ hostPath, containerPath: "/lib/x" }] });
const prefers = (prefer) => ({
  raw: { options: { getPreferredAllocationAvailable: true }, prefer },
});
const refuse = () => {
  throw new Error("No");
};

/** What is found, in what plugin, and what the first finding says. */
const CASES = [
  ["registration", { mute: true }, /nothing registered in \/plugins within 30 s/],
  ["registration", { request: { version: "v1" } }, /"v1" is not supported/],
  ["registration resource-names", { raw: { resource: "kubernetes.io/x" } }, /is invalid/],
  ["first-list", { ids: null }, /sent no list within 30 s/],
  ["first-list? recovery-time?", { listMs: 5000 }, /took 5 s/],
  ["first-list?", { growMs: 700, everyMs: 1000 }, /listed 0 devices, and 2 a moment later/],
  ["device-ids?", { ids: ["a", "x".repeat(64)] }, /longer than 63/],
  ["device-ids?", { ids: ["a", "a"] }, /listed twice/],
  ["device-ids allocate?", { health: "healthy" }, /"healthy" counts as Unhealthy/],
  ["device-ids? allocate?", { health: "Broken" }, /"Broken" counts as Unhealthy/],
  ["repeated-lists?", { resendMs: 10_000 }, /the same list twice/],
  ["repeated-lists", { firstLifeMs: 5000 }, /exited .* nothing was asked/],
  ["repeated-lists?", { streamMs: 5000 }, /stream of t.io\/thing ended .* it registered again/],
  ["repeated-lists dropped-stream?", { streamMs: 5000, deaf: true }, /did not register again/],
  ["options?", { request: { options: { preStartRequired: true } } }, /only that counts/],
  ["options?", { raw: { prefer: () => ["a"] } }, /does not ask/],
  ["options?", prefers(() => ["z"]), /"z", which was not on offer/],
  ["options", prefers(refuse), /GetPreferredAllocation failed: No/],
  ["options", { raw: { options: { preStartRequired: true }, preStart: refuse } }, /failed: No/],
  ["options", { preStartMs: 31_000 }, /PreStartContainer did not answer in 30000 ms/],
  ["allocate?", { ids: [] }, /Allocate was not tried/],
  ["allocate?", { health: "Unhealthy" }, /Allocate was not tried/],
  ["allocate", { permissions: "" }, /permissions ""/],
  ["allocate", { permissions: "rwx" }, /permissions "rwx"/],
  ["allocate", granting(node("dev/x")), /"dev\/x" is not an absolute path/],
  ["allocate", granting(node("/dev/x", "x")), /container path "x"/],
  [
    "allocate",
    granting(node("/dev/no/x")),
    /for "a", the device file "\/dev\/no\/x" does not exist/,
  ],
  ["allocate", { ids: ["a", "b/gone", "c"] }, /"\/dev\/b\/gone" does not exist/],
  ["allocate", granting(node("/etc/file")), /"\/etc\/file" is not a device/],
  ["allocate", granting(mount("/opt/lib")), /mount source "\/opt\/lib" does not exist/],
  ["allocate", granting({ cdiDevices: [{ name: "gpu0" }] }), /CDI name "gpu0"/],
  ["allocate", granting({ envs: { "A=B": "c" } }), /"A=B" cannot be a variable's name/],
  ["allocate", { afterAllocateMs: 300 }, /exited \(exit code 2\) just after Allocate/],
  ["allocate allocate-several", { extra: refuse }, /Allocate failed: No/],
  [
    "allocate allocate-unknown? allocate-several container-paths",
    { allocateMs: Infinity },
    /Allocate did not answer/,
  ],
  ["allocate-unknown?", { trusting: true }, /never listed/],
  ["allocate-unknown?", { crashesAt: "no-such-device" }, /exited \(exit code 2\)/],
  ["allocate-several", { grants: 1 }, /lacks "\/dev\/b"/],
  ["allocate-several", { most: 1 }, /for two IDs, Allocate failed/],
  ["allocate-several?", { most: 1, hostPath: "/dev/a", containerPath: "/dev/a" }, /two IDs/],
  [
    "allocate-several",
    { extra: (ids) => ({ cdiDevices: [{ name: `t.io/xy=${ids}` }] }) },
    /for two IDs, the CDI name "t.io\/xy=a,b"/,
  ],
  ["container-paths", { containerPath: "/dev/x" }, /both at "\/dev\/x"/],
  ["kubelet-restart", { registrations: 1 }, /did not register within 30 s/],
  ["kubelet-restart", { again: { ids: [] } }, /"t.io\/thing a" was Healthy before/],
  ["kubelet-restart", { again: { ids: ["a", "c"] } }, /"t.io\/thing b" was Healthy before/],
  ["kubelet-restart", { again: { health: "Unhealthy" } }, /was Healthy before/],
  ["recovery-time", { registrations: 2 }, /after restart 2 of the kubelet/],
  ["recovery-time?", { everyMs: 5000 }, /took 4650 ms/],
  ["recovery-time?", { exits: true }, /exited \(exit code 1\)/],
  ["dropped-stream?", { deaf: true }, /did not register within 8 s/],
  ["clean-exit?", { stubborn: true }, /still running/],
  ["clean-exit?", { farewell: true }, /no healthy device/],
  ["clean-exit?", { untidy: true }, /left its socket/],
  ["late-kubelet?", { needsKubelet: "exits" }, /exited \(exit code 1\) instead of waiting/],
  ["late-kubelet", { needsKubelet: "gives up" }, /did not register/],
  ["late-kubelet?", { servesEarly: true }, /first refused it: failed to dial.*deletes every/],
  ["stable-ids", { changingIds: true }, /is not listed after a restart/],
  ["crash-recovery?", { uniqueSocket: true }, /left 1 dead socket/],
  ["crash-recovery", { keepsDeadSocket: true }, /exited \(exit code 1\) each of the 3 times/],
];

for (const [expected, flaws, detail] of CASES) {
  test(`check finds ${expected}: ${detail.source}`, async () => {
    const results = await check(handWritten(flaws));
    assert.equal(flawsIn(results), expected);
    const first = results.find(({ verdict }) => verdict === "fail" || verdict === "warn");
    assert.match(first.detail, detail);
    const [alone, ...others] = await check(handWritten(flaws), { only: first.name });
    assert.deepEqual([alone.verdict, others], [first.verdict, []]);
    assert.match(alone.detail, detail);
  });
}

test("every check has a plugin that it finds fault with", () => {
  const covered = new Set(CASES.flatMap(([names]) => names.replaceAll("?", "").split(" ")));
  assert.deepEqual([...covered].sort(), CHECKS.map(({ name }) => name).sort());
});

const SOUND = {
  "takes 29 s over PreStartContainer": { preStartMs: 29_000 },
  "takes 45 s over Allocate": { allocateMs: 45_000 },
  "takes 20 s to start": { startMs: 20_000, only: "registration first-list stable-ids" },
  "looks for the kubelet every 20 s": { everyMs: 20_000, only: "kubelet-restart late-kubelet" },
  "takes 20 s to find its devices again": { again: { growMs: 20_000 }, only: "kubelet-restart" },
  "takes 5 s to find them in a new launch": { relaunched: { growMs: 5000 }, only: "stable-ids" },
  "exits in order to be restarted": { exits: true, only: "kubelet-restart dropped-stream" },
  "gets the answer to Register after its first list": { everyMs: 10, answerMs: 100 },
  "crashes at a call that it did not ask for": { crashesAt: "prefer" },
  "grants a directory of nodes": granting(node("/dev/dri/")),
  "grants a file, a variable and a CDI name": granting(
    { ...mount("/etc/file"), envs: { "A-b.c": "" }, cdiDevices: [{ name: "t.io/gpu=0" }] },
  ),
  "refuses two devices that would collide": { most: 1, containerPath: "/dev/x" },
};

for (const [what, { only, ...habits }] of Object.entries(SOUND)) {
  test(`check passes a plugin that ${what}`, async () => {
    const results = await check(handWritten(habits), { only });
    assert.deepEqual(results.filter(({ verdict }) => verdict !== "pass"), []);
  });
}

test("a path may be made by PreStartContainer, and one that cannot be seen is a warning", async () => {
  let made = false;
  const raw = { options: { preStartRequired: true }, preStart: () => made = true };
  const only = "allocate", lookUp = () => made ? "char" : undefined;
  assert.equal(flawsIn(await check(handWritten({ raw }), { only, lookUp })), "");
  assert.equal(flawsIn(await check(handWritten({}), { only, lookUp: refuse })), "allocate?");
});

test("recovery-time does not depend on where in a poll the restart falls", async () => {
  for (const [everyMs, expected] of [[1000, ""], [2000, "recovery-time?"]]) {
    for (let phaseMs = 50; phaseMs < everyMs; phaseMs += 150) {
      const results = await check(handWritten({ everyMs, phaseMs }), { only: "recovery-time" });
      assert.equal(flawsIn(results), expected, `${phaseMs} ms into ${everyMs}`);
    }
  }
});

test("recovery-time forgives gRPC's back-off of a second, and one stall", async () => {
  const verdict = async (...lateMs) =>
    flawsIn(await check(handWritten({ everyMs: 10, lateMs }), { only: "recovery-time" }));
  assert.equal(await verdict(1000, 1000, 1000), "");
  assert.equal(await verdict(0, 4000, 0), "");
  assert.equal(await verdict(4000, 0, 4000), "recovery-time?");
});

test("each check passes alone, and fails alone if the plugin never gets that far", async () => {
  for (const { name: only } of CHECKS) {
    const [sound] = await check(handWritten({}), { only });
    assert.equal(sound.verdict, "pass", only);
    const [mute] = await check(handWritten({ mute: true }), { only });
    assert.deepEqual([mute.verdict, /nothing registered/.test(mute.detail)], ["fail", true], only);
  }
  const results = await check(handWritten({ ids: null }), { only: "allocate clean-exit" });
  assert.deepEqual(results.map(({ verdict }) => verdict), ["fail", "skip"]);
});

test("a result has the output of the launch that it judged, and of no other", async () => {
  const flaws = { permissions: "", registrations: 1, needsKubelet: "exits" };
  const results = await check(handWritten(flaws), {
    only: "allocate kubelet-restart late-kubelet",
  });
  assert.deepEqual(results.map(({ output }) => output), [
    "launch 1\n",
    "launch 2\n",
    "launch 3\nno kubelet\n",
  ]);
});

test("a sound plugin passes every check, written by hand or with the library", async () => {
  const withLibrary = (place, clock) => {
    const plugin = serving(place, { devices: devices("a", "b") }, { clock });
    return { ended: plugin.done, terminate: plugin.close, kill: plugin.close };
  };
  for (const launch of [handWritten({}), withLibrary]) {
    const results = await check(launch);
    assert.deepEqual(results.filter(({ verdict }) => verdict !== "pass"), []);
    assert.ok(results.reduce((sum, { ms }) => sum + ms, 0) < 30_000);
  }
});

test("check leaves others' sockets alone, and refuses a live kubelet's directory", async () => {
  const transport = createMemoryTransport();
  transport.makeDirectory(pluginDirectory);
  await transport.serve(`${pluginDirectory}/other.sock`, {});
  await check(handWritten({}), { transport });
  assert.deepEqual(transport.sockets(pluginDirectory), ["other.sock"]);

  await using _ = await startKubelet({ transport, pluginDirectory });
  await transport.serve(`${pluginDirectory}/other.sock`, {});
  await assert.rejects(
    check(() => assert.fail("launched"), { transport }),
    /a kubelet answers there/,
  );
  assert.deepEqual(transport.sockets(pluginDirectory).sort(), ["kubelet.sock", "other.sock"]);
});
