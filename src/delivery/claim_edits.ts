// What a claim's CDI spec has beyond a device plugin's. A claim gets no Allocate response, so the
// mounts and variables that a response would carry go into its spec.

import { digest } from "../core/ids.ts";
import { join } from "../core/paths.ts";
import type { ClaimRequest } from "../model/entry.ts";
import { ownVariable } from "../model/spec.ts";
import type { Layout } from "./layout.ts";
import type { Member } from "./restart.ts";
import { claimFolder, udevMounts } from "./udev.ts";

/** Where Kubernetes has drivers describe a claim's devices. KubeVirt reads it. */
const METADATA = "/var/run/kubernetes.io/dra-device-attributes";

/** A bind mount in a CDI spec. */
interface CdiMount {
  readonly hostPath: string;
  readonly containerPath: string;
  readonly options: readonly string[];
}

/** Mounts a host path, and all that is mounted below it. */
export function bindMount(hostPath: string, containerPath: string, readOnly = true): CdiMount {
  return { hostPath, containerPath, options: ["rbind", "rprivate", readOnly ? "ro" : "rw"] };
}

/**
 * The mounts of one request of a claim: the resource's own, udev's, and the metadata file. `follow`
 * knows that a running container has the request by the metadata file's host path.
 */
export function claimMounts(
  claim: ClaimRequest,
  members: readonly Member[],
  layout: Layout,
): CdiMount[] {
  const { spec, response } = members[0] as Member;
  const folder = layout.onHost(join(layout.udevFolders, claimFolder(claim)));
  const mounts = [
    ...spec.mounts ?? [],
    ...response.extra?.mounts ?? [],
    ...response.udev ? udevMounts(members, folder) : [],
  ];
  const { podClaimName, name, request, driver } = claim;
  const owner = podClaimName ? `resourceclaimtemplates/${podClaimName}` : `resourceclaims/${name}`;
  const metadata = layout.onHost(layout.claimFile(claim));
  return [
    ...mounts.map(({ path, containerPath = path, readOnly = false }) =>
      bindMount(path, containerPath, readOnly)
    ),
    bindMount(metadata, `${METADATA}/${owner}/${request}/${driver}-metadata.json`),
  ];
}

/**
 * A second name for the resource's `NODEPLUG_` variable. `follow` reads that variable to learn
 * which device files a container started with, and two claims of one resource would overwrite each
 * other's.
 */
export function claimVariable(resource: string, { uid, request }: ClaimRequest): string {
  return `${ownVariable(resource)}_${digest(`${uid} ${request}`, 8).toUpperCase()}`;
}
