// Finds the pods that hold a device, with their UIDs, for Events and evictions. A name alone is not
// enough, since a StatefulSet gives a new pod the name of the old one.

import type { FileSystem } from "../../core/file_system.ts";
import {
  type ApiClient,
  ignoreNotFound,
  inNamespace,
  type Metadata,
} from "../../kube/api_client.ts";
import { readCheckpoint } from "../../kube/checkpoint.ts";
import { type ClaimName, getClaim } from "../../kube/resource_claims.ts";
import type { HolderSource } from "../../model/holder.ts";

/** A pod of this node that holds a device. */
export interface HoldingPod {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  /** Whether the holder is known to be this very pod, and not an earlier one of its name. */
  readonly isSure: boolean;
}

/** Whose pods are wanted. */
export interface Holding {
  readonly resource: string;
  /** Picks IDs that are held through the device plugin. Undefined if there are none. */
  readonly picks: ((id: string) => boolean) | undefined;
  readonly claims: readonly ClaimName[];
}

/** Options for {@linkcode findPods}. */
export interface PodFinderOptions {
  readonly api: ApiClient;
  readonly holders: HolderSource;
  readonly fs: FileSystem;
  readonly pluginDirectory: string;
  readonly signal: AbortSignal;
}

/** The pods behind some IDs and claims that are on this node, and are not being deleted. */
export async function findPods(
  { resource, picks, claims }: Holding,
  { api, holders, fs, pluginDirectory, signal }: PodFinderOptions,
): Promise<HoldingPod[]> {
  /** The UIDs that each holder may have, by its namespace and name. */
  const candidates = new Map<string, readonly string[]>();
  if (picks) {
    const isPicked = (held: { resource: string; id: string }): boolean =>
      held.resource === resource && picks(held.id);
    // The kubelet's list has names and no UIDs, and its checkpoint has UIDs and no names.
    const listed = (await holders.list()).filter(isPicked);
    const uids = readCheckpoint(fs, pluginDirectory)?.filter(isPicked).map(({ podUid }) => podUid);
    for (const { namespace, pod } of listed) candidates.set(`${namespace}/${pod}`, uids ?? []);
  }
  for (const claim of new Map(claims.map((claim) => [claim.uid, claim])).values()) {
    const users = (await getClaim(api, claim, signal))?.status?.reservedFor ?? [];
    for (const { name, uid } of users.filter((user) => user.resource === "pods")) {
      candidates.set(`${claim.namespace}/${name}`, [uid]);
    }
  }

  const pods: HoldingPod[] = [];
  for (const [key, uids] of candidates) {
    const [namespace = "", name = ""] = key.split("/");
    type Pod = { metadata: Metadata; spec: { nodeName?: string } };
    const pod = await api.call<Pod>("get pods", podPath({ namespace, name }), { signal })
      .catch(ignoreNotFound);
    if (!pod || pod.spec.nodeName !== api.identity().node || pod.metadata.deletionTimestamp) {
      continue;
    }
    const { uid, annotations } = pod.metadata, isSure = uids.includes(uid);
    // The API server's copy of a static pod has a UID of its own.
    const isMirror = uids.includes(annotations?.["kubernetes.io/config.mirror"] ?? "");
    if (isSure || isMirror || uids.length === 0) pods.push({ namespace, name, uid, isSure });
  }
  return pods;
}

export function podPath({ namespace, name }: Pick<HoldingPod, "namespace" | "name">): string {
  return `/api/v1${inNamespace(namespace, "pods", name)}`;
}
