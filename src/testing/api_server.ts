// An API server in memory, with the objects that nodeplug uses and the habits of the real one that
// it relies on.

import type { ApiRequest, ApiResponse, ApiServer } from "../core/api_server.ts";
import type { Clock } from "../core/clock.ts";
import { abortable } from "../core/waiting.ts";
import type { ResourceClaim } from "../kube/resource_claims.ts";
import { isValidSlice, type Slice, SliceStore } from "./slice_store.ts";

/** The name of the one node. */
export const NODE = "node-1";

const VERBS = { GET: "get", POST: "create", PUT: "update", DELETE: "delete" } as const;
const ROUTE = /^\/(?:api|apis\/[^/]+)\/v1(?:\/namespaces\/\w+)?\/(\w+)(?:\/([^/?]+))?(\?.*)?$/;

/** The fields of any object that a list can select by. */
interface Stored {
  readonly metadata: { readonly name?: string; readonly uid?: string };
  readonly spec?: {
    readonly driver?: string;
    readonly nodeName?: string;
    readonly devices?: readonly unknown[];
  };
}

/** The part of an Event that says what happened, and to what. */
interface StoredEvent {
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly message: string;
  readonly involvedObject: { readonly kind: string; readonly name: string };
}

/** A request, taken apart. */
interface ApiCall {
  /** As RBAC calls it, such as "list". */
  readonly verb: string;
  readonly resource: string;
  readonly name: string | undefined;
  readonly query: URLSearchParams;
  readonly body: unknown;
  readonly signal: AbortSignal;
}

/** A response whose body is one JSON value. */
export function reply(
  status: number,
  value: unknown = { message: `status ${status}` },
): ApiResponse {
  async function* body(): AsyncGenerator<string> {
    yield JSON.stringify(value);
  }
  return { status, retryAfter: undefined, body: body() };
}

/** The API server of the test node. It grants every right, and has one namespace. */
export class MemoryApiServer {
  readonly slices: SliceStore;
  readonly resourceclaims = new Map<string, ResourceClaim>();
  readonly pods = new Map<string, Stored>();
  readonly events: StoredEvent[] = [];
  /** Is told each pod that a client has deleted. */
  onDeletePod: (name: string) => void = () => {};

  /** What a daemon reaches it through. */
  readonly port: ApiServer = {
    identity: () => ({ node: NODE, nodeUid: "node-uid", isKubelet: false }),
    send: (request) => abortable(this.answer(parse(request)), request.signal),
    close() {},
  };

  constructor(clock: Clock) {
    this.slices = new SliceStore(clock);
  }

  /** Adds a pod that is bound to the node. */
  addPod({ name, uid }: { readonly name: string; readonly uid: string }): void {
    this.pods.set(name, { metadata: { name, uid }, spec: { nodeName: NODE } });
  }

  /** Answers one request. */
  protected answer(call: ApiCall): ApiResponse | Promise<ApiResponse> {
    const { verb, resource, name = "", query, body, signal } = call;
    const store = this.#storeOf(resource);
    if (name && !store.has(name)) return reply(404);
    if (verb === "get") return reply(200, store.get(name));
    if (verb === "list") return reply(200, this.#list(store, query));
    switch (`${verb} ${resource}`) {
      case "create selfsubjectaccessreviews":
        return reply(201, { status: { allowed: true } });
      case "create events":
        this.events.push(body as StoredEvent);
        return reply(201, body);
      case "delete pods":
        return this.#deletePod(name, body as { preconditions: { uid: string } });
      case "watch resourceslices":
        return { ...reply(200), body: this.slices.watch(query, signal) };
      case "delete resourceslices":
        this.slices.delete([name]);
        return reply(200);
      case "create resourceslices":
      case "update resourceslices":
        return this.#putSlice(body as Slice, { isNew: verb === "create" });
      default:
        return reply(405);
    }
  }

  #storeOf(resource: string): ReadonlyMap<string, Stored> {
    if (resource === "resourceslices") return this.slices.byName;
    if (resource === "resourceclaims") return this.resourceclaims;
    return resource === "pods" ? this.pods : new Map();
  }

  #list(store: ReadonlyMap<string, Stored>, query: URLSearchParams): unknown {
    const fields = new URLSearchParams(query.get("fieldSelector")?.replaceAll(",", "&"));
    const has = (key: string, value: string | undefined): boolean =>
      !fields.has(key) || fields.get(key) === value;
    const all = [...store.values()].filter(({ metadata, spec }) =>
      has("spec.driver", spec?.driver) && has("spec.nodeName", spec?.nodeName) &&
      has("metadata.name", metadata.name)
    );
    const start = Number(query.get("continue"));
    const end = start + Number(query.get("limit") ?? Infinity);
    const metadata = {
      resourceVersion: `${this.slices.version}`,
      ...end < all.length && { continue: `${end}` },
    };
    // The real server writes an empty list of devices as null.
    const encoded = (one: Stored): unknown =>
      one.spec?.devices?.length === 0 ? { ...one, spec: { ...one.spec, devices: null } } : one;
    return { metadata, items: all.slice(start, end).map(encoded) };
  }

  #deletePod(name: string, { preconditions }: { preconditions: { uid: string } }): ApiResponse {
    if (preconditions.uid !== this.pods.get(name)?.metadata.uid) return reply(409);
    this.pods.delete(name);
    this.onDeletePod(name);
    return reply(200);
  }

  #putSlice(slice: Slice, { isNew }: { isNew: boolean }): ApiResponse {
    // The chart's admission policy holds a daemon to the slices of its own node.
    if (slice.spec.nodeName !== NODE) return reply(403);
    if (isNew && this.slices.byName.has(slice.metadata.name)) return reply(409);
    return isValidSlice(slice) ? reply(200, this.slices.put(slice)) : reply(422);
  }
}

function parse({ method, path, body, signal }: ApiRequest): ApiCall {
  const [, resource = "", name, search] = ROUTE.exec(path) ?? [];
  const query = new URLSearchParams(search);
  const reading = query.has("watch") ? "watch" : "list";
  const verb = method === "GET" && !name ? reading : VERBS[method];
  return { verb, resource, name, query, body: body && JSON.parse(body), signal };
}
