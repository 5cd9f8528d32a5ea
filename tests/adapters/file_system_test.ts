import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { unlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { createNodeFileSystem } from "../../src/adapters/node/file_system.ts";
import { Changes } from "../../src/core/changes.ts";
import { MemoryHost } from "../../testing.ts";
import { patience, temporaryFolder } from "../support/serving.ts";

const NULL = { type: "char", major: 1, minor: 3, mode: 0o666 };
const ADAPTERS = {
  node: createNodeFileSystem,
  memory: () => new MemoryHost({ "/dev/null": NULL }),
};

for (const [adapter, create] of Object.entries(ADAPTERS)) {
  const contract = (behaviour, body) =>
    test(`the ${adapter} file system ${behaviour}`, async () => {
      using folder = temporaryFolder();
      await body(create(), folder.path);
    });

  contract("reports a new link that leads out of the directory, as udev's do", async (fs, dir) => {
    const changes = new Changes(), names = [];
    fs.write(`${dir}/other`, "");
    const stop = fs.watch(dir, (name) => (names.push(name), changes.notify()));
    try {
      fs.link(`${dir}/stick`, "/dev/null");
      await changes.until(() => names.includes("stick"), patience());
    } finally {
      stop();
    }
  });

  contract("describes a device node, and never opens it", async (fs) => {
    const { type, major, minor, mode } = fs.entry("/dev/null");
    assert.deepEqual({ type, major, minor, mode }, NULL);
    assert.throws(() => fs.read("/dev/null"), /not a regular file/);
    await assert.rejects(fs.readSlow("/dev/null"), /not a regular file/);
  });

  contract("replaces files and links, and leaves nothing else behind", async (fs, root) => {
    for (const text of ["one", "twö"]) {
      fs.write(`${root}/a/b/file`, text);
      fs.link(`${root}/a/b/link`, `/nowhere/${text}`);
    }
    assert.deepEqual(fs.list(`${root}/a/b`).sort(), ["file", "link"]);
    assert.deepEqual([fs.read(`${root}/a/b/file`), await fs.readSlow(`${root}/a/b/file`)], [
      "twö",
      "twö",
    ]);
    assert.deepEqual(["a", "a/b/file", "a/b/link"].map((name) => fs.entry(`${root}/${name}`)), [
      { type: "dir" },
      { type: "file" },
      { type: "symlink", target: "/nowhere/twö" },
    ]);
    fs.remove(`${root}/a/b/link`);
    assert.deepEqual(fs.list(`${root}/a/b`), ["file"]);
    fs.remove(`${root}/a`);
    assert.deepEqual(fs.list(root), []);
  });

  contract("follows links, and takes .. from where they lead", async (fs, root) => {
    fs.write(`${root}/devices/pci/numa_node`, "1");
    fs.write(`${root}/devices/pci/accel0/dev`, "261:0");
    fs.link(`${root}/class/accel0`, "../devices/pci/accel0");
    fs.link(`${root}/class/accel0/device`, `${root}/devices/pci`);
    fs.link(`${root}/loop`, "loop");
    assert.deepEqual(fs.list(`${root}/class/accel0`).sort(), ["dev", "device"]);
    assert.equal(fs.entry(`${root}/class/accel0`).type, "symlink");
    assert.equal(fs.entry(`${root}/devices/pci/accel0/device`).type, "symlink");
    assert.equal(fs.read(`${root}/class/accel0/device/numa_node`), "1");
    assert.equal(await fs.readSlow(`${root}/class/accel0/../numa_node`), "1");
    assert.deepEqual([fs.read(`${root}/loop`), fs.list(`${root}/loop`)], [undefined, []]);
    fs.remove(`${root}/class/accel0/dev`);
    fs.remove(`${root}/class/accel0`);
    assert.deepEqual(fs.list(`${root}/devices/pci/accel0`), ["device"]);
  });

  contract("says nothing of a path that leads nowhere", async (fs, root) => {
    fs.write(`${root}/file`, "");
    for (const path of [`${root}/no`, `${root}/file/below`, `${root}/${"x".repeat(300)}`]) {
      const answers = [fs.entry(path), fs.read(path), await fs.readSlow(path), fs.list(path)];
      assert.deepEqual(answers, [undefined, undefined, undefined, []]);
      fs.remove(path);
    }
  });

  contract("follows a directory that appears, vanishes and returns", async (fs, root) => {
    const changes = new Changes(), directory = `${root}/a/b`;
    let seen = [];
    const stop = fs.watch(directory, () => (seen = fs.list(directory), changes.notify()));
    try {
      for (const round of [1, 2, 3]) {
        for (const name of [`first${round}`, `second${round}`]) {
          fs.write(`${directory}/${name}`, "");
          await changes.until(() => seen.includes(name), patience());
        }
        fs.remove(`${root}/a`);
        // In the first round it is back before anyone can have noticed.
        if (round > 1) await changes.until(() => seen.length === 0, patience());
      }
    } finally {
      stop();
    }
  });
}

test("a MemoryHost has nothing under what is not a directory", () => {
  const fs = new MemoryHost();
  fs.write("/card/state", "old");
  fs.write("/other/state", "new");
  fs.link("/card", "other");
  assert.equal(fs.read("/card/state"), "new");
  fs.plug("/other");
  assert.deepEqual([fs.entry("/other/state"), fs.list("/other")], [undefined, []]);
  assert.throws(() => fs.write("/other/state", ""), /"\/other" is not a directory/);
});

test("the node file system is not held up by an attribute that would block", async () => {
  using folder = temporaryFolder();
  execFileSync("mkfifo", [`${folder.path}/serial`]);
  assert.throws(() => createNodeFileSystem().read(`${folder.path}/serial`), /not a regular file/);
  await assert.rejects(
    createNodeFileSystem().readSlow(`${folder.path}/serial`),
    /not a regular file/,
  );
});

test("the node file system does not wait for leased files, however many", async () => {
  using folder = temporaryFolder();
  const fs = createNodeFileSystem();
  const [free, ...leased] = Array.from({ length: 21 }, (_, i) => `${folder.path}/${i}`);
  for (const path of [free, ...leased]) fs.write(path, "FT1");
  // Node has no fcntl. 1024 is F_SETLEASE, and 1 is F_WRLCK.
  const script = `$SIG{IO} = "IGNORE"; $| = 1;
    for (@ARGV) { open(my $f, "<", $_); fcntl($f, 1024, 1) or die $!; push @held, $f }
    print "held"; <STDIN>`;
  const holder = spawn("perl", ["-e", script, ...leased], { stdio: ["pipe", "pipe", "inherit"] });
  try {
    await once(holder.stdout, "data", { signal: patience() });
    const refused = leased.map((path) => assert.rejects(fs.readSlow(path), { code: "EAGAIN" }));
    assert.equal(await fs.readSlow(free), "FT1");
    await Promise.all(refused);
  } finally {
    holder.stdin.end();
    await once(holder, "close");
  }
  assert.equal(await fs.readSlow(leased[0]), "FT1");
});

// Deno 2.9.3 closes each unix socket twice, and so can close a file that another thread has just
// opened. That race is too rare to wait for, so this checks that no other thread does the opening.
test("the node file system has opened a slow file by the time that the call returns", async () => {
  using folder = temporaryFolder();
  const fs = createNodeFileSystem(), path = `${folder.path}/serial`;
  const descriptors = () => fs.list("/proc/self/fd").length, before = descriptors();
  for (let round = 0; round < 200; round++) {
    writeFileSync(path, "FT1");
    const reading = fs.readSlow(path);
    unlinkSync(path);
    assert.equal(await reading, "FT1");
  }
  assert.ok(descriptors() < before + 100, "the files were left open");
});

test("the node file system reads a slow file to its end, or fails", async () => {
  using folder = temporaryFolder();
  const fs = createNodeFileSystem(), text = "€".repeat(5000);
  fs.write(`${folder.path}/long`, text);
  assert.equal(await fs.readSlow(`${folder.path}/long`), text);
  // This file opens, but cannot be read from its start, since nothing is at address 0.
  await assert.rejects(fs.readSlow("/proc/self/mem"), /EIO|os error 5/);
});
