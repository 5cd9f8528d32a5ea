import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { run, RUNTIMES } from "../support/process.ts";

/** Runs a program on Node and on Deno. It is put in the checkout, where "nodeplug" resolves. */
export async function assertRuns(program, label) {
  mkdirSync("build", { recursive: true });
  const folder = mkdtempSync("build/program-"), file = `${folder}/program.ts`;
  try {
    writeFileSync(file, program);
    for (const runtime of ["tsx", "deno"]) {
      const { code, stderr } = await run([...RUNTIMES[runtime].slice(0, -1), file]);
      assert.equal(code, 0, `${label}, under ${runtime}:\n${stderr}`);
    }
  } finally {
    rmSync(folder, { recursive: true });
  }
}
