// Compares the daemon with generic-device-plugin, called the peer, on the same 1,000 or 10,000
// paths. Without the peer, the daemon's own figures are still printed.
//
// Each plugin is timed from its start to its first lists five times. It then goes through replugs,
// restarts of the kubelet and 250 Allocates of free devices, after which its memory is read. The
// peer looks for devices every 5 s, so its replugs are spread evenly over that cycle. The CPU time
// of an idle minute is measured on new processes, and that minute begins 25 s after they have
// started.
import { replugs } from "./hot_plug.ts";
import { paths, withShared } from "./machine.ts";
import { admitPods, allocate, freeDevices } from "./pods.ts";
import { check, note, rounded, skip } from "./report.ts";
import { costOfCalls, median, repeat, start, timed } from "./sampler.ts";
import { Subject } from "./subject.ts";
import { atRest, cpuMs, usageOf } from "./usage.ts";
import { sleep } from "./waiting.ts";

/** How many times quicker than the peer the daemon must be, by the number of devices. */
const TARGETS: Record<number, Partial<Record<Figure, number>>> = {
  1000: { plug: 500, restart: 300 },
  10_000: { plug: 50 },
};
const TITLES = {
  start: "Start to first list, ms",
  plug: "Hot-plug to list, ms",
  restart: "Kubelet restart to list, ms",
  allocate: "Allocate of a free device, ms",
  anonymous: "Anonymous memory after that, MiB",
  resident: "Resident memory after that, MiB",
} as const;
/** A kubelet runs at most about this many pods. */
const GRANTS = 250;
const PEER_POLL_MS = 5000;
/** A plugin may rightly back off from a kubelet that keeps dying sooner than this. */
const KUBELET_LIFE_MS = 1000;
/** A runtime tidies its heap after work, and new grants are checked at 20 s. Neither is idling. */
const COOL_DOWN_MS = 25_000;

type Figure = keyof typeof TITLES;

/** The commands to compare. */
export interface Plugins {
  readonly daemon: readonly string[];
  readonly peer: readonly string[] | undefined;
}

/** One of the devices is the shared /dev/fuse, since the daemon takes 10,000 in all. */
function subjectWith(devices: number): Subject {
  const machine = paths({ devices: devices - 1, resources: 1, directories: true });
  return new Subject(withShared(machine, 100));
}

/**
 * The peer's median wait for a change. That depends only on where in its cycle the change falls, so
 * the changes are spread evenly over the cycle, where a few random ones would scatter by seconds.
 */
async function polledReplugs(subject: Subject): Promise<number> {
  const waits: number[] = [];
  // A list comes at a poll, so each change is timed from the last one's list. The first has none.
  for (const phases of [[0, 1 / 6], [3 / 6, 5 / 6]]) {
    const { unplug, plug } = subject.prepareReplug();
    for (const [i, change] of [unplug, plug].entries()) {
      await sleep((phases[i] ?? 0) * PEER_POLL_MS);
      waits.push(await timed(change));
    }
  }
  return median(waits.slice(1));
}

async function measure(
  command: readonly string[],
  { devices, isPeer }: { devices: number; isPeer: boolean },
): Promise<Record<Figure, number>> {
  await using subject = subjectWith(devices);
  await subject.kubelet.start();
  const starts = await repeat(5, () => start(subject, command));
  await admitPods(subject);
  const plug = isPeer ? await polledReplugs(subject) : (await replugs(subject)).plug.wall;
  const restarts = await repeat(isPeer ? 3 : 7, async () => {
    await sleep(KUBELET_LIFE_MS);
    await subject.restartKubelet();
    return timed(() => subject.listed());
  });
  const free = freeDevices(subject);
  const { wall } = await costOfCalls(subject.pid, GRANTS, (i) => allocate(subject, free(i)));
  const memory = usageOf(subject.pid());
  return { start: median(starts), plug, restart: median(restarts), allocate: wall, ...memory };
}

/** Puts both plugins through a start, replugs, kubelet restarts and grants. */
export async function besidePeer({ daemon, peer }: Plugins, devices: number): Promise<void> {
  const ours = await measure(daemon, { devices, isPeer: false });
  const theirs = peer && await measure(peer, { devices, isPeer: true });
  for (const figure of Object.keys(TITLES) as Figure[]) {
    const title = `${rounded(devices)} paths. ${TITLES[figure]}`;
    const both = rounded(ours[figure]) + (theirs ? `, the peer ${rounded(theirs[figure])}` : "");
    const target = TARGETS[devices]?.[figure];
    if (target && theirs) {
      const times = theirs[figure] / ours[figure];
      check(title, `${both}; 1/${rounded(times)}, at most 1/${target}`, times >= target);
    } else note(title, both);
    if (target && !theirs) skip(title);
  }
}

/** The CPU time of an idle minute, with a few pods. Each plugin and size idles at the same time. */
export async function idle({ daemon, peer }: Plugins): Promise<void> {
  const idlers = new Map<string, Subject>();
  try {
    for (const devices of [1000, 10_000]) {
      for (const [name, command] of Object.entries({ nodeplug: daemon, "the peer": peer })) {
        if (command === undefined) continue;
        const subject = subjectWith(devices);
        idlers.set(`${rounded(devices)} paths. An idle minute of ${name}, CPU ms`, subject);
        await subject.kubelet.start();
        await start(subject, command);
        await admitPods(subject);
        await atRest(subject.pid);
      }
    }
    await sleep(COOL_DOWN_MS);
    const before = [...idlers].map(([title, { pid }]) => ({ title, pid, cpu: cpuMs(pid()) }));
    await sleep(60_000);
    for (const { title, pid, cpu } of before) note(title, rounded(cpuMs(pid()) - cpu));
  } finally {
    await Promise.all([...idlers.values()].map((subject) => subject[Symbol.asyncDispose]()));
  }
}
