import { messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { safeName } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import { MultiMap } from "../core/values.ts";
import { Layout, type Places } from "../delivery/layout.ts";
import { type Allocation, CHECKPOINT, readCheckpoint } from "../kube/checkpoint.ts";
import {
  ContainerRuntime,
  type ContainerRuntimeOptions,
  type RunningContainer,
} from "../kube/container_runtime.ts";
import type { ClaimGrant } from "../model/entry.ts";
import type { Holder } from "../model/holder.ts";
import { mountSources, readStarted, type Started } from "./started.ts";

/** A device ID, with its resource. */
export type HeldId = Pick<Holder, "resource" | "id">;

/** A running container that holds a followed device. */
export interface HoldingContainer extends RunningContainer {
  /** Every ID that it holds, of any resource. */
  readonly allocations: readonly HeldId[];
  /** How it was started, or why it is left alone. */
  readonly started: Started | { readonly reason: string };
}

/** Options for {@linkcode HoldingContainers}. */
export interface HoldingContainersOptions extends ContainerRuntimeOptions, Places {
  readonly fs: FileSystem;
  readonly claims: () => readonly ClaimGrant[];
}

/**
 * Finds the containers that hold devices. The kubelet's checkpoint says which pod UID and container
 * name has each ID, and the kubelet's labels say which running container that is. A pod sets neither.
 * A container has a claim if it is in the claim's namespace, where any pod may name it, and has the
 * claim's file mounted.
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
  async find(isFollowed: (held: HeldId) => boolean): Promise<HoldingContainer[]> {
    const held = new MultiMap<string, Allocation>(), all = this.#allocations();
    for (const allocation of all) held.add(keyOf(allocation), allocation);
    const wanted = new Set(all.filter(isFollowed).map(keyOf)), claims = this.#options.claims();
    const namespaces = new Set(
      claims.filter((grant) => idsOf(grant).some(isFollowed)).map(({ response }) =>
        response.claim.namespace
      ),
    );
    // The runtime is asked once in any case, so that a wrong socket shows before a pod needs it.
    const isNeeded = wanted.size + namespaces.size > 0 || !this.#hasAnswered;
    const found = new Map<string, HoldingContainer>();
    for (const container of isNeeded ? await this.#running() : []) {
      if (!wanted.has(keyOf(container)) && !namespaces.has(container.namespace)) continue;
      const holding = this.#known.get(container.id) ??
        await this.#inspect(container, held.get(keyOf(container)), claims);
      if (holding) found.set(container.id, holding);
    }
    this.#known = found;
    return [...found.values()].filter(({ allocations }) => allocations.some(isFollowed));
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
    allocated: readonly HeldId[],
    claims: readonly ClaimGrant[],
  ): Promise<HoldingContainer | undefined> {
    // The container may have gone since the list. If it has not, the next look tries again.
    const info = await this.#runtime.info(container.id).catch(() => undefined);
    if (info === undefined) return undefined;
    const sources = mountSources(info).filter((path) => path.includes("/claims/"));
    const claimed = claims.filter(({ entry: { spec }, response: { claim } }) => {
      if (sources.length === 0 || claim.namespace !== container.namespace) return false;
      const layout = new Layout(safeName(spec.name), this.#options);
      return sources.includes(layout.onHost(layout.claimFile(claim)));
    });
    const allocations = [...allocated, ...claimed.flatMap(idsOf)];
    try {
      return { ...container, allocations, started: readStarted(container, info) };
    } catch (error) {
      return { ...container, allocations, started: { reason: messageOf(error) } };
    }
  }
}

/** A container as the holder of each of its IDs, with why a replug does not reach it. */
export function leftAloneFor(
  { namespace, pod, container, allocations }: HoldingContainer,
  reason: string,
): (Holder & { readonly reason: string })[] {
  return allocations.map(({ resource, id }) => ({
    resource,
    id,
    namespace,
    pod,
    container,
    reason,
  }));
}

function keyOf({ podUid, container }: Pick<Allocation, "podUid" | "container">): string {
  return `${podUid} ${container}`;
}

function idsOf({ entry: { spec }, response }: ClaimGrant): HeldId[] {
  return response.ids.map((id) => ({ resource: spec.name, id }));
}
