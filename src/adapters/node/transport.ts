import { lstatSync, mkdirSync, readdirSync, unlinkSync } from "node:fs";
import { connect } from "node:net";
import { setImmediate } from "node:timers/promises";
import { codeOf } from "../../core/errors.ts";
import { type Logger, silentLogger } from "../../core/logger.ts";
import { join, normalize } from "../../core/paths.ts";
import type { Attachment, Transport } from "../../core/transport.ts";
import { keepChannels } from "./grpc_kept_channels.ts";
import { listen, openChannel } from "./grpc_on_demand.ts";
import { unlessMissing } from "./missing.ts";
import { followDirectory } from "./watch.ts";

/**
 * gRPC on unix sockets, for Node and Deno. It loads grpc-js at its first use. If a directory cannot
 * be watched, as when inotify's limits are reached, it is polled each second instead, and `logger`
 * is told.
 */
export function createNodeTransport(logger: Logger = silentLogger): Transport {
  const openAt = (path: string) => openChannel(normalize(path));
  return {
    serve: listen,
    connect: openAt,
    keptChannel: keepChannels({ connect: openAt, stamp }),
    attach,
    stamp,
    sockets: (directory, prefix = "") => socketsAmong(namesIn(directory), directory, prefix),
    socketsSoon: async (directory, prefix) =>
      socketsAmong(await namesSoon(directory), directory, prefix),
    remove(path) {
      if (stamp(path) !== undefined) unlessMissing(() => unlinkSync(path));
    },
    makeDirectory: (path) => void mkdirSync(path, { recursive: true, mode: 0o750 }),
    watch: (directory, listener) => followDirectory(directory, listener, { logger }),
  };
}

function namesIn(directory: string): string[] {
  return unlessMissing(() => readdirSync(directory)) ?? [];
}

/** The readings that are due at the end of this turn of the event loop, by directory. */
const readings = new Map<string, Promise<string[]>>();

function namesSoon(directory: string): Promise<string[]> {
  const reading = readings.get(directory) ?? setImmediate().then(() => {
    readings.delete(directory);
    return namesIn(directory);
  });
  readings.set(directory, reading);
  return reading;
}

function socketsAmong(names: readonly string[], directory: string, prefix: string): string[] {
  return names.filter((name) => name.startsWith(prefix) && stamp(join(directory, name)));
}

function stamp(path: string): string | undefined {
  try {
    const stats = lstatSync(path, { throwIfNoEntry: false });
    // A new socket often gets the inode of the one before it.
    return stats?.isSocket() ? `${stats.ino} ${stats.mtimeMs}` : undefined;
  } catch {
    return undefined; // One that cannot be seen cannot be used either, and serving says why.
  }
}

function attach(path: string): Promise<Attachment | undefined> {
  return new Promise((resolve, reject) => {
    const socket = connect(path);
    const closed = new Promise<void>((resolve) => socket.once("close", () => resolve()));
    socket.on("connect", () => resolve({ closed, close: () => void socket.destroy() }));
    socket.on("error", (error) => {
      const code = codeOf(error);
      if (code === "ECONNREFUSED" || code === "ENOENT") resolve(undefined);
      else reject(error);
    });
    socket.resume(); // The end of a connection is seen only by reading up to it.
  });
}
