// The file that tells a container, and KubeVirt in it, which devices one request of its claim has.
// Its format is Kubernetes' DeviceMetadata, with one line for each version of that format.

import type { ClaimRequest } from "../model/entry.ts";
import { attributesOf, deviceName } from "./dra_device.ts";
import type { Member } from "./restart.ts";

/** Newest first. A reader takes the first that it knows. */
const VERSIONS = ["v1beta1", "v1alpha1"];

/** The text of the metadata file for a request, which has the hardware of `members`. */
export function metadataFile(claim: ClaimRequest, members: readonly Member[]): string {
  const { driver, namespace, name, uid, request, podClaimName } = claim;
  const devices = members.flatMap(({ spec, hardware, response }) => {
    const pool = response.claim?.pool, attributes = attributesOf(spec, hardware);
    return (response.ids ?? []).map((id) => ({ driver, pool, name: deviceName(id), attributes }));
  });
  const metadata = { name, namespace, uid }, requests = [{ name: request, devices }];
  return VERSIONS.map((version) => {
    const type = { apiVersion: `metadata.resource.k8s.io/${version}`, kind: "DeviceMetadata" };
    return `${JSON.stringify({ ...type, metadata, podClaimName, requests })}\n`;
  }).join("");
}
