// Measures what the kubelet's calls cost: Allocate, and the start check in PreStartContainer. A
// call that repeats an earlier one changes nothing and is cheap. So unless a figure says
// "repeated", each timed Allocate is of an ID that no pod has had, and each start check is that
// ID's first.
//
// In the part `shared`, an Allocate of a share of /dev/fuse takes turns with the same call to
// bare_server.ts, which answers with fixed bytes. The client neither encodes nor decodes. The
// target is 1.3 times the bare server's wait, in the median of five daemons.
//
// The part `devices` checks that the cost of a call does not follow the number of devices. It fails
// if the CPU time or the wait grows by more than half between a small machine and a large one. The
// part `grants` shows what each live grant adds to a call, from 200 more of them. In both, a CPU
// time is the mean of 50 new exclusive grants or of their start checks, in the median of three
// daemons.
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { DevicePlugin } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import { createNodeTransport } from "../../mod.ts";
import { encode, methodPath } from "../../src/core/rpc.ts";
import { listedPaths, type Machine, paths, shared, withShared } from "./machine.ts";
import { admitPods, allocate, freeDevices, type Request } from "./pods.ts";
import { check, note, rounded } from "./report.ts";
import { type Cost, costOfCalls, median, medianCost, repeat, start, timed } from "./sampler.ts";
import { fullName, Subject } from "./subject.ts";
import { atRest } from "./usage.ts";
import { bounded, interrupted } from "./waiting.ts";

const TIMES_BARE = 1.3;
/**
 * A cost that followed the devices would grow many times. This allows for noise and a larger heap.
 */
const TIMES_SMALL = 1.5;
const ROUNDS = 3;
/** A kubelet runs 110 pods unless it is told otherwise. */
const SHARES = 110;
const BATCH = 50;
/** Enough calls for V8 to have compiled what they run. */
const WARM_UP = 300;

type Costs = Record<"Allocate" | "A start check", Cost>;

/** A shared Allocate, in turns with the same call to a server that does nothing. */
export async function besideBareServer(daemon: readonly string[]): Promise<void> {
  await using subject = new Subject(withShared(paths({ devices: 999, resources: 1 }), SHARES));
  await subject.kubelet.start();
  const rounds = await repeat(5, async () => {
    await subject.forgetGrants();
    await start(subject, daemon);
    await admitPods(subject);
    return takeTurns(subject);
  });
  for (const which of ["new", "repeated"] as const) {
    const ours = median(rounds.map((round) => round[which].ours));
    const bare = median(rounds.map((round) => round[which].bare));
    const times = median(rounds.map((round) => round[which].ours / round[which].bare));
    check(
      `Allocate of a ${which} share, ms`,
      `${rounded(ours)}, bare ${rounded(bare)}; ${rounded(times)} times, at most ${TIMES_BARE}`,
      times <= TIMES_BARE,
    );
  }
}

/** The client sends and takes bytes as they are, since its own work would hide the difference. */
async function takeTurns(
  subject: Subject,
): Promise<Record<"new" | "repeated", { ours: number; bare: number }>> {
  const { allocate: method } = DevicePlugin.method;
  const resource = fullName(shared(SHARES));
  const requests = subject.kubelet.view(resource).healthy
    .map((id) => encode(method.input, { containerRequests: [{ devicesIds: [id] }] }));
  const socket = `${subject.folder}/bare.sock`;
  const transport = createNodeTransport();
  const channels = {
    ours: transport.connect(subject.kubelet.plugin(resource).path),
    bare: transport.connect(socket),
  };
  const call = (side: keyof typeof channels, share: number): Promise<Uint8Array> =>
    channels[side].unary(methodPath(method), requests[share] as Uint8Array, interrupted);
  const turns = async (count: number, shareOf: (turn: number) => number) => {
    const waits = await repeat(count, async (turn) => ({
      ours: await timed(() => call("ours", shareOf(turn))),
      bare: await timed(() => call("bare", shareOf(turn))),
    }));
    return { ours: median(waits.map((w) => w.ours)), bare: median(waits.map((w) => w.bare)) };
  };

  const answer = Buffer.from(await call("ours", 0)).toString("hex");
  const server = subject.spawn(["build/bare-server", socket, answer], "pipe");
  const exit = once(server, "close").catch(() => {});
  try {
    return await bounded("answer beside build/bare-server", async () => {
      await once(server.stdout as NodeJS.ReadableStream, "data");
      await turns(WARM_UP, () => 0);
      await atRest(subject.pid);
      return {
        new: await turns(SHARES - 1, (turn) => turn + 1),
        repeated: await turns(SHARES, (turn) => turn),
      };
    });
  } finally {
    for (const channel of Object.values(channels)) channel.close();
    server.kill();
    await exit;
    rmSync(socket, { force: true });
  }
}

