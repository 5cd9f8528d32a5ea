// Lets a test kill a daemon that runs in the test's own process. The daemon reaches the test node
// only through the *ports* that this file wraps: the file system, the transport, the clock, the log
// and the API server. Once they are cut, its writes and its log go nowhere, its timers and watches
// never fire, its calls never end, and its sockets are left behind with nobody serving them.

import { abandon } from "../adapters/memory/transport.ts";
import type { ApiServer } from "../core/api_server.ts";
import type { Clock } from "../core/clock.ts";
import type { FileSystem } from "../core/file_system.ts";
import type { Logger } from "../core/logger.ts";
import type { Channel, Transport } from "../core/transport.ts";

/** All the ways in which a daemon reaches the node. */
export interface Ports {
  readonly fs: FileSystem;
  readonly transport: Transport;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly api: ApiServer;
}

const never = (): Promise<never> => new Promise(() => {});

/** One process on the node. */
export class PluginProcess {
  readonly ports: Ports;
  /** How to take away each timer, watch, connection and socket that it has. */
  readonly #held = new Set<() => void>();
  #isAlive = true;

  constructor({ fs, transport, clock, logger, api }: Ports) {
    this.ports = {
      fs: this.#fileSystem(fs),
      transport: this.#transport(transport),
      clock: this.#clock(clock),
      logger: {
        debug: this.#effect(logger.debug),
        info: this.#effect(logger.info),
        warn: this.#effect(logger.warn),
        error: this.#effect(logger.error),
      },
      api: { ...api, send: (request) => this.call(() => api.send(request)) },
    };
  }

  get isAlive(): boolean {
    return this.#isAlive;
  }

  /** Cuts the ports. */
  kill(): void {
    this.#isAlive = false;
    for (const takeAway of this.#held) takeAway();
    this.#held.clear();
  }

  /** Makes a call if the process lives, and passes on its result if it still does by then. */
  async call<T>(work: () => T | Promise<T>): Promise<T> {
    if (!this.#isAlive) return await never();
    try {
      return await work();
    } finally {
      if (!this.#isAlive) await never();
    }
  }

  /**
   * Registers something that the process has open. `takeAway` is called if the process dies first.
   * The result is for the process to call when it lets go by itself, and calls `close`.
   */
  hold(takeAway: () => void, close: () => void = takeAway): () => void {
    if (!this.#isAlive) takeAway();
    else this.#held.add(takeAway);
    return () => void (this.#held.delete(takeAway) && close());
  }

  #effect<Args extends unknown[]>(work: (...args: Args) => void): (...args: Args) => void {
    return (...args) => void (this.#isAlive && work(...args));
  }

  #clock(clock: Clock): Clock {
    return {
      now: () => clock.now(),
      after: (ms, callback) => {
        const cancel = this.hold(clock.after(ms, () => {
          cancel();
          callback();
        }));
        return cancel;
      },
    };
  }

  #fileSystem(fs: FileSystem): FileSystem {
    return {
      entry: (path) => fs.entry(path),
      inode: (path) => fs.inode?.(path),
      list: (directory, only) => fs.list(directory, only),
      read: (path, options) => fs.read(path, options),
      readSlow: (path) => this.call(() => fs.readSlow(path)),
      watch: (directory, listener) => this.hold(fs.watch(directory, listener)),
      write: this.#effect((path, text, options) => fs.write(path, text, options)),
      link: this.#effect((path, target) => fs.link(path, target)),
      remove: this.#effect((path) => fs.remove(path)),
    };
  }

  #transport(transport: Transport): Transport {
    return {
      serve: (path, routes, options) =>
        this.call(async () => {
          const listener = await transport.serve(path, routes, options);
          const close = this.hold(() => abandon(listener), () => void listener.close());
          return { close: () => Promise.resolve(close()) };
        }),
      connect: (path) => this.#channel(transport.connect(path)),
      attach: (path) =>
        this.call(async () => {
          const attachment = await transport.attach(path);
          return attachment &&
            { closed: this.call(() => attachment.closed), close: this.hold(attachment.close) };
        }),
      sockets: (directory, prefix) => transport.sockets(directory, prefix),
      stamp: (path) => transport.stamp(path),
      remove: this.#effect((path) => transport.remove(path)),
      makeDirectory: this.#effect((path) => transport.makeDirectory(path)),
      watch: (directory, listener) => this.hold(transport.watch(directory, listener)),
    };
  }

  #channel(channel: Channel): Channel {
    const begin = (): Promise<void> => this.call(() => {});
    return {
      unary: (...args) => this.call(() => channel.unary(...args)),
      async *stream(...args) {
        await begin();
        yield* channel.stream(...args);
      },
      close: this.hold(() => channel.close()),
    };
  }
}
