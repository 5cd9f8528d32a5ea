// Finds the running containers that hold devices, and reads what each started with. Nothing here
// rests on what a pod can set, so no pod can pass for the holder of another's device.
//
// The kubelet's checkpoint says which pod UID and container name has each ID, and the labels that
// the kubelet gives the runtime say which running container that is. The checkpoint does not have
// claims. A container holds a claim if it has the claim's metadata file mounted and is in the
// claim's namespace, where any pod may name the claim anyway.

import { Code, codeOf, messageOf } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { join } from "../core/paths.ts";
import { equal, MultiMap } from "../core/values.ts";
import { claimVariable } from "../delivery/claim_edits.ts";
import { Layout, type Places } from "../delivery/layout.ts";
import {
  type Allocation,
  CHECKPOINT,
  containerPathsOf,
  readCheckpoint,
} from "../kube/checkpoint.ts";
import {
  ContainerRuntime,
  type ContainerRuntimeOptions,
  isTooLarge,
  type RunningContainer,
} from "../kube/container_runtime.ts";
import { holderSource } from "../kube/pod_resources.ts";
import type { ClaimGrant } from "../model/entry.ts";
import { type Holder, holderKey, type HolderSource } from "../model/holder.ts";
import { ownVariable } from "../model/spec.ts";
import { ociRuntimeOf } from "./oci_runtime.ts";
import { containerKey, isUserOf, type Listed, listRunning } from "./running_containers.ts";
import { mountSources, readStarted, type Started } from "./started.ts";

/**
 * An answer over gRPC has at most 4 MiB, which a few hundred kilobytes of environment variables can
 * bring about. The container's first rules are then unknown, so nothing is changed for it.
 */
const TOO_LARGE = "the runtime's account of it is larger than 4 MiB; shorten its variables, its " +
  "command or its preStop hook";

/** A device ID, with its resource. */
export interface HeldId extends Pick<Holder, "resource" | "id"> {
  /** The ResourceClaim that it came through, if it did not come from an Allocate. */
  readonly claimUid?: string;
}

/** Why nothing can be done for a container. */
interface LeftAlone {
  readonly reason: string;
  /** Set if the runtime may yet answer, and so is asked again. */
  readonly mayPass?: boolean;
}

/** A running container that holds a followed device. */
export interface HoldingContainer extends RunningContainer {
  /** Every ID that it started with, of any resource. */
  readonly allocations: readonly HeldId[];
  readonly started: Started | LeftAlone;
}

/** A holder that a replug does not wholly reach. */
export interface Hindered extends Holder {
  readonly reason: string;
  /** Set if it still loses a device that has left. Otherwise nothing is changed for it. */
  readonly isPartlyFollowed: boolean;
}

/** Options for {@linkcode HoldingContainers}. */
export interface HoldingContainersOptions extends ContainerRuntimeOptions, Places {
  readonly fs: FileSystem;
  readonly podResourcesSocket: string;
  readonly claims: () => readonly ClaimGrant[];
}

/** Asks the runtime about each container only once, and remembers the answer while it runs. */
export class HoldingContainers {
  readonly #options: HoldingContainersOptions;
  readonly #runtime: ContainerRuntime;
  readonly #kubelet: HolderSource;
  /**
   * The running containers that have been inspected, including those that turned out to hold
   * nothing.
   */
  #known = new Map<string, HoldingContainer>();
  /** The container IDs that the last search returned. */
  #found = new Set<string>();
  #podUids = new MultiMap<string, string>();
  #hasAnswered = false;

  constructor(options: HoldingContainersOptions) {
    this.#options = options;
    this.#runtime = new ContainerRuntime(options);
    this.#kubelet = holderSource(options);
  }

