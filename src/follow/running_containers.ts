// Lists the running containers that may hold a followed device.
//
// The runtime's list has each container's annotations, among them the text of its preStop hook. So
// any pod can make the whole list too large to take. Each holder is then asked for by its labels,
// and the trouble stays with the container that has it.

import { messageOf } from "../core/errors.ts";
import type { Allocation } from "../kube/checkpoint.ts";
import {
  type ContainerRuntime,
  type ContainerRuntimeOptions,
  isTooLarge,
  type RunningContainer,
} from "../kube/container_runtime.ts";
import type { ClaimRequest } from "../model/entry.ts";
import { type ClaimUser, holderKey, type HolderSource } from "../model/holder.ts";

/**
 * A running container. If it is too large to list, its `id` is made up, and its `pod` may be the
 * pod's UID in place of its name.
 */
export interface Listed extends RunningContainer {
  readonly isTooLarge?: true;
}

/** What is followed: the IDs in the kubelet's checkpoint, and the prepared claims. */
interface Wanted {
  readonly allocations: readonly Allocation[];
  readonly claims: readonly ClaimRequest[];
}

interface Sources extends Pick<ContainerRuntimeOptions, "transport" | "runtimeSocket"> {
  readonly runtime: ContainerRuntime;
  readonly kubelet: HolderSource;
}

/**
 * Gives at least the containers that hold what is `wanted`.
 *
 * @throws With the cause and its cure, if the runtime cannot tell.
 */
export async function listRunning(wanted: Wanted, sources: Sources): Promise<Listed[]> {
  const { runtime, transport, runtimeSocket: socket } = sources;
  try {
    return await runtime.running().catch((error) => {
      if (isTooLarge(error)) return listOneByOne(wanted, sources);
      throw error;
    });
  } catch (cause) {
    const why = transport.stamp(socket) === undefined
      ? `there is no container runtime at ${socket}; give its socket as --runtime-socket, or ` +
        "as the chart's hostPaths.runtimeSocket"
      : `the container runtime at ${socket} failed: ${messageOf(cause)}`;
    throw new Error(why, { cause });
  }
}

/** Whether the kubelet says that a container names this claim. */
export function isUserOf(user: ClaimUser, { namespace, name }: ClaimRequest): boolean {
  return user.namespace === namespace && user.claim === name;
}

async function listOneByOne(wanted: Wanted, { runtime, kubelet }: Sources): Promise<Listed[]> {
  const found = new Map<string, Listed>();
  const ask = async (labels: Partial<RunningContainer>, names: Omit<RunningContainer, "id">) => {
    const listed = await runtime.running(labels).catch((error): Listed[] => {
      if (!isTooLarge(error)) throw error;
      const id = [names.namespace, names.pod, names.container].join("/");
      return [{ ...names, id, isTooLarge: true }];
    });
    for (const container of listed) {
      if (!found.has(container.id)) found.set(container.id, container);
    }
  };

  // The checkpoint knows a pod only by its UID, and a message should give its name.
  const holders = await kubelet.list().catch(() => []);
  const containers = new Map(wanted.allocations.map((one) => [containerKey(one), one]));
  for (const allocation of containers.values()) {
    const { podUid, container } = allocation;
    const { namespace = "", pod = podUid } = holders.find((holder) =>
      holderKey(holder) === holderKey(allocation)
    ) ?? {};
    await ask({ podUid, container }, { podUid, namespace, pod, container });
  }

  for (const user of wanted.claims.length > 0 ? await kubelet.claimUsers() : []) {
    if (!wanted.claims.some((claim) => isUserOf(user, claim))) continue;
    const { namespace, pod, container } = user;
    await ask({ namespace, pod, container }, { podUid: "", namespace, pod, container });
  }
  return [...found.values()];
}

/** What the checkpoint and the runtime's labels both know a container by. */
export function containerKey(
  { podUid, container }: Pick<Allocation, "podUid" | "container">,
): string {
  return `${podUid} ${container}`;
}
