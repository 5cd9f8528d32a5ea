import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { ENTRIES } from "../support/entries.ts";
import { run, RUNTIMES } from "../support/process.ts";
import { createWorkspace, documented, succeed } from "./workspace.ts";

const [DENO] = RUNTIMES.deno;
const { clone, project } = await createWorkspace();
const task = (...words) => succeed(clone, DENO, "task", ...words);

test("a Deno project imports a bare clone as the docs say", async () => {
  const config = documented("docs/plugin/test-and-ship.md", "json", '"links"');
  const sources = ["vendor", "vendor_main", "vendor_test"].map((name) => `examples/${name}.ts`);
  const folder = project("linked", ["deno.json", config], sources);
  await succeed(folder, DENO, "check");
  assert.match(await succeed(folder, DENO, "test", "-A"), /\b1 passed/);
  await succeed(folder, DENO, "eval", ENTRIES.map(({ name }) => `import "${name}";`).join(""));
});

test("the tasks run nodeplug", async () => {
  assert.match(await task("nodeplug", "--help"), /explain/);
  assert.match(await task("demo"), /each pod has its own stick[^]*every resource back/);
});

test("the check task passes", () => task("check"));

test("the test task finds every import, and runs the examples' tests", async () => {
  // .ci/run runs the rest on Deno.
  await task("test", "--no-run");
  assert.match(await task("test", "examples/"), /\b[1-9]\d* passed \| 0 failed/);
});

test("at most a licence is missing for deno publish", async () => {
  const { code, stderr } = await run([DENO, "publish", "--dry-run"], {
    cwd: clone,
    env: { NO_COLOR: "1", DENO_NO_PACKAGE_JSON: "1" },
  });
  const problems = stderr.match(/(?<=^error\[)[\w-]+/gm);
  if (code !== 0) assert.deepEqual(problems, ["missing-license"], stderr);
});

test("none of that needed node_modules", () => assert.ok(!existsSync(`${clone}/node_modules`)));
