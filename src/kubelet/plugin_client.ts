import type {
  DescMessage,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import { DevicePlugin } from "../../gen/deviceplugin/v1beta1/api_pb.ts";
import type { Clock } from "../core/clock.ts";
import type { FullGrant } from "../core/device.ts";
import { Code, messageOf, RpcError } from "../core/errors.ts";
import { Client } from "../core/rpc.ts";
import { isServed, type Transport } from "../core/transport.ts";
import { delay, withDeadline } from "../core/waiting.ts";
import { interruptible } from "./interruptible.ts";

const DIAL_MS = 10_000;
const REDIAL_MS = 100;

const { method } = DevicePlugin;

/** A device as a plugin listed it. */
export interface ListedDevice {
  /** Its ID. */
  readonly id: string;
  /** The text that was sent. Only `Healthy` is healthy. */
  readonly health: string;
  /** Its NUMA nodes. */
  readonly numa: readonly number[];
}

/** Which optional calls a plugin asks for. */
export interface PluginOptions {
  /** PreStartContainer. */
  readonly preStart: boolean;
  /** GetPreferredAllocation. */
  readonly prefer: boolean;
}

/**
 * The kubelet's connection to one plugin. Its calls go out unchecked and with no time limit, so a
 * test can make calls that a kubelet would not. Each takes a signal as its last argument. A call
 * that the plugin fails rejects with an `RpcError`.
 */
export class PluginClient {
  /** The plugin's socket. */
  readonly path: string;
  readonly #client: Client;
  readonly #closed = new AbortController();
  #options: PluginOptions = { preStart: false, prefer: false };

  private constructor(transport: Transport, path: string) {
    this.path = path;
    this.#client = new Client(transport.connect(path));
  }

  /** Dials for up to 10 s and asks for the plugin's options, failing as the kubelet does. */
  static async connect(
    transport: Transport,
    path: string,
    { signal, clock }: { readonly signal: AbortSignal; readonly clock: Clock },
  ): Promise<PluginClient> {
    const refuse = (error: unknown): never => {
      throw new Error(`failed to get device plugin options: ${messageOf(error)}`);
    };
    // A kubelet makes one connection, so a socket is probed only once that has failed.
    const plugin = await PluginClient.#open(transport, path, signal)
      .catch((error) => RpcError.from(error).code === Code.Unavailable ? undefined : refuse(error));
    if (plugin) return plugin;
    await withDeadline(async (signal) => {
      while (!await isServed(transport, path)) await delay(REDIAL_MS, signal);
    }, { what: path, ms: DIAL_MS, signal, clock }).catch((error) => {
      throw new Error(`failed to dial device plugin: ${messageOf(error)}`);
    });
    return await PluginClient.#open(transport, path, signal).catch(refuse);
  }

  static async #open(
    transport: Transport,
    path: string,
    signal: AbortSignal,
  ): Promise<PluginClient> {
    const plugin = new PluginClient(transport, path);
    try {
      const options = await plugin.#client.call(method.getDevicePluginOptions, {}, signal);
      plugin.#options = {
        preStart: options.preStartRequired,
        prefer: options.getPreferredAllocationAvailable,
      };
      return plugin;
    } catch (error) {
      plugin.disconnect();
      throw error;
    }
  }

  /** What the plugin answered when it was connected to. */
  get options(): PluginOptions {
    return this.#options;
  }

  /** Aborts when this side hangs up. That the plugin has gone shows only in the calls. */
  get disconnected(): AbortSignal {
    return this.#closed.signal;
  }

  /**
   * Calls ListAndWatch at the first read, and yields each list. It ends when the plugin ends the
   * stream, and throws if the stream breaks. Leaving the loop ends the call at once, even while a
   * read is pending, and keeps the connection for other calls.
   */
  listAndWatch(signal?: AbortSignal): AsyncGenerator<ListedDevice[]> {
    return interruptible((signal) => this.#lists(signal), [signal, this.#closed.signal]);
  }

  async *#lists(signal: AbortSignal): AsyncGenerator<ListedDevice[]> {
    for await (const { devices } of this.#client.stream(method.listAndWatch, {}, signal)) {
      yield devices.map(({ id, health, topology }) => ({
        id,
        health,
        numa: topology?.nodes.map((node) => Number(node.id)) ?? [],
      }));
    }
  }

  /** Calls Allocate for one container. The answer is not merged, so it may repeat a path. */
  async allocate(
    ids: readonly string[],
    signal?: AbortSignal,
  ): Promise<FullGrant> {
    const request = { containerRequests: [{ devicesIds: [...ids] }] };
    const [answer] = (await this.#call(method.allocate, request, signal)).containerResponses;
    if (answer === undefined) throw new Error("no containers return in allocation response");
    return {
      nodes: answer.devices.map(({ hostPath: path, containerPath, permissions }) => (
        { path, containerPath, permissions }
      )),
      mounts: answer.mounts.map(({ hostPath: path, containerPath, readOnly }) => (
        { path, containerPath, readOnly }
      )),
      env: answer.envs,
      annotations: answer.annotations,
      cdi: answer.cdiDevices.map(({ name }) => name),
    };
  }

  /** Calls GetPreferredAllocation for one container, and gives the IDs that the plugin prefers. */
  async prefer(
    question: { available: readonly string[]; required?: readonly string[]; size: number },
    signal?: AbortSignal,
  ): Promise<string[]> {
    const containerRequests = [{
      availableDeviceIds: [...question.available],
      mustIncludeDeviceIds: [...question.required ?? []],
      allocationSize: question.size,
    }];
    const answer = await this.#call(
      method.getPreferredAllocation,
      { containerRequests },
      signal,
    );
    return answer.containerResponses[0]?.deviceIds ?? [];
  }

  /** Calls PreStartContainer. */
  async preStart(ids: readonly string[], signal?: AbortSignal): Promise<void> {
    await this.#call(method.preStartContainer, { devicesIds: [...ids] }, signal);
  }

  async #call<I extends DescMessage, O extends DescMessage>(
    rpc: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    signal: AbortSignal = new AbortController().signal,
  ): Promise<MessageShape<O>> {
    this.disconnected.throwIfAborted();
    return await this.#client.call(rpc, request, signal).catch((error) => {
      // Closing the channel cancels its calls, in words of its own.
      if (RpcError.from(error).code === Code.Canceled) this.disconnected.throwIfAborted();
      throw error;
    });
  }

  /** Hangs up. The stream, any open call and every later one reject with `reason`. */
  disconnect(reason: unknown = new Error("the kubelet hung up")): void {
    this.#closed.abort(reason);
    this.#client.close();
  }

  /** Hangs up, at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.disconnect();
  }
}
