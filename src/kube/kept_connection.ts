// The daemon asks the kubelet who holds what every few seconds, for as long as it runs. Deno never
// frees the native memory of an HTTP/2 session, so all those calls share one connection, which
// lasts as long as that run of the kubelet. While it is idle it keeps no process alive.

import { Code, RpcError } from "../core/errors.ts";
import { Client } from "../core/rpc.ts";
import type { Transport } from "../core/transport.ts";

interface Connection {
  /** The socket's stamp when the connection was opened. */
  readonly stamp: string | undefined;
  readonly client: Client;
}

/** By socket. Each part of the daemon makes its own `HolderSource`, but they have one transport. */
const connections = new WeakMap<Transport, Map<string, Connection>>();

/** Runs `call` with the transport's one client for `socket`, which is opened if need be. */
export async function withKeptConnection<T>(
  transport: Transport,
  socket: string,
  call: (client: Client) => Promise<T>,
): Promise<T> {
  const bySocket = connections.get(transport) ?? new Map<string, Connection>();
  connections.set(transport, bySocket);
  const stamp = transport.stamp(socket);
  let connection = bySocket.get(socket);
  // An old kubelet may still be answering on the connection after a new one has taken the path.
  if (connection === undefined || connection.stamp !== stamp) {
    connection?.client.close();
    connection = { stamp, client: new Client(transport.connect(socket)) };
    bySocket.set(socket, connection);
  }
  try {
    return await call(connection.client);
  } catch (error) {
    // A channel that could not connect refuses calls for an ever longer pause, and a new one does
    // not. After any other failure, such as a slow answer, the connection is still good.
    const isLost = error instanceof RpcError && error.code === Code.Unavailable;
    if (isLost && bySocket.get(socket) === connection) {
      bySocket.delete(socket);
      connection.client.close();
    }
    throw error;
  }
}
