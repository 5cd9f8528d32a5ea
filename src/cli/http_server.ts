// The smallest HTTP server that probes and scrapers need: one answer for each connection. Any pod
// can reach its port. node:http parses and queues every request that a client pipelines, and a few
// dozen such clients take more memory than the daemon's limit, so this reads the request line
// itself.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { Connections, drop } from "./http_connections.ts";

/** All that a client may send before the end of its first line. */
const MAX_LINE_BYTES = 16 * 1024;
/**
 * How long a connection may last. It is not renewed at each byte, or a slow client could stay for
 * ever.
 */
const DEADLINE_MS = 10_000;

const REQUEST_LINE = /^([A-Z]+) ([^ ?]*)\S* HTTP\/1\.\d\r?$/;
const REASONS = { 200: "OK", 400: "Bad Request", 404: "Not Found", 503: "Service Unavailable" };

/** An answer in plain text. */
export interface Answer {
  readonly status: keyof typeof REASONS;
  readonly body: Uint8Array;
}

/** Gives the answer for a path, which has no query. */
type Handler = (path: string) => Answer | Promise<Answer>;

/** A server that is listening. */
export interface HttpServer {
  /** Where it listens, as `host:port`. */
  readonly address: string;
  close(): Promise<void>;
}

/** Listens, and rejects if it cannot. */
export async function serveHttp(
  address: { port: number; host?: string },
  handler: Handler,
): Promise<HttpServer> {
  const connections = new Connections();

  async function answer(socket: Socket, requestLine: string): Promise<void> {
    const [, method, path] = REQUEST_LINE.exec(requestLine) ?? [];
    const { status, body }: Answer = path === undefined
      ? { status: 400, body: Buffer.from("This port speaks HTTP/1.1\n") }
      : await handler(path);
    connections.charge(socket, body.length);
    socket.write(
      `HTTP/1.1 ${status} ${REASONS[status]}\r\n` +
        "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n" +
        `Content-Length: ${body.length}\r\n` +
        "Connection: close\r\n\r\n",
    );
    socket.end(method === "HEAD" ? "" : body);
  }

  // A client may close its own half as soon as it has sent the request. With the lowest high-water
  // mark, a paused socket buffers nothing more.
  const options = { allowHalfOpen: true, noDelay: true, highWaterMark: 1 };
  const server = createServer(options, (socket) => {
    connections.add(socket);
    const deadline = setTimeout(() => drop(socket), DEADLINE_MS);
    socket.on("error", () => {}).once("close", () => clearTimeout(deadline));
    onRequestLine(socket, (line) => void answer(socket, line).catch(() => drop(socket)));
  });
  await once(server.listen(address), "listening");
  server.on("error", () => {}); // A failed accept costs only that connection.

  const bound = server.address() as AddressInfo;
  return {
    address: `${bound.address.includes(":") ? `[${bound.address}]` : bound.address}:${bound.port}`,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        connections.close();
      }),
  };
}

/**
 * Passes on the first line that a client sends, and reads no further.
 *
 * Something always stays unread, which keeps Node from closing the socket once both sides have
 * ended. A client can end its side and never read, so only {@linkcode drop} is sure to free its
 * answer.
 */
function onRequestLine(socket: Socket, listener: (line: string) => void): void {
  let text = "";
  socket.once("end", () => drop(socket)).on("data", (chunk: Buffer) => {
    text += chunk.toString("latin1", 0, MAX_LINE_BYTES - text.length);
    const end = text.indexOf("\n");
    if (end < 0) return void (text.length === MAX_LINE_BYTES && drop(socket));
    socket.pause().unshift(Buffer.from("\n"));
    listener(text.slice(0, end));
  });
}
