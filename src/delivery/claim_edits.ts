import { digest } from "../core/ids.ts";
import type { ClaimRequest } from "../model/entry.ts";
import { ownVariable } from "./container_view.ts";
import type { Layout } from "./layout.ts";
import type { Member } from "./restart.ts";

// A claim has no Allocate response and no start check, so its CDI device does their work too.

/** Where Kubernetes has drivers describe a claim's devices. KubeVirt reads it. */
const METADATA = "/var/run/kubernetes.io/dra-device-attributes";

/** A bind mount in a CDI spec. */
export interface CdiMount {
  readonly hostPath: string;
  readonly containerPath: string;
  readonly options: readonly string[];
}

/** The mounts of one request of a claim. */
export function claimMounts(
  claim: ClaimRequest,
  members: readonly Member[],
  layout: Layout,
): CdiMount[] {
  const { podClaimName, name, request, driver } = claim;
  const owner = podClaimName ? `resourceclaimtemplates/${podClaimName}` : `resourceclaims/${name}`;
  const bind = (hostPath: string, containerPath: string, readOnly = true): CdiMount => (
    { hostPath, containerPath, options: ["rbind", "rprivate", readOnly ? "ro" : "rw"] }
  );
  return [
    ...(members[0]?.spec.mounts ?? []).map((m) =>
      bind(m.path, m.containerPath ?? m.path, m.readOnly === true)
    ),
    bind(
      layout.onHost(layout.claimFile(claim)),
      `${METADATA}/${owner}/${request}/${driver}-metadata.json`,
    ),
    // If the daemon has crashed, the spec outlives a replug. A mount whose source is gone stops the start.
    ...members.flatMap(({ hardware: { witness } }) =>
      witness ? bind(witness, `/dev/.plugged/${digest(witness, 8)}`) : []
    ),
  ];
}

/** A second name for the resource's own variable, which another claim in the container cannot replace. */
export function claimVariable(resource: string, { uid, request }: ClaimRequest): string {
  return `${ownVariable(resource)}_${digest(`${uid} ${request}`, 8).toUpperCase()}`;
}
