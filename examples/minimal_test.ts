import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import process from "node:process";
import { test } from "node:test";
import { startKubelet } from "nodeplug/testing";

// On a folder, the kubelet can test a plugin that is a program of its own, in any language.
test("the minimal plugin gives a pod /dev/zero", async () => {
  const pluginDirectory = mkdtempSync(`${tmpdir()}/example-`);
  await using kubelet = await startKubelet({ pluginDirectory });
  const runner = "Deno" in globalThis ? ["run", "-A"] : ["--import", "tsx"];
  const plugin = spawn(process.execPath, [...runner, "examples/minimal.ts", pluginDirectory]);
  try {
    await kubelet.waitFor("example.com/zero", { allocatable: 2 });
    const pod = await kubelet.admit({ "example.com/zero": 1 });
    assert.equal(pod.nodes[0]?.containerPath, "/dev/zero");
  } finally {
    plugin.kill();
    await once(plugin, "close");
    rmSync(pluginDirectory, { recursive: true });
  }
});
