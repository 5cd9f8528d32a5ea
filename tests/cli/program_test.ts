// A program that calls `run`, as a process on real sockets.
import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { createNodeTransport } from "../../mod.ts";
import { Kubelet } from "../../testing.ts";
import {
  eventually,
  NODE_RUNTIME,
  placesIn,
  ROOT,
  run,
  RUNTIMES,
  start,
} from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const BOARD = "lab.io/board", SOURCE = `${ROOT}/tests/cli/sample_program.ts`;
const built = temporaryFolder(), compiled = `${built.path}/lab`;
const NODE = RUNTIMES.tsx.slice(0, -1);
const isExecutable = NODE_RUNTIME === "executable";
const PROGRAMS = {
  tsx: [...NODE, SOURCE],
  deno: RUNTIMES.deno.with(-1, SOURCE),
  compiled: isExecutable ? [compiled] : [NODE[0], `${compiled}.cjs`],
};

before(async () => {
  const form = isExecutable ? [] : ["--script-only"];
  const { code, stderr } = await run([
    ...NODE,
    `${ROOT}/src/compile/main.ts`,
    ...form,
    SOURCE,
    compiled,
  ]);
  assert.equal(code, 0, stderr);
});
after(() => built[Symbol.dispose]());

/** A node with one board and a kubelet. */
async function startLab(runtime = "compiled") {
  const folder = temporaryFolder(), dir = folder.path;
  symlinkSync("/dev/null", `${dir}/board-1`);
  const kubelet = new Kubelet({
    transport: createNodeTransport(),
    pluginDirectory: `${dir}/plugins`,
    podResourcesSocket: `${dir}/pod-resources/kubelet.sock`,
  });
  await kubelet.start();
  const program = (words = [], env = {}) =>
    start([...PROGRAMS[runtime], ...words, ...placesIn(dir)], {
      env: { LAB: dir, ...env },
      // The others find their packages from the checkout.
      cwd: runtime === "compiled" ? dir : ROOT,
    });
  return {
    ...{ dir, kubelet, program },
    write: (name, text) => (writeFileSync(`${dir}/${name}`, text), `${dir}/${name}`),
    releases: () =>
      existsSync(`${dir}/released`)
        ? readFileSync(`${dir}/released`, "utf8").match(/\n/g).length
        : 0,
    async [Symbol.asyncDispose]() {
      await kubelet.stop();
      folder[Symbol.dispose]();
    },
  };
}

for (const runtime of Object.keys(PROGRAMS)) {
  test(`${runtime}: it releases between pods, outlives a stray promise, and stops at SIGTERM`, async () => {
    await using lab = await startLab(runtime);
    await using daemon = lab.program();
    await lab.kubelet.waitFor("lab.io/seat", { healthy: ["s1"] });
    await lab.kubelet.waitFor(BOARD, { allocatable: 1 });
    lab.write("stray", "promise");
    const first = await lab.kubelet.admit({ [BOARD]: 1 });
    assert.equal((await daemon.logged(/nothing handled it/)).reason, "A stray promise");
    assert.equal(lab.releases(), 0);
    first.release();
    const second = await lab.kubelet.admit({ [BOARD]: 1 });
    assert.deepEqual([second.waiting, lab.releases()], [undefined, 1]);
    const { code, stderr } = await daemon.stop("SIGTERM");
    assert.deepEqual([code, stderr], [0, ""]);
  });

  test(`${runtime}: a throw from a stray timer is logged, and the daemon stops in good order`, async () => {
    await using lab = await startLab(runtime);
    await using daemon = lab.program();
    await lab.kubelet.waitFor(BOARD, { allocatable: 1 });
    lab.write("stray", "timer");
    await lab.kubelet.admit({ [BOARD]: 1 });
    assert.match(
      (await daemon.logged(/so the daemon stops/)).stack,
      /^Error: A stray timer\n +at /,
    );
    await daemon.logged(/"Stopped"/);
    assert.equal((await daemon.ended).code, 1);
  });
}

test("a compiled program has the native code of follow", async () => {
  assert.ok(existsSync(`${compiled}.koffi.node`));
  const { stdout } = await run([...PROGRAMS.compiled, "--nodeplug-self-check"]);
  assert.equal(stdout, "The self-check passed");
});

test("help and errors name the program, and a misspelt hook is an error", async () => {
  await using lab = await startLab();
  const help = await lab.program(["serve", "--help"]).ended;
  assert.match(help.stdout, /^Usage: lab(\.cjs)? \[serve\]/m);
  assert.doesNotMatch(help.stdout, /--devs|\/etc\/nodeplug/);
  const overview = (await lab.program(["--help"]).ended).stdout;
  assert.deepEqual([/^ {2}devices /m.test(overview), /demo/.test(overview)], [true, false]);
  const wrong = await lab.program(["demo"]).ended;
  assert.equal(wrong.code, 2);
  assert.match(wrong.stderr, /^Unknown command "demo"\nSee lab(\.cjs)? --help\n$/);
  const misspelt = await lab.program([], { MORE_KEYS: '{"relaese":1}' }).ended;
  assert.equal(misspelt.code, 1);
  assert.match(misspelt.stderr, /^Cannot run the resource "board": .*did you mean "release"\?\n$/);
});

