import type { Clock } from "../core/clock.ts";
import type { FullGrant } from "../core/device.ts";
import { messageOf } from "../core/errors.ts";
import { withDeadline } from "../core/waiting.ts";
import { type Allocation, firstWins } from "./allocation.ts";
import type { Resources } from "./resources.ts";

const PRE_START_MS = 30_000;

/** An admitted pod with one container, and what that container is given at every start. */
export interface Pod extends FullGrant {
  /** Its name, in the namespace "default". */
  readonly name: string;
  /** The device IDs that it holds, by resource. */
  readonly ids: Readonly<Record<string, readonly string[]>>;
  /** Why its container did not start last time, or undefined if it is running. */
  readonly waiting: string | undefined;
  /** Starts the container again with the same answer and no Allocate. Rejects if it is refused. */
  restartContainer(): Promise<void>;
  /** Deletes the pod. Its IDs are free again, and the plugin is not told. */
  release(): void;
}

/** What a pod needs from its kubelet. */
export interface PodOptions {
  readonly name: string;
  readonly resources: Resources;
  readonly clock: Clock;
  readonly release: () => void;
}

/** Makes the pod that holds `allocations`. Its container has not been started. */
export function createPod(allocations: readonly Allocation[], options: PodOptions): Pod {
  let waiting: string | undefined;
  return {
    ...firstWins(allocations.map(({ answer }) => answer)),
    name: options.name,
    ids: Object.fromEntries(allocations.map(({ resource, ids }) => [resource, ids])),
    get waiting() {
      return waiting;
    },
    async restartContainer() {
      try {
        for (const allocation of allocations) await preStart(allocation, options);
        waiting = undefined;
      } catch (error) {
        waiting = messageOf(error);
        throw error;
      }
    },
    release: options.release,
  };
}

async function preStart(
  { resource, ids }: Allocation,
  { resources, clock }: PodOptions,
): Promise<void> {
  const endpoint = resources.get(resource);
  if (endpoint === undefined) {
    throw new Error(`endpoint not found in cache for a registered resource: ${resource}`);
  }
  // Options are not in the checkpoint, so a restarted kubelet skips the call until it is told.
  const { plugin, stoppedAt } = endpoint;
  if (!plugin?.options.preStart) return;
  try {
    if (stoppedAt !== undefined) throw new Error("the endpoint has been stopped");
    const deadline = { what: "The plugin", ms: PRE_START_MS, clock };
    await withDeadline((signal) => plugin.preStart(ids, signal), deadline);
  } catch (error) {
    throw new Error(`device plugin PreStartContainer rpc failed with err: ${messageOf(error)}`);
  }
}
