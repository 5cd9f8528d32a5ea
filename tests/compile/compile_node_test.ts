import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { canCarryProgram } from "../../src/compile/executable.ts";
import { SELF_CHECK } from "../../src/compile/self_check.ts";
import { ROOT, run, RUNTIMES } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const COMPILE = [...RUNTIMES.tsx.slice(0, -1), `${ROOT}/src/compile/main.ts`];
const skip = !canCarryProgram() && "this Node cannot make it";

const PROGRAM = `
  import { argv } from "node:process";
  export const { greeting } = await import("./other.ts");
  const words: string[] = argv.slice(2);
  if (words[0] === "fail") await Promise.reject(new Error("It failed"));
  console.log(greeting, /é+/.exec(words.join())?.[0]);`;

const NATIVE_PROGRAM = `
  import koffi from "koffi";
  console.log(koffi.load(null).func("int atoi(const char *)")(process.argv[2] ?? ""));`;
/** A script's first line looks for Node on the PATH. */
const THIS_NODE = { env: { PATH: `${dirname(process.execPath)}:${process.env.PATH}` } };

function project(env = {}) {
  const folder = temporaryFolder(), cwd = folder.path;
  writeFileSync(`${cwd}/main.ts`, PROGRAM);
  writeFileSync(`${cwd}/other.ts`, `export const greeting = await Promise.resolve("Grüß");`);
  writeFileSync(`${cwd}/native.ts`, NATIVE_PROGRAM);
  symlinkSync(`${ROOT}/node_modules`, `${cwd}/node_modules`);
  return { ...folder, compile: (...args) => run([...COMPILE, ...args], { cwd, env }) };
}

test("an executable has top-level await, arguments and an exit code", { skip }, async () => {
  using folder = project();
  const { code, stderr } = await folder.compile("main.ts", "out/app");
  assert.equal(code, 0, stderr);
  assert.deepEqual(readdirSync(`${folder.path}/out`).sort(), ["app", "app.cjs"]);

  const app = `${folder.path}/out/app`;
  assert.deepEqual(await run([app, "éé"]), { code: 0, stdout: "Grüß éé", stderr: "" });
  const failed = await run([app, "fail"]);
  assert.equal(failed.code, 1);
  assert.match(failed.stderr, /^Error: It failed/m);
});

test("a rehearsal that fails makes no executable", { skip }, async () => {
  using folder = project();
  const { code, stderr } = await folder.compile("main.ts", "out/app", "--", "fail");
  assert.equal(code, 1);
  assert.match(stderr, /^Error: It failed/m);
  assert.deepEqual(readdirSync(`${folder.path}/out`), ["app.cjs"]);
});

test("a script runs by its name on any Node, and calls native code wherever it is put", async () => {
  using folder = project(), elsewhere = temporaryFolder();
  const { code, stderr } = await folder.compile("--script-only", "native.ts", "out/app");
  assert.equal(code, 0, stderr);
  assert.deepEqual(readdirSync(`${folder.path}/out`).sort(), ["app.cjs", "app.koffi.node"]);

  cpSync(`${folder.path}/out`, `${elsewhere.path}/lib`, { recursive: true });
  const command = `${elsewhere.path}/app`;
  symlinkSync("lib/app.cjs", command);
  assert.deepEqual(await run([command, "42"], THIS_NODE), { code: 0, stdout: "42", stderr: "" });

  assert.equal((await run([command, SELF_CHECK], THIS_NODE)).stdout, "The self-check passed");
  writeFileSync(`${elsewhere.path}/lib/app.koffi.node`, "damaged");
  const failed = await run([command, SELF_CHECK], THIS_NODE);
  assert.equal(failed.code, 1);
  assert.match(failed.stderr, /ERR_DLOPEN_FAILED/);
});

test("an executable carries its native code, which a rehearsal can use", { skip }, async () => {
  using folder = project(), elsewhere = temporaryFolder();
  const { code, stderr } = await folder.compile("native.ts", "out/app", "--", "1");
  assert.equal(code, 0, stderr);
  const app = `${elsewhere.path}/app`;
  cpSync(`${folder.path}/out/app`, app);
  assert.deepEqual(await run([app, "42"]), { code: 0, stdout: "42", stderr: "" });
});

test("an executable that cannot load its native code is not made", { skip }, async () => {
  // Only the finished file needs a folder to unpack its addon into, so every earlier step passes.
  using folder = project({ TMPDIR: "/dev/null", TSX_DISABLE_CACHE: "1" });
  const { code, stderr } = await folder.compile("native.ts", "out/app");
  assert.equal(code, 1);
  assert.match(stderr, /Cannot make out\/app: the finished file fails its self-check/);
  assert.deepEqual(readdirSync(`${folder.path}/out`).sort(), ["app.cjs", "app.koffi.node"]);
});

test("wrong usage and a missing entry are refused, and the entry is never overwritten", async () => {
  using folder = project();
  const wrong = [
    ["main.ts"],
    ["main.ts", "app", "demo"],
    ["main.ts", "./main.ts"],
    ["--script-only", "main.ts", "app", "--", "demo"],
  ];
  for (const args of wrong) {
    assert.equal((await folder.compile(...args)).code, 2, args.join(" "));
  }
  assert.equal(readFileSync(`${folder.path}/main.ts`, "utf8"), PROGRAM);
  const { code, stderr } = await folder.compile("absent.ts", "app");
  assert.equal(code, 1);
  assert.match(stderr, /Could not resolve .*absent\.ts/);
});
