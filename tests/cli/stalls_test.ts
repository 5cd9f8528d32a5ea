import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { startKubelet } from "../../testing.ts";
import { placesIn, ROOT, RUNTIMES, start } from "../support/process.ts";
import { patience, temporaryFolder } from "../support/serving.ts";

/** Runs with a kubelet, and the flags for a daemon that offers it one resource. */
function scenario(name, body) {
  test(name, async () => {
    using folder = temporaryFolder();
    const dir = folder.path, config = `${dir}/c.yaml`, pluginDirectory = `${dir}/plugins`;
    writeFileSync(config, "resources: { t.io/z: { path: /dev/zero } }");
    // Without this socket the daemon logs a warning after a few seconds, which would upset a count.
    const podResourcesSocket = `${dir}/pod-resources/kubelet.sock`;
    await using kubelet = await startKubelet({ pluginDirectory, podResourcesSocket });
    const flags = ["--config", config, ...placesIn(dir)];
    await body({ dir, config, kubelet, flags });
  });
}

const exited = ({ child }) => once(child, "exit", { signal: patience() });

const FLOOD = 100;

/** Stops reading the log, and makes the daemon log 2 MB: each refusal quotes the ID. */
async function flood(daemon, kubelet) {
  await daemon.logged(/Registered/);
  daemon.child.stdout.pause();
  for (let i = 0; i < FLOOD; i++) {
    await assert.rejects(kubelet.plugin("t.io/z").allocate(["x".repeat(20_000)]), /unknown/);
  }
}

for (const runtime of ["tsx", "deno"]) {
  scenario(`${runtime}: unread log lines are dropped and counted`, async ({ kubelet, flags }) => {
    await using daemon = start([...RUNTIMES[runtime], ...flags]);
    await flood(daemon, kubelet);
    daemon.child.stdout.resume();
    const { dropped } = await daemon.logged(/Dropped log lines/);
    assert.equal(
      daemon.lines.filter((line) => /Cannot allocate/.test(line)).length + dropped,
      FLOOD,
    );
    assert.match((await daemon.stop("SIGTERM")).stdout, /Stopped"\}$/);
  });

  scenario(`${runtime}: an unread log does not delay a stop`, async ({ kubelet, flags }) => {
    await using daemon = start([...RUNTIMES[runtime], ...flags]);
    await flood(daemon, kubelet);
    daemon.child.kill("SIGTERM");
    assert.deepEqual(await exited(daemon), [0, null]);
  });
}

/** The bundle, with 20 threads that are stuck in opening a FIFO from the first SIGUSR2 on. */
function withStuckReads(dir, args) {
  execFileSync("mkfifo", [`${dir}/fifo`]);
  const script = `
    const { readFile } = require("node:fs/promises");
    process.on("SIGUSR2", async () => {
      for (let i = 0; i < 20; i++) readFile(${JSON.stringify(`${dir}/fifo`)});
      await readFile(__filename);
      console.log('{ "msg": "Read past them" }');
    });`;
  writeFileSync(`${dir}/stuck.cjs`, script);
  return start([process.execPath, "-r", `${dir}/stuck.cjs`, `${ROOT}/build/nodeplug.cjs`, ...args]);
}

scenario("stuck reads do not hold up other reads", async ({ dir, flags }) => {
  await using daemon = withStuckReads(dir, flags);
  await daemon.logged(/Registered/);
  daemon.child.kill("SIGUSR2");
  await daemon.logged(/Read past them/);
});

for (const runtime of ["tsx", "deno"]) {
  test(`${runtime}: a stuck read does not delay an exit`, async () => {
    using folder = temporaryFolder();
    const fifo = `${folder.path}/fifo`, script = `${folder.path}/stuck.mjs`;
    execFileSync("mkfifo", [fifo]);
    // Only a device can make a regular file wait, so the read is sent to a FIFO instead.
    const text = `
      import fs from "node:fs";
      import process from "node:process";
      import { createNodeFileSystem } from "${ROOT}/src/adapters/node/file_system.ts";
      import { exit } from "${ROOT}/src/cli/exit.ts";
      const descriptor = fs.openSync("${fifo}", "r+");
      fs.openSync = () => descriptor;
      process.on("SIGTERM", () => {});
      createNodeFileSystem().readSlow("${script}");
      exit(0, AbortSignal.abort());`;
    writeFileSync(script, text);
    await using command = start([...RUNTIMES[runtime].slice(0, -1), script]);
    assert.deepEqual(await exited(command), [null, "SIGTERM"]);
    assert.match((await command.ended).stderr, /has not answered a read/);
  });
}

test("a command's output is waited for, however late its reader", async () => {
  // The clock jumps an hour while most of the output is unread.
  const script = `
    import { mock } from "node:test";
    import { exit } from "${ROOT}/src/cli/exit.ts";
    mock.timers.enable({ apis: ["setTimeout"] });
    process.stdout.write("x".repeat(2 ** 23));
    exit(0, new AbortController().signal);
    setImmediate(() => mock.timers.tick(3_600_000));`;
  await using command = start([...RUNTIMES.tsx.slice(0, -1), "--input-type=module", "-e", script]);
  const { code, stdout } = await command.ended;
  assert.deepEqual([code, stdout.length], [0, 2 ** 23]);
});
