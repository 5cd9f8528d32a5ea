import type { ApiIdentity, ApiResponse, ApiServer } from "../core/api_server.ts";
import type { Clock } from "../core/clock.ts";
import { attempt, messageOf } from "../core/errors.ts";
import { jsonLines } from "../core/json_lines.ts";
import type { Logger } from "../core/logger.ts";
import { backoff, delay, withDeadline } from "../core/waiting.ts";
import { type ApiProblem, ApiProblems, type Right } from "./api_problems.ts";

const CALL_MS = 10_000;
/** The server ends a watch within an hour. */
const WATCH_MS = 65 * 60_000;
/** A list and watch that end sooner than this count as a failure. */
const YOUNG_MS = 15_000;
const LONGEST_PAUSE_MS = 30_000;
const METHODS = { create: "POST", update: "PUT", delete: "DELETE" } as const;
const METADATA = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata";

/** The part of an object's metadata that nodeplug reads. */
export interface Metadata {
  readonly name: string;
  readonly uid: string;
  readonly generation?: number;
  readonly annotations?: Readonly<Record<string, string>>;
  readonly deletionTimestamp?: string;
}

/** A request that failed. `status` is undefined if the server did not answer. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  readonly status: number | undefined;

  constructor(status: number | undefined, message: string) {
    super(message);
    this.status = status;
  }
}

/** Returns undefined if `error` says that the object is not there, and throws it otherwise. */
export function ignoreNotFound(error: unknown): undefined {
  if (error instanceof ApiError && error.status === 404) return undefined;
  throw error;
}

/** The path of a collection or an object, below the root of its API. */
export function inNamespace(...names: readonly string[]): string {
  return `/namespaces/${names.map(encodeURIComponent).join("/")}`;
}

/** Options for an {@linkcode ApiClient}. */
export interface ApiClientOptions {
  readonly server: ApiServer;
  readonly clock: Clock;
  readonly logger: Logger;
  /** The node's name, for credentials that do not tell it. */
  readonly nodeName: string | undefined;
}

/** Options for one call. */
export interface CallOptions {
  readonly signal: AbortSignal;
  readonly body?: object;
  /** Whether only the metadata of the answer is wanted. A slice's devices can be 30 KB. */
  readonly brief?: boolean;
}

/** What follows a list of objects. */
export interface Watcher {
  listed(all: readonly Metadata[]): void;
  changed(one: Metadata, isDeleted: boolean): void;
}

/** Calls to the API server, each with a deadline, and with the right that it needs. */
export class ApiClient {
  readonly problems: ApiProblems;
  readonly requests = { ok: 0, failed: 0 };
  readonly #options: ApiClientOptions;
  /** Until when the server has asked to be left alone. */
  #quietUntil = -Infinity;

  constructor(options: ApiClientOptions) {
    this.#options = options;
    this.problems = new ApiProblems(options);
  }

  /** @throws {ApiError} If there are no credentials, or the node's name is not known. */
  identity(): ApiIdentity & { readonly node: string } {
    try {
      const identity = this.#options.server.identity();
      const node = identity.node ?? this.#options.nodeName?.trim().toLowerCase();
      if (!node) throw new Error("the node's name is not known; set NODE_NAME");
      return { ...identity, node };
    } catch (error) {
      throw this.#unreachable(error);
    }
  }

