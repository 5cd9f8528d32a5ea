// Times `nodeplug devices` and `kubectl nodeplug devices` as the executable, and fails if a target
// is missed. Run it with `sudo npm run bench:devices`. Each figure is the median of seven.
//
// On one node, the command asks a running daemon that has 200 devices, and the target is 150 ms.
// For a cluster, a script stands in for kubectl. It waits 250 ms at each call, and then gives a
// real daemon's answer for eight sticks. The target for 100 nodes is ten times the time for one.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { symlinkSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import process from "node:process";
import { text } from "node:stream/consumers";
import { needRoot } from "./flags.ts";
import { type Machine, paths, type Resource } from "./machine.ts";
import { check, conclude } from "./report.ts";
import { median, repeat, timed } from "./sampler.ts";
import { DAEMON_FLAGS, fullName, Subject } from "./subject.ts";
import { sticks } from "./usb.ts";

const ROUNDS = 7;
const PROGRAM = resolve("build/nodeplug");
const DEVICES = [PROGRAM, "devices", "--plugin-directory", "{dir}"];
const DEVICE_COUNT = 200;
const MAX_MS = 150;
const MAX_RATIO = 10;
/** What one call of kubectl waits for the network and the node. */
const LATENCY_S = 0.25;
const MACHINES: Record<string, Machine> = {
  "paths": paths({ devices: DEVICE_COUNT, resources: 4 }),
  "USB sticks": sticks(DEVICE_COUNT, { bySerial: true }),
};

/** The median time of a command that must print a table with this many lines below its titles. */
async function medianMs(start: () => ReturnType<typeof spawn>, lines: number): Promise<number> {
  const runToEnd = async (): Promise<void> => {
    const child = start();
    const [table, [code]] = await Promise.all([
      text(child.stdout as NodeJS.ReadableStream),
      once(child, "exit"),
    ]);
    if (code !== 0 || table.split("\n").length !== lines + 2) {
      throw new Error(`It printed:\n${table}`);
    }
  };
  return Math.round(median(await repeat(ROUNDS, () => timed(runToEnd))));
}

async function serving(machine: Machine): Promise<Subject> {
  const subject = new Subject(machine);
  await subject.kubelet.start();
  subject.launch([PROGRAM, ...DAEMON_FLAGS]);
  await subject.listed();
  await subject.kubelet.admit({ [fullName(subject.resources[0] as Resource)]: 1 });
  return subject;
}

needRoot();
for (const [name, machine] of Object.entries(MACHINES)) {
  await using subject = await serving(machine);
  const ms = await medianMs(() => subject.spawn(DEVICES, "pipe"), DEVICE_COUNT);
  check(`devices with ${DEVICE_COUNT} ${name}, ms`, `${ms}; at most ${MAX_MS}`, ms <= MAX_MS);
}

// Every node gives the answer of a real daemon with eight sticks, through a kubectl that only
// waits.
await using subject = await serving(sticks(8, { bySerial: true }));
const { folder } = subject;
writeFileSync(
  `${folder}/answer`,
  await text(subject.spawn([...DEVICES, "--json"], "pipe").stdout as NodeJS.ReadableStream),
);
const script =
  `#!/bin/sh\nsleep ${LATENCY_S}\nif [ "$1" = get ]; then cat ${folder}/pods; else cat ${folder}/answer; fi\n`;
writeFileSync(`${folder}/kubectl`, script, { mode: 0o755 });
symlinkSync(PROGRAM, `${folder}/kubectl-nodeplug`);

async function clusterMs(nodes: number): Promise<number> {
  const items = Array.from({ length: nodes }, (_, i) => ({
    metadata: { name: `nodeplug-${i}`, namespace: "kube-system" },
    spec: { nodeName: `node-${i}` },
    status: { containerStatuses: [{ state: { running: {} } }] },
  }));
  writeFileSync(`${folder}/pods`, JSON.stringify({ items }));
  const env = { PATH: `${folder}:${process.env.PATH}` };
  return await medianMs(() => spawn(`${folder}/kubectl-nodeplug`, ["devices"], { env }), nodes * 8);
}

const one = await clusterMs(1), hundred = await clusterMs(100), ratio = hundred / one;
check(
  "kubectl nodeplug devices with one node and with 100, ms",
  `${one} and ${hundred}; ${ratio.toFixed(1)} times, at most ${MAX_RATIO}`,
  ratio <= MAX_RATIO,
);
process.exitCode = conclude();
