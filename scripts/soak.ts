// Works the daemon hard under a memory limit, and fails if it loses a change or anything grows.
// Arguments replace build/nodeplug as the command.
import assert from "node:assert/strict";
import { once } from "node:events";
import * as fs from "node:fs";
import process from "node:process";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { Subject } from "./bench/subject.ts";

const LIMIT_MIB = 64;
const ROUNDS = 100;
const EACH_ROUND = { restarts: 10, plugs: 100, allocations: 1000 };

const program = process.argv.length > 2 ? process.argv.slice(2) : ["build/nodeplug"];
const flags = ["--config", "{config}", "--plugin-directory", "{dir}", "--listen", "127.0.0.1:0"];

/** A memory cgroup below this process's own. */
function memoryCgroup(): { join: string[]; peak: () => number } & Disposable {
  const own = fs.readFileSync("/proc/self/cgroup", "utf8");
  const v1 = /^\d+:memory:(.*)/m.exec(own)?.[1];
  const path = `/sys/fs/cgroup${
    v1 === undefined ? "" : `/memory${v1}`
  }/nodeplug-soak-${process.pid}`;
  const [limit, peak] = v1 ? ["limit_in_bytes", "max_usage_in_bytes"] : ["max", "peak"];
  fs.mkdirSync(path);
  fs.writeFileSync(`${path}/memory.${limit}`, String(LIMIT_MIB * 2 ** 20));
  return {
    join: ["sh", "-c", `echo $$ > ${path}/cgroup.procs && exec "$@"`, "sh"],
    peak: () => Number(fs.readFileSync(`${path}/memory.${peak}`, "utf8")) / 2 ** 20,
    [Symbol.dispose]: () => fs.rmdirSync(path),
  };
}

async function soak(): Promise<void> {
  using cgroup = memoryCgroup();
  await using subject = new Subject({ devices: 100, resources: 5 });
  const { kubelet, names: [name = ""] } = subject;
  const shared = (round: number): string =>
    `  fuse: { path: /dev/zero, count: ${1000 + round % 2} }\n`;
  subject.writeConfigs(shared(0));
  await kubelet.start();
  const child = subject.launch([...cgroup.join, ...program, ...flags], "pipe");
  child.on("exit", (_, signal) => signal && console.error(`The daemon was ended by ${signal}`));
  const [first] = await once(createInterface(child.stdout as NodeJS.ReadableStream), "line");
  const heap = async (): Promise<number> => {
    const metrics = await (await fetch(`http://${JSON.parse(first).listen}/metrics`, {
      headers: { connection: "close" },
    })).text();
    return Number(/^nodejs_heap_size_used_bytes (\d+)/m.exec(metrics)?.[1]) / 2 ** 20;
  };

  const samples = [];
  for (let round = 1; round <= ROUNDS; round++) {
    const heaps = [];
    for (let i = 0; i < EACH_ROUND.restarts; i++) {
      await subject.restartKubelet();
      await subject.listed();
      heaps.push(await heap());
    }
    for (let i = 0; i < EACH_ROUND.plugs; i++) {
      subject.plug(i % 2 === 0);
      await subject.listed(1 - i % 2);
    }
    const { healthy } = kubelet.view(name);
    for (let i = 0; i < EACH_ROUND.allocations; i++) {
      const id = healthy[i % healthy.length] ?? "";
      assert.equal((await kubelet.plugin(name).allocate([id])).nodes[0]?.path, id);
      if (i % 100 === 0) heaps.push(await heap());
    }
    subject.writeConfigs(shared(round));
    await kubelet.waitFor("bench.example/fuse", { allocatable: 1000 + round % 2 });
    await setTimeout(50); // For the connections that it is closing.
    const { anonymous, descriptors, watches } = subject.usage();
    samples.push({ round, heap: Math.min(...heaps), anonymous, descriptors, watches });
    if (round % 10 === 0) {
      console.log(JSON.stringify(samples.at(-1), (_, v) => v.toFixed ? +v.toFixed(1) : v));
    }
  }

  // The low points show what survives collection. The first fifth is the compiler warming up.
  const early = samples.slice(ROUNDS * 0.2, ROUNDS * 0.4), late = samples.slice(ROUNDS * 0.8);
  for (const [key, slack] of [["heap", 1], ["descriptors", 0], ["watches", 0]] as const) {
    const [before = 0, after = 0] = [early, late].map((some) =>
      Math.min(...some.map((s) => s[key]))
    );
    assert.ok(after <= before + slack, `${key} grew from ${before} to ${after}`);
  }
  console.log(
    `No change was lost. The cgroup's peak was ${cgroup.peak().toFixed(1)} of ${LIMIT_MIB} MiB`,
  );
}

/** Runs in a user namespace of its own whose limit on watches is 0, which leaves the host's alone. */
async function withoutWatches(): Promise<void> {
  await using subject = new Subject({ devices: 10, resources: 2 });
  const starved = 'echo 0 > /proc/sys/user/max_inotify_watches && exec "$@"';
  const child = subject.launch(
    ["unshare", "-Ur", "sh", "-c", starved, "sh", ...program, ...flags],
    "pipe",
  );
  let log = "";
  child.stdout?.on("data", (text) => log += text);
  await subject.kubelet.start();
  await subject.listed();
  subject.plug(true);
  await subject.listed(1);
  await subject.restartKubelet();
  await subject.listed(1);
  assert.equal(subject.usage().watches, 0);
  assert.equal(log.match(/Cannot watch/g)?.length, 1);
  console.log("With no inotify watches it polled, and warned once");
}

if (process.getuid?.() !== 0) {
  throw new Error("The soak makes device nodes and a cgroup, which needs root");
}
await withoutWatches();
await soak();
