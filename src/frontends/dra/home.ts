// Finds the Node that this daemon's ResourceSlices are for. The Node owns them, so that Kubernetes
// deletes them when it is deleted.

import type { ApiClient, Metadata } from "../../kube/api_client.ts";

/**
 * A node's name, and the owner references of its slices. There are none if its UID cannot be
 * learnt.
 */
export interface Home {
  readonly node: string;
  readonly ownerReferences: readonly object[];
}

/**
 * A pod's token holds its Node's UID. The kubelet's credentials do not, but they may read the Node.
 */
export async function findHome(api: ApiClient, signal: AbortSignal): Promise<Home> {
  const { node, nodeUid, isKubelet } = api.identity();
  const path = `/api/v1/nodes/${encodeURIComponent(node)}`;
  const read = () => api.call<{ metadata: Metadata }>("get nodes", path, { signal, brief: true });
  const uid = nodeUid ?? (isKubelet && (await read()).metadata.uid);
  const owner = { apiVersion: "v1", kind: "Node", name: node, uid, controller: true };
  return { node, ownerReferences: uid ? [owner] : [] };
}
