// Runs one pod, as a kubelet's pod worker and the container runtime do together. It does one thing
// at a time: a pod that is deleted during a start ends after that start.

import type { MemoryHost } from "../adapters/memory/host.ts";
import { Timers } from "../core/timers.ts";
import type { Kubelet } from "../kubelet/kubelet.ts";
import type { Container, Pod, PodRuntime } from "../kubelet/pod.ts";
import { WorkQueue } from "../kubelet/work_queue.ts";
import type { Machine } from "./machine.ts";
import { createContainer } from "./runtime.ts";
import type { Placement } from "./scheduler.ts";
import type { Time } from "./time.ts";
import type { NodePod, PodContainer } from "./types.ts";

/** How soon a kubelet tries again after a refused start, and after a failed call for a claim. */
const RETRY_MS = { start: 10_000, claim: 60_000 } as const;

/** What a {@linkcode PodWorker} runs on. */
interface PodWorkerOptions {
  readonly kubelet: Kubelet;
  readonly host: MemoryHost;
  readonly machine: Machine;
  readonly time: Time;
  /** Resolves once the kubelet is running and knows its pods. */
  readonly kubeletUp: () => Promise<void>;
  readonly onGone: () => void;
}

/** A pod that the scheduler has sent to the node. */
export class PodWorker implements NodePod {
  readonly name: string;
  readonly started: PodContainer[] = [];
  readonly #placement: Placement;
  readonly #options: PodWorkerOptions;
  readonly #timers: Timers;
  readonly #running = new Map<string, PodContainer>();
  /** The device manager's record. It is undefined until the pod has been admitted. */
  #pod: Pod | undefined;
  readonly #queue = new WorkQueue();
  #state: "live" | "ending" | "gone" = "live";

  constructor(placement: Placement, options: PodWorkerOptions) {
    this.name = placement.name;
    this.#placement = placement;
    this.#options = options;
    this.#timers = new Timers(options.time.clock);
  }

  get main(): PodContainer | undefined {
    return this.#running.get("main");
  }

  get containers(): PodContainer[] {
    return [...this.#running.values()];
  }

  get waiting(): string | undefined {
    return this.#state === "live" ? this.#pod?.waiting : undefined;
  }

  get failure(): string | undefined {
    return this.#pod?.failure;
  }

  get isGone(): boolean {
    return this.#state === "gone";
  }

  /** Resolves once it has done all that it has been asked to. */
  get idle(): Promise<unknown> {
    return this.#queue.idle;
  }

  /** The IDs of a resource that the device manager has given to any of its containers. */
  idsOf(resource: string): string[] {
    const containers = this.#pod ? [this.#pod, ...this.#pod.initContainers] : [];
    return containers.flatMap(({ ids }) => ids[resource] ?? []);
  }

  /** Has the kubelet admit the pod and try to start it. Rejects if it fails the pod. */
  admit(): Promise<void> {
    const { name, uid, limits, initContainers, claim } = this.#placement;
    const runtime: PodRuntime = {
      claimsOf: (container) => claim?.listedFor(container) ?? [],
      prepare: async () => await claim?.prepare(),
      create: (container) => this.#create(container),
      isInitializing: () => this.#timers.has("init"),
    };
    return this.#queue.run(async () => {
      try {
        this.#pod = await this.#options.kubelet.admit(limits, {
          name,
          uid,
          initContainers,
          runtime,
        });
      } catch (error) {
        await this.#leave();
        throw error;
      }
      this.review();
    });
  }

  async restart(): Promise<void> {
    if (this.#state !== "live") throw new Error(`Cannot restart ${this.name}: it has ended`);
    await this.#options.time.during(this.#queue.run(() => this.#start()));
  }

  async end(): Promise<void> {
    await this.#options.time.during(this.delete());
  }

  /** Ends the pod, without moving the clock. */
  delete(): Promise<void> {
    return this.#queue.run(() => this.#leave());
  }

  /** Ends every container at once, as a loss of power does. */
  halt(): void {
    this.#running.clear();
    this.#timers.clear("init");
  }

  /**
   * Acts on the outcome of a start, which the kubelet may have made itself as it admitted the pod
   * again.
   */
  review(): void {
    if (this.#state !== "live") return;
    this.#timers.clear("retry");
    if (this.failure) void this.delete();
    else if (this.waiting) {
      const ms = this.#placement.claim?.isPrepared === false ? RETRY_MS.claim : RETRY_MS.start;
      this.#timers.set("retry", ms, () => this.#startSoon());
    }
  }

  close(): void {
    this.#timers.close();
  }

  #startSoon(): void {
    void this.#options.kubeletUp()
      .then(() => this.#queue.run(async () => void (this.main ?? await this.#start())));
  }

  async #start(): Promise<void> {
    if (this.#state !== "live") return;
    this.#running.delete("main");
    await this.#pod?.restartContainer().catch(() => {}); // The pod says why it is waiting.
    this.review();
  }

  #create({ name, ...grant }: Container): void {
    const { host, machine } = this.#options, { claim, initContainers } = this.#placement;
    const cdi = [...grant.cdi, ...claim?.cdiFor(name) ?? []];
    const { numbers, ...contents } = createContainer(host, { ...grant, cdi });
    const init = initContainers.find((container) => container.name === name);
    const container = { name, ...contents, hardware: machine.behind(numbers) };
    this.started.push(container);
    if (init && !init.sidecar && !init.runsMs) return;
    this.#running.set(name, container);
    if (!init?.runsMs || init.sidecar) return;
    this.#timers.set("init", init.runsMs, () => {
      this.#running.delete(name);
      this.#startSoon();
    });
  }

  async #leave(): Promise<void> {
    if (this.#state === "gone") return;
    this.#state = "ending";
    this.halt();
    try {
      await this.#placement.claim?.unprepare();
    } catch {
      const again = (): void => void this.#options.kubeletUp().then(() => this.delete());
      return this.#timers.set("retry", RETRY_MS.claim, again);
    }
    this.#pod?.release();
    this.#placement.remove();
    this.#state = "gone";
    this.#timers.close();
    this.#options.onGone();
  }
}
