// Puts one plugin on one machine through everything but idling.
import { messageOf } from "../../src/core/errors.ts";
import { type Machine, unrelated, withShared } from "./machine.ts";
import { admitPods, allocate, isShared, requests } from "./pods.ts";
import { type Cost, median, Sampler } from "./sampler.ts";
import { Subject } from "./subject.ts";
import { atRest, type Usage, usageOf } from "./usage.ts";
import { interrupted } from "./waiting.ts";

/** Each step's title, and how many times its CPU time may grow at ten times the size. */
export const STEPS = {
  start: { title: "Start to first list", target: 10 },
  unrelated: { title: "Unrelated node", target: 2 },
  unplug: { title: "Unplug to new list", target: 4 },
  plug: { title: "Hot-plug to new list", target: 4 },
  check: { title: "Start check", target: 2 },
  restart: { title: "Kubelet restart to list", target: 10 },
  shared: { title: "Allocate, shared", target: 2 },
  allocate: { title: "Allocate, exclusive", target: 2 },
} as const;

export type Step = keyof typeof STEPS;

const SHARES = 100;
/** A plugin may rightly back off from a kubelet that keeps dying sooner than this, or put work off for as long. */
const KUBELET_LIFE_MS = 1000;

/** One plugin on one machine. The results are filled in as they come. */
export interface Trial {
  readonly command: readonly string[];
  readonly machine: Machine;
  /** How many exclusive devices a container asks for. */
  readonly atOnce: number;
  /** The medians. A plugin that does not ask for a start check has none for it. */
  readonly costs: Partial<Record<Step, Cost>>;
  usage?: Usage;
  /** CPU time, in ms a minute. */
  idle?: number;
  readonly failures: string[];
}

export function createTrial(command: readonly string[], machine: Machine, atOnce = 1): Trial {
  return { command, machine, atOnce, costs: {}, failures: [] };
}

/** The steps whose CPU time grows by more than their target from the first trial to the second. */
export function outgrown([usual, large]: readonly Trial[]): Step[] {
  return (Object.keys(STEPS) as Step[]).filter((step) =>
    (large?.costs[step]?.cpu ?? 0) > STEPS[step].target * (usual?.costs[step]?.cpu ?? Infinity)
  );
}

/** Notes why a trial could not go on, so that the other trials can. */
export function fail(trial: Trial, during: string, error: unknown): void {
  interrupted.throwIfAborted();
  trial.failures.push(`${during}: ${messageOf(error)}`);
}

/** Returns a function that gives each item in turn, for ever. */
function rotation<T>(items: readonly T[]): () => T {
  let next = 0;
  return () => items[next++ % items.length] as T;
}

/** Measures `steps`, and then the memory. The first failure ends the trial. */
export async function measure(trial: Trial, steps: readonly Step[], rounds: number): Promise<void> {
  await using subject = new Subject(withShared(trial.machine, SHARES));
  const { kubelet, host } = subject, sampler = new Sampler(subject);
  let during = "";
  const samples: Partial<Record<Step, Cost[]>> = {};
  const take = async (step: Step, sample: () => Promise<Cost>): Promise<void> => {
    during = STEPS[step].title;
    const all = samples[step] ??= [];
    all.push(await sample());
    const of = (key: keyof Cost): number => median(all.map((cost) => cost[key]));
    if (all.length === rounds) trial.costs[step] = { cpu: of("cpu"), wall: of("wall") };
  };
  const repeat = async (step: Step, sample: (round: number) => Promise<Cost>): Promise<void> => {
    for (let i = 0; i < rounds && steps.includes(step); i++) await take(step, () => sample(i));
  };

  try {
    await kubelet.start();
    for (let i = 0; i < (steps.includes("start") ? rounds : 1); i++) {
      await take("start", () => sampler.start(trial.command));
    }
    during = "Admitting pods";
    const pods = await admitPods(subject, trial.atOnce);
    await atRest(subject.pid);

    await repeat("unrelated", (round) => sampler.event(host.prepare(unrelated(round))));
    for (let i = 0; i < rounds && steps.some((step) => step.endsWith("plug")); i++) {
      const { unplug, plug } = subject.prepareReplug();
      await take("unplug", () => sampler.event(unplug));
      await take("plug", () => sampler.event(plug));
    }
    const checked = pods.filter(({ ids }) =>
      Object.keys(ids).some((name) => kubelet.plugin(name).options.preStart)
    );
    if (checked.length > 0) {
      const pod = rotation(checked);
      await repeat("check", () => sampler.calls(() => pod().restartContainer()));
    }
    const restart = { setUp: () => subject.restartKubelet(), afterMs: KUBELET_LIFE_MS };
    await repeat("restart", () => sampler.event(() => subject.listed(), restart));

    const share = rotation(requests(subject).filter(isShared));
    await repeat("shared", () => sampler.calls(() => allocate(subject, share())));
    // This comes last, since the grants that it leaves take a while to end.
    const free = rotation(requests(subject, trial.atOnce, pods).filter((r) => !isShared(r)));
    await repeat("allocate", () => sampler.calls(() => allocate(subject, free())));
    trial.usage = usageOf(subject.pid());
  } catch (error) {
    fail(trial, during, error);
  }
}