test("it reads a file only if one is named, and then follows its edits and keeps the last good one", async () => {
  await using lab = await startLab();
  const config = lab.write("config.yaml", "resources: { board: { count: 2 } }");
  {
    await using daemon = lab.program();
    await lab.kubelet.waitFor(BOARD, { capacity: 1 });
    assert.equal((await daemon.logged(/Starting/)).config, undefined);
  }
  {
    await using daemon = lab.program(["--config", config]);
    await lab.kubelet.waitFor(BOARD, { capacity: 2 });
    lab.write("config.yaml", "resources: { board: { count: 3 } }");
    await lab.kubelet.waitFor(BOARD, { capacity: 3 });
    await daemon.logged(/Reloaded/);
    await daemon.stop("SIGTERM");
    await lab.kubelet.waitFor(BOARD, { connected: false });
  }
  lab.write("config.yaml", "resources: { board: { cuont: 4 } }");
  await using daemon = lab.program(["--config", config]);
  await daemon.logged(/the last good one serves/);
  await lab.kubelet.waitFor(BOARD, { connected: true, capacity: 3 });
});

test("beside nodeplug, each one's explain reaches its own daemon", async () => {
  await using lab = await startLab();
  const nodeplug = (...words) => start([...RUNTIMES.tsx, ...words, ...placesIn(lab.dir)]);
  const config = lab.write("own.yaml", "resources: { t.io/zero: { path: /dev/zero } }");
  await using _program = lab.program();
  await using _nodeplug = nodeplug("--config", config);
  const viewOf = (explain) =>
    eventually(async () => {
      const { daemon, resources } = JSON.parse((await explain().ended).stdout);
      assert.ok(daemon);
      return resources.map(({ name }) => name);
    }, { tries: 20 });
  assert.deepEqual(await viewOf(() => nodeplug("explain", "--json")), ["t.io/zero"]);
  assert.deepEqual(await viewOf(() => lab.program(["explain", "--json"])), [BOARD, "lab.io/seat"]);
  // Both sockets are there by now, and neither counts the other's.
  assert.match((await nodeplug("explain").ended).stdout, /with\s\S+own.yaml$/);
  assert.match((await lab.program(["explain"]).ended).stdout, /with the program's own config$/);
});

test("a dry run asks devices and health, and leaves a release that is due to the daemon", async () => {
  await using lab = await startLab();
  lab.write("ill", "it is too hot");
  const { stdout } = await lab.program(["explain"]).ended;
  assert.match(stdout, /is withheld[^]*It is too hot[^]*free +s1[^]*dry run/);

  rmSync(`${lab.dir}/ill`);
  lab.write("stuck", "it is stuck");
  {
    await using daemon = lab.program();
    await lab.kubelet.waitFor(BOARD, { allocatable: 1 });
    (await lab.kubelet.admit({ [BOARD]: 1 })).release();
    await lab.kubelet.admit({ [BOARD]: 1 });
    await daemon.logged(/Cannot release/);
  }
  const tries = lab.releases();
  assert.match((await lab.program(["explain"]).ended).stdout, /dry run/);
  assert.equal(lab.releases(), tries);
  await using daemon = lab.program();
  await daemon.logged(/Cannot release/);
});

test("under the chart it refuses a file that hides its needs from the chart", async () => {
  await using lab = await startLab();
  const validate = async (text, keys = {}, ...flags) => {
    const env = {
      NODEPLUG_CHART_CONFIG: lab.write("chart.yaml", text),
      MORE_KEYS: JSON.stringify(keys),
    };
    const { code, stderr } = await lab.program(["validate", ...flags], env).ended;
    assert.equal(code, stderr ? 1 : 0);
    return stderr;
  };
  const keysIn = (message) => message.slice(message.indexOf("{")).trim();
  assert.equal(await validate("resources: {}", { dra: false }), "");
  assert.match(await validate("domain: nodeplug.local"), /if only to "domain: lab.io"/);

  const keys = { dra: true, udev: true, evictAfter: "60s" };
  const missing = keysIn(await validate("resources: {}", keys));
  assert.equal(
    missing,
    "{ domain: lab.io, driver: lab.io, resources: { board: { dra: true, evictAfter: 60s, udev: true } } }",
  );
  assert.equal(await validate(missing, keys), "");
  const turnedOn = await validate("resources: { board: { dra: true } }", {}, "--domain=x.io");
  assert.equal(keysIn(turnedOn), "{ driver: lab.io }");
});
