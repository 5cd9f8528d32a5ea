// Asks the kubelet which container holds which device or claim, through its pod-resources API. No
// call tells a plugin that a pod has gone, so this list is how nodeplug finds out. It has pods'
// names and not their UIDs, leaves out plain init containers, and is empty just after the kubelet
// starts.

import { PodResourcesLister } from "../../gen/podresources/v1/api_pb.ts";
import type { Clock } from "../core/clock.ts";
import { quote } from "../core/errors.ts";
import type { FileSystem } from "../core/file_system.ts";
import { dirname, join } from "../core/paths.ts";
import { DEFAULT_PLUGIN_DIRECTORY } from "../core/protocol.ts";
import { Client } from "../core/rpc.ts";
import type { Transport } from "../core/transport.ts";
import { withDeadline } from "../core/waiting.ts";
import { type ClaimUser, type Holder, holderKey, type HolderSource } from "../model/holder.ts";
import { CHECKPOINT, readCheckpoint } from "./checkpoint.ts";

const LIST_MS = 2000;

/** Where a kubelet with default settings serves pod resources, given its plugin directory. */
export function podResourcesSocketFor(pluginDirectory: string): string {
  return join(dirname(pluginDirectory), "pod-resources/kubelet.sock");
}

/** Where to learn who holds what. */
interface KubeletPlaces {
  readonly fs: FileSystem;
  readonly transport: Transport;
  readonly clock: Clock;
  readonly pluginDirectory: string;
  readonly podResourcesSocket: string;
}

/** The kubelet's two accounts of who holds what: its pod-resources list, and its checkpoint. */
export function holderSource(places: KubeletPlaces): HolderSource {
  const { fs, transport, clock, pluginDirectory, podResourcesSocket: socket } = places;
  const asking = { transport, socket, clock, isRepeated: true };
  return {
    socket,
    run: () => transport.stamp(socket),
    list: () => listHolders(asking),
    claimUsers: () => listClaimUsers(asking),
    checkpoint: () => readCheckpoint(fs, pluginDirectory),
    watchCheckpoint: (listener) =>
      fs.watch(pluginDirectory, (name) => name === CHECKPOINT && listener()),
  };
}

/** Options for `listHolders`. */
export interface HolderOptions {
  /** Defaults to /var/lib/kubelet/pod-resources/kubelet.sock. */
  readonly socket?: string;
  /** Gives up, with its reason. */
  readonly signal?: AbortSignal;
  /** Defaults to unix sockets. */
  readonly transport?: Transport;
  /** Times the 2 s that the kubelet has to answer. */
  readonly clock?: Clock;
}

interface Asking extends HolderOptions {
  readonly transport: Transport;
  /** Whether the caller will ask again and again, so that a connection is worth keeping. */
  readonly isRepeated?: boolean;
}

/** Asks the kubelet which container holds which device. Rejects if it does not answer. */
export async function listHolders(options: Asking): Promise<Holder[]> {
  return (await listContainers(options)).flatMap(({ who, devices }) => {
    const all = devices.flatMap(({ resourceName: resource, deviceIds }) =>
      deviceIds.map((id) => ({ resource, id, ...who }))
    );
    // The kubelet lists a device once for each of its NUMA nodes.
    return [...new Map(all.map((one) => [holderKey(one), one])).values()];
  });
}

/** Asks the kubelet which container names which ResourceClaim. */
async function listClaimUsers(options: Asking): Promise<ClaimUser[]> {
  return (await listContainers(options)).flatMap(({ who, dynamicResources }) => {
    const users = dynamicResources.map(({ claimName: claim, claimResources }) => (
      { ...who, claim, drivers: claimResources.map(({ driverName }) => driverName) }
    ));
    return [...new Map(users.map((user) => [user.claim, user])).values()];
  });
}

async function listContainers(options: Asking) {
  const { transport, signal, clock, isRepeated } = options;
  const socket = options.socket ?? podResourcesSocketFor(DEFAULT_PLUGIN_DIRECTORY);
  if (!socket.startsWith("/")) {
    throw new TypeError(`Cannot connect to ${quote(socket)}: the path is not absolute`);
  }
  signal?.throwIfAborted();
  const kept = isRepeated ? transport.keptChannel?.(socket) : undefined;
  const client = new Client(kept ?? transport.connect(socket));
  try {
    const { podResources } = await withDeadline(
      (signal) => client.call(PodResourcesLister.method.list, {}, signal),
      { what: "The kubelet", ms: LIST_MS, signal, clock },
    );
    return podResources.flatMap(({ name: pod, namespace, containers }) =>
      containers.map(({ name: container, devices, dynamicResources }) => (
        { who: { namespace, pod, container }, devices, dynamicResources }
      ))
    );
  } finally {
    client.close();
  }
}
