// The rights that a config needs, and whether the API server gives them. Without this review, a missing
// right would show only when a pod came to depend on it.

import type { Clock } from "../core/clock.ts";
import { delay } from "../core/waiting.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { Backoff } from "./api_backoff.ts";
import type { ApiClient } from "./api_client.ts";
import type { Right } from "./api_problems.ts";

const REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
/** A right that is missing is missing on every node, and may stay so for days. */
const PAUSES = { firstMs: 10_000, longestMs: 300_000 } as const;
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
 * Asks the server about each of `rights` once, and notes those that are missing among the client's problems.
 * Returns those that are missing, or that the server could not be asked about.
 */
export async function reviewRights(
  api: ApiClient,
  rights: readonly Right[],
  { signal }: { signal: AbortSignal },
): Promise<Right[]> {
  const doubted = new Set(rights);
  try {
    for (const right of rights) {
      const isGiven = await isAllowed(api, right, signal);
      // A kubelet's rights are for its own node's objects, which a review does not name. So all that a
      // review can show is that the server takes its credentials.
      if (api.identity().isKubelet) return [];
      if (isGiven) {
        doubted.delete(right);
        api.problems.clear(right);
        continue;
      }
      const reason = `it may not ${right}; upgrade the chart with this config, or grant that right`;
      api.problems.note({ cause: "forbidden", right, reason }, 2 * PAUSES.longestMs);
    }
  } catch {
    // The client has noted why.
  }
  return [...doubted];
}

/** Reviews `rights`, and then those that were missing, until it has them all. It rejects if `signal` aborts. */
export async function awaitRights(
  api: ApiClient,
  rights: readonly Right[],
  { signal, clock }: { signal: AbortSignal; clock: Clock },
): Promise<void> {
  const pauses = new Backoff(PAUSES);
  while ((rights = await reviewRights(api, rights, { signal })).length > 0) {
    await delay(pauses.next(), signal, clock);
  }
}

async function isAllowed(api: ApiClient, right: Right, signal: AbortSignal): Promise<boolean> {
  const [verb, resource = ""] = right.split(" ");
  const group = resource.startsWith("resource") ? "resource.k8s.io" : "";
  const body = { spec: { resourceAttributes: { verb, group, resource } } };
  type Review = { status: { allowed: boolean } };
  const review = await api.call<Review>("create selfsubjectaccessreviews", REVIEWS, {
    signal,
    body,
  });
  return review.status.allowed;
}
