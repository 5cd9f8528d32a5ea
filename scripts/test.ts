// Runs every test that needs no root: all of them on Node, and the portable ones on Deno too.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import process from "node:process";

/** The tiers that have commands of their own. */
const ELSEWHERE = /^tests\/(cluster|package|vm)\//;
const NO_SINGLE_EXECUTABLE = 3;

const env = { ...process.env };
const run = (program: string, ...args: string[]): number =>
  spawnSync(program, args, { stdio: "inherit", env }).status ?? 1;
const tests = ["tests", "examples"]
  .flatMap((folder) =>
    readdirSync(folder, { recursive: true, encoding: "utf8" }).map((name) => `${folder}/${name}`)
  )
  .filter((path) => path.endsWith("_test.ts") && !ELSEWHERE.test(path));
const tsx = ["--import", "tsx"];

const compiled = run("npm", "run", "--silent", "compile");
if (compiled === NO_SINGLE_EXECUTABLE) env.NODEPLUG_NO_EXECUTABLE = "this Node cannot make it";
else if (compiled !== 0) process.exit(compiled);

// Deno finds its tests by deno.json, which leaves out those that need Node or start nodeplug.
const deno = ["test", "-A", "--no-check", "--parallel", "--reporter=dot"];
const node = ["--test", "--test-reporter=spec", "--test-concurrency=2", "--test-timeout=240000"];
const failures = [
  // Deno's results do not depend on which Node runs this.
  !process.argv.includes("--without-deno") && run("node_modules/.bin/deno", ...deno) && "Deno",
  run(process.execPath, ...tsx, ...node, ...tests) && "Node",
].filter(Boolean);
if (env.NODEPLUG_NO_EXECUTABLE) {
  console.error("\nNOT TESTED: build/nodeplug. This Node cannot make it.");
}
if (failures.length > 0) console.error(`\nTests failed on ${failures.join(" and ")}`);
process.exitCode = failures.length > 0 ? 1 : 0;
