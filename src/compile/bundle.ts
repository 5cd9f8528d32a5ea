import type { Plugin } from "esbuild";
import { isBuiltin } from "node:module";
import { resolve } from "node:path";
import { embedKoffi } from "./koffi.ts";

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

/**
 * Writes `entry` and all that it imports as one CommonJS script, which is what an executable can
 * carry. esbuild refuses a top-level `await` in that format, so this asks it for a module with no
 * imports or exports, and makes that the body of an async function.
 *
 * @returns The files that the executable must carry beside it, by their names as assets.
 */
export async function bundle(entry: string, outfile: string): Promise<Record<string, string>> {
  const { build } = await import("esbuild"), assets: Record<string, string> = {};
  await build({
    // Using the namespace keeps the entry in a package that declares `"sideEffects": false`.
    stdin: {
      contents: `import * as entry from ${JSON.stringify(resolve(entry))}; Object.keys(entry);`,
      resolveDir: ".",
    },
    outfile,
    bundle: true,
    platform: "node",
    format: "esm",
    target: "node20",
    supported: { "dynamic-import": false, "import-meta": false },
    banner: { js: `"use strict";(async () => {` },
    footer: { js: "})();" },
    plugins: [embedKoffi(assets), requireBuiltins],
    // The source stays in memory for as long as the program runs.
    minify: true,
    // Node prints the whole line of an uncaught error.
    lineLimit: 500,
    logLevel: "warning",
  });
  return assets;
}
