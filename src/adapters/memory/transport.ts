// A transport in memory, for tests. It keeps the habits of unix sockets that plugins depend on: a
// path has a longest length, a connection outlives the deletion of its socket, and a killed server
// leaves its socket behind.

import { Code, quote, RpcError } from "../../core/errors.ts";
import { byteLength } from "../../core/names.ts";
import { basename, dirname, normalize } from "../../core/paths.ts";
import { MAX_MESSAGE_BYTES, MAX_SOCKET_PATH } from "../../core/protocol.ts";
import type { Channel, Handler, Listener, Routes, Transport } from "../../core/transport.ts";
import { abortable, onAbort } from "../../core/waiting.ts";
import { Watchers } from "./watchers.ts";

interface Socket {
  readonly stamp: string;
  readonly routes: Routes;
  /** How to cut each open call and attachment. */
  readonly connections: Set<() => void>;
  closed?: true;
}

/** How to leave each socket that is being served as a killed process does. */
const abandonments = new WeakMap<Listener, () => void>();

/**
 * Cuts every connection of a socket in memory, and leaves its file behind with nobody serving it.
 */
export function abandon(listener: Listener): void {
  abandonments.get(listener)?.();
}

/** Sockets that exist only in memory. Calls on them pass the same bytes as on real ones. */
export function createMemoryTransport(): Transport {
  const directories = new Set(["/"]);
  const sockets = new Map<string, Socket>();
  const watchers = new Watchers();
  let made = 0;

  const remove = (path: string): void => {
    if (sockets.delete(normalize(path))) watchers.changed(normalize(path));
  };
  const makeDirectory = (path: string): void => {
    if (directories.has(normalize(path))) return;
    makeDirectory(dirname(path));
    directories.add(normalize(path));
    watchers.changed(normalize(path));
  };
  const servedAt = (path: string): Socket | undefined => {
    const socket = sockets.get(normalize(path));
    return socket?.closed ? undefined : socket;
  };
  const refuse = (message: string): Promise<never> => Promise.reject(new Error(message));

  return {
    serve(given, routes) {
      const path = normalize(given);
      if (byteLength(path) > MAX_SOCKET_PATH) {
        return refuse(`The socket path ${quote(path)} is longer than ${MAX_SOCKET_PATH} bytes`);
      }
      if (!directories.has(dirname(path))) return refuse(`${quote(dirname(path))} does not exist`);
      if (sockets.has(path)) return refuse(`${quote(path)} is already in use`);
      const socket: Socket = { stamp: String(++made), routes, connections: new Set() };
      sockets.set(path, socket);
      watchers.changed(path);
      const hangUp = (): void => {
        socket.closed = true;
        for (const cut of socket.connections) cut();
      };
      const listener = {
        close() {
          if (sockets.get(path) === socket) remove(path);
          hangUp();
          return Promise.resolve();
        },
      };
      abandonments.set(listener, hangUp);
      return Promise.resolve(listener);
    },
    connect: (path) => openChannel(() => servedAt(path)),
    attach(path) {
      const socket = servedAt(path);
      if (socket === undefined) return Promise.resolve(undefined);
      let close = (): void => {};
      const ended = new Promise<void>((resolve) => {
        close = () => {
          socket.connections.delete(close);
          resolve();
        };
      });
      socket.connections.add(close);
      return Promise.resolve({ closed: ended, close });
    },
    sockets: (directory, prefix = "") =>
      [...sockets.keys()].filter((path) => dirname(path) === normalize(directory)).map(basename)
        .filter((name) => name.startsWith(prefix)),
    stamp: (path) => sockets.get(normalize(path))?.stamp,
    remove,
    makeDirectory,
    watch: (directory, listener) => watchers.add(directory, listener),
  };
}

function openChannel(dial: () => Socket | undefined): Channel {
  const calls = new Set<() => void>();
  let socket: Socket | undefined;

  async function* call(method: string, request: Uint8Array, signal: AbortSignal) {
    // A connection outlives the deletion of its socket, but not its server.
    if (socket === undefined || socket.closed) socket = dial();
    if (socket === undefined) throw new RpcError(Code.Unavailable, "No connection established");
    const { routes, connections } = socket;
    const handler = routes[method];
    if (handler === undefined) throw new RpcError(Code.Unimplemented, `No method ${method}`);

    const controller = new AbortController();
    const drop = () => controller.abort(new RpcError(Code.Unavailable, "Connection dropped"));
    const cancel = () => controller.abort(new RpcError(Code.Canceled, "Cancelled on client"));
    const detach = onAbort(signal, () => controller.abort(signal.reason));
    connections.add(drop);
    calls.add(cancel);
    const answers = answer(handler, request, controller.signal);
    try {
      while (true) {
        const { done, value } = await abortable(answers.next(), controller.signal);
        if (done) return;
        if (value.length > MAX_MESSAGE_BYTES) {
          throw new RpcError(
            Code.ResourceExhausted,
            `Received message larger than max (${value.length} vs ${MAX_MESSAGE_BYTES})`,
          );
        }
        yield value;
      }
    } finally {
      detach();
      connections.delete(drop);
      calls.delete(cancel);
      if ("stream" in handler) cancel();
      answers.return().catch(() => {});
    }
  }

  return {
    async unary(method, request, signal) {
      for await (const response of call(method, request, signal)) return response;
      throw new RpcError(Code.Unimplemented, "No answer");
    },
    stream: call,
    close() {
      for (const cancel of calls) cancel();
    },
  };
}

async function* answer(
  handler: Handler,
  request: Uint8Array,
  signal: AbortSignal,
): AsyncGenerator<Uint8Array, void> {
  try {
    if ("unary" in handler) yield await handler.unary(request, signal);
    else yield* handler.stream(request, signal);
  } catch (error) {
    throw RpcError.from(error);
  }
}
