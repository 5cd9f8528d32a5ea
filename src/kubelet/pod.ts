// A pod that the test kubelet has admitted. It keeps the plugins' answers, and at each start of a
// container calls PreStartContainer and replays them, with no new Allocate.

import type { Clock } from "../core/clock.ts";
import type { FullGrant } from "../core/device.ts";
import { messageOf, quote } from "../core/errors.ts";
import { withDeadline } from "../core/waiting.ts";
import { type AllocatedContainer, type Allocation, firstWins } from "./allocation.ts";
import type { Resources } from "./resources.ts";

/** The kubelet's own limit on PreStartContainer. */
export const PRE_START_MS = 30_000;

/** A container's devices, and what it is given at every start. */
export interface Container extends FullGrant {
  /** Its name. */
  readonly name: string;
  /** The device IDs that it holds, by resource. */
  readonly ids: Readonly<Record<string, readonly string[]>>;
}

/** An admitted pod. Its IDs and its grant are those of its main container. */
export interface Pod extends Container {
  /** Its name, in the namespace "default". */
  readonly name: string;
  /** What the checkpoint knows it by. A later pod of the same name has another. */
  readonly uid: string;
  /** Its init containers and sidecars, in order. */
  readonly initContainers: readonly Container[];
  /** What the main container's `allocatedResourcesStatus` shows now, by resource and ID. */
  readonly health: Readonly<Record<string, Readonly<Record<string, "Healthy" | "Unhealthy">>>>;
  /** Why a container did not start last time, or undefined if none was refused. */
  readonly waiting: string | undefined;
  /**
   * The kubelet's message if it failed the pod after a reboot or a restart. The pod's IDs are then
   * free.
   */
  readonly failure: string | undefined;
  /**
   * Starts the main container again with the same answer and no Allocate, after any init container
   * that has yet to start. Rejects if one is refused, or if the pod was released or has failed.
   */
  restartContainer(): Promise<void>;
  /** Deletes the pod. Its IDs are free again, and the plugin is not told. */
  release(): void;
}

/**
 * The parts of a node that run one pod, beyond the device manager: its claims, and the container
 * runtime.
 */
export interface PodRuntime {
  /** The ResourceClaims that the pod-resources list shows for one of its containers. */
  claimsOf(container: string): readonly { readonly name: string; readonly driver: string }[];
  /** Is awaited before each attempt to start its containers. */
  prepare(): Promise<void>;
  /** Makes a container that has passed PreStartContainer. It throws if it cannot. */
  create(container: Container): void;
  /** Whether a plain init container is running, so that the next container must wait. */
  isInitializing(): boolean;
}

/** What a pod needs from its kubelet. */
export interface PodOptions {
  readonly name: string;
  readonly uid: string;
  readonly runtime: PodRuntime | undefined;
  readonly resources: Resources;
  readonly clock: Clock;
  /** Is called when the pod gives up its devices. */
  readonly onEnd: () => void;
}

/** The kubelet's record of a pod, with the handle that a test gets. */
export class AdmittedPod {
  readonly containers: readonly AllocatedContainer[];
  readonly handle: Pod;
  readonly runtime: PodRuntime | undefined;
  readonly #options: PodOptions;
  readonly #started = new Set<AllocatedContainer>();
  #waiting: string | undefined;
  #failure: string | undefined;
  #released = false;

  /** Takes the containers in order, with the main one last. None has been started. */
  constructor(containers: readonly AllocatedContainer[], options: PodOptions) {
    this.containers = containers;
    this.runtime = options.runtime;
    this.#options = options;
    const initContainers = containers.map(describe), main = initContainers.pop() as Container;
    const state = () => ({ waiting: this.#waiting, failure: this.#failure });
    this.handle = {
      ...main,
      name: options.name,
      uid: options.uid,
      initContainers,
      get health() {
        return Object.fromEntries(
          Object.entries(main.ids).map((
            [resource, ids],
          ) => [resource, options.resources.health(resource, ids)]),
        );
      },
      get waiting() {
        return state().waiting;
      },
      get failure() {
        return state().failure;
      },
      restartContainer: () => this.start(),
      release: () => {
        this.#released = true;
        options.onEnd();
      },
    };
  }

  /** Whether its main container is running. */
  get isRunning(): boolean {
    return [...this.#started].some(({ role }) => role === "main");
  }

  /** Starts the init containers that have not started since the node booted, then the main one. */
  async start(): Promise<void> {
    const cannot = `Cannot restart a container of ${quote(this.#options.name)}`;
    if (this.#released) throw new Error(`${cannot}: the pod was released`);
    if (this.#failure) throw new Error(`${cannot}: ${this.#failure}`);
    const { runtime } = this;
    this.#started.delete(this.containers.at(-1) as AllocatedContainer);
    try {
      if (runtime) await runtime.prepare();
      for (const container of this.containers) {
        if (this.#started.has(container) && container.role !== "main") continue;
        if (runtime?.isInitializing()) break;
        for (const allocation of container.allocations) await preStart(allocation, this.#options);
        runtime?.create(describe(container));
        this.#started.add(container);
      }
      this.#waiting = undefined;
    } catch (error) {
      this.#waiting = messageOf(error);
      throw error;
    }
  }

  /** Ends every container, as a reboot does. */
  halt(): void {
    this.#started.clear();
    this.#waiting = undefined;
  }

  fail(message: string): void {
    this.#failure = message;
    this.#options.onEnd();
  }
}

function describe({ name, allocations }: AllocatedContainer): Container {
  return {
    ...firstWins(allocations.map(({ answer }) => answer)),
    name,
    ids: Object.fromEntries(allocations.map(({ resource, ids }) => [resource, ids])),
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
  // A plugin's options are not in the checkpoint. So a kubelet that has restarted skips
  // PreStartContainer until the plugin has registered again.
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
