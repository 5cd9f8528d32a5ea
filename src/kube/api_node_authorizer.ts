// With a kubelet's credentials, the API server lets a node touch only the objects that are tied to
// it: its pods, their claims, and its slices. An object that is gone is tied to no node, so it
// gives 403 and not 404. But the server learns of those ties from watches of its own. Just after a
// pod is scheduled or the server restarts, it gives the very same 403 for an object that is there
// and in use.
//
// A node may always list its own pods and slices, and a list is never behind. This file uses one to
// tell the two cases apart.

import type { ApiClient, Page } from "./api_client.ts";

/** A pod can be large, and only a few fields of each are wanted. */
const PODS_IN_A_PAGE = 10;
const OBJECT_PATH =
  /^(?<root>.*?)(?<namespace>\/namespaces\/[^/]+)?\/(?<resource>pods|resourceclaims|resourceslices)\/(?<name>[^/]+)$/;

interface NamesClaim {
  readonly resourceClaimName?: string;
}

interface Pod {
  readonly spec: { readonly resourceClaims?: readonly NamesClaim[] };
  readonly status?: {
    readonly resourceClaimStatuses?: readonly NamesClaim[];
    readonly extendedResourceClaimStatus?: NamesClaim;
  };
}

/**
 * Whether a 403's message says that the object is not tied to the node. Any other is a lack of
 * rights.
 */
export function saysUntied(message: string): boolean {
  return /no relationship found between node '[^']+' and this object/.test(message);
}

/**
 * Whether the object at `path` is gone, as far as this node is concerned. A claim is gone once no
 * pod of the node names it.
 *
 * @throws If the server cannot say.
 */
export async function isGone(api: ApiClient, path: string, signal: AbortSignal): Promise<boolean> {
  const { root, namespace = "", resource, name } = OBJECT_PATH.exec(path)?.groups ?? {};
  if (name === undefined) return false;
  const here = `fieldSelector=${encodeURIComponent(`spec.nodeName=${api.identity().node}`)}`;
  if (resource !== "resourceclaims") {
    const right = resource === "pods" ? "list pods" : "list resourceslices";
    const only = `${root}${namespace}/${resource}?${here}%2Cmetadata.name%3D${name}`;
    return !(await api.call<Page<unknown>>(right, only, { signal, brief: true })).items?.length;
  }

  const pods = `/api/v1${namespace}/pods?${here}&limit=${PODS_IN_A_PAGE}`;
  for await (const { items } of api.pages<Pod>("list pods", pods, signal)) {
    if (items?.flatMap(claimsOf).includes(decodeURIComponent(name))) return false;
  }
  return true;
}

/**
 * The claims that a pod names, and those that were made for it from a template or from its limits.
 */
function claimsOf({ spec, status }: Pod): (string | undefined)[] {
  return [
    ...spec.resourceClaims ?? [],
    ...status?.resourceClaimStatuses ?? [],
    status?.extendedResourceClaimStatus ?? {},
  ].map(({ resourceClaimName }) => resourceClaimName);
}
