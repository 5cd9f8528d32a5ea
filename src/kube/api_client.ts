// Makes nodeplug's requests to the API server, and turns what comes back into a result or an
// ApiError. Whatever goes wrong is also noted among the problems that the log, explain and the
// metrics show, so a caller that only means to try again may drop the error.
//
// nodeplug uses the API server only for `dra`, `evictAfter` and `events`. So a server that is slow,
// away or refusing delays only ResourceSlices, new claims, Events and evictions. Retries are spaced
// out at two levels:
//
// - This client holds requests back after a 429, a 5xx or no answer, whoever makes them. Those
//   pauses are short, and are in api_pauses.ts.
// - A caller that repeats a failed request also waits by a `Backoff` of its own, for as long as
//   suits its work.

import type { ApiIdentity, ApiResponse, ApiServer } from "../core/api_server.ts";
import type { Clock } from "../core/clock.ts";
import { attempt, messageOf } from "../core/errors.ts";
import type { Logger } from "../core/logger.ts";
import { withDeadline } from "../core/waiting.ts";
import { isGone, saysUntied } from "./api_node_authorizer.ts";
import { Pauses } from "./api_pauses.ts";
import { ApiProblems, isAboutObject, problemOf, type Right } from "./api_problems.ts";
import { type Collection, Watch, type Watcher } from "./api_watch.ts";

/** How long the server has for one request. For a watch, that is until its answer begins. */
const CALL_MS = 10_000;
/** The largest object that etcd takes is 1.5 MiB, and escapes can make its JSON six times that. */
const LONGEST_ANSWER = 12 * 2 ** 20;
/**
 * A node may have 600 full ResourceSlices, and one answer with them all would take most of the
 * daemon's memory.
 */
const SLICES_IN_A_PAGE = 32;
const METHODS = { create: "POST", update: "PUT", delete: "DELETE" } as const;
/** The Accept header that asks for an object's metadata alone. */
const METADATA = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata";

/** The part of an object's metadata that nodeplug reads. */
export interface Metadata {
  readonly name: string;
  readonly uid: string;
  readonly generation?: number;
  readonly annotations?: Readonly<Record<string, string>>;
  readonly deletionTimestamp?: string;
}

/** One answer to a list. */
export interface Page<T> {
  readonly metadata: { readonly resourceVersion: string; readonly continue?: string };
  readonly items: readonly T[] | null;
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

interface ApiClientOptions {
  readonly server: ApiServer;
  readonly clock: Clock;
  readonly logger: Logger;
  /** The node's name, for credentials that do not tell it. */
  readonly nodeName: string | undefined;
}

/** Options for one call. */
interface CallOptions {
  readonly signal: AbortSignal;
  readonly body?: object;
  /** Whether only the metadata of the answer is wanted. A slice's devices can be 30 KB. */
  readonly brief?: boolean;
}

/** A request as it is sent. */
interface Request {
  readonly path: string;
  readonly accept: string;
  readonly body?: object | undefined;
  readonly signal: AbortSignal;
}

/**
 * The calls to the API server. Each names the RBAC right that it needs, such as "get pods". That
 * gives its HTTP method, and is what its failures are reported and paused by.
 */
export class ApiClient {
  readonly problems: ApiProblems;
  readonly requests = { ok: 0, failed: 0 };
  /** The DRA drivers whose slices have been published through this client. */
  readonly published = new Set<string>();
  readonly #options: ApiClientOptions;
  readonly #pauses: Pauses;

  constructor(options: ApiClientOptions) {
    this.#options = options;
    this.problems = new ApiProblems(options);
    this.#pauses = new Pauses(options.clock);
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

  /**
   * Makes one request. After a 429 it is sent again until its deadline. An object that is gone
   * gives the status 404, even with a kubelet's credentials, for which the server itself answers
   * 403.
   *
   * @throws {ApiError} Or the reason of the signal.
   */
  async call<T>(right: Right, path: string, { signal, body, brief }: CallOptions): Promise<T> {
    const accept = brief ? METADATA + (right.startsWith("list") ? "List" : "") : "application/json";
    const answer = await this.#attempt(right, signal, async (signal) => {
      const response = await this.#open(right, { path, accept, body, signal });
      return response && { value: JSON.parse(await textOf(response)) as T };
    });
    if (answer === undefined) throw await this.#untied(right, path, signal);
    this.#succeeded(right);
    return answer.value;
  }

  /** Lists some objects, with a request for each page that is taken. `path` must have a `limit`. */
  async *pages<T>(right: Right, path: string, signal: AbortSignal): AsyncGenerator<Page<T>> {
    for (let next = path;;) {
      const page = await this.call<Page<T>>(right, next, { signal });
      yield page;
      if (!page.metadata.continue) return;
      next = `${path}&continue=${encodeURIComponent(page.metadata.continue)}`;
    }
  }

