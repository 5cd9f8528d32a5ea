import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { resolve } from "node:path";
import { serve } from "nodeplug";
import * as core from "nodeplug/core";
import { startKubelet } from "nodeplug/testing";

const pluginDirectory = resolve(mkdtempSync("p"));
const kubelet = await startKubelet({ pluginDirectory }), stop = new AbortController();
const options = { pluginDirectory, signal: stop.signal },
  devices = [{ id: "a", nodes: ["/dev/zero"] }];
const flags = ["--devs", "/dev/zero:r", "--plugin-directory", pluginDirectory];
const daemon = spawn("node_modules/.bin/nodeplug", flags);
const served = [
  serve({ resource: "t.io/library", devices }, options),
  core.serve({ resource: "t.io/core", devices }, { ...options, transport: kubelet.transport }),
];
try {
  for (const resource of ["hostdev.k8s.io/dev_zero", "t.io/library", "t.io/core"]) {
    await kubelet.waitFor(resource);
    assert.equal((await kubelet.admit({ [resource]: 1 })).nodes[0].path, "/dev/zero");
  }
} finally {
  stop.abort();
  daemon.kill();
  await Promise.all([...served, once(daemon, "close")]);
  await kubelet.stop();
}
