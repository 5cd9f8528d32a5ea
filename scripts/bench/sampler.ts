import type { Subject } from "./subject.ts";
import { atRest, cpuMs } from "./usage.ts";
import { bounded, sleep } from "./waiting.ts";

/** A round of calls ends at either limit, so that a slow plugin does not make the run long. */
const BATCH = { calls: 200, ms: 1000 };
/** A plugin that takes longer than this to notice something is taken to poll. */
const POLLS = { slowerThanMs: 1000, everyMs: 5000 };

/** What one event or call cost, in ms: the plugin's CPU time, and the wait for its answer. */
export interface Cost {
  readonly cpu: number;
  readonly wall: number;
}

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;
}

export async function timed(work: () => unknown): Promise<number> {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

/** Takes samples from one subject, each from rest to rest, so that work it puts off counts too. */
export class Sampler {
  readonly #subject: Subject;
  #polls = false;

  constructor(subject: Subject) {
    this.#subject = subject;
  }

  /** A fresh start of `command`, up to its first lists. */
  async start(command: readonly string[]): Promise<Cost> {
    const subject = this.#subject;
    await subject.stop();
    const wall = await timed(() => (subject.launch(command), subject.listed()));
    return { wall, cpu: await atRest(subject.pid) };
  }

  /**
   * Something that happens to the plugin. `work` resolves once the plugin has answered it. The
   * driver's own `setUp`, and `afterMs` more, are left out of the wait, but their CPU time counts.
   */
  async event(
    work: () => unknown,
    { setUp, afterMs = 0 }: { setUp?: () => Promise<void>; afterMs?: number } = {},
  ): Promise<Cost> {
    // A plugin that polls is caught at a different point of its cycle each time.
    if (this.#polls) await sleep(Math.random() * POLLS.everyMs);
    const cost = await this.#cost(async () => {
      await setUp?.();
      return await timed(work).finally(() => sleep(afterMs));
    });
    this.#polls ||= cost.wall > POLLS.slowerThanMs;
    return cost;
  }

  /** One of a batch of calls, which are too quick to tell apart by CPU time. */
  async calls(call: () => Promise<unknown>): Promise<Cost> {
    const walls: number[] = [];
    const { cpu, wall } = await this.#cost(() =>
      bounded("answer a call", async () => {
        const end = performance.now() + BATCH.ms;
        while (walls.length < BATCH.calls && performance.now() < end) walls.push(await timed(call));
        return median(walls);
      })
    );
    return { cpu: cpu / walls.length, wall };
  }

  async #cost(work: () => Promise<number>): Promise<Cost> {
    const { pid } = this.#subject, before = cpuMs(pid());
    const wall = await work();
    return { wall, cpu: await atRest(pid) - before };
  }
}
