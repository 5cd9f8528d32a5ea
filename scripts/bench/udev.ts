// Measures what `udev: true` adds to the kubelet's calls and to the daemon's memory. One machine is
// served in turns with the key and without it. A start check may take 2 ms more, both in CPU time
// and in its wait.
//
// A start check with the key reads the kubelet's checkpoint, so there is one with 100 pods. Those
// for which the machine has no device hold another plugin's. A stick's tty has a udev record of
// about a kilobyte, two links, and seven parents with records. Each CPU time is the mean of the
// last 30 pods' calls, or of 11 among 12 sticks, in the median of three daemons. The folders that
// the daemon writes for containers are in memory here, where a real node has them on a disk.
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { CHECKPOINT } from "../../src/kube/checkpoint.ts";
import { configured, type Machine, times } from "./machine.ts";
import { type Request, requests } from "./pods.ts";
import { check, note, rounded } from "./report.ts";
import { type Cost, costOfCalls, median, medianCost, repeat, start } from "./sampler.ts";
import { fullName, Subject } from "./subject.ts";
import { prepareUdev } from "./udevd.ts";
import { usageOf } from "./usage.ts";
import { benches, sticks } from "./usb.ts";
import { bounded } from "./waiting.ts";

const MORE_MS = 2;
const ROUNDS = 3;
/** The pods in the checkpoint. Those for which the machine has no device hold another plugin's. */
const PODS = 100;
/** How many of the last pods are timed, at most. */
const BATCH = 30;
/** Enough calls for V8 to have compiled what they run. */
const WARM_UP = 100;
/** About the size of an Allocate response that has the key's mounts. Nothing here decodes one. */
const RESPONSE_BYTES = 900;

const CALLS = ["Allocate", "The first start check", "A later start check"] as const;

interface Figures {
  readonly costs: Record<typeof CALLS[number], Cost>;
  /** Anonymous memory in MiB. */
  readonly memory: Record<"at the start" | "with its pods", number>;
}

/** Checks a stick on a small machine and on a large one, and a hub with all its device files. */
export async function withUdev(daemon: readonly string[]): Promise<void> {
  const machines = {
    "a stick among 12": sticks(12),
    "a stick among 120": sticks(120),
    "a hub of four sticks among 60": configured(benches(60), { nodes: undefined }),
  };
  for (const [of, machine] of Object.entries(machines)) {
    await using subject = new Subject(machine);
    prepareUdev(subject.host, [machine.fixed, ...machine.devices].flat())();
    await subject.kubelet.start();
    const serve = (udev: boolean): Promise<Figures> =>
      measure(subject, daemon, configured(machine, { udev }));
    const rounds = await repeat(
      ROUNDS,
      async () => ({ off: await serve(false), on: await serve(true) }),
    );

    for (const call of CALLS) {
      const off = medianCost(rounds.map(({ off }) => off.costs[call]));
      const on = medianCost(rounds.map(({ on }) => on.costs[call]));
      const more = Math.max(on.cpu - off.cpu, on.wall - off.wall);
      const title = `${call} of ${of}, without and with udev, CPU ms`;
      const figures = `${rounded(off.cpu)} and ${rounded(on.cpu)} (waits ${rounded(off.wall)} ` +
        `and ${rounded(on.wall)}); ${rounded(more)} more`;
      if (call === "Allocate") note(title, figures);
      else check(title, `${figures}, at most ${MORE_MS}`, more <= MORE_MS);
    }
    for (const when of ["at the start", "with its pods"] as const) {
      const figures = (["off", "on"] as const)
        .map((side) => rounded(median(rounds.map((round) => round[side].memory[when]))));
      note(`Anonymous memory ${when}, without and with udev, MiB`, figures.join(" and "));
    }
  }
}

/** Starts a new daemon, gives each pod a device, and times the last pods. */
async function measure(
  subject: Subject,
  daemon: readonly string[],
  { resources }: Machine,
): Promise<Figures> {
  await subject.forgetGrants();
  subject.configure(resources);
  const others = times(PODS, (i) => podEntry("other.example/fuse", [`fuse-${i}`]));
  writeCheckpoint(subject, others);
  await start(subject, daemon);
  const atStart = usageOf(subject.pid()).anonymous;

  const all = requests(subject).slice(0, PODS);
  const timed = all.slice(1).slice(-BATCH), earlier = all.slice(0, -timed.length);
  const entries = all.map(({ resource, ids }) => podEntry(fullName(resource), ids));
  const recordFirst = (count: number): void =>
    writeCheckpoint(subject, [...others.slice(all.length), ...entries.slice(0, count)]);
  const pluginOf = ({ resource }: Request) => subject.kubelet.plugin(fullName(resource));
  const folders = new Set<string>();
  const allocate = async (request: Request): Promise<void> => {
    const { mounts } = await pluginOf(request).allocate(request.ids);
    for (const { path, containerPath } of mounts) {
      if (containerPath === "/run/udev") folders.add(path);
    }
  };
  const checkStart = (request: Request): Promise<void> => pluginOf(request).preStart(request.ids);
  const costOf = (call: (request: Request) => Promise<void>): Promise<Cost> =>
    costOfCalls(subject.pid, timed.length, (i) => call(timed[i] as Request));

  // As in a kubelet, a pod is in the checkpoint after its Allocate and before its start check.
  await bounded("answer", async () => {
    for (const request of earlier) await allocate(request);
    recordFirst(earlier.length);
    await repeat(WARM_UP, (i) => checkStart(earlier[i % earlier.length] as Request));
  });
  const allocating = await costOf(allocate);
  recordFirst(all.length);
  const costs = {
    "Allocate": allocating,
    "The first start check": await costOf(checkStart),
    "A later start check": await costOf(checkStart),
  };

  const filled = [...folders].filter((path) =>
    fs.readdirSync(`${path}/data`).some((id) => id.startsWith("c188:"))
  );
  if (filled.length !== (resources[0]?.config.udev ? all.length : 0)) {
    throw new Error(`${filled.length} of ${all.length} pods have the record of a tty`);
  }
  const withPods = usageOf(subject.pid()).anonymous;
  return { costs, memory: { "at the start": atStart, "with its pods": withPods } };
}

/** What the kubelet's checkpoint has of one container's devices. */
function podEntry(resource: string, ids: readonly string[]): object {
  return {
    PodUID: randomUUID(),
    ContainerName: "main",
    ResourceName: resource,
    DeviceIDs: { "-1": ids },
    AllocResp: Buffer.alloc(RESPONSE_BYTES).toString("base64"),
  };
}

function writeCheckpoint({ places }: Subject, entries: readonly object[]): void {
  const data = { PodDeviceEntries: entries, RegisteredDevices: {} };
  fs.writeFileSync(`${places.dir}/.next`, JSON.stringify({ Data: data, Checksum: 0 }));
  fs.renameSync(`${places.dir}/.next`, `${places.dir}/${CHECKPOINT}`);
}
