/** One request to the API server. */
export interface ApiRequest {
  readonly method: "GET" | "POST" | "PUT" | "DELETE";
  /** With its query. */
  readonly path: string;
  readonly accept: string;
  /** JSON. */
  readonly body: string | undefined;
  /** Ends the request, and the reading of its response. */
  readonly signal: AbortSignal;
}

/** The start of its response. The body must be read to its end, or the signal aborted. */
export interface ApiResponse {
  readonly status: number;
  readonly retryAfter: string | undefined;
  readonly body: AsyncIterable<string>;
}

/** What the credentials say of the node. */
export interface ApiIdentity {
  readonly node: string | undefined;
  readonly nodeUid: string | undefined;
  /** Whether they are the kubelet's own, whose rights depend on the object. */
  readonly isKubelet: boolean;
}

/** The port through which nodeplug reaches the API server. Both calls throw if it has no credentials. */
export interface ApiServer {
  identity(): ApiIdentity;
  send(request: ApiRequest): Promise<ApiResponse>;
  /** Hangs up. */
  close(): void;
}
