import type {
  DescMessage,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import { ContainerState, RuntimeService } from "../../gen/runtime/v1/api_pb.ts";
import type { Clock } from "../core/clock.ts";
import { Client } from "../core/rpc.ts";
import type { Transport } from "../core/transport.ts";
import { withDeadline } from "../core/waiting.ts";
import type { Holder } from "../model/holder.ts";

const CALL_MS = 5000;

/** A running container, as the kubelet labelled it. */
export interface RunningContainer extends Pick<Holder, "namespace" | "pod" | "container"> {
  readonly id: string;
  readonly podUid: string;
}

/** Options for a {@linkcode ContainerRuntime}. */
export interface ContainerRuntimeOptions {
  readonly transport: Transport;
  readonly clock: Clock;
  readonly runtimeSocket: string;
}

/** A client of the container runtime. It only reads. */
export class ContainerRuntime {
  readonly #options: ContainerRuntimeOptions;
  readonly #closed = new AbortController();
  #client: Client | undefined;

  constructor(options: ContainerRuntimeOptions) {
    this.#options = options;
  }

  async running(): Promise<RunningContainer[]> {
    const filter = { state: { state: ContainerState.CONTAINER_RUNNING } };
    const { containers } = await this.#call(RuntimeService.method.listContainers, { filter });
    return containers.map(({ id, labels }) => ({
      id,
      podUid: labels["io.kubernetes.pod.uid"] ?? "",
      namespace: labels["io.kubernetes.pod.namespace"] ?? "",
      pod: labels["io.kubernetes.pod.name"] ?? "",
      container: labels["io.kubernetes.container.name"] ?? "",
    }));
  }

  /** The runtime's account of a container, as JSON. It has the pod's secrets, so never log it. */
  async info(containerId: string): Promise<string> {
    const request = { containerId, verbose: true };
    return (await this.#call(RuntimeService.method.containerStatus, request)).info.info ?? "";
  }

  close(): void {
    this.#closed.abort();
    this.#client?.close();
  }

  async #call<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
  ): Promise<MessageShape<O>> {
    const { transport, runtimeSocket, clock } = this.#options, { signal } = this.#closed;
    signal.throwIfAborted();
    const client = this.#client ??= new Client(transport.connect(runtimeSocket));
    const deadline = { what: "It", ms: CALL_MS, signal, clock };
    try {
      return await withDeadline((signal) => client.call(method, request, signal), deadline);
    } catch (error) {
      // A channel that has failed waits ever longer before it dials again.
      client.close();
      this.#client = undefined;
      throw error;
    }
  }
}
