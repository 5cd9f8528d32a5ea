// Bundles a program with esbuild. TypeScript, top-level `await` and `import()` of a fixed name
// work, and types are not checked. `import.meta` is empty, with a warning. A worker's script, a
// file that is read at run time and any native addon but koffi's are not included.

import type { Plugin } from "esbuild";
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { basename, dirname, resolve } from "node:path";
import { addonBeside, embedKoffi, koffiLoader } from "./koffi.ts";
import { selfCheckSource } from "./self_check.ts";

/** Leaves no `import` statement in the bundle, since a script can only `require`. */
const requireBuiltins: Plugin = {
  name: "require-builtins",
  setup(build) {
    build.onResolve({ filter: /^[^./]/ }, ({ path, kind, importer }) => {
      // grpc-js loads it only for its debugging services.
      if (path === "@grpc/proto-loader" && importer.includes("/grpc-js/")) {
        return { external: true };
      }
      return isBuiltin(path) && kind !== "require-call" ? { path, namespace: "builtin" } : null;
    });
    build.onLoad({ filter: /^/, namespace: "builtin" }, ({ path }) => ({
      contents: `module.exports = require(${JSON.stringify(path)});`,
    }));
  },
};

/** What {@linkcode bundle} has written. */
export interface Bundle {
  readonly script: string;
  /** koffi's addon, beside the script, if the program imports koffi. */
  readonly addon: string | undefined;
}

/**
 * Writes `entry` and all that it imports as one CommonJS script, which is what an executable can
 * carry. esbuild refuses a top-level `await` in that format, so this asks it for a module with no
 * imports or exports, and makes that the body of an async function.
 */
export async function bundle(entry: string, script: string): Promise<Bundle> {
  const { build } = await import("esbuild");
  let installedAddon: string | undefined;
  const { outputFiles: [output] } = await build({
    // Using the namespace keeps the entry in a package that declares `"sideEffects": false`.
    stdin: {
      contents: `import * as entry from ${JSON.stringify(resolve(entry))}; Object.keys(entry);`,
      resolveDir: ".",
    },
    write: false,
    bundle: true,
    platform: "node",
    format: "esm",
    target: "node20",
    supported: { "dynamic-import": false, "import-meta": false },
    plugins: [embedKoffi((path) => installedAddon = path), requireBuiltins],
    // The source stays in memory for as long as the program runs.
    minify: true,
    // Node prints the whole line of an uncaught error.
    lineLimit: 500,
    logLevel: "warning",
  });

  const addon = addonBeside(script), hasKoffi = installedAddon !== undefined;
  const lines = [
    "#!/usr/bin/env node",
    `"use strict";`,
    ...hasKoffi ? [koffiLoader(basename(addon))] : [],
    "(async () => {",
    selfCheckSource({ hasKoffi }),
    output?.text,
    "})();\n",
  ];
  mkdirSync(dirname(script), { recursive: true });
  if (installedAddon) replace(addon, readFileSync(installedAddon), 0o644);
  replace(script, lines.join("\n"), 0o755);
  return { script, addon: hasKoffi ? addon : undefined };
}

/** A process that has the old addon mapped would crash if the file were written in place. */
function replace(path: string, contents: string | Uint8Array, mode: number): void {
  writeFileSync(`${path}.new`, contents, { mode });
  renameSync(`${path}.new`, path);
}
