// What is wrong between nodeplug and the API server at present, for the log, explain and the
// metrics.

import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/logger.ts";

/**
 * A problem counts as over if no request has met it for this long. Failed requests are retried
 * sooner, so one that lasts is not forgotten.
 */
const FORGET_MS = 90_000;

/** A verb and a resource, as RBAC names them. */
export type Right =
  | `${"list" | "watch" | "create" | "update" | "delete"} resourceslices`
  | "get resourceclaims"
  | "get nodes"
  | `${"get" | "list" | "delete"} pods`
  | "create events"
  | "create selfsubjectaccessreviews";

/** Something that keeps nodeplug from the API server. */
export interface ApiProblem {
  readonly cause: "unreachable" | "unauthorized" | "forbidden" | "throttled" | "failed";
  /** Undefined if it concerns every request. */
  readonly right: Right | undefined;
  readonly reason: string;
}

/** The present problems with the API server. Each is logged once for as long as it lasts. */
export class ApiProblems {
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #problems = new Map<Right | undefined, ApiProblem & { readonly until: number }>();

  constructor({ clock, logger }: { clock: Clock; logger: Logger }) {
    this.#clock = clock;
    this.#logger = logger;
  }

  list(): ApiProblem[] {
    const now = this.#clock.now();
    return [...this.#problems.values()].filter(({ until }) => now < until)
      .map(({ cause, right, reason }) => ({ cause, right, reason }));
  }

  /**
   * @param forMs How long it counts as present at least, unless it is cleared or another takes its
   *   place.
   */
  note(problem: ApiProblem, forMs = FORGET_MS): void {
    const { cause, right, reason } = problem;
    const now = this.#clock.now(), known = this.#problems.get(right);
    const knownUntil = known?.cause === cause ? known.until : now;
    if (knownUntil <= now) this.#logger.warn("Cannot use the API server", { right, reason });
    this.#problems.set(right, { ...problem, until: Math.max(knownUntil, now + forMs) });
  }

  /** Notes that the server has answered, and has let nodeplug use `right`. */
  clear(right: Right | undefined): void {
    const had = this.list().length;
    for (const key of [right, undefined]) this.#problems.delete(key);
    if (had > 0 && this.list().length === 0) this.#logger.info("Using the API server again");
  }
}

/**
 * Whether a status only says what has become of one object, and so is no trouble with the server. A
 * 404 for a list, a watch or a new slice is trouble: it means that the server lacks the DRA API.
 */
export function isAboutObject(status: number, right: Right): boolean {
  return status === 409 || status === 410 ||
    (status === 404 && !/^(list |watch |create resourceslices)/.test(right));
}

/** What an answer that is not a success means. `said` is the server's own message. */
export function problemOf(status: number, right: Right, said: string): ApiProblem {
  if (status === 401) {
    return {
      cause: "unauthorized",
      right: undefined,
      reason: "the API server refuses its credentials",
    };
  }
  if (status === 429) {
    return { cause: "throttled", right: undefined, reason: "the API server is overloaded" };
  }
  if (status === 403) return { cause: "forbidden", right, reason: `it may not ${right}: ${said}` };
  const hint = status === 404 && !isAboutObject(status, right) ? "; DRA needs Kubernetes 1.34" : "";
  return { cause: "failed", right, reason: `it cannot ${right}: ${status} ${said}${hint}` };
}
