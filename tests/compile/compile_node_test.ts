import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { canCarryProgram } from "../../src/compile/executable.ts";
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

function project() {
  const folder = temporaryFolder(), cwd = folder.path;
  writeFileSync(`${cwd}/main.ts`, PROGRAM);
  writeFileSync(`${cwd}/other.ts`, `export const greeting = await Promise.resolve("Grüß");`);
  return { ...folder, compile: (...args) => run([...COMPILE, ...args], { cwd }) };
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

test("wrong usage and a missing entry are refused, and the entry is never overwritten", async () => {
  using folder = project();
  for (const args of [["main.ts"], ["main.ts", "app", "demo"], ["main.ts", "./main.ts"]]) {
    assert.equal((await folder.compile(...args)).code, 2, args.join(" "));
  }
  assert.equal(readFileSync(`${folder.path}/main.ts`, "utf8"), PROGRAM);
  const { code, stderr } = await folder.compile("absent.ts", "app");
  assert.equal(code, 1);
  assert.match(stderr, /Could not resolve .*absent\.ts/);
});
