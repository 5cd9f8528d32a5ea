#!/usr/bin/env node
// nodeplug-compile is a command of its own, so that the daemon carries none of it.
import { createRequire } from "node:module";
import { resolve } from "node:path";
import process from "node:process";
import { messageOf } from "../core/errors.ts";
import { bundle } from "./bundle.ts";
import { canCarryProgram, makeExecutable } from "./executable.ts";

const USAGE = `Usage: nodeplug-compile ENTRY OUTPUT [-- ARGUMENT...]

Makes OUTPUT, a copy of this Node with the program ENTRY inside it, and OUTPUT.cjs, the program alone.
Given ARGUMENTs, it runs the program with them once, and caches the code that was used.`;

function isMissing(name: string): boolean {
  try {
    createRequire(import.meta.url).resolve(name);
    return false;
  } catch {
    return true;
  }
}

function fail(code: number, message: string): number {
  console.error(message);
  return code;
}

async function main(args: readonly string[]): Promise<number> {
  const [entry, output, dashes = "--", ...rehearsal] = args;
  if (entry === "--help" || entry === "-h") {
    console.log(USAGE);
    return 0;
  }
  if (!entry || !output || dashes !== "--" || [entry, output].some((path) => path[0] === "-")) {
    return fail(2, USAGE);
  }
  const script = `${output}.cjs`;
  if ([output, script].some((path) => resolve(path) === resolve(entry))) {
    return fail(2, `Cannot make ${output}: it would overwrite ${entry}`);
  }
  const missing = ["esbuild", "postject"].filter(isMissing);
  if (missing.length > 0) {
    return fail(1, `Cannot compile until you run: npm install --save-dev ${missing.join(" ")}`);
  }

  const assets = await bundle(entry, script);
  if (!canCarryProgram()) {
    return fail(
      3,
      `${process.execPath} cannot carry a program, as it keeps Node in a shared library. Use a ` +
        `build from nodejs.org, or run ${script} with this one.`,
    );
  }
  makeExecutable(script, output, { rehearsal, assets });
  console.log(`Made ${output}`);
  return 0;
}

process.exitCode = await main(process.argv.slice(2)).catch((error) => fail(1, messageOf(error)));
