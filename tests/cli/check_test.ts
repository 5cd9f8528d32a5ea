import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { startKubelet } from "../../testing.ts";
import { eventually, run, RUNTIMES, start } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const nodeplug = process.env.NODEPLUG_NO_EXECUTABLE ? RUNTIMES.tsx : RUNTIMES.executable;

test("nodeplug passes all its own checks", async () => {
  using folder = temporaryFolder();
  const config = `${folder.path}/c.yaml`;
  writeFileSync(
    config,
    "resources: { t.io/a: { path: [/dev/zero, /dev/full] }, t.io/b: { path: /dev/null, count: 2 } }",
  );
  const plugin = [...nodeplug, "--config", config, "--plugin-directory={dir}"];
  const { code, stdout, stderr } = await run([...nodeplug, "check", "--json", "--", ...plugin]);
  assert.deepEqual(JSON.parse(stdout).checks.filter(({ verdict }) => verdict !== "pass"), []);
  assert.match(stderr, /^PASS +registration/);
  assert.equal(code, 0);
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
