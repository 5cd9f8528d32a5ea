import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { lookUpUnder } from "../../src/cli/granted_paths.ts";
import { startKubelet } from "../../testing.ts";
import { eventually, NODE_RUNTIME, ROOT, run, RUNTIMES, start } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const nodeplug = RUNTIMES[NODE_RUNTIME];

test("nodeplug passes all its own checks", async () => {
  using folder = temporaryFolder();
  const config = `${folder.path}/c.yaml`;
  writeFileSync(
    config,
    "resources: { t.io/a: { path: [/dev/zero, /dev/full] }, t.io/b: { path: /dev/null, count: 2 } }",
  );
  const plugin = [...nodeplug, "--config", config, "--plugin-directory={dir}"];
  plugin.push("--cdi-directory", `${folder.path}/cdi`);
  const { code, stdout, stderr } = await run([...nodeplug, "check", "--json", "--", ...plugin]);
  assert.deepEqual(JSON.parse(stdout).checks.filter(({ verdict }) => verdict !== "pass"), []);
  assert.match(stderr, /^PASS +registration/);
  assert.equal(code, 0);
});

/** A plugin on the library that lists `devices`. */
function listing(folder, devices) {
  const plugin = JSON.stringify({ resource: "t.io/a", devices });
  writeFileSync(
    `${folder.path}/plugin.mjs`,
    `import { serve } from "${ROOT}/mod.ts";
    console.log("Serving");
    await serve(${plugin}, { pluginDirectory: process.argv[2] });`,
  );
  return ["--", ...RUNTIMES.tsx.slice(0, -1), `${folder.path}/plugin.mjs`, "{dir}"];
}

test("check exits 0 for a warning, unless it is strict", async () => {
  using folder = temporaryFolder();
  const words = ["--only=allocate,first-list", "--only=options", "--skip=options"];
  words.push(...listing(folder, []));
  const [lenient, strict] = await Promise.all([
    run([...nodeplug, "check", ...words]),
    run([...nodeplug, "check", "--strict", "--json", ...words]),
  ]);
  assert.deepEqual([lenient.code, strict.code], [0, 1]);
  assert.match(lenient.stdout, /^PASS +first-list.*\nWARN +allocate .* Allocate was not tried/);
  assert.match(lenient.stdout, /1 passed, 0 failed, 0 skipped, 1 warning$/);
  const { ok, checks, output } = JSON.parse(strict.stdout);
  assert.deepEqual([ok, output], [false, "Serving\n"]);
  assert.deepEqual(Object.keys(checks[1]), ["name", "verdict", "detail", "ms", "impact", "output"]);
});

test("check looks for granted paths under the host root", async () => {
  using folder = temporaryFolder();
  mkdirSync(`${folder.path}/dev`);
  writeFileSync(`${folder.path}/dev/made-up`, "");
  const words = ["--only=allocate", ...listing(folder, [{ id: "a", nodes: ["/dev/made-up"] }])];
  const [real, ...madeUp] = await Promise.all([
    run([...nodeplug, "check", ...words]),
    run([...nodeplug, "check", "--host-root", folder.path, ...words]),
    run([...nodeplug, "check", ...words], { env: { NODEPLUG_HOST_ROOT: folder.path } }),
  ]);
  assert.deepEqual([real, ...madeUp].map(({ code }) => code), [1, 0, 0]);
  assert.match(real.stdout, /FAIL +allocate.*"\/dev\/made-up" does not exist/);
});

test("links resolve inside the host root, from the plugin directory too", () => {
  using root = temporaryFolder(), plugins = temporaryFolder();
  mkdirSync(`${root.path}/dev`);
  writeFileSync(`${root.path}/dev/made-up`, "");
  symlinkSync("/dev/made-up", `${plugins.path}/inside`);
  symlinkSync("/dev/null", `${plugins.path}/outside`);
  const paths = [`${plugins.path}/inside`, `${plugins.path}/outside`, `${root.path}/dev/made-up`];
  assert.deepEqual(paths.map(lookUpUnder(root.path, plugins.path)), ["char", undefined, undefined]);
  assert.deepEqual(paths.map(lookUpUnder("/", plugins.path)), [undefined, "char", "file"]);
});

test("check refuses an unknown check, and a choice of none", async () => {
  for (
    const [flags, message] of [
      [["--skip", "options,droped-stream"], /"droped-stream"; did you mean dropped-stream\?/],
      [["--only", "zzz"], /--only: Unknown check "zzz"; the checks are registration, /],
      [["--only", "options", "--skip", "options"], /no check to run/],
    ]
  ) {
    const { code, stderr } = await run([...nodeplug, "check", ...flags, "--", "true"]);
    assert.equal(code, 2);
    assert.match(stderr, message);
  }
});

test("check fails a command that exits or is missing, and shows why", async () => {
  const exits = await run([...nodeplug, "check", "--", "sh", "-c", "echo no {dir} >&2; exit 3"]);
  assert.equal(exits.code, 1);
  assert.match(
    exits.stdout,
    /FAIL +registration.*exit code 3[^]*stay Pending[^]*last output:\n +no \//,
  );
  assert.ok(/ no (\S+)/.exec(exits.stdout)[1].length >= "/var/lib/kubelet/device-plugins".length);
  const missing = await run([...nodeplug, "check", "--", "/no/such/plugin", "{dir}"]);
  assert.match(missing.stdout, /FAIL +registration.*ENOENT/);
});

test("check ends all that it started when it is interrupted", async () => {
  using folder = temporaryFolder();
  const script = `trap '' TERM; sleep 600 & echo $! {dir} > ${folder.path}/note; wait`;
  await using check = start([...nodeplug, "check", "--", "sh", "-c", script]);
  const [, pid, directory] = await eventually(() =>
    /(\d+) (.+)\n/.exec(readFileSync(`${folder.path}/note`, "utf8")).slice()
  );
  assert.equal((await check.stop("SIGINT")).code, 130);
  assert.equal(existsSync(directory), false);
  await eventually(() =>
    assert.ok(
      !existsSync(`/proc/${pid}`) || /\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8")),
    )
  );
});

test("check refuses a directory where a kubelet answers", async () => {
  using folder = temporaryFolder();
  await using _ = await startKubelet({ pluginDirectory: folder.path });
  const { code, stderr } = await run([
    ...nodeplug,
    "check",
    "--plugin-directory",
    folder.path,
    "--",
    "true",
  ]);
  assert.deepEqual([code, existsSync(`${folder.path}/kubelet.sock`)], [1, true]);
  assert.match(stderr, /a kubelet answers there/);
});
