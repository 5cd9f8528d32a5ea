import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import { InputError, messageOf, quote } from "../core/errors.ts";

/** Connections from the network must not use up the descriptors that the kubelet needs. */
const MAX_CONNECTIONS = 128;

/** What the endpoints report. A probe passes when it has no complaints. */
export interface Probes {
  readonly dead: () => readonly string[];
  readonly unready: () => readonly string[];
  readonly metrics: () => string;
}

/** An HTTP server for probes and metrics. */
export interface ProbeServer {
  /** Where it listens, as `host:port`. */
  readonly address: string;
  close(): Promise<void>;
}

function refuse(address: string, reason: string): never {
  throw new InputError(`Cannot listen on ${quote(address)}: ${reason}`);
}

/** Reads an address that is given as `:8080`, `127.0.0.1:8080` or `[::1]:8080`. */
export function parseAddress(address: string): { port: number; host?: string } {
  const [, host, port = ""] = /^(?:\[?(.*?)\]?:)?(\d{1,5})$/.exec(address) ?? [];
  if (!port || +port > 65535) {
    refuse(address, "expected an address such as :8080 or 127.0.0.1:8080");
  }
  return { port: +port, ...host && { host } };
}

/** Serves probes and metrics on `address`. */
export async function serveProbes(address: string, probes: Probes): Promise<ProbeServer> {
  const verdict = (complaints: readonly string[]): [number, string] =>
    complaints.length === 0 ? [200, "ok\n"] : [503, `${complaints.join("\n")}\n`];
  const answer = (path: string | undefined): [number, string] => {
    if (path === "/health" || path === "/healthz") return verdict(probes.dead());
    if (path === "/readyz") return verdict(probes.unready());
    return path === "/metrics"
      ? [200, probes.metrics()]
      : [404, "Try /healthz, /readyz or /metrics\n"];
  };
  const server = createServer((request, response) => {
    const [status, body] = answer(request.url?.split("?")[0]);
    response.writeHead(status, { "content-type": "text/plain; version=0.0.4; charset=utf-8" });
    response.end(body);
  });
  // The oldest connection makes room, since refusing the newest would refuse the liveness probe.
  const connections = new Set<Socket>();
  server.on("connection", (socket) => {
    connections.add(socket.once("close", () => connections.delete(socket)));
    const [oldest] = connections;
    if (oldest && connections.size > MAX_CONNECTIONS) connections.delete(oldest.destroy());
  });
  server.setTimeout(10_000);
  server.listen(parseAddress(address));
  await once(server, "listening").catch((error) => refuse(address, messageOf(error)));
  server.on("error", () => {}); // A failed accept costs only that connection.

  const bound = server.address() as AddressInfo;
  return {
    address: `${bound.address.includes(":") ? `[${bound.address}]` : bound.address}:${bound.port}`,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}
