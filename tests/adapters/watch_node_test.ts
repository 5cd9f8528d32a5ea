import assert from "node:assert/strict";
import { chmodSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { createNodeFileSystem } from "../../src/adapters/node/file_system.ts";
import { Changes } from "../../src/core/changes.ts";
import { patience, temporaryFolder } from "../support/serving.ts";

// Root may watch anything.
if (process.geteuid() === 0) process.seteuid(65534);

/** Gives a directory that can be entered and written but not read, so that a watch is denied. */
function scenario(name, body) {
  test(name, async () => {
    using folder = temporaryFolder();
    const denied = `${folder.path}/denied`, warnings = [], stops = [];
    const fs = createNodeFileSystem({ warn: (_, fields) => warnings.push(fields) });
    /** Returns a wait for an event with this name, at which `holds` is true. */
    const watch = (directory) => {
      const changes = new Changes();
      let heard = () => {};
      stops.push(fs.watch(directory, (name) => (heard(name), changes.notify())));
      return (wanted, holds = () => true) => {
        let done = false;
        heard = (name) => done ||= name === wanted && holds();
        return changes.until(() => done, patience());
      };
    };
    mkdirSync(denied, 0o300);
    try {
      await body({ denied, fs, warnings, watch, root: folder.path });
    } finally {
      for (const stop of stops) stop();
      chmodSync(denied, 0o700);
    }
  });
}

/** How many polls are running. */
const polls = () => process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length;

scenario("a denied watch polls, and warns once", async ({ denied, warnings, watch }) => {
  const told = watch(denied);
  await told(undefined);
  await told(undefined);
  assert.deepEqual(warnings.map(({ directory }) => directory), [denied]);
  assert.match(`${warnings[0].reason} ${warnings[0].fix}`, /EACCES.*SELinux/);

  chmodSync(denied, 0o700);
  await told(undefined);
  writeFileSync(`${denied}/a`, "");
  await told("a");
});

scenario("a denied ancestor costs nothing until it is watched itself", async (given) => {
  const { denied, warnings, watch } = given;
  mkdirSync(`${denied}/open`);
  const told = watch(`${denied}/open`);
  assert.deepEqual([warnings, polls()], [[], 0]);
  writeFileSync(`${denied}/open/a`, "");
  await told("a");

  await watch(denied)(undefined);
  assert.equal(warnings.length, 1);
});

scenario("a directory below a denied one is seen to come, go and return", async (given) => {
  const { denied, warnings, watch } = given, path = `${denied}/a/b`, told = watch(path);
  for (const name of ["first", "second"]) {
    mkdirSync(path, { recursive: true });
    await told(undefined, () => polls() === 0);
    writeFileSync(`${path}/${name}`, "");
    await told(name);
    rmSync(`${denied}/a`, { recursive: true });
    await told(undefined, () => polls() === 1);
  }
  assert.equal(warnings.length, 1);
});

scenario("a directory that is replaced during an overflow is watched again", async (given) => {
  const { fs, root, watch } = given, path = `${root}/a/b`;
  mkdirSync(path, { recursive: true });
  const told = watch(path);
  // No event is read until the test waits, and each rename queues two.
  const room = Number(readFileSync("/proc/sys/fs/inotify/max_queued_events", "utf8"));
  writeFileSync(`${root}/0`, "");
  for (let i = 0; i <= room / 2; i++) renameSync(`${root}/${i}`, `${root}/${i + 1}`);
  rmSync(`${root}/a`, { recursive: true });
  mkdirSync(path, { recursive: true });
  await watch(root)(String(room >> 2));

  fs.repairWatches();
  writeFileSync(`${path}/new`, "");
  await told("new");
});
