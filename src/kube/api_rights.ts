import type { ResourceSpec } from "../model/spec.ts";
import type { ApiClient } from "./api_client.ts";
import type { Right } from "./api_problems.ts";

const REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const FOR_DRA: readonly Right[] = [
  ...(["list", "watch", "create", "update", "delete"] as const).map((verb): Right =>
    `${verb} resourceslices`
  ),
  "get resourceclaims",
];

/** The rights that some resources need. The chart gives the same ones. */
export function rightsFor(specs: readonly ResourceSpec[], events: boolean): Right[] {
  const evicts = specs.some(({ evictAfterMs }) => evictAfterMs);
  return [
    ...specs.some(({ dra }) => dra) ? FOR_DRA : [],
    ...events || evicts ? ["get pods" as const] : [],
    ...evicts ? ["delete pods" as const] : [],
    ...events ? ["create events" as const] : [],
  ];
}

/**
 * Asks the server which of `rights` nodeplug has, so that one that is missing shows among the client's
 * problems before a pod depends on it. Returns whether it has them all.
 *
 * @param options.lacking Those that earlier reviews found missing. It is kept up to date.
 */
export async function reviewRights(
  api: ApiClient,
  rights: readonly Right[],
  { signal, lacking = new Set() }: { signal: AbortSignal; lacking?: Set<Right> },
): Promise<boolean> {
  try {
    for (const right of rights) {
      const [verb, resource = ""] = right.split(" "), { isKubelet } = api.identity();
      const group = resource.startsWith("resource") ? "resource.k8s.io" : "";
      const body = { spec: { resourceAttributes: { verb, group, resource } } };
      const { status } = await api.call<{ status: { allowed: boolean } }>(
        "create selfsubjectaccessreviews",
        REVIEWS,
        { signal, body },
      );
      // A kubelet's rights are for its own node's objects, which a review does not name.
      if (status.allowed || isKubelet) {
        if (lacking.delete(right)) api.problems.clear(right);
        continue;
      }
      lacking.add(right);
      const reason = `it may not ${right}; upgrade the chart with this config, or grant that right`;
      api.problems.note({ cause: "forbidden", right, reason });
    }
    return !rights.some((right) => lacking.has(right));
  } catch {
    return false;
  }
}
