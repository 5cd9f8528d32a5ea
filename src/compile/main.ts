#!/usr/bin/env node
// The command nodeplug-compile, which puts a program and all that it imports into a copy of Node,
// and also writes it as one script. It is a command of its own, so that the daemon carries none of
// it.
//
// It exits with 2 for wrong usage, with 3 if this Node cannot carry a program and only the script
// was written, and with 1 for any other failure.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import process from "node:process";
import { messageOf } from "../core/errors.ts";
import { bundle } from "./bundle.ts";
import { canCarryProgram, makeExecutable, needsPostject } from "./executable.ts";
import { runSelfCheck } from "./self_check.ts";

const USAGE = `Usage: nodeplug-compile ENTRY OUTPUT [-- ARGUMENT...]
       nodeplug-compile --script-only ENTRY OUTPUT

Makes OUTPUT, a copy of this Node with the program ENTRY inside it, and OUTPUT.cjs, the program alone.
Given ARGUMENTs, it runs the program with them once, and caches the code that was used.
With --script-only it makes only OUTPUT.cjs, which any Node can do.`;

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
  const isScriptOnly = args[0] === "--script-only";
  const [entry, output, dashes = "--", ...rehearsal] = args.slice(isScriptOnly ? 1 : 0);
  if (entry === "--help" || entry === "-h") {
    console.log(USAGE);
    return 0;
  }
  if (!entry || !output || dashes !== "--" || [entry, output].some((path) => path[0] === "-")) {
    return fail(2, USAGE);
  }
  if (isScriptOnly && rehearsal.length > 0) return fail(2, USAGE);
  const script = `${output}.cjs`;
  if ([output, script].some((path) => resolve(path) === resolve(entry))) {
    return fail(2, `Cannot make ${output}: it would overwrite ${entry}`);
  }
  const makesExecutable = !isScriptOnly && canCarryProgram();
  const tools = ["esbuild", ...makesExecutable && needsPostject() ? ["postject"] : []];
  const missing = tools.filter(isMissing);
  if (missing.length > 0) {
    return fail(1, `Cannot compile until you run: npm install --save-dev ${missing.join(" ")}`);
  }

  const bundled = await bundle(entry, script);
  runSelfCheck(process.execPath, script);
  if (isScriptOnly) {
    console.log(`Made ${script}`);
    return 0;
  }
  if (!makesExecutable) {
    return fail(
      3,
      `${process.execPath} cannot carry a program, as it keeps Node in a shared library. Use a ` +
        `build from nodejs.org, or run ${script} with this one. --script-only asks for just that.`,
    );
  }
  makeExecutable(bundled, output, rehearsal);
  console.log(`Made ${output}`);
  return 0;
}

process.exitCode = await main(process.argv.slice(2)).catch((error) => fail(1, messageOf(error)));