/** The cost of a batch of new grants, in a new daemon that has made `earlier` ones. */
export async function costsIn(
  subject: Subject,
  daemon: readonly string[],
  earlier = 0,
): Promise<Costs> {
  await subject.forgetGrants();
  await start(subject, daemon);
  await admitPods(subject);
  const free = freeDevices(subject);
  const checkStart = ({ resource, ids }: Request): Promise<void> =>
    subject.kubelet.plugin(fullName(resource)).preStart(ids);
  await bounded("answer", () =>
    repeat(WARM_UP, async (i) => {
      const request = free(i % (earlier + 1));
      await allocate(subject, request);
      await checkStart(request);
    }));
  // These are the last in the list, where a search from its start would cost the most.
  const next = (i: number): Request => free(-1 - i);
  return {
    "Allocate": await costOfCalls(subject.pid, BATCH, (i) => allocate(subject, next(i))),
    "A start check": await costOfCalls(subject.pid, BATCH, (i) => checkStart(next(i))),
  };
}

/** The median costs of two cases, which take turns so that a busy moment falls on both. */
async function compare(
  first: () => Promise<Costs>,
  second: () => Promise<Costs>,
): Promise<[call: string, first: Cost, second: Cost][]> {
  const rounds = await repeat(ROUNDS, async () => [await first(), await second()] as const);
  return (["Allocate", "A start check"] as const).map((call) => [
    call,
    medianCost(rounds.map(([costs]) => costs[call])),
    medianCost(rounds.map(([, costs]) => costs[call])),
  ]);
}

/** Allocate and the start check among few devices and among many, with the same live grants. */
export async function byDevices(daemon: readonly string[]): Promise<void> {
  const cases: [string, number, (devices: number) => Machine][] = [
    ["paths", 10_000, (devices) => paths({ devices, resources: 1 })],
    ["listed paths", 1000, listedPaths],
  ];
  for (const [of, many, machine] of cases) {
    await using small = new Subject(machine(100));
    await using large = new Subject(machine(many));
    for (const { kubelet } of [small, large]) await kubelet.start();
    const costs = await compare(() => costsIn(small, daemon), () => costsIn(large, daemon));
    for (const [call, few, lots] of costs) {
      const times = Math.max(lots.cpu / few.cpu, lots.wall / few.wall);
      check(
        `${call} among 100 and ${rounded(many)} ${of}, CPU ms`,
        `${rounded(few.cpu)} and ${rounded(lots.cpu)} (waits ${rounded(few.wall)} and ` +
          `${rounded(lots.wall)}); ${rounded(times)} times, at most ${TIMES_SMALL}`,
        times <= TIMES_SMALL,
      );
    }
  }
}

/** What each live grant adds to a call, since a pass goes over all of them. */
export async function byGrants(daemon: readonly string[]): Promise<void> {
  const more = 200;
  await using subject = new Subject(paths({ devices: 1000, resources: 1 }));
  await subject.kubelet.start();
  const costs = await compare(() => costsIn(subject, daemon), () => costsIn(subject, daemon, more));
  for (const [call, few, many] of costs) {
    const each = (many.cpu - few.cpu) / more * 1000;
    note(
      `${call} without and with ${more} more live grants, CPU ms`,
      `${rounded(few.cpu)} and ${rounded(many.cpu)}; each adds ${rounded(each)} µs`,
    );
  }
}
