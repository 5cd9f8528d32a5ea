import {
  type ConnectionInjector,
  Server,
  ServerCredentials,
  type ServerWritableStream,
} from "@grpc/grpc-js";
import type { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { Code, RpcError } from "../../core/errors.ts";
import type { Routes } from "../../core/transport.ts";
import { abortable } from "../../core/waiting.ts";
import { asBuffer, asIs } from "./grpc_channel.ts";

// One gRPC server answers on every socket of the process, since each would cost time and memory.

type Call = ServerWritableStream<Buffer, Uint8Array>;

/** An abort with no reason would make an error and a stack trace for each call. */
const CANCELLED = new RpcError(Code.Canceled, "The caller has gone");

const routesByPeer = new Map<string, Routes>();
let peers = 0;
let server: Server | undefined;
let injector: ConnectionInjector | undefined;

/**
 * Answers the calls on one connection from `routes`, until the connection closes.
 *
 * @param withAuthority Wraps the socket so that every call has the given `:authority`.
 */
export function answerCalls(
  socket: Socket,
  routes: Routes,
  withAuthority?: (socket: Socket, authority: string) => Duplex,
): void {
  server ??= new Server({ "grpc.enable_channelz": 0 });
  injector ??= server.createConnectionInjector(ServerCredentials.createInsecure());
  // On the wire, a unary answer is a stream of one. A method that is known already is skipped.
  for (const method in routes) server.register(method, answer, asBuffer, asIs, "serverStream");

  // A call must be answered from the routes of the socket that it came in on. All that grpc-js
  // tells of a call's connection is the peer's address, and a unix socket has none. So each
  // connection is given a number as its address.
  const peer = String(++peers);
  Object.defineProperty(socket, "remoteAddress", { value: peer });
  routesByPeer.set(peer, routes);
  socket.on("close", () => routesByPeer.delete(peer));
  injector.injectConnection(withAuthority?.(socket, peer) ?? socket);
}

/**
 * The key of a call's connection in `routesByPeer`. It is the made-up address, except on a socket
 * that `withAuthority` has wrapped. Node hides the address of that, so the key is sent as the
 * `:authority` instead.
 */
function peerOf(call: Call): string {
  const address = call.getPeer();
  return address === "unknown" ? call.getHost() : address;
}

async function answer(call: Call): Promise<void> {
  const controller = new AbortController(), { signal } = controller;
  const abort = (): void => controller.abort(CANCELLED);
  call.on("cancelled", abort);
  try {
    const handler = routesByPeer.get(peerOf(call))?.[call.getPath()];
    if (handler === undefined) {
      throw new RpcError(Code.Unimplemented, `No method ${call.getPath()}`);
    }
    if ("unary" in handler) {
      call.write(await handler.unary(call.request, signal));
      // grpc-js also says "cancelled" after a normal end.
      call.off("cancelled", abort);
    } else {
      for await (const message of handler.stream(call.request, signal)) {
        // Waiting for each write keeps a slow reader from growing a queue.
        await abortable(new Promise((resolve) => call.write(message, resolve)), signal);
      }
    }
    call.end();
  } catch (error) {
    if (signal.aborted) return;
    const { code, message } = RpcError.from(error);
    call.emit("error", { code, details: message });
  }
}
