// Every wait here has an end, and gives way to Ctrl-C so that folders and processes are cleared.
import process from "node:process";
import { setTimeout } from "node:timers/promises";
import { withDeadline } from "../../src/core/waiting.ts";

const WAIT_SECONDS = 30;

const interruption = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) {
  process.on(name, () => interruption.abort(new Error(`Ended by ${name}`)));
}

export const interrupted: AbortSignal = interruption.signal;

export function sleep(ms: number): Promise<void> {
  return setTimeout(ms, undefined, { signal: interrupted });
}

/** Runs `work`, and gives up on it after 30 s. `goal` completes "It did not". */
export function bounded<T>(goal: string, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  let given: AbortSignal | undefined;
  const deadline = { what: goal, ms: WAIT_SECONDS * 1000, signal: interrupted };
  return withDeadline((signal) => work(given = signal), deadline).catch((error) => {
    const late = given?.aborted && !interrupted.aborted;
    throw late ? new Error(`It did not ${goal} in ${WAIT_SECONDS} s`) : error;
  });
}