  /**
   * The containers that hold an ID which `isFollowed` picks, or did at an earlier search. Each is
   * one object for as long as it runs.
   *
   * @throws With the cause and its cure, if the kubelet or the runtime cannot tell.
   */
  async find(isFollowed: (held: HeldId) => boolean): Promise<HoldingContainer[]> {
    const checkpoint = this.#readCheckpoint(), grants = this.#options.claims();
    const byContainer = new MultiMap<string, Allocation>();
    this.#podUids = new MultiMap();
    for (const allocation of checkpoint) {
      byContainer.add(containerKey(allocation), allocation);
      this.#podUids.add(holderKey(allocation), allocation.podUid);
    }
    const allocations = checkpoint.filter(isFollowed);
    const claims = grants.filter((grant) => idsOf(grant).some(isFollowed))
      .map(({ response }) => response.claim);

    // The runtime is asked once in any case, so that a wrong socket shows before a pod needs it.
    if (this.#hasAnswered && allocations.length + claims.length + this.#found.size === 0) return [];
    this.#hasAnswered = false;
    const sources = { ...this.#options, runtime: this.#runtime, kubelet: this.#kubelet };
    const running = await listRunning({ allocations, claims }, sources);
    this.#hasAnswered = true;

    const keys = new Set(allocations.map(containerKey));
    const namespaces = new Set(claims.map(({ namespace }) => namespace));
    const known = new Map<string, HoldingContainer>();
    for (const container of running) {
      const { id, namespace } = container, key = containerKey(container);
      if (!keys.has(key) && !namespaces.has(namespace) && !this.#found.has(id)) continue;
      const own = grants.filter(({ response }) => response.claim.namespace === namespace);
      const holding = await this.#knownOrInspected(container, byContainer.get(key), own);
      if (holding) known.set(id, holding);
    }
    const found = [...known.values()]
      .filter(({ id, allocations }) => this.#found.has(id) || allocations.some(isFollowed));
    this.#known = known;
    this.#found = new Set(found.map(({ id }) => id));
    return found;
  }

  /** The pods that the checkpoint gave an ID to at the last search. */
  podUidsOf(held: HeldId): readonly string[] {
    return this.#podUids.get(holderKey(held));
  }

  close(): void {
    this.#runtime.close();
  }

  #readCheckpoint(): Allocation[] {
    const { fs, pluginDirectory } = this.#options, path = join(pluginDirectory, CHECKPOINT);
    const all = readCheckpoint(fs, pluginDirectory);
    if (all || fs.entry(path) === undefined) return all ?? [];
    throw new Error(`${path} is not in a format that nodeplug knows`);
  }

  /** Gives undefined for a container that has gone since the list. */
  async #knownOrInspected(
    container: Listed,
    allocated: readonly Allocation[],
    claims: readonly ClaimGrant[],
  ): Promise<HoldingContainer | undefined> {
    const known = this.#known.get(container.id);
    if (known && !("reason" in known.started && known.started.mayPass)) return known;
    let started: LeftAlone = { reason: TOO_LARGE };
    try {
      if (!container.isTooLarge) return await this.#inspect(container, allocated, claims);
    } catch (error) {
      if (codeOf(error) === Code.NotFound) return undefined;
      const reason = `the runtime does not describe it: ${messageOf(error)}`;
      if (!isTooLarge(error)) started = { reason, mayPass: true };
    }

    // Its mounts are not known, so only the kubelet can say whether it has a claim.
    const users = claims.length > 0 ? await this.#kubelet.claimUsers().catch(() => undefined) : [];
    if (users === undefined) started = { ...started, mayPass: true };
    const own = (users ?? [])
      .filter((user) => user.pod === container.pod && user.container === container.container);
    const claimed = claims.filter(({ response }) =>
      own.some((user) => isUserOf(user, response.claim))
    );
    const failed = { ...container, allocations: heldIds(allocated, claimed), started };
    return equal(failed, known) ? known : failed;
  }

  /** @throws If the runtime does not answer. */
  async #inspect(
    container: RunningContainer,
    allocated: readonly Allocation[],
    claims: readonly ClaimGrant[],
  ): Promise<HoldingContainer> {
    const info = await this.#runtime.info(container.id);
    const sources = mountSources(info).filter((path) => path.includes("/claims/"));
    const claimed = claims.filter(({ entry: { spec }, response: { claim } }) => {
      if (sources.length === 0) return false;
      const layout = Layout.of(spec.name, this.#options);
      return sources.includes(layout.onHost(layout.claimFile(claim)));
    });
    const allocations = heldIds(allocated, claimed);
    if (allocations.length === 0) {
      return { ...container, allocations, started: { reason: "it holds no device" } };
    }

    const variables = new Set([
      ...allocations.map(({ resource }) => ownVariable(resource)),
      ...claimed.map(({ entry, response }) => claimVariable(entry.spec.name, response.claim)),
    ]);
    const responses = new Map(allocated.map((one) => [one.resource, one]));
    const pathsByResource = new Map(
      [...responses].map(([resource, allocation]) => [resource, containerPathsOf(allocation)]),
    );
    const ociRuntime = await ociRuntimeOf(info, this.#runtime);
    try {
      const started = readStarted(container, info, { ociRuntime, variables, pathsByResource });
      return { ...container, allocations, started };
    } catch (error) {
      return { ...container, allocations, started: { reason: messageOf(error) } };
    }
  }
}

/** Why a replug does not wholly reach a container, if its spec alone shows that. */
export function obstacleOf({ started }: HoldingContainer): string | undefined {
  return "reason" in started ? started.reason : started.obstacle?.reason;
}

/** A container as the holder of each of its IDs, with why a replug does not reach it. */
export function leftAloneFor(
  { namespace, pod, container, allocations, started }: HoldingContainer,
  reason: string,
): Hindered[] {
  const same = { namespace, pod, container, reason, isPartlyFollowed: !("reason" in started) };
  return allocations.map(({ resource, id }) => ({ resource, id, ...same }));
}

function heldIds(allocated: readonly Allocation[], claimed: readonly ClaimGrant[]): HeldId[] {
  return [...allocated.map(({ resource, id }) => ({ resource, id })), ...claimed.flatMap(idsOf)];
}

function idsOf({ entry: { spec }, response: { ids, claim } }: ClaimGrant): HeldId[] {
  return ids.map((id) => ({ resource: spec.name, id, claimUid: claim.uid }));
}
