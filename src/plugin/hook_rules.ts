// The rules for an author's `prefer`, `allocate` and `preStart`, which are the same under `serve`
// and `run`.

import type { Grant } from "../core/device.ts";
import { quote } from "../core/errors.ts";
import { grantProblem } from "../core/grant.ts";
import { nearest } from "../core/nearest.ts";
import { abortable } from "../core/waiting.ts";

/** The default deadline of each hook that the kubelet waits for. */
export const CALL_TIMEOUTS_MS = {
  // The kubelet admits no other pod while it waits for one of these two.
  prefer: 10_000,
  allocate: 10_000,
  // The kubelet gives the whole call 30 s, of which the daemon's own start check can take 3.
  preStart: 25_000,
} as const;

const GRANT_KEYS = ["nodes", "mounts", "env", "annotations", "cdi"];
const DEVICE_FILE_KEYS = ["path", "containerPath", "permissions"];
const MOUNT_KEYS = ["path", "containerPath", "readOnly"];

/**
 * Checks what an `allocate` hook has returned.
 *
 * @throws {TypeError} If it has a misspelt key, or no container runtime could deliver it.
 */
export function checkAllocated(grant: Grant | void): void {
  if (!grant) return;
  const problem = grantProblem(grant) ?? keyProblem(grant);
  if (problem) throw new TypeError(`In what the allocate hook returned, ${problem}`);
}

/**
 * Names a key that would otherwise be ignored in silence, such as `envs` for `env`. The container
 * would then start without its variables. TypeScript does not catch an extra key in what a callback
 * returns, so long as another key is right.
 */
function keyProblem(grant: Grant): string | undefined {
  // A hook may return one of its devices, and those can have any fields of the author's own.
  const keys = typeof grant !== "object" || "id" in grant ? [] : Object.keys(grant);
  const unknown = keys.find((key) => !GRANT_KEYS.includes(key));
  if (unknown !== undefined) {
    return slipProblem([unknown], GRANT_KEYS) ??
      `the key ${quote(unknown)} is unknown; the keys are ${GRANT_KEYS.join(", ")}`;
  }
  // Device files and mounts are often copied from a device, so only a likely slip is refused there.
  const { nodes = [], mounts = [] } = grant;
  const fileKeys = nodes.flatMap((file) => typeof file === "string" ? [] : Object.keys(file));
  return slipProblem(fileKeys, DEVICE_FILE_KEYS) ??
    slipProblem(mounts.flatMap((mount) => Object.keys(mount)), MOUNT_KEYS);
}

/** Names the first of `keys` that is not known, but is close to one that is. */
function slipProblem(keys: readonly string[], known: readonly string[]): string | undefined {
  for (const key of keys) {
    const meant = known.includes(key) ? undefined : nearest(key, known);
    if (meant) return `the key ${quote(key)} is unknown; did you mean ${quote(meant)}?`;
  }
  return undefined;
}

/**
 * Keeps two runs of a hook from being at work on one device. A hook can outlive its deadline, and
 * the kubelet then calls again while it is still running.
 */
export class Turns {
  /** The end of each device's turn, while that lasts. */
  readonly #ends = new Map<string, Promise<void>>();

  /**
   * Waits until none of the devices has a run, and takes them all. Call the result once the hook
   * has ended.
   */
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
