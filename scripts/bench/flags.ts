// What the benchmark and the soak share of their command lines.
import { hostname } from "node:os";
import process from "node:process";

/** It must be the daemon's own process, not a wrapper that forks: that process is measured. */
export const DAEMON_OPTION = { type: "string", default: "build/nodeplug" } as const;

export function words(command: string): string[] {
  return command.trim().split(/\s+/);
}

/** The names that a repeatable flag picks, in their usual order. With no flag, it picks all. */
export function pick<T extends string>(known: readonly T[], given: string[] | undefined): T[] {
  const names = given?.flatMap((list) => list.split(","));
  const unknown = names?.find((name) => !known.includes(name as T));
  if (unknown !== undefined) throw new Error(`"${unknown}" is none of ${known.join(", ")}`);
  return known.filter((name) => names?.includes(name) ?? true);
}

export function wholeNumber(text: string, least: number): number {
  if (/^\d+$/.test(text) && Number(text) >= least) return Number(text);
  throw new Error(`"${text}" is not a whole number of at least ${least}`);
}

export function needRoot(): void {
  if (process.getuid?.() !== 0) throw new Error("Making device files needs root");
}

/** Refuses to run on a real node, whose kubelet and /dev the benchmark would change. */
export function needTestCluster(script: string): void {
  if (hostname() !== "test-node") throw new Error(`Use npm run ${script}`);
}
