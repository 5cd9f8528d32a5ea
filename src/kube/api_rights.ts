// The rights that a config needs, and whether the API server gives them. Without this review, a
// missing right would show only when a pod came to depend on it.
//
// A review is a SelfSubjectAccessReview, which the server does not store. Each right is reviewed
// once at a start, and after that only those that were missing.

import type { Clock } from "../core/clock.ts";
import { delay } from "../core/waiting.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { Backoff } from "./api_backoff.ts";
import type { ApiClient } from "./api_client.ts";
import type { Right } from "./api_problems.ts";

const REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
/** A right that is missing is missing on every node, and may stay so for days. */
const WHILE_MISSING = { firstMs: 10_000, longestMs: 300_000 } as const;
/**
 * A review may be the only request that meets a problem, so it is repeated before that is
 * forgotten.
 */
const WHILE_FAILING = { firstMs: 10_000, longestMs: 60_000 } as const;
const FOR_DRA: readonly Right[] = [
  ...(["list", "watch", "create", "update", "delete"] as const).map((verb): Right =>
    `${verb} resourceslices`
  ),
  "get resourceclaims",
];

/**
 * The rights that some resources need, in every namespace. The chart gives the same ones, and its
 * ValidatingAdmissionPolicy holds each token's writes and deletions to its own node. Nothing can
 * narrow a read, so "get pods" lets a node's token read any pod's spec.
 */
export function rightsFor(specs: readonly ResourceSpec[], events: boolean): Right[] {
  const evicts = specs.some(({ evictAfterMs }) => evictAfterMs);
  return [
    ...specs.some(({ dra }) => dra) ? FOR_DRA : [],
    ...events || evicts ? ["get pods" as const] : [],
    ...evicts ? ["delete pods" as const] : [],
    ...events ? ["create events" as const] : [],
  ];
}

/** What a review has found. */
interface Review {
  /** The rights that are missing, or that the server could not be asked about. */
  readonly doubted: readonly Right[];
  /** Whether a request failed, which ended the review early. */
  readonly hasFailed: boolean;
}

/**
 * Asks the server about each of `rights` once, and notes those that are missing among the client's
 * problems.
 */
export async function reviewRights(
  api: ApiClient,
  rights: readonly Right[],
  { signal }: { signal: AbortSignal },
): Promise<Review> {
  const doubted = new Set(rights);
  try {
    for (const right of rights) {
      const isGiven = await isAllowed(api, right, signal);
      // A kubelet's rights are for its own node's objects, which a review does not name. So all
      // that a review can show is that the server takes its credentials.
      if (api.identity().isKubelet) return { doubted: [], hasFailed: false };
      if (isGiven) {
        doubted.delete(right);
        api.problems.clear(right);
        continue;
      }
      const reason = `it may not ${right}; upgrade the chart with this config, or grant that right`;
      api.problems.note({ cause: "forbidden", right, reason }, 2 * WHILE_MISSING.longestMs);
    }
    return { doubted: [...doubted], hasFailed: false };
  } catch {
    // The client has noted why.
    return { doubted: [...doubted], hasFailed: true };
  }
}

/**
 * Reviews `rights`, and then those that were missing, until it has them all. It rejects if `signal`
 * aborts.
 */
export async function awaitRights(
  api: ApiClient,
  rights: readonly Right[],
  { signal, clock }: { signal: AbortSignal; clock: Clock },
): Promise<void> {
  const missing = new Backoff(WHILE_MISSING), failing = new Backoff(WHILE_FAILING);
  let review = await reviewRights(api, rights, { signal });
  while (review.doubted.length > 0) {
    await delay((review.hasFailed ? failing : missing).next(), signal, clock);
    review = await reviewRights(api, review.doubted, { signal });
  }
}

async function isAllowed(api: ApiClient, right: Right, signal: AbortSignal): Promise<boolean> {
  const [verb, resource = ""] = right.split(" ");
  const group = resource.startsWith("resource") ? "resource.k8s.io" : "";
  const body = { spec: { resourceAttributes: { verb, group, resource } } };
  type Answer = { status: { allowed: boolean } };
  const answer = await api.call<Answer>("create selfsubjectaccessreviews", REVIEWS, {
    signal,
    body,
  });
  return answer.status.allowed;
}
