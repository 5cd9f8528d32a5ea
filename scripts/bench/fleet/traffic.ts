// Counts the requests of many daemons, at the port through which each reaches the API server.
import type { ApiRequest, ApiServer } from "../../../src/core/api_server.ts";

/** What a request can be. One that got no answer, as when the server is down, is only that. */
export const KINDS = [
  "review",
  "list",
  "watch",
  "create",
  "update",
  "delete",
  "unanswered",
] as const;
type Kind = typeof KINDS[number];
const WRITES = { POST: "create", PUT: "update", DELETE: "delete" } as const;

/** One request. */
export interface Sent {
  readonly at: number;
  readonly kind: Kind;
  /** Undefined while it waits for its answer, or if it got none. */
  readonly status?: number;
}

/** The requests of a fleet, and its open watches. */
export class Traffic {
  /** In the order in which they were sent. */
  readonly sent: Sent[] = [];
  watches = 0;

  /** The same server, with its requests counted. */
  count(server: ApiServer): ApiServer {
    const send: ApiServer["send"] = async (request) => {
      const at = performance.now(), kind = kindOf(request);
      const index = this.sent.push({ at, kind: "unanswered" }) - 1;
      const response = await server.send(request), { status, body } = response;
      this.sent[index] = { at, kind, status };
      return kind === "watch" && status === 200
        ? { ...response, body: this.#whileWatching(body) }
        : response;
    };
    return { ...server, send };
  }

  async *#whileWatching(body: AsyncIterable<string>): AsyncIterable<string> {
    this.watches++;
    try {
      yield* body;
    } finally {
      this.watches--;
    }
  }
}

/** The most requests that were sent within any one second. */
export function peakRate(sent: readonly Sent[]): number {
  let peak = 0, first = 0;
  for (const [last, { at }] of sent.entries()) {
    while ((sent[first] as Sent).at <= at - 1000) first++;
    peak = Math.max(peak, last - first + 1);
  }
  return peak;
}

function kindOf({ method, path }: ApiRequest): Kind {
  if (path.endsWith("/selfsubjectaccessreviews")) return "review";
  if (method !== "GET") return WRITES[method];
  return path.includes("watch=1") ? "watch" : "list";
}
