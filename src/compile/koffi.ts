// koffi is the one native addon that a compiled program can use. An executable carries it as an
// asset, and a script finds it in a file beside itself.
import type { Plugin } from "esbuild";
import { createRequire } from "node:module";

/** The name of koffi's addon, in its package and among an executable's assets. */
export const ADDON = "koffi.node";

/** Where the addon of the script `script` is kept: app.koffi.node for app.cjs. */
export const addonBeside = (script: string): string => `${script.replace(/\.cjs$/, "")}.${ADDON}`;

/**
 * The source of `loadKoffi`, which goes at the top of a script that imports koffi. An addon can be
 * loaded only from a file, so an executable writes it to one for a moment.
 *
 * @param fileName The name of the addon beside the script.
 */
export const koffiLoader = (fileName: string): string => `
function loadKoffi() {
  const { getRawAsset, isSea } = require("node:sea"), addon = { exports: {} };
  if (!isSea()) return require(${JSON.stringify(`./${fileName}`)});
  const { mkdtempSync, rmSync, writeFileSync } = require("node:fs");
  const folder = mkdtempSync(require("node:os").tmpdir() + "/koffi-");
  try {
    writeFileSync(folder + "/${ADDON}", new Uint8Array(getRawAsset("${ADDON}")));
    process.dlopen(addon, folder + "/${ADDON}");
    return addon.exports;
  } finally {
    rmSync(folder, { recursive: true });
  }
}`;

/**
 * Has a program that imports koffi call `loadKoffi`, and tells `onAddon` where the addon is now.
 */
export function embedKoffi(onAddon: (path: string) => void): Plugin {
  return {
    name: "embed-koffi",
    setup(build) {
      build.onResolve({ filter: /^koffi$/ }, ({ path, importer }) => {
        // koffi knows which of its addons suits this Node.
        const load = createRequire(importer);
        load(path);
        onAddon(Object.keys(load.cache).find((file) => file.endsWith(ADDON)) as string);
        return { path, namespace: "koffi" };
      });
      build.onLoad({ filter: /^/, namespace: "koffi" }, () => ({
        contents: "module.exports = loadKoffi();",
      }));
    },
  };
}
