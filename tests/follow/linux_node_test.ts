// The parts of src/follow/linux that need no privilege, on folders that stand for a cgroup and a /dev.
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, rmdirSync, symlinkSync, writeFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { attempt } from "../../src/core/errors.ts";
import { setNodes } from "../../src/follow/linux/container_nodes.ts";
import { Handle } from "../../src/follow/linux/handle.ts";
import { createKernel } from "../../src/follow/linux/kernel.ts";
import { openKernel } from "../../src/follow/linux/open.ts";
import { temporaryFolder } from "../support/serving.ts";

const nodeAt = (path) => ({ path, type: "char", major: 1, minor: 3, mode: 0o600, uid: 0, gid: 0 });

test("another architecture, or Deno, is refused before any privilege is asked for", async () => {
  using folder = temporaryFolder();
  await assert.rejects(openKernel(folder.path), /nodeplug lacks .*the host's \/proc/);
  const arch = Object.getOwnPropertyDescriptor(process, "arch");
  try {
    Object.defineProperty(process, "arch", { value: "arm" });
    await assert.rejects(openKernel(folder.path), /needs x86-64 or arm64, and this is arm$/);
    Object.defineProperty(process, "arch", arch);
    globalThis.Deno = {};
    await assert.rejects(openKernel(folder.path), /this is Deno$/);
  } finally {
    Object.defineProperty(process, "arch", arch);
    delete globalThis.Deno;
  }
});

test("the kernel's own reports of a cgroup's events do not count as writes to it", async () => {
  using folder = temporaryFolder();
  const kernel = createKernel("", { version: 2, directory: folder.path });
  const write = (path) => writeFileSync(`${folder.path}/${path}`, "1");
  const heard = [], stops = [];
  // The watches are not persistent, so this keeps the process alive for them.
  const alive = setInterval(() => {}, 1000);
  await new Promise((resolve) => {
    for (const name of ["busy", "resized"]) {
      mkdirSync(`${folder.path}/${name}`);
      stops.push(kernel.watchCgroup({ cgroup: `/${name}` }, () => resolve(heard.push(name))));
    }
    // One queue has the events of both, in this order.
    write("busy/memory.events");
    write("busy/memory.events.local");
    write("resized/cpu.weight");
  });
  clearInterval(alive);
  for (const stop of stops) stop();
  assert.equal(heard[0], "resized");
});

test("a change of nodes that is called off makes nothing", async () => {
  using folder = temporaryFolder();
  await using dev = await Handle.open(folder.path);
  const nodes = ["/dev/stick", "/dev/bus/usb/001/002"].map(nodeAt);
  await assert.rejects(
    setNodes(dev, nodes, { isStale: () => true, mayGoOn: () => false }),
    /called off/,
  );
  assert.deepEqual(readdirSync(folder.path), []);
});

test("a link in a node's way is not followed", async () => {
  using folder = temporaryFolder();
  for (const name of ["dev", "elsewhere"]) mkdirSync(`${folder.path}/${name}`);
  symlinkSync(`${folder.path}/elsewhere`, `${folder.path}/dev/bus`);
  await using dev = await Handle.open(`${folder.path}/dev`);
  await assert.rejects(
    setNodes(dev, [nodeAt("/dev/bus/usb/001/002")], { isStale: () => true, mayGoOn: () => true }),
    /a link, a file or a mount is in its way/,
  );
  assert.deepEqual(readdirSync(`${folder.path}/elsewhere`), []);
});

test("a directory that nodeplug may not list is no failure", async (t) => {
  using folder = temporaryFolder();
  const path = `${folder.path}/private`;
  mkdirSync(path, { mode: 0 });
  try {
    if (attempt(() => readdirSync(path))) return t.skip("this user may list any directory");
    await using dev = await Handle.open(folder.path);
    await assert.doesNotReject(setNodes(dev, [], { isStale: () => true, mayGoOn: () => true }));
  } finally {
    rmdirSync(path);
  }
});
