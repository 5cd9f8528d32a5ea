// The kubelet's plugin watcher, for DRA drivers. It finds their sockets in plugins_registry,
// registers each once, and carries calls to them.

import { Registration } from "../../gen/pluginregistration/v1/api_pb.ts";
import { quote } from "../core/errors.ts";
import { join } from "../core/paths.ts";
import { Client } from "../core/rpc.ts";
import type { Transport } from "../core/transport.ts";

/** The kubelet's plugins_registry. */
export const REGISTRY = "/var/lib/kubelet/plugins_registry";

const NEVER = new AbortController().signal;

/** The DRA drivers that a kubelet can reach. */
export class Drivers {
  readonly #transport: Transport;
  /** The stamps of the sockets that have been told of their registration. */
  readonly #registered = new Set<string | undefined>();

  constructor(transport: Transport) {
    this.#transport = transport;
    transport.makeDirectory(REGISTRY);
  }

  /**
   * Registers each driver as it appears, as a kubelet that has just started does. Returns how to
   * stop.
   */
  watch(): () => void {
    const registerAll = (): void => {
      for (const name of this.#transport.sockets(REGISTRY)) {
        const client = this.#connect(name);
        // A socket that a crash has left does not answer.
        void this.#register(name, client).catch(() => {}).finally(() => client.close());
      }
    };
    this.#registered.clear();
    registerAll();
    return this.#transport.watch(REGISTRY, registerAll);
  }

  /** Runs `work` on a connection to a driver, which is registered first if it has not been. */
  async call<T>(driver: string, work: (client: Client) => T | Promise<T>): Promise<T> {
    for (const name of this.#transport.sockets(REGISTRY)) {
      const client = this.#connect(name);
      try {
        if (await this.#register(name, client, driver)) return await work(client);
      } finally {
        client.close();
      }
    }
    throw new Error(`The driver ${driver} is not registered`);
  }

  #connect(socket: string): Client {
    return new Client(this.#transport.connect(join(REGISTRY, socket)));
  }

  /** Returns whether a driver answers at the socket and, if one is `wanted`, has that name. */
  async #register(socket: string, client: Client, wanted?: string): Promise<boolean> {
    const { getInfo, notifyRegistrationStatus } = Registration.method;
    const stamp = this.#transport.stamp(join(REGISTRY, socket));
    const info = await client.call(getInfo, {}, NEVER).catch(() => undefined);
    if (info === undefined || info.name !== (wanted ?? info.name)) return false;
    if (info.type !== "DRAPlugin" || !info.supportedVersions.includes("v1.DRAPlugin")) {
      throw new Error(`Cannot register ${quote(info.name)}: it is no DRAPlugin of version v1`);
    }
    if (this.#registered.has(stamp)) return true;
    this.#registered.add(stamp);
    await client.call(notifyRegistrationStatus, { pluginRegistered: true }, NEVER);
    return true;
  }
}
