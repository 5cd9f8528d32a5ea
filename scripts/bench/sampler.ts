// The ways to time a subject. CPU time runs from rest to rest, so work that is put off counts too.
import type { Subject } from "./subject.ts";
import { atRest } from "./usage.ts";
import { bounded } from "./waiting.ts";

/** What one event or call cost, in ms: the plugin's CPU time, and the wait for its answer. */
export interface Cost {
  readonly cpu: number;
  readonly wall: number;
}

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;
}

export function medianCost(costs: readonly Cost[]): Cost {
  return { cpu: median(costs.map(({ cpu }) => cpu)), wall: median(costs.map(({ wall }) => wall)) };
}

export async function timed(work: () => unknown): Promise<number> {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

/** The results of `work`, run `count` times one after another. */
export async function repeat<T>(count: number, work: (index: number) => Promise<T>): Promise<T[]> {
  const results: T[] = [];
  for (let index = 0; index < count; index++) results.push(await work(index));
  return results;
}

/** Starts `command` afresh, and gives the time until its first lists. */
export async function start(subject: Subject, command: readonly string[]): Promise<number> {
  await subject.stop();
  return timed(() => (subject.launch(command), subject.listed()));
}

/**
 * The median wait for `count` calls, and their mean CPU time, since one call's is too short to
 * read.
 */
export async function costOfCalls(
  pid: () => number,
  count: number,
  call: (index: number) => Promise<unknown>,
): Promise<Cost> {
  const before = await atRest(pid);
  const walls = await bounded("answer", () => repeat(count, (index) => timed(() => call(index))));
  return { wall: median(walls), cpu: (await atRest(pid) - before) / count };
}
