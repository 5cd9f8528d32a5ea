// Reads a ResourceClaim from the API server. The kubelet gives a DRA driver only a claim's name and
// UID, so this is how the driver learns which devices the scheduler has given to it.

import { type ApiClient, ignoreNotFound, inNamespace, type Metadata } from "./api_client.ts";

/** The root of the DRA API. */
export const RESOURCE_API = "/apis/resource.k8s.io/v1";

/** Which ResourceClaim is meant. With no UID, it is whichever has the name. */
export interface ClaimName {
  readonly namespace: string;
  readonly name: string;
  readonly uid?: string | undefined;
}

/** What is wrong with a claim, and the fix. */
export interface ClaimProblem {
  /** Its namespace and name, as in default/zigbee. */
  readonly claim: string;
  readonly reason: string;
}

/** One device that the scheduler has given to a claim. */
export interface AllocatedDevice {
  readonly request: string;
  readonly driver: string;
  readonly pool: string;
  readonly device: string;
  readonly adminAccess?: boolean;
}

/** Parameters for a driver, which the scheduler has copied from a claim or from its DeviceClass. */
interface DeviceConfig {
  readonly source: "FromClaim" | "FromClass";
  readonly opaque?: { readonly driver: string };
}

/** The part of a ResourceClaim that nodeplug reads. */
export interface ResourceClaim {
  readonly metadata: Metadata;
  readonly status?: {
    readonly allocation?: {
      readonly devices?: {
        readonly results?: readonly AllocatedDevice[];
        readonly config?: readonly DeviceConfig[];
      };
    };
    readonly reservedFor?: readonly { resource: string; name: string; uid: string }[];
  };
}

/** The claim, or undefined if it is gone or its name is a newer one's. */
export async function getClaim(
  api: ApiClient,
  { namespace, name, uid }: ClaimName,
  signal: AbortSignal,
): Promise<ResourceClaim | undefined> {
  const path = RESOURCE_API + inNamespace(namespace, "resourceclaims", name);
  const claim = await api.call<ResourceClaim>("get resourceclaims", path, { signal })
    .catch(ignoreNotFound);
  return claim && claim.metadata.uid === (uid ?? claim.metadata.uid) ? claim : undefined;
}
