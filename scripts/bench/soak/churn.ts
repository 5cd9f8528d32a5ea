// Works the daemon hard under a memory limit. The usual 100 rounds have 1,000 restarts of the
// kubelet, 5,000 replugs, 100,000 allocations, 100 reloads and 200 sticks that are never seen
// again.
//
// The stage fails if a change is lost, or if the heap, the descriptors, the watches or the stored
// files grow between the second fifth of the rounds and the last.
import assert from "node:assert/strict";
import { memoryCgroup } from "../cgroup.ts";
import { paths, type Resource, shared, withShared } from "../machine.ts";
import { heapMiB } from "../probes.ts";
import { fullName, Subject } from "../subject.ts";
import { usageOf } from "../usage.ts";
import { bounded, sleep } from "../waiting.ts";
import { replug, type Settings, startDaemon } from "./daemon.ts";
import { assertNoGrowth } from "./growth.ts";
import { churnSticks, stored, withSticks } from "./sticks.ts";

const EACH_ROUND = { restarts: 10, replugs: 50, allocations: 1000 };
const SHARES = 1000;
/** An idle daemon asks within 30 s, and a grant that no pod lists ends 20 s later. */
const GRANTS_END_MS = 60_000;
const MAX_ENDED = 500;
/** How much each figure may grow. Numbers that are written in a file can gain digits. */
const SLACK = { heap: 1, descriptors: 0, watches: 0, files: 0, bytes: 256 };

type Sample = Partial<Record<keyof typeof SLACK, number>>;

function print(figures: object): void {
  console.log(JSON.stringify(figures, (_, value) => value.toFixed ? +value.toFixed(1) : value));
}

export async function churn({ program, limitMiB, rounds }: Settings): Promise<void> {
  const plain = paths({ devices: 100, resources: 5, directories: true });
  using cgroup = memoryCgroup(limitMiB);
  await using subject = new Subject(withShared(withSticks(plain), SHARES));
  const { kubelet } = subject, name = fullName(plain.resources[0] as Resource);
  const log = await startDaemon(subject, [...cgroup.join, ...program]);
  const heap = (): Promise<number> => heapMiB(JSON.parse(log.lines[0] ?? "").listen);

  // The first fifth is the compiler warming up. The second is compared with the last.
  const fifth = Math.floor(rounds / 5), early: Sample[] = [], late: Sample[] = [];
  for (let round = 1; round <= rounds; round++) {
    const heaps: number[] = [];
    for (let i = 0; i < EACH_ROUND.restarts; i++) {
      await subject.restartKubelet();
      await subject.listed();
      heaps.push(await heap());
    }
    for (let i = 0; i < EACH_ROUND.replugs; i++) await replug(subject);
    await churnSticks(subject, round);
    const { healthy } = kubelet.view(name);
    for (let i = 0; i < EACH_ROUND.allocations; i++) {
      const id = healthy[i % healthy.length] ?? "";
      const { nodes } = await bounded("allocate", () => kubelet.plugin(name).allocate([id]));
      assert.equal(nodes[0]?.containerPath, id);
      if (i % 100 === 0) heaps.push(await heap());
    }
    subject.configure(subject.resources.with(0, shared(SHARES + round % 2)));
    await subject.listed();
    await sleep(50); // For the connections that it is closing.

    const { anonymous, descriptors, watches } = usageOf(subject.pid());
    const sample: Sample = { heap: Math.min(...heaps), descriptors, watches };
    if (round === 2 * fifth || round === rounds) {
      await sleep(GRANTS_END_MS);
      const { ended, ...size } = stored(subject);
      assert.ok(ended <= MAX_ENDED, `${ended} ended grants were kept`);
      Object.assign(sample, size);
    }
    if (round > rounds - fifth) late.push(sample);
    else if (round > fifth && round <= 2 * fifth) early.push(sample);
    if (round % 10 === 0 || "files" in sample) print({ round, anonymous, ...sample });
  }

  assertNoGrowth(early, late, SLACK);
  console.log("No change was lost, and nothing grew in memory or on disk");
}