  /** @throws {ApiError} Or the reason of the signal. */
  async call<T>(right: Right, path: string, { signal, body, brief }: CallOptions): Promise<T> {
    const accept = brief ? METADATA + (right.startsWith("list") ? "List" : "") : "application/json";
    return await this.#within(
      CALL_MS,
      signal,
      async (signal) =>
        JSON.parse(await textOf(await this.#open(right, { path, accept, body, signal }))),
    );
  }

  /** Lists the metadata of some slices and watches it, again and again, until `signal` aborts. */
  async follow(path: string, watcher: Watcher, signal: AbortSignal): Promise<void> {
    const { clock } = this.#options;
    for (let failures = 0; !signal.aborted;) {
      const since = clock.now();
      await this.#listAndWatch(path, watcher, signal).catch(() => {});
      failures = clock.now() - since >= YOUNG_MS ? 0 : failures + 1;
      await delay(backoff(failures, 100, CALL_MS), signal, clock).catch(() => {});
    }
  }

  close(): void {
    this.#options.server.close();
  }

  async #listAndWatch(path: string, watcher: Watcher, signal: AbortSignal): Promise<void> {
    type List = { metadata: { resourceVersion: string }; items: { metadata: Metadata }[] | null };
    const list = await this.call<List>("list resourceslices", path, { signal, brief: true });
    watcher.listed(list.items?.map(({ metadata }) => metadata) ?? []);
    const from = `${path}&watch=1&resourceVersion=${
      encodeURIComponent(list.metadata.resourceVersion)
    }`;
    const ended = new AbortController();
    const request = {
      path: from,
      accept: METADATA,
      signal: AbortSignal.any([signal, ended.signal]),
    };
    const cancel = this.#options.clock.after(WATCH_MS, () => ended.abort());
    try {
      const open = () => this.#open("watch resourceslices", request);
      const { body } = await this.#within(CALL_MS, signal, open);
      for await (
        const events of jsonLines<{ type: string; object: { metadata: Metadata } }>(body)
      ) {
        for (const { type, object } of events) {
          // A version that is too old comes as an error in the stream, with the code 410.
          if (type === "ERROR") return;
          if (type !== "BOOKMARK") watcher.changed(object.metadata, type === "DELETED");
        }
      }
    } finally {
      cancel();
      ended.abort();
    }
  }

  async #within<T>(
    ms: number,
    signal: AbortSignal,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    try {
      return await withDeadline(work, { what: "it", ms, signal, clock: this.#options.clock });
    } catch (error) {
      signal.throwIfAborted();
      if (error instanceof ApiError) throw error;
      this.requests.failed++;
      const isThrottled = this.#quietUntil > this.#options.clock.now() - ms;
      throw isThrottled
        ? new ApiError(429, "the API server is overloaded")
        : this.#unreachable(error);
    }
  }

  /** Sends a request, and sends it again for as long as the server says to wait. */
  async #open(
    right: Right,
    { body, ...request }: {
      path: string;
      accept: string;
      body?: object | undefined;
      signal: AbortSignal;
    },
  ): Promise<ApiResponse> {
    const { server, clock } = this.#options;
    const method = METHODS[right.split(" ")[0] as keyof typeof METHODS] ?? "GET";
    while (true) {
      const pause = this.#quietUntil - clock.now();
      if (pause > 0) await delay(pause, request.signal, clock);
      const response = await server.send({
        ...request,
        method,
        body: body && JSON.stringify(body),
      });
      const { status, retryAfter } = response,
        isFine = status < 300 || isAboutObject(status, right);
      this.requests[isFine ? "ok" : "failed"]++;
      if (isFine) this.problems.clear(right);
      if (status < 300) return response;
      // What a proxy or a throttle answers is not JSON.
      const text = await textOf(response);
      const said = String(attempt(() => JSON.parse(text).message) ?? text).trim().slice(0, 400);
      const problem = problemOf(status, right, said);
      if (!isFine) this.problems.note(problem);
      if (status !== 429) throw new ApiError(status, problem.reason);
      const seconds = Math.max(Number(retryAfter) || 0, 1);
      this.#quietUntil = clock.now() + Math.min(seconds * 1000, LONGEST_PAUSE_MS);
    }
  }

  #unreachable(error: unknown): ApiError {
    const reason = `the API server cannot be reached: ${messageOf(error)}`;
    this.problems.note({ cause: "unreachable", right: undefined, reason });
    return new ApiError(undefined, reason);
  }
}

/** Whether a status only says what has become of one object. A list that is not found is no API. */
function isAboutObject(status: number, right: Right): boolean {
  return status === 409 || status === 410 ||
    (status === 404 && !/^(list|watch|create) resourceslices$/.test(right));
}

function problemOf(status: number, right: Right, said: string): ApiProblem {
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

async function textOf({ body }: ApiResponse): Promise<string> {
  let text = "";
  for await (const piece of body) text += piece;
  return text;
}
