// The smallest HTTP server that probes and scrapers need: one answer for each connection. Any pod can
// reach its port. node:http parses and queues every request that a client pipelines, and a few dozen
// such clients take more memory than the daemon's limit, so this reads the request line itself.

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";

/** Connections from the network must not use up the descriptors that the kubelet needs. */
const MAX_CONNECTIONS = 128;
/** A large body stays in memory until its client has read it, so fewer of those may be under way. */
const MAX_LARGE_ANSWERS = 8;
const LARGE_BYTES = 16 * 1024;
/** All that a client may send. A scraper's headers may have a token of some kilobytes. */
const MAX_REQUEST_BYTES = 16 * 1024;
/** It counts from the connection and not from the last byte, which a slow client could put off for ever. */
const DEADLINE_MS = 10_000;

const REQUEST_LINE = /^([A-Z]+) ([^ ?]*)\S* HTTP\/1\.\d\r?$/;
const REASONS = { 200: "OK", 400: "Bad Request", 404: "Not Found", 503: "Service Unavailable" };

/** An answer in plain text. */
export interface Answer {
  readonly status: keyof typeof REASONS;
  readonly body: Uint8Array;
}

/** Gives the answer for a path, which has no query. */
export type Handler = (path: string) => Answer | Promise<Answer>;

/** A server that is listening. */
export interface HttpServer {
  /** Where it listens, as `host:port`. */
  readonly address: string;
  close(): Promise<void>;
}

/** Open sockets, up to a limit. The oldest makes room, since the newest may be the liveness probe. */
class Sockets {
  readonly #open = new Set<Socket>();
  readonly #limit: number;

  constructor(limit: number) {
    this.#limit = limit;
  }

  add(socket: Socket): void {
    if (socket.destroyed) return;
    this.#open.add(socket.once("close", () => this.#open.delete(socket)));
    const [oldest] = this.#open;
    if (oldest && this.#open.size > this.#limit) this.#open.delete(oldest.destroy());
  }

  destroy(): void {
    for (const socket of this.#open) socket.destroy();
  }
}

/** Listens, and rejects if it cannot. */
export async function serveHttp(
  address: { port: number; host?: string },
  handler: Handler,
): Promise<HttpServer> {
  const connections = new Sockets(MAX_CONNECTIONS);
  const largeAnswers = new Sockets(MAX_LARGE_ANSWERS);

  async function answer(socket: Socket, requestLine: string): Promise<void> {
    const [, method, path] = REQUEST_LINE.exec(requestLine) ?? [];
    const { status, body }: Answer = path === undefined
      ? { status: 400, body: Buffer.from("This port speaks HTTP/1.1\n") }
      : await handler(path);
    if (body.length >= LARGE_BYTES) largeAnswers.add(socket);
    socket.write(
      `HTTP/1.1 ${status} ${REASONS[status]}\r\n` +
        "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n" +
        `Content-Length: ${body.length}\r\n` +
        "Connection: close\r\n\r\n",
    );
    socket.end(method === "HEAD" ? "" : body);
  }

  // A client may close its own half as soon as it has sent the request.
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    connections.add(socket);
    const deadline = setTimeout(() => socket.destroy(), DEADLINE_MS);
    socket.on("error", () => {}).once("close", () => clearTimeout(deadline));
    onRequestLine(socket, (line) => void answer(socket, line).catch(() => socket.destroy()));
  });
  await once(server.listen(address), "listening");
  server.on("error", () => {}); // A failed accept costs only that connection.

  const bound = server.address() as AddressInfo;
  return {
    address: `${bound.address.includes(":") ? `[${bound.address}]` : bound.address}:${bound.port}`,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        connections.destroy();
      }),
  };
}

/**
 * Passes on the first line that a client sends. The rest is read and dropped, because closing a socket
 * with unread bytes resets it, and the client could lose the answer.
 */
function onRequestLine(socket: Socket, listener: (line: string) => void): void {
  let start: string | undefined = "";
  socket.on("data", (chunk: Buffer) => {
    if (socket.bytesRead > MAX_REQUEST_BYTES) return void socket.destroy();
    if (start === undefined) return;
    const text = chunk.toString("latin1");
    const end = text.indexOf("\n");
    if (end < 0) return void (start += text);
    listener(start + text.slice(0, end));
    start = undefined;
  });
  socket.once("end", () => start === undefined || socket.destroy());
}
