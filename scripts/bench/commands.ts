// Times the daemon's start, `validate`, `scan` and `explain`, as the executable, under tsx and
// under Deno. `sudo npm run bench:commands` takes about two minutes, and has no targets.
//
// Each command runs on made-up hosts of 3 sticks, 150 sticks and 7,000 paths. The daemon is timed
// until the test kubelet has its first lists, and the other commands until they exit. The
// executable's start is also timed in a cgroup with a CPU limit of 50m. Each figure is in ms, and
// is the median of three.
import { once } from "node:events";
import process from "node:process";
import { cpuCgroup } from "./cgroup.ts";
import { needRoot } from "./flags.ts";
import { type Machine, paths } from "./machine.ts";
import { printRow } from "./report.ts";
import { median, repeat, start, timed } from "./sampler.ts";
import { DAEMON_FLAGS, Subject } from "./subject.ts";
import { sticks } from "./usb.ts";

const ROUNDS = 3;
const MAIN = "src/cli/main.ts";
const RUNTIMES = {
  executable: ["build/nodeplug"],
  tsx: [process.execPath, "--import", "tsx", MAIN],
  Deno: ["node_modules/deno/deno", "run", "-A", MAIN],
};
const MACHINES: Record<string, Machine> = {
  "3 sticks": sticks(3, { bySerial: true }),
  "150 sticks": sticks(150, { bySerial: true }),
  "7,000 paths": paths({ devices: 7000, resources: 7, directories: true }),
};
const COMMANDS = {
  validate: ["validate", "{config}"],
  scan: ["scan", "--host-root", "{root}"],
  "explain, dry run": ["explain", ...DAEMON_FLAGS],
  "explain, daemon's view": ["explain", "--plugin-directory", "{dir}"],
};

async function medianMs(measure: () => Promise<number>): Promise<number> {
  return Math.round(median(await repeat(ROUNDS, measure)));
}

async function runToEnd(subject: Subject, command: readonly string[]): Promise<void> {
  const [code] = await once(subject.spawn(command, "ignore"), "exit");
  if (code !== 0) throw new Error(`${command.join(" ")} ended with ${code}`);
}

function startMs(subject: Subject, program: readonly string[]): Promise<number> {
  return medianMs(() => start(subject, [...program, ...DAEMON_FLAGS]));
}

needRoot();
using limited = cpuCgroup(50);
printRow(["Host", "Runtime", "start", ...Object.keys(COMMANDS), "start at 50m"]);
for (const [host, machine] of Object.entries(MACHINES)) {
  await using subject = new Subject(machine);
  await subject.kubelet.start();
  for (const [runtime, program] of Object.entries(RUNTIMES)) {
    const figures = [await startMs(subject, program)];
    for (const words of Object.values(COMMANDS)) {
      figures.push(await medianMs(() => timed(() => runToEnd(subject, [...program, ...words]))));
    }
    // Under the limit, a resource for each stick can take longer than the benchmark waits.
    if (runtime === "executable" && machine.resources.length < 100) {
      figures.push(await startMs(subject, [...limited.join, ...program]));
    }
    printRow([host, runtime, ...figures]);
  }
}