  /**
   * Lists some slices and then watches their metadata, until `signal` aborts. `path` must have a
   * query.
   */
  follow<T>(path: string, watcher: Watcher<T>, signal: AbortSignal): Promise<void> {
    const right = "watch resourceslices";
    const collection: Collection<T> = {
      list: () => this.pages("list resourceslices", `${path}&limit=${SLICES_IN_A_PAGE}`, signal),
      listFailed: (error) => {
        if (error instanceof ApiError || signal.aborted) return;
        this.#failed("list resourceslices", `the answer is not understood: ${messageOf(error)}`);
      },
      watch: async (query, signal) => {
        // The deadline is only for the start of the answer, so the request does not get its signal.
        const open = () =>
          this.#open(right, { path: `${path}&${query}`, accept: METADATA, signal });
        try {
          const response = await this.#attempt(right, signal, open);
          this.#succeeded(right);
          return response?.body;
        } catch (error) {
          if (error instanceof ApiError && error.status === 410) return undefined;
          throw error;
        }
      },
    };
    return new Watch(collection, watcher, this.#options.clock).run(signal);
  }

  close(): void {
    this.#options.server.close();
  }

  /** Runs `work` with a deadline, once the pause after the last failure of its kind is over. */
  async #attempt<T>(
    right: Right,
    signal: AbortSignal,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const { clock } = this.#options, pause = this.#pauses.of(right);
    await pause.wait(signal);
    const since = clock.now();
    try {
      return await withDeadline(work, { what: "it", ms: CALL_MS, signal, clock });
    } catch (error) {
      signal.throwIfAborted();
      if (error instanceof ApiError) throw error;
      this.requests.failed++;
      pause.start();
      if (error instanceof TooLargeError) throw this.#failed(right, error.message);
      // If a 429 held the request back until its deadline, the server is there but overloaded.
      if (this.#pauses.throttled.until <= since) throw this.#unreachable(error);
      throw new ApiError(429, "the API server is overloaded");
    }
  }

  /**
   * Sends a request, and sends it again for as long as the server says to wait. Returns undefined
   * for the 403 that a kubelet gets for an object that is not its node's.
   */
  async #open(right: Right, request: Request): Promise<ApiResponse | undefined> {
    const method = METHODS[right.split(" ")[0] as keyof typeof METHODS] ?? "GET";
    const body = request.body && JSON.stringify(request.body), { throttled } = this.#pauses;
    while (true) {
      await throttled.wait(request.signal);
      const response = await this.#options.server.send({ ...request, method, body });
      const { status } = response;
      if (status < 300) return response;
      // What a proxy or a throttle answers is not JSON.
      const text = await textOf(response);
      const said = String(attempt(() => JSON.parse(text).message) ?? text).trim();
      if (status === 403 && saysUntied(said)) return undefined;

      const problem = problemOf(status, right, said.slice(0, 400));
      if (isAboutObject(status, right)) this.#succeeded(right);
      else {
        this.requests.failed++;
        this.problems.note(problem);
      }
      const retryAfter = Math.max(Number(response.retryAfter) || 0, 0);
      if (status >= 500) this.#pauses.of(right).start(retryAfter);
      if (status !== 429) throw new ApiError(status, problem.reason);
      throttled.start(Math.max(retryAfter, 1));
    }
  }

  /**
   * The error for a kubelet's 403 on an object that is not tied to its node. The server says that
   * both of an object that is gone and of one that it has yet to learn of, so a list has to tell
   * which it is. api_node_authorizer.ts has the details.
   */
  async #untied(right: Right, path: string, signal: AbortSignal): Promise<ApiError> {
    const isMissing = await isGone(this, path, signal).catch((error) => {
      this.requests.failed++;
      // The list's own status must not be taken for the object's.
      throw error instanceof ApiError ? new ApiError(503, error.message) : error;
    });
    if (isMissing) {
      this.#succeeded(right);
      return new ApiError(404, `it cannot ${right}: the object is gone`);
    }
    this.requests.failed++;
    this.#pauses.of(right).start();
    return this.#failed(right, "the API server does not yet know that it is this node's");
  }

  #succeeded(right: Right): void {
    this.requests.ok++;
    this.problems.clear(right);
    this.#pauses.of(right).reset();
    this.#pauses.throttled.reset();
  }

  /**
   * The error for a request that was answered, but to no use. Its status has the caller try again.
   */
  #failed(right: Right, why: string): ApiError {
    const reason = `it cannot ${right}: ${why}`;
    this.problems.note({ cause: "failed", right, reason });
    return new ApiError(503, reason);
  }

  #unreachable(error: unknown): ApiError {
    const reason = `the API server cannot be reached: ${messageOf(error)}`;
    this.problems.note({ cause: "unreachable", right: undefined, reason });
    return new ApiError(undefined, reason);
  }
}

class TooLargeError extends Error {}

/** @throws {TooLargeError} Rather than have the daemon killed for its memory. */
async function textOf({ body }: ApiResponse): Promise<string> {
  let text = "";
  for await (const piece of body) {
    text += piece;
    if (text.length > LONGEST_ANSWER) throw new TooLargeError("the answer is too large");
  }
  return text;
}
