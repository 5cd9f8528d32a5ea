import type { FullGrant } from "../../core/device.ts";
import { Code, messageOf, RpcError } from "../../core/errors.ts";
import type { PluginClient } from "../plugin_client.ts";
import { PRE_START_MS } from "../pod.ts";
import type { Harness } from "./harness.ts";
import { HUNG_MS } from "./limits.ts";

const made = new WeakMap<PluginClient, Calls>();

/** Whether a call was never answered, as opposed to refused. */
export function isUnanswered(error: unknown): boolean {
  return error instanceof RpcError &&
    (error.code === Code.DeadlineExceeded || error.code === Code.Unavailable);
}

/**
 * The calls on one connection, under the kubelet's time limits. Each is made once however many
 * checks need it, so that a slow plugin is waited for once.
 */
export class Calls {
  readonly #harness: Harness;
  readonly #client: PluginClient;
  readonly #grants = new Map<string, Promise<FullGrant>>();
  readonly #starts = new Map<string, Promise<void>>();

  private constructor(harness: Harness, client: PluginClient) {
    this.#harness = harness;
    this.#client = client;
  }

  static of(harness: Harness, resource: string): Calls {
    const client = harness.kubelet.plugin(resource);
    const calls = made.get(client) ?? new Calls(harness, client);
    made.set(client, calls);
    return calls;
  }

  get options(): PluginClient["options"] {
    return this.#client.options;
  }

  allocate(ids: readonly string[]): Promise<FullGrant> {
    const call = () => this.#call("Allocate", HUNG_MS, (s) => this.#client.allocate(ids, s));
    return once(this.#grants, ids, call);
  }

  preStart(ids: readonly string[]): Promise<void> {
    const call = () =>
      this.#call("PreStartContainer", PRE_START_MS, (s) => this.#client.preStart(ids, s));
    return once(this.#starts, ids, call);
  }

  /** Asks for one of `available`. */
  prefer(available: readonly string[], ms = HUNG_MS): Promise<string[]> {
    const question = { available, size: 1 };
    return this.#call("GetPreferredAllocation", ms, (s) => this.#client.prefer(question, s));
  }

  #call<T>(method: string, ms: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const named = (signal: AbortSignal): Promise<T> =>
      work(signal).catch((error) => {
        throw new RpcError(RpcError.from(error).code, `${method} failed: ${messageOf(error)}`);
      });
    return this.#harness.within(ms, named, method);
  }
}

function once<T>(results: Map<string, T>, ids: readonly string[], call: () => T): T {
  const key = JSON.stringify(ids), result = results.get(key) ?? call();
  results.set(key, result);
  return result;
}
