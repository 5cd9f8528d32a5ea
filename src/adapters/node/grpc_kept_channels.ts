// The daemon asks the kubelet who holds what every few seconds, for as long as it runs. Deno never
// frees the native memory of an HTTP/2 session, so such calls share one connection, which lasts as
// long as the server that it leads to. While it is idle it keeps no process alive.

import { Code, RpcError } from "../../core/errors.ts";
import type { Channel, Transport } from "../../core/transport.ts";

interface Connection {
  /** The socket's stamp when the channel was opened. */
  readonly stamp: string | undefined;
  readonly channel: Channel;
}

/** Makes a transport's `keptChannel` out of its ordinary channels. */
export function keepChannels(
  { connect, stamp }: Pick<Transport, "connect" | "stamp">,
): NonNullable<Transport["keptChannel"]> {
  const connections = new Map<string, Connection>();

  function connectionTo(path: string): Connection {
    const known = connections.get(path), current = stamp(path);
    // An old server may still be answering after a new one has taken the path.
    if (known !== undefined && known.stamp === current) return known;
    known?.channel.close();
    const connection = { stamp: current, channel: connect(path) };
    connections.set(path, connection);
    return connection;
  }

  return (path) => ({
    async unary(method, request, signal) {
      const connection = connectionTo(path);
      try {
        return await connection.channel.unary(method, request, signal);
      } catch (error) {
        // A channel that could not connect refuses calls for an ever longer pause, and a new one
        // does not. After any other failure, such as a slow answer, the connection is still good.
        const isLost = error instanceof RpcError && error.code === Code.Unavailable;
        if (isLost && connections.get(path) === connection) {
          connections.delete(path);
          connection.channel.close();
        }
        throw error;
      }
    },
    stream: (method, request, signal) => connectionTo(path).channel.stream(method, request, signal),
    close() {},
  });
}
