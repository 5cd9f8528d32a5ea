// The rules for an author's `prefer`, `allocate` and `preStart`, which are the same under `serve` and `run`.

import type { Grant } from "../core/device.ts";
import { grantProblem } from "../core/grant.ts";
import { abortable } from "../core/waiting.ts";

/** The default deadline of each hook that the kubelet waits for. */
export const CALL_TIMEOUTS_MS = {
  // The kubelet admits no other pod while it waits for one of these two.
  prefer: 10_000,
  allocate: 10_000,
  // The kubelet gives the whole call 30 s, of which the daemon's own start check can take 3.
  preStart: 25_000,
} as const;

/** @throws {TypeError} If what an `allocate` hook has returned is a grant that no runtime could deliver. */
export function checkAllocated(grant: Grant | void): void {
  const problem = grant && grantProblem(grant);
  if (problem) throw new TypeError(`In what the allocate hook returned, ${problem}`);
}

/**
 * Keeps two runs of a hook from being at work on one device. A hook can outlive its deadline, and the
 * kubelet then calls again while it is still running.
 */
export class Turns {
  /** The end of each device's turn, while that lasts. */
  readonly #ends = new Map<string, Promise<void>>();

  /** Waits until none of the devices has a run, and takes them all. Call the result once the hook has ended. */
  async take(keys: readonly string[], signal: AbortSignal): Promise<() => void> {
    const earlier = () => keys.map((key) => this.#ends.get(key)).find((end) => end);
    for (let end = earlier(); end; end = earlier()) await abortable(end, signal);
    let resolve = (): void => {};
    const end = new Promise<void>((done) => resolve = done);
    for (const key of keys) this.#ends.set(key, end);
    return () => {
      for (const key of keys) this.#ends.delete(key);
      resolve();
    };
  }
}
