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
import { join, resolve } from "node:path";
import process from "node:process";

const FUSE = "NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2";
const REHEARSAL_LIMIT_MS = 120_000;

/** Whether this Node can carry a program. One that is kept in a shared library cannot. */
export const canCarryProgram = (): boolean => readFileSync(process.execPath).includes(FUSE);

/**
 * Writes a copy of this Node, with the CommonJS file `script` inside it, to `output`. If `rehearsal`
 * has any arguments the script is first run with them, and the code that it used is cached.
 */
export function makeExecutable(
  script: string,
  output: string,
  { rehearsal, assets }: { rehearsal: readonly string[]; assets: Readonly<Record<string, string>> },
): void {
  // It is beside the output, since a rename cannot cross file systems.
  const folder = mkdtempSync(`${resolve(output)}.`);
  const file = (name: string): string => join(folder, name);
  try {
    copyFileSync(new URL("bootstrap.cjs", import.meta.url), file("bootstrap.cjs"));
    writeFileSync(file("program"), `(function (require) {${readFileSync(script, "utf8")}\n})`);
    node([file("bootstrap.cjs"), ...rehearsal], { timeout: REHEARSAL_LIMIT_MS });

    // The paths are relative, because Node writes the main script's into the executable.
    const config = {
      main: "bootstrap.cjs",
      assets: { ...assets, program: "program", cache: "cache" },
      output: "blob",
      disableExperimentalSEAWarning: true,
    };
    writeFileSync(file("sea.json"), JSON.stringify(config));
    node(["--experimental-sea-config", "sea.json"], { cwd: folder });

    copyFileSync(process.execPath, file("node"));
    chmodSync(file("node"), 0o755);
    const postject = createRequire(import.meta.url).resolve("postject/dist/cli.js");
    node([postject, file("node"), "NODE_SEA_BLOB", file("blob"), "--sentinel-fuse", FUSE]);
    // A copy that is running cannot be written to, but it can be replaced.
    renameSync(file("node"), output);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** Runs this Node quietly. If it fails, the error has its standard error. */
function node(args: string[], options: { cwd?: string; timeout?: number } = {}): void {
  execFileSync(process.execPath, args, {
    ...options,
    stdio: ["ignore", "ignore", "pipe"],
    killSignal: "SIGKILL",
  });
}
