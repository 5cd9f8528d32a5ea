import {
  type handleServerStreamingCall,
  type handleUnaryCall,
  Server,
  ServerCredentials,
} from "@grpc/grpc-js";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { dirname } from "node:path";
import { quote, RpcError } from "../../core/errors.ts";
import { MAX_SOCKET_PATH } from "../../core/protocol.ts";
import type { Handler, Listener, Routes } from "../../core/transport.ts";
import { abortable } from "../../core/waiting.ts";
import { asBuffer, asIs } from "./grpc_channel.ts";

/** Serves `routes` on a new unix socket. */
export async function listen(path: string, routes: Routes): Promise<Listener> {
  // Node would cut a long path in silence, and calls a missing directory "permission denied".
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH) {
    throw new RangeError(`The socket path ${quote(path)} is longer than ${MAX_SOCKET_PATH} bytes`);
  }
  if (!existsSync(dirname(path))) throw new Error(`${quote(dirname(path))} does not exist`);

  const grpc = new Server({ "grpc.enable_channelz": 0 });
  for (const [method, handler] of Object.entries(routes)) {
    if ("unary" in handler) grpc.register(method, unary(handler), asBuffer, asIs, "unary");
    else grpc.register(method, stream(handler), asBuffer, asIs, "serverStream");
  }
  // Owning the connections lets close() cut them all, which grpc-js alone does not promise.
  const injector = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  const connections = new Set<Socket>();
  const server = createServer((socket) => {
    connections.add(socket.once("close", () => connections.delete(socket)));
    injector.injectConnection(socket);
  });
  await once(server.listen(path), "listening");
  server.on("error", () => {}); // A failed accept costs only that connection.
  return {
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      for (const socket of connections) socket.destroy();
      grpc.forceShutdown();
      await closed;
    },
  };
}

function toStatus(error: unknown): { code: number; details: string } {
  const { code, message } = RpcError.from(error);
  return { code, details: message };
}

function unary(handler: Extract<Handler, { unary: unknown }>): handleUnaryCall<Buffer, Uint8Array> {
  return (call, respond) => {
    const controller = new AbortController();
    const abort = (): void => controller.abort();
    call.on("cancelled", abort);
    handler.unary(call.request, controller.signal)
      // grpc-js also says "cancelled" after a normal end, and an abort costs a stack trace.
      .finally(() => call.off("cancelled", abort))
      .then((answer) => respond(null, answer), (error) => respond(toStatus(error)));
  };
}

function stream(
  handler: Extract<Handler, { stream: unknown }>,
): handleServerStreamingCall<Buffer, Uint8Array> {
  return async (call) => {
    const controller = new AbortController();
    const { signal } = controller;
    call.on("cancelled", () => controller.abort());
    try {
      for await (const message of handler.stream(call.request, signal)) {
        // Waiting for each write keeps a slow reader from growing a queue.
        await abortable(new Promise((resolve) => call.write(message, resolve)), signal);
      }
      call.end();
    } catch (error) {
      if (!signal.aborted) call.emit("error", toStatus(error));
    }
  };
}
