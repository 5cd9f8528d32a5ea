// `npm test`: runs every test that needs no root on Node. The tests of what differs between
// runtimes run on Deno too. `deno task test` runs all the portable ones there.
// Given folders, as in `npm test -- tests/cli`, Node runs only the tests in those.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { availableParallelism } from "node:os";
import process from "node:process";

/** The tiers that have commands of their own. */
const ELSEWHERE = /^tests\/(cluster|package|vm)\//;
/** The adapters are the library's use of the runtime, and the examples run on top of them. */
const ALSO_ON_DENO = ["tests/adapters", "examples"];
/** The exit code of `npm run compile` when it could make only the bundle. */
const NO_SINGLE_EXECUTABLE = 3;

const env = { ...process.env };
const run = (program: string, ...args: string[]): number =>
  spawnSync(program, args, { stdio: "inherit", env }).status ?? 1;
const folders = process.argv.length > 2 ? process.argv.slice(2) : ["tests", "examples"];
const tests = folders
  .flatMap((folder) =>
    readdirSync(folder, { recursive: true, encoding: "utf8" }).map((name) => `${folder}/${name}`)
  )
  .filter((path) => path.endsWith("_test.ts") && !ELSEWHERE.test(path));

const compiled = run("npm", "run", "--silent", "compile");
if (compiled === NO_SINGLE_EXECUTABLE) env.NODEPLUG_NO_EXECUTABLE = "this Node cannot make it";
else if (compiled !== 0) process.exit(compiled);

// Do not add --parallel, here or in deno.json. It runs test files as threads of one process, and
// Deno 2.9.3 closes the descriptor of each unix socket twice. The second close can hit what another
// thread has just opened under the same number, and that thread's test then fails with EBADF.
const deno = ["test", "-A", "--no-check", "--reporter=dot"];
const node = [
  ...["--import", "tsx", "--test", "--test-reporter=spec", "--test-timeout=240000"],
  // One more than the cores, because a few files spend their time waiting for a child process.
  `--test-concurrency=${availableParallelism() + 1}`,
];
const failures = [
  run("node_modules/.bin/deno", ...deno, ...ALSO_ON_DENO) && "Deno",
  run(process.execPath, ...node, ...tests) && "Node",
].filter(Boolean);
if (env.NODEPLUG_NO_EXECUTABLE) {
  console.error("\nNOT TESTED: build/nodeplug. This Node cannot make it.");
}
if (failures.length > 0) console.error(`\nTests failed on ${failures.join(" and ")}`);
process.exitCode = failures.length > 0 ? 1 : 0;
