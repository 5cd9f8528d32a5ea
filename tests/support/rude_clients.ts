// Clients of the probe port that do not behave as a probe or a scraper does.
import { once } from "node:events";
import { connect } from "node:net";

const REQUEST = "GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n";

/** What each kind sends. None of them reads. */
export const RUDE_CLIENTS = {
  pipelined: (socket) => socket.write(REQUEST.repeat(20_000)),
  "pipelined, a few": (socket) => socket.write(REQUEST.repeat(400)),
  "never reading": (socket) => socket.write(REQUEST),
  "an endless line": (socket) => socket.write(`GET /${"a".repeat(2 ** 20)}`),
  "endless headers": (socket) =>
    socket.write(`GET /metrics HTTP/1.1\r\n${"Cookie: a\r\n".repeat(100_000)}`),
  "a large body": (socket) =>
    socket.write(
      `POST /metrics HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n${"a".repeat(2 ** 20)}`,
    ),
  "a byte at a time": async (socket) => {
    for (const byte of "GET /metr") await new Promise((resolve) => socket.write(byte, resolve));
  },
};

/** Opens connections that each do as `client` does. They are closed at the end of the block. */
export async function flood(host, port, client, count) {
  const sockets = [];
  for (let i = 0; i < count; i++) {
    const socket = connect({ host, port, noDelay: true }).on("error", () => {});
    sockets.push(socket);
    await once(socket, "connect");
    await client(socket);
  }
  return { [Symbol.dispose]: () => sockets.forEach((socket) => socket.destroy()) };
}
