// The interface between nodeplug's Kubernetes client and HTTPS, so that a test can put an API
// server in memory behind it. It carries text, and knows nothing of any kind of object.

/** One request to the API server. */
export interface ApiRequest {
  readonly method: "GET" | "POST" | "PUT" | "DELETE";
  /** The path, with its query string. */
  readonly path: string;
  readonly accept: string;
  /** The body, as JSON text. */
  readonly body: string | undefined;
  /** Ends the request, and the reading of its response. */
  readonly signal: AbortSignal;
}

/** A response whose body is yet to be read. Read that to its end, or abort the request's signal. */
export interface ApiResponse {
  readonly status: number;
  readonly retryAfter: string | undefined;
  readonly body: AsyncIterable<string>;
}

/** What the credentials say of the Kubernetes node that they were issued for. */
export interface ApiIdentity {
  readonly node: string | undefined;
  readonly nodeUid: string | undefined;
  /**
   * Whether they are a kubelet's own. The API server then decides for each object apart, by whether
   * it belongs to that node.
   */
  readonly isKubelet: boolean;
}

/** A connection to the API server. `identity` and `send` fail if there are no credentials. */
export interface ApiServer {
  identity(): ApiIdentity;
  send(request: ApiRequest): Promise<ApiResponse>;
  /** Hangs up. */
  close(): void;
}
