// Bounds what the clients of the probe port can take of the daemon's memory and descriptors. Any
// pod can reach that port, so room is always made at the cost of the address that has the most. A
// pod that floods it then loses its own connections, and the kubelet's probe and a scraper keep
// theirs.

import type { Socket } from "node:net";

/** An answer stays in memory, the daemon's or the kernel's, until its client has read it. */
const ROOM_BYTES = 8 * 1024 * 1024;
/** The least that a connection counts for, so that there are at most 128. */
const LEAST_BYTES = ROOM_BYTES / 128;

interface Use {
  readonly address: string | undefined;
  bytes: number;
}

/** The open connections of one server. */
export class Connections {
  /** The oldest comes first. */
  readonly #uses = new Map<Socket, Use>();

  /** Takes a new connection. Another may be dropped to make room. */
  add(socket: Socket): void {
    this.#uses.set(socket, { address: socket.remoteAddress, bytes: LEAST_BYTES });
    socket.once("close", () => this.#uses.delete(socket));
    this.#makeRoom();
  }

  /** Counts the answer that a connection is about to get. It or another may be dropped for that. */
  charge(socket: Socket, bytes: number): void {
    const use = this.#uses.get(socket);
    if (use === undefined || bytes <= use.bytes) return;
    use.bytes = Math.min(bytes, ROOM_BYTES / 2);
    this.#makeRoom();
  }

  /** Closes them all. An answer that the kernel has taken is still delivered. */
  close(): void {
    for (const socket of this.#uses.keys()) socket.destroy();
  }

  #makeRoom(): void {
    while (true) {
      const byAddress = new Map<string | undefined, { oldest: Socket; bytes: number }>();
      for (const [socket, { address, bytes }] of this.#uses) {
        const before = byAddress.get(address) ?? { oldest: socket, bytes: 0 };
        byAddress.set(address, { oldest: before.oldest, bytes: before.bytes + bytes });
      }
      const clients = [...byAddress.values()];
      if (clients.reduce((sum, { bytes }) => sum + bytes, 0) <= ROOM_BYTES) return;
      const { oldest } = clients.reduce((most, next) => next.bytes > most.bytes ? next : most);
      this.#uses.delete(oldest);
      drop(oldest);
    }
  }
}

/**
 * Resets a connection. After an ordinary close the kernel would keep what the client has not read
 * for minutes, and on cgroup v2 that counts against the daemon's memory limit.
 */
export function drop(socket: Socket): void {
  if (socket.destroyed) return;
  // libuv refuses to reset a socket in the middle of its shutdown, and Node then leaks the
  // descriptor.
  const isShuttingDown = socket.writableEnded && socket.writableLength === 0 &&
    !socket.writableFinished;
  if (isShuttingDown) socket.once("finish", () => drop(socket));
  else socket.resetAndDestroy();
}
