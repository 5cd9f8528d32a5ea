import { Agent, request } from "node:https";
import type { ApiRequest, ApiResponse, ApiServer } from "../../core/api_server.ts";
import { codeOf } from "../../core/errors.ts";
import { type CredentialSource, identityOf, readCredentials } from "./credentials.ts";

/**
 * The interval of TCP keep-alive. A watch can be silent for minutes, and nothing else would show
 * that its server has gone.
 */
const PROBE_MS = 30_000;

/**
 * A connection to the real API server. It uses node:https, since `fetch` would take three times the
 * memory and cannot send a client certificate.
 */
export function createApiServer(source: CredentialSource): ApiServer {
  const agent = new Agent({ keepAlive: true, maxFreeSockets: 1 });
  const send = (call: ApiRequest): Promise<ApiResponse> =>
    new Promise((resolve, reject) => {
      const { method, path, accept, body, signal } = call;
      const { server, token, tls } = readCredentials(source);
      const headers = {
        accept,
        "user-agent": "nodeplug",
        ...token && { authorization: `Bearer ${token}` },
        ...body && { "content-type": "application/json" },
        // Node sends a DELETE's body only with its length.
        "content-length": new TextEncoder().encode(body).length,
      };
      const url = server.href.replace(/\/$/, "") + path;
      let isAnswered = false;
      // A cluster's CA may be an intermediate. Go's clients trust it without its root, and so does
      // this.
      const options = { ...tls, allowPartialTrustChain: true, agent, method, headers, signal };
      const sent = request(url, options, (response) => {
        isAnswered = true;
        const { statusCode: status = 0, headers: { "retry-after": retryAfter } } = response;
        resolve({ status, retryAfter, body: response.setEncoding("utf8") });
      });
      sent.setSocketKeepAlive(true, PROBE_MS);
      sent.on("error", (error) => {
        // The server may close an idle connection just as it is taken.
        if (!isAnswered && sent.reusedSocket && codeOf(error) === "ECONNRESET") resolve(send(call));
        else reject(error);
      });
      sent.end(body);
    });
  return {
    send,
    identity: () => identityOf(readCredentials(source)),
    close: () => agent.destroy(),
  };
}
