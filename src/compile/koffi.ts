import type { Plugin } from "esbuild";
import { createRequire } from "node:module";

/** The name of koffi's addon among an executable's assets. */
const ASSET = "koffi.node";

/** An addon can be loaded only from a file, so it is written to one for a moment. */
const LOADER = `
const { mkdtempSync, rmSync, writeFileSync } = require("node:fs");
const addon = new Uint8Array(require("node:sea").getRawAsset("${ASSET}"));
const folder = mkdtempSync(require("node:os").tmpdir() + "/koffi-");
try {
  writeFileSync(folder + "/${ASSET}", addon);
  process.dlopen(module, folder + "/${ASSET}");
} finally {
  rmSync(folder, { recursive: true });
}`;

/** Has a program that imports koffi take it from the executable, and adds the addon to `assets`. */
export function embedKoffi(assets: Record<string, string>): Plugin {
  return {
    name: "embed-koffi",
    setup(build) {
      build.onResolve({ filter: /^koffi$/ }, ({ path, importer }) => {
        // koffi knows which of its addons suits this Node.
        const load = createRequire(importer);
        load(path);
        assets[ASSET] = Object.keys(load.cache).find((file) => file.endsWith(ASSET)) as string;
        return { path, namespace: "koffi" };
      });
      build.onLoad({ filter: /^/, namespace: "koffi" }, () => ({ contents: LOADER }));
    },
  };
}
