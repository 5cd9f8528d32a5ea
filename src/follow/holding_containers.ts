import { messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import { MultiMap } from "../core/values.ts";
import { type Allocation, CHECKPOINT, readCheckpoint } from "../kube/checkpoint.ts";
import {
  ContainerRuntime,
  type ContainerRuntimeOptions,
  type RunningContainer,
} from "../kube/container_runtime.ts";
import { readStarted, type Started } from "./started.ts";

/** A running container that holds a followed device. */
export interface HoldingContainer extends RunningContainer {
  /** Every ID that it holds, of any resource. */
  readonly allocations: readonly Allocation[];
  /** How it was started, or why it is left alone. */
  readonly started: Started | { readonly reason: string };
}

/** Options for {@linkcode HoldingContainers}. */
export interface HoldingContainersOptions extends ContainerRuntimeOptions {
  readonly fs: FileSystem;
  readonly pluginDirectory: string;
}

/**
 * Finds the containers that hold devices. The kubelet's checkpoint says which pod UID and container
 * name has each ID, and the kubelet's labels say which running container that is. A pod sets neither.
 */
export class HoldingContainers {
  readonly #options: HoldingContainersOptions;
  readonly #runtime: ContainerRuntime;
  #known = new Map<string, HoldingContainer>();
  #hasAnswered = false;

  constructor(options: HoldingContainersOptions) {
    this.#options = options;
    this.#runtime = new ContainerRuntime(options);
  }

  /**
   * Those that hold an ID which `isFollowed` picks. Each is one object for as long as it runs.
   *
   * @throws With the cause and its cure, if the kubelet or the runtime cannot tell.
   */
  async find(isFollowed: (allocation: Allocation) => boolean): Promise<HoldingContainer[]> {
    const held = new MultiMap<string, Allocation>(), all = this.#allocations();
    for (const allocation of all) held.add(keyOf(allocation), allocation);
    const wanted = new Set(all.filter(isFollowed).map(keyOf));
    // The runtime is asked once in any case, so that a wrong socket shows before a pod needs it.
    const running = wanted.size > 0 || !this.#hasAnswered ? await this.#running() : [];
    const found = new Map<string, HoldingContainer>();
    for (const container of running.filter((container) => wanted.has(keyOf(container)))) {
      const holding = this.#known.get(container.id) ??
        await this.#inspect(container, held.get(keyOf(container)));
      if (holding) found.set(container.id, holding);
    }
    this.#known = found;
    return [...found.values()];
  }

  close(): void {
    this.#runtime.close();
  }

  #allocations(): Allocation[] {
    const { fs, pluginDirectory } = this.#options, path = join(pluginDirectory, CHECKPOINT);
    const all = readCheckpoint(fs, pluginDirectory);
    if (all || fs.entry(path) === undefined) return all ?? [];
    throw new Error(`${path} is not in a format that nodeplug knows`);
  }

  async #running(): Promise<RunningContainer[]> {
    this.#hasAnswered = false;
    const running = await this.#runtime.running().catch((cause) => {
      const { runtimeSocket: socket, transport } = this.#options;
      const why = transport.stamp(socket) === undefined
        ? `there is no container runtime at ${socket}; give its socket as --runtime-socket, or ` +
          "as the chart's hostPaths.runtimeSocket"
        : `the container runtime at ${socket} failed: ${messageOf(cause)}`;
      throw new Error(why, { cause });
    });
    this.#hasAnswered = true;
    return running;
  }

  async #inspect(
    container: RunningContainer,
    allocations: readonly Allocation[],
  ): Promise<HoldingContainer | undefined> {
    // The container may have gone since the list. If it has not, the next look tries again.
    const info = await this.#runtime.info(container.id).catch(() => undefined);
    if (info === undefined) return undefined;
    try {
      return { ...container, allocations, started: readStarted(container, info) };
    } catch (error) {
      return { ...container, allocations, started: { reason: messageOf(error) } };
    }
  }
}

function keyOf({ podUid, container }: Pick<Allocation, "podUid" | "container">): string {
  return `${podUid} ${container}`;
}
