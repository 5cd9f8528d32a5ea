import { Buffer } from "node:buffer";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { dirname } from "node:path";
import { quote } from "../../core/errors.ts";
import { MAX_SOCKET_PATH } from "../../core/protocol.ts";
import type { Listener, Routes } from "../../core/transport.ts";
import { answerCalls } from "./grpc_server.ts";

/** Serves `routes` on a new unix socket. */
export async function listen(
  path: string,
  routes: Routes,
  { anyAuthority = false } = {},
): Promise<Listener> {
  // Only a kubelet's socket needs it, so the daemon never loads it.
  const rewriting = anyAuthority ? await import("./grpc_any_authority.ts") : undefined;

  // Node would cut a long path in silence, and calls a missing directory "permission denied".
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH) {
    throw new RangeError(`The socket path ${quote(path)} is longer than ${MAX_SOCKET_PATH} bytes`);
  }
  if (!existsSync(dirname(path))) throw new Error(`${quote(dirname(path))} does not exist`);
  // When its bind fails, Deno deletes the socket that was in the way.
  if (existsSync(path)) throw new Error(`${quote(path)} is already in use`);

  // Owning the connections lets close() cut them all, which grpc-js alone does not promise.
  const connections = new Set<Socket>();
  const server = createServer((socket) => {
    connections.add(socket.once("close", () => connections.delete(socket)));
    answerCalls(socket, routes, rewriting?.withAuthority);
  });
  await once(server.listen(path), "listening");
  server.on("error", () => {}); // A failed accept costs only that connection.
  return {
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      for (const socket of connections) socket.destroy();
      await closed;
    },
  };
}
