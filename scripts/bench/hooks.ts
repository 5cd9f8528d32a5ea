// Measures what a program that calls `run` costs beside the daemon. The program is
// hooked_daemon.ts, which has all five hooks, each of which returns at once. Both are executables,
// but the program is compiled with no rehearsal, so it has no code cache in its memory as the
// daemon does.
//
// The two take turns seven times, among 100 paths and among 1,000. The figure that is judged is the
// median of the seven ratios, and its target is 1.2. Plugs are timed as in hot_plug.ts, and calls
// as in calls.ts.
import { costsIn } from "./calls.ts";
import { replugs } from "./hot_plug.ts";
import { paths } from "./machine.ts";
import { admitPods } from "./pods.ts";
import { check, note, rounded } from "./report.ts";
import { median, repeat, start } from "./sampler.ts";
import { DAEMON_FLAGS, Subject } from "./subject.ts";
import { atRest, usageOf } from "./usage.ts";

const TIMES_DAEMON = 1.2;
const SIZES = [100, 1000];
const ROUNDS = 7;
/** It is scripts/bench/hooked_daemon.ts, compiled. */
const PROGRAM = ["build/hooked-daemon", ...DAEMON_FLAGS];
/**
 * Before a container starts the program writes a file, which the daemon has no need of. So this has
 * no target.
 */
const START_CHECK = "A start check, ms";

/**
 * Compares the two among few devices and among many. They take turns, so that a busy moment falls
 * on both.
 */
export async function withHooks(daemon: readonly string[]): Promise<void> {
  for (const devices of SIZES) {
    await using subject = new Subject(paths({ devices, resources: 1 }));
    await subject.kubelet.start();
    const rounds = await repeat(ROUNDS, async () => ({
      own: await figuresOf(subject, daemon),
      hooked: await figuresOf(subject, PROGRAM),
    }));
    for (const what of Object.keys(rounds[0]?.own ?? {})) {
      const own = median(rounds.map((round) => round.own[what] ?? NaN));
      const hooked = median(rounds.map((round) => round.hooked[what] ?? NaN));
      const times = median(
        rounds.map(({ own, hooked }) => (hooked[what] ?? NaN) / (own[what] ?? NaN)),
      );
      const title = `With hooks among ${rounded(devices)} paths. ${what}`;
      const figures = `${rounded(hooked)}, the daemon ${rounded(own)}; ${rounded(times)} times`;
      if (what === START_CHECK) note(title, figures);
      else check(title, `${figures}, at most ${TIMES_DAEMON}`, times <= TIMES_DAEMON);
    }
  }
}

async function figuresOf(
  subject: Subject,
  command: readonly string[],
): Promise<Record<string, number>> {
  await subject.forgetGrants();
  await start(subject, command);
  await admitPods(subject);
  await atRest(subject.pid);
  const { anonymous } = usageOf(subject.pid());
  const { plug, unplug } = await replugs(subject);
  const calls = await costsIn(subject, command);
  return {
    "A plug, ms": plug.wall,
    "An unplug, ms": unplug.wall,
    "Allocate, ms": calls.Allocate.wall,
    [START_CHECK]: calls["A start check"].wall,
    "Anonymous memory, MiB": anonymous,
  };
}
