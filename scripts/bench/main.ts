// Measures plugins from outside, and prints a table. docs/performance.md has the method.
import { spawnSync } from "node:child_process";
import process from "node:process";
import { setTimeout } from "node:timers/promises";
import { parseArgs } from "node:util";
import { BARE_ENV, type Shape, Subject } from "./subject.ts";

const NODEPLUG = "nodeplug=build/nodeplug --config {config} --plugin-directory {dir}";
const ALLOCATIONS = 2000;
/** A runtime tidies its heap once after work, which is no part of idling. */
const COOL_DOWN_MS = 15_000;

const { values } = parseArgs({
  options: {
    plugin: { type: "string", multiple: true, default: [] },
    shape: { type: "string", multiple: true, default: ["1000/1", "10000/1", "1000/50"] },
    rounds: { type: "string", default: "9" },
    "idle-seconds": { type: "string", default: "60" },
  },
});

async function timed(work: () => unknown): Promise<number> {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

async function median(rounds: number, sample: (round: number) => Promise<number>): Promise<number> {
  const samples = [];
  for (let round = 0; round < rounds; round++) samples.push(await sample(round));
  return samples.sort((a, b) => a - b)[rounds >> 1] ?? NaN;
}

async function measure(command: readonly string[], shape: Shape): Promise<Record<string, number>> {
  const rounds = Number(values.rounds), idleSeconds = Number(values["idle-seconds"]);
  await using subject = new Subject(shape);
  const { kubelet, names: [name = ""] } = subject;
  await kubelet.start();
  const start = await median(rounds, async () => {
    await subject.stop();
    return await timed(() => (subject.launch(command), subject.listed()));
  });

  // A plugin that polls is caught at a different point of its cycle each time.
  let pause = 100;
  const hotPlug = await median(rounds * 2, async (round) => {
    await setTimeout(Math.random() * pause);
    const ms = await timed(() => (subject.plug(round % 2 === 0), subject.listed(1 - round % 2)));
    if (ms > 1000) pause = 5000;
    return ms;
  });

  await setTimeout(Math.min(idleSeconds * 1000, COOL_DOWN_MS));
  const before = subject.usage().cpuMs;
  await setTimeout(idleSeconds * 1000);
  const idle = (subject.usage().cpuMs - before) * 60 / idleSeconds;

  const { healthy } = kubelet.view(name), plugin = kubelet.plugin(name);
  const allocate = await median(
    ALLOCATIONS,
    (round) => timed(() => plugin.allocate([healthy[round % healthy.length] ?? ""])),
  );
  const restart = await median(rounds, async () => {
    await setTimeout(200 + Math.random() * 1000);
    await subject.restartKubelet();
    return await timed(() => subject.listed());
  });
  const { anonymous, resident } = subject.usage();
  return {
    "Hot-plug to new list, ms": hotPlug,
    "Kubelet restart to list, ms": restart,
    "Allocate, ms": allocate,
    "Idle CPU, ms a minute": idle,
    "Start to first list, ms": start,
    "Anonymous memory after load, MiB": anonymous,
    "Resident memory after load, MiB": resident,
  };
}

/** Gets the driver's own code compiled, so that the plugin that goes first does not pay for it. */
async function warmUp(command: readonly string[]): Promise<void> {
  await using subject = new Subject({ devices: 1000, resources: 1 });
  const { kubelet, names: [name = ""] } = subject;
  subject.launch(command);
  for (let i = 0; i < 20; i++) await subject.restartKubelet().then(() => subject.listed());
  const ids = kubelet.view(name).healthy.slice(0, 1);
  for (let i = 0; i < ALLOCATIONS * 2; i++) await kubelet.plugin(name).allocate(ids);
}

if (process.getuid?.() !== 0) throw new Error("The benchmark makes device nodes, which needs root");
const bare = await median(
  21,
  () => timed(() => spawnSync(process.execPath, ["-e", "0"], { env: BARE_ENV })),
);
console.log(`node -e 0 takes ${bare.toFixed(1)} ms on Node ${process.version}`);
const plugins = [NODEPLUG, ...values.plugin].map((text) => text.split(/=(.*)/));
await warmUp(plugins[0]?.[1]?.split(" ") ?? []);
for (const text of values.shape) {
  const [devices = 0, resources = 1] = text.split("/").map(Number);
  const table: Record<string, Record<string, number>> = {};
  for (const [label = "", command = ""] of plugins) {
    const figures = await measure(command.split(/\s+/), { devices, resources });
    for (const [what, value] of Object.entries(figures)) {
      (table[what] ??= {})[label] = Number(value.toPrecision(3));
    }
  }
  console.log(`\n${devices} devices in ${resources} ${resources === 1 ? "resource" : "resources"}`);
  console.table(table);
}
