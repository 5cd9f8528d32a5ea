import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/logger.ts";

/** A problem that no retry has met again for this long is over. Every retry is sooner. */
const FORGET_MS = 90_000;

/** A verb and a resource, as RBAC names them. */
export type Right =
  | `${"list" | "watch" | "create" | "update" | "delete"} resourceslices`
  | "get resourceclaims"
  | "get nodes"
  | `${"get" | "delete"} pods`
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
  readonly #problems = new Map<Right | undefined, ApiProblem & { readonly at: number }>();

  constructor({ clock, logger }: { clock: Clock; logger: Logger }) {
    this.#clock = clock;
    this.#logger = logger;
  }

  list(): ApiProblem[] {
    const now = this.#clock.now();
    return [...this.#problems.values()].filter(({ at }) => now - at < FORGET_MS)
      .map(({ cause, right, reason }) => ({ cause, right, reason }));
  }

  note(problem: ApiProblem): void {
    const { cause, right, reason } = problem;
    if (!this.list().some((known) => known.right === right && known.cause === cause)) {
      this.#logger.warn("Cannot use the API server", { right, reason });
    }
    this.#problems.set(right, { ...problem, at: this.#clock.now() });
  }

  /** Notes that the server has answered, and has let nodeplug use `right`. */
  clear(right: Right | undefined): void {
    const had = this.list().length;
    for (const key of [right, undefined]) this.#problems.delete(key);
    if (had > 0 && this.list().length === 0) this.#logger.info("Using the API server again");
  }
}
