// Makes a single executable application: a copy of the running Node with a bundle inside it. It is
// for the architecture and libc of that Node, and has its size. To make it smaller, strip a copy of
// Node and compile with that. Do not strip the finished file.

import { execFileSync } from "node:child_process";
import {
  chmodSync,
  copyFileSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createRequire } from "node:module";
import { basename, join, resolve } from "node:path";
import process from "node:process";
import { messageOf } from "../core/errors.ts";
import type { Bundle } from "./bundle.ts";
import { ADDON } from "./koffi.ts";
import { runSelfCheck } from "./self_check.ts";

/** A marker in Node's binary, which is switched on when a program is put into it. */
const FUSE = "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2";
/** It only ends a program that serves by mistake, so it leaves room for a build under emulation. */
const REHEARSAL_LIMIT_MS = 600_000;

/**
 * Whether this Node can carry a program. The builds from nodejs.org can. One that keeps Node in a
 * shared library, as Debian's and conda-forge's do, cannot.
 */
export const canCarryProgram = (): boolean => readFileSync(process.execPath).includes(FUSE);

/**
 * Whether this Node needs postject to put a program into itself. Newer ones have `--build-sea`, and
 * must use it: in some arm64 builds of Node 26, postject destroys the table by which an addon finds
 * Node's symbols.
 */
export const needsPostject = (): boolean =>
  !execFileSync(process.execPath, ["--help"], { encoding: "utf8" }).includes("--build-sea");

/**
 * Writes a copy of this Node, with the bundle inside it, to `output`. A copy that fails its
 * self-check never gets that name.
 *
 * @param rehearsal If there are any, the script is first run with these arguments, and the code
 * that V8 compiled is kept in the executable, which then starts sooner. The run must exit with 0
 * within ten minutes. All of that cache stays in memory, so it should do only what the program does
 * when it serves.
 */
export function makeExecutable(
  { script, addon }: Bundle,
  output: string,
  rehearsal: readonly string[],
): void {
  // It is beside the output, since a rename cannot cross file systems.
  const folder = mkdtempSync(`${resolve(output)}.`);
  const file = (name: string): string => join(folder, name);
  try {
    copyFileSync(new URL("bootstrap.cjs", import.meta.url), file("bootstrap.cjs"));
    // The rehearsal runs as a script, so it looks for the addon beside itself.
    if (addon) copyFileSync(addon, file(basename(addon)));
    const body = readFileSync(script, "utf8").replace(/^#!.*/, "");
    writeFileSync(file("program"), `(function (require) {${body}})`);
    node([file("bootstrap.cjs"), ...rehearsal], { timeout: REHEARSAL_LIMIT_MS });

    const assets = { program: "program", cache: "cache", ...addon && { [ADDON]: basename(addon) } };
    const executable = putIntoNode(folder, assets);
    try {
      runSelfCheck(executable);
    } catch (cause) {
      const ways = `${needsPostject() ? "Node 26 or later, or " : ""}--script-only`;
      const advice = `Cannot make ${output}: the finished file fails its self-check. Use ${ways}.`;
      throw new Error(`${advice}\n${messageOf(cause)}`, { cause });
    }
    // A copy that is running cannot be written to, but it can be replaced.
    renameSync(executable, output);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/**
 * Makes an executable in `folder` from the bootstrap and the assets there, and returns its path.
 */
function putIntoNode(folder: string, assets: Readonly<Record<string, string>>): string {
  const executable = join(folder, "executable");
  const build = (flag: string, output: string): void => {
    // The paths are relative, because Node writes the main script's into the executable.
    const config = { main: "bootstrap.cjs", assets, output, disableExperimentalSEAWarning: true };
    writeFileSync(join(folder, "sea.json"), JSON.stringify(config));
    node([flag, "sea.json"], { cwd: folder });
  };
  if (needsPostject()) {
    build("--experimental-sea-config", "blob");
    copyFileSync(process.execPath, executable);
    chmodSync(executable, 0o755);
    const postject = createRequire(import.meta.url).resolve("postject/dist/cli.js");
    node([postject, executable, "NODE_SEA_BLOB", "blob", "--sentinel-fuse", FUSE], { cwd: folder });
  } else {
    build("--build-sea", basename(executable));
  }
  return executable;
}

/** Runs this Node quietly. If it fails, the error has its standard error. */
function node(args: string[], options: { cwd?: string; timeout?: number } = {}): void {
  execFileSync(process.execPath, args, {
    ...options,
    stdio: ["ignore", "ignore", "pipe"],
    killSignal: "SIGKILL",
  });
}
