import { Client, credentials, type ServiceError } from "@grpc/grpc-js";
import { Buffer } from "node:buffer";
import { LONGEST_TIMER_MS } from "../../core/clock.ts";
import { RpcError } from "../../core/errors.ts";
import { MAX_MESSAGE_BYTES } from "../../core/protocol.ts";
import type { Channel } from "../../core/transport.ts";
import { onAbort } from "../../core/waiting.ts";

/** grpc-js's serializer for messages that are bytes already. */
export const asBuffer = (bytes: Uint8Array): Buffer =>
  Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);

/** grpc-js's deserializer for messages that stay bytes. */
export const asIs = (bytes: Buffer): Buffer => bytes;

/** Opens a gRPC channel to a unix socket. */
export function openChannel(path: string): Channel {
  const client = new Client(`unix:${path}`, credentials.createInsecure(), {
    "grpc.default_authority": "localhost",
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    // Otherwise a new client inherits the reconnect backoff of an older one.
    "grpc.use_local_subchannel_pool": 1,
    // grpc-js would hang up after 30 idle minutes, and Deno never frees a session that has closed.
    "grpc.client_idle_timeout_ms": LONGEST_TIMER_MS,
    "grpc.enable_channelz": 0,
    "grpc.enable_retries": 0,
  });
  // Closing a client leaves its calls running.
  const calls = new Set<{ cancel(): void }>();
  const track = (call: { cancel(): void }, signal: AbortSignal): () => void => {
    calls.add(call);
    const detach = onAbort(signal, () => call.cancel());
    return () => {
      calls.delete(call);
      detach();
    };
  };
  const failure = (error: ServiceError, signal: AbortSignal): unknown =>
    signal.aborted ? signal.reason : new RpcError(error.code, error.details);

  return {
    unary: (method, request, signal) =>
      new Promise((resolve, reject) => {
        const call = client.makeUnaryRequest(method, asBuffer, asIs, request, (error, answer) => {
          untrack();
          if (error) reject(failure(error, signal));
          else resolve(answer as Buffer);
        });
        const untrack = track(call, signal);
      }),
    async *stream(method, request, signal) {
      const call = client.makeServerStreamRequest(method, asBuffer, asIs, request);
      call.on("error", () => {}); // Cancelling emits one after the loop has stopped listening.
      const untrack = track(call, signal);
      try {
        yield* call;
      } catch (error) {
        throw failure(error as ServiceError, signal);
      } finally {
        untrack();
        call.cancel();
      }
    },
    close() {
      for (const call of calls) call.cancel();
      client.close();
    },
  };
}
