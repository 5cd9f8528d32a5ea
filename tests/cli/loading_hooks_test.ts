// The code for hooks is loaded only by a program. esbuild follows every import, also those that are made on
// demand, so this holds for each command and each config. The demo is left out, since it runs on the test kit.
import assert from "node:assert/strict";
import { test } from "node:test";
import { build } from "esbuild";

async function hookFilesOf(entry) {
  const { metafile } = await build({
    ...{ entryPoints: [entry], bundle: true, write: false, metafile: true },
    ...{ platform: "node", format: "esm", packages: "external", external: ["*/demo.ts"] },
  });
  return Object.keys(metafile.inputs).filter((file) => file.startsWith("src/hooks/"));
}

test("nodeplug's daemon can load nothing of src/hooks, and a program does", async () => {
  assert.deepEqual(await hookFilesOf("src/cli/main.ts"), []);
  assert.ok((await hookFilesOf("daemon.ts")).includes("src/hooks/releases.ts"));
});
