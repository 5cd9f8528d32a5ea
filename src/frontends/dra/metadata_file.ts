import type { ClaimRequest } from "../../model/entry.ts";
import type { Attributes } from "./devices.ts";

/** Newest first. A reader takes the first that it knows. */
const VERSIONS = ["v1beta1", "v1alpha1"];

/** The file that tells a container, and KubeVirt in it, which devices one request of its claim has. */
export function metadataFile(
  { driver, namespace, name, uid, request, pool, podClaimName }: ClaimRequest,
  devices: readonly { readonly name: string; readonly attributes: Attributes }[],
): string {
  const requests = [{ name: request, devices: devices.map((one) => ({ driver, pool, ...one })) }];
  return VERSIONS.map((version) => {
    const type = { apiVersion: `metadata.resource.k8s.io/${version}`, kind: "DeviceMetadata" };
    const metadata = { name, namespace, uid };
    return `${JSON.stringify({ ...type, metadata, podClaimName, requests })}\n`;
  }).join("");
}
