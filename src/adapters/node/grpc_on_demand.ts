import { Code, RpcError } from "../../core/errors.ts";
import type { Channel, Transport } from "../../core/transport.ts";
import { abortable } from "../../core/waiting.ts";

// Loading grpc-js takes time and reads the environment, which Deno asks permission for. A program
// that stays in memory imports the transport too, and must pay for neither.

type Grpc = typeof import("./grpc.ts");

let grpc: Grpc | undefined;
let loading: Promise<Grpc> | undefined;

const load = (): Promise<Grpc> => loading ??= import("./grpc.ts").then((loaded) => grpc = loaded);

/** Serves on a new unix socket, and loads grpc-js if this is its first use. */
export const listen: Transport["serve"] = async (path, routes, options) =>
  (grpc ?? await load()).listen(path, routes, options);

/** Opens a channel to a unix socket. If grpc-js is not loaded yet, the first call loads it. */
export function openChannel(path: string): Channel {
  if (grpc !== undefined) return grpc.openChannel(path);
  let channel: Channel | undefined, closed = false;
  // It is called after each wait, so that a close during the wait opens nothing.
  const open = ({ openChannel }: Grpc): Channel => {
    if (closed) throw new RpcError(Code.Canceled, "The channel is closed");
    return channel ??= openChannel(path);
  };
  return {
    unary: async (method, request, signal) =>
      open(grpc ?? await abortable(load(), signal)).unary(method, request, signal),
    async *stream(method, request, signal) {
      yield* open(grpc ?? await abortable(load(), signal)).stream(method, request, signal);
    },
    close() {
      closed = true;
      channel?.close();
    },
  };
}
