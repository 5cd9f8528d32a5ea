// Measures plugins from outside, prints tables, and fails if the daemon misses a target.
// docs/performance.md has the method.
import { spawnSync } from "node:child_process";
import process from "node:process";
import { parseArgs } from "node:util";
import { DAEMON_OPTION, needRoot, pick, wholeNumber, words } from "./flags.ts";
import { measureIdle } from "./idle.ts";
import { type Machine, paths, times } from "./machine.ts";
import { createTrial, measure, outgrown, type Step, STEPS, type Trial } from "./measure.ts";
import { printComparison, printScaling } from "./report.ts";
import { median } from "./sampler.ts";
import { SCENARIOS } from "./scenarios.ts";
import { BARE_ENV, DAEMON_FLAGS } from "./subject.ts";

/** The plugin with this label, in this shape, sets the target for idling. */
const PEER = { label: "peer", shape: "1000/1" };

const { values } = parseArgs({
  options: {
    daemon: DAEMON_OPTION,
    plugin: { type: "string", multiple: true, default: [] },
    scenario: { type: "string", multiple: true },
    step: { type: "string", multiple: true },
    shape: { type: "string", multiple: true },
    rounds: { type: "string", default: "5" },
    "idle-seconds": { type: "string", default: "60" },
  },
});
const rounds = wholeNumber(values.rounds, 1), idleSeconds = wholeNumber(values["idle-seconds"], 0);
const stepNames = Object.keys(STEPS) as Step[], picked = pick([...stepNames, "idle"], values.step);
const steps = stepNames.filter((step) => picked.includes(step));
// A scenario or a shape that is named is all that runs.
const scenarioNames = pick(Object.keys(SCENARIOS), values.scenario ?? (values.shape && []));
// With the shared device, 9,999 paths are the most that the daemon takes.
const shapes = values.shape ?? (values.scenario ? [] : ["1000/1", "9999/1", "1000/50"]);
const daemon = [...words(values.daemon), ...DAEMON_FLAGS];
const plugins = new Map([["nodeplug", daemon]]);
for (const [label = "", command = ""] of values.plugin.map((text) => text.split(/=(.*)/))) {
  plugins.set(label, words(command));
}

function machineOf(shape: string): Machine {
  const [devices = 0, resources = 1] = shape.split("/").map((text) => wholeNumber(text, 1));
  if (devices % resources !== 0) throw new Error(`The devices of ${shape} do not divide evenly`);
  return paths({ devices, resources, directories: true });
}

const scalings = Object.entries(SCENARIOS).filter(([name]) => scenarioNames.includes(name))
  .map(([name, { of, usual, machine, atOnce, idlesLikePeer }]) => {
    const trials = new Map(
      [usual, usual * 10].map((size) => [`${size}`, createTrial(daemon, machine(size), atOnce)]),
    );
    return { name, heading: `${name}: ${of}`, trials, idlesLikePeer };
  });
const comparisons = shapes.map((name) => {
  const machine = machineOf(name);
  const trials = new Map([...plugins].map(([label, run]) => [label, createTrial(run, machine)]));
  return { name, heading: `${name}: paths/resources, side by side`, trials };
});
const groups = [...scalings, ...comparisons];
const all: Trial[] = groups.flatMap(({ trials }) => [...trials.values()]);

const peerCommand = plugins.get(PEER.label);
let peer = comparisons.find(({ name }) => name === PEER.shape)?.trials.get(PEER.label);
if (!peer && peerCommand && scalings.some(({ idlesLikePeer }) => idlesLikePeer)) {
  all.push(peer = createTrial(peerCommand, machineOf(PEER.shape)));
}

needRoot();
const bare = times(11, () => {
  const started = performance.now();
  spawnSync(process.execPath, ["-e", "0"], { env: BARE_ENV });
  return performance.now() - started;
});
console.log(`node -e 0 takes ${median(bare).toFixed(1)} ms on Node ${process.version}`);

if (steps.length > 0) {
  // Gets the driver's own code compiled, so that the plugin that goes first does not pay for it.
  await measure(createTrial(daemon, machineOf("100/1")), ["shared"], Math.min(rounds, 5));
  for (const { name, trials } of groups) {
    for (const [label, trial] of trials) {
      console.error(`Measuring ${name}, ${label}`);
      await measure(trial, steps, rounds);
    }
  }
  // A few rounds can miss by chance. The longer run stands, whatever it shows.
  for (const { name, trials } of scalings) {
    const both = [...trials.values()],
      doubted = outgrown(both).filter((step) => steps.includes(step));
    for (const trial of doubted.length > 0 ? both : []) {
      console.error(`Measuring ${name} for longer`);
      const longer = createTrial(trial.command, trial.machine, trial.atOnce);
      await measure(longer, doubted, rounds * 3);
      for (const step of doubted) if (longer.costs[step]) trial.costs[step] = longer.costs[step];
      trial.failures.push(...longer.failures);
    }
  }
}
if (picked.includes("idle") && idleSeconds > 0) {
  console.error(`Idling for ${idleSeconds} s`);
  await measureIdle(all.filter(({ failures }) => failures.length === 0), idleSeconds);
}

const missed = scalings.flatMap(({ name, heading, trials, idlesLikePeer }) =>
  printScaling(heading, trials, { steps, peerIdle: idlesLikePeer && peer?.idle })
    .map((title) => `${name}: ${title}`)
);
for (const { heading, trials } of comparisons) printComparison(heading, trials, steps);
const failures = all.flatMap(({ failures }) => failures);
console.log(`\nTargets missed: ${missed.length}. Trials that failed: ${failures.length}`);
for (const line of [...missed, ...failures]) console.log(`- ${line}`);
if (missed.length + failures.length > 0) process.exitCode = 1;
