// Asks the container runtime about running containers, over CRI, for `follow`. Whoever has this
// socket can start any container, so only four calls are ever made, and all of them only read:
// ListContainers and ContainerStatus, and on CRI-O PodSandboxStatus and Status.

import type {
  DescMessage,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import { ContainerState, RuntimeService } from "../../gen/runtime/v1/api_pb.ts";
import type { Clock } from "../core/clock.ts";
import { attempt, Code, codeOf } from "../core/errors.ts";
import { Client } from "../core/rpc.ts";
import type { Transport } from "../core/transport.ts";
import { withDeadline } from "../core/waiting.ts";
import type { Holder } from "../model/holder.ts";

const CALL_MS = 5000;

/** The label in which the kubelet puts each of these. */
const LABELS = {
  podUid: "io.kubernetes.pod.uid",
  namespace: "io.kubernetes.pod.namespace",
  pod: "io.kubernetes.pod.name",
  container: "io.kubernetes.container.name",
} as const;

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

/**
 * Whether a call failed because its answer was larger than a channel takes. A pod can bring that
 * about.
 */
export function isTooLarge(error: unknown): boolean {
  return codeOf(error) === Code.ResourceExhausted;
}

/** A client of the container runtime. It only reads. */
export class ContainerRuntime {
  readonly #options: ContainerRuntimeOptions;
  readonly #closed = new AbortController();
  #client: Client | undefined;

  constructor(options: ContainerRuntimeOptions) {
    this.#options = options;
  }

  /** The running containers, or those of them that match `only`. */
  async running(only: Partial<Omit<RunningContainer, "id">> = {}): Promise<RunningContainer[]> {
    const labelSelector = Object.fromEntries(
      Object.entries(only).map(([key, value]) => [LABELS[key as keyof typeof LABELS], value]),
    );
    const filter = { state: { state: ContainerState.CONTAINER_RUNNING }, labelSelector };
    const { containers } = await this.#call(RuntimeService.method.listContainers, { filter });
    return containers.map(({ id, labels }) => ({
      id,
      podUid: labels[LABELS.podUid] ?? "",
      namespace: labels[LABELS.namespace] ?? "",
      pod: labels[LABELS.pod] ?? "",
      container: labels[LABELS.container] ?? "",
    }));
  }

  /** The runtime's account of a container. It has the pod's secrets, so never log it. */
  async info(containerId: string): Promise<unknown> {
    const request = { containerId, verbose: true };
    return parsed((await this.#call(RuntimeService.method.containerStatus, request)).info.info);
  }

  /** The runtime's account of a pod's sandbox. */
  async sandboxInfo(podSandboxId: string): Promise<unknown> {
    const request = { podSandboxId, verbose: true };
    return parsed((await this.#call(RuntimeService.method.podSandboxStatus, request)).info.info);
  }

  /** As much of its own config as the runtime tells. */
  async config(): Promise<unknown> {
    return parsed((await this.#call(RuntimeService.method.status, { verbose: true })).info.config);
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

/** Gives undefined for what is not JSON, since the parser's error would quote the text. */
function parsed(text = ""): unknown {
  return attempt(() => JSON.parse(text));
}
