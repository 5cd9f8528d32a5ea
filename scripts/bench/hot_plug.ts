// Measures how long the kubelet waits for its new list after a plug or an unplug, on each kind of
// machine in scenarios.ts. Each figure is the median of nine replugs of a free device, from the
// first write to sysfs until the kubelet has the list. The daemon is at rest before each change.
//
// The target for a plug is 15 ms. It does not apply to the kinds for which the daemon waits at
// least 100 ms, so that a new device has all its device files before it is offered.
import { admitPods } from "./pods.ts";
import { check, note, rounded } from "./report.ts";
import { type Cost, medianCost, repeat, start, timed } from "./sampler.ts";
import type { Scenario } from "./scenarios.ts";
import { Subject } from "./subject.ts";
import { atRest } from "./usage.ts";

const TARGET_MS = 15;
const ROUNDS = 9;

/** The median costs of replugging a subject's last device, each time from rest. */
export async function replugs(subject: Subject): Promise<Record<"plug" | "unplug", Cost>> {
  let cpu = await atRest(subject.pid);
  const costOf = async (change: () => Promise<number>): Promise<Cost> => {
    const before = cpu;
    const wall = await change();
    cpu = await atRest(subject.pid);
    return { wall, cpu: cpu - before };
  };
  const rounds = await repeat(ROUNDS, async () => {
    const { unplug, plug } = subject.prepareReplug();
    return { unplug: await costOf(() => timed(unplug)), plug: await costOf(() => timed(plug)) };
  });
  return {
    plug: medianCost(rounds.map(({ plug }) => plug)),
    unplug: medianCost(rounds.map(({ unplug }) => unplug)),
  };
}

/** Measures one scenario at its largest size, with a few pods running. */
export async function hotPlug(daemon: readonly string[], scenario: Scenario): Promise<void> {
  const { of, largest, machine, settles } = scenario;
  await using subject = new Subject(machine(largest));
  await subject.kubelet.start();
  await start(subject, daemon);
  await admitPods(subject);
  const { plug, unplug } = await replugs(subject);
  const title = `Hot-plug among ${rounded(largest)} ${of}`;
  const figures = `${rounded(plug.wall)} ms (CPU ${rounded(plug.cpu)}), ` +
    `unplug ${rounded(unplug.wall)} ms (CPU ${rounded(unplug.cpu)})`;
  if (settles) note(title, `${figures}; a plug waits to settle`);
  else check(title, `${figures}; at most ${TARGET_MS}`, plug.wall <= TARGET_MS);
}
