import type { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { AuthorityRewriter } from "./authority_rewriter.ts";

// Older grpc-go sends the socket's path as `:authority`. A kubelet takes that, but Node's HTTP/2
// server resets the stream before any JavaScript sees it, and has no setting to allow it.

/** The connection on `socket`, as if its client sent `authority` with every call. */
export function withAuthority(socket: Socket, authority: string): Duplex {
  const rewriter = new AuthorityRewriter(authority);
  let wanted = false;
  const pump = (): void => {
    try {
      for (let output; wanted && (output = rewriter.read());) {
        wanted = false; // Pushing can call read() again.
        if (connection.push(output)) wanted = true;
      }
    } catch {
      return void connection.destroy(); // A malformed client costs only its connection.
    }
    if (wanted) socket.resume();
    else socket.pause();
  };
  const connection = new Duplex({
    read() {
      wanted = true;
      pump();
    },
    // A failed write closes the socket, and with it this stream.
    write: (chunk: Buffer, _encoding, done) => void socket.write(chunk, () => done()),
    final: (done) => void socket.end(() => done()),
    destroy(_error, done) {
      socket.destroy();
      done(null);
    },
  });
  socket.on("data", (chunk: Buffer) => {
    rewriter.write(chunk);
    pump();
  });
  socket.on("error", () => {}); // "close" follows.
  socket.on("close", () => connection.destroy());
  return connection;
}
