import type { Clock } from "../core/clock.ts";
import { messageOf } from "../core/errors.ts";
import { allocatePod, readmitPod } from "./allocation.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { AdmittedPod, type Pod, type PodOptions } from "./pod.ts";
import type { ContainerSpec } from "./pod_spec.ts";
import type { Resources } from "./resources.ts";
import { WorkQueue } from "./work_queue.ts";

/**
 * How long a kubelet that has just started lists no pods, as it has not heard from the API server.
 */
const SYNC_MS = 1000;

/** The pods that hold devices. They are admitted one at a time, and again after a reboot. */
export class Pods {
  readonly #resources: Resources;
  readonly #clock: Clock;
  readonly #checkpoint: Checkpoint | undefined;
  readonly #pods = new Set<AdmittedPod>();
  /** Those that must be admitted again, and that the kubelet has not heard of since it started. */
  #halted: AdmittedPod[] = [];
  /** The UID of the pod that is having its Allocates. */
  #admitting: string | undefined;
  #restarts: Promise<unknown> = Promise.resolve();
  readonly #admissions = new WorkQueue();
  #knownAt = 0;

  constructor(resources: Resources, clock: Clock, checkpoint: Checkpoint | undefined) {
    this.#resources = resources;
    this.#clock = clock;
    this.#checkpoint = checkpoint;
  }

  /**
   * The pods that the pod-resources list shows now. Asking makes the kubelet forget those that have
   * ended.
   */
  list(): AdmittedPod[] {
    if (this.#halted.length > 0 || this.#clock.now() < this.#knownAt) return [];
    this.#purge();
    return [...this.#pods];
  }

  /** Hides the pods for a moment, as a kubelet that has just started has not heard of them. */
  forget(): void {
    this.#knownAt = this.#clock.now() + SYNC_MS;
  }

  async admit(
    about: Pick<PodOptions, "name" | "uid" | "runtime">,
    specs: readonly ContainerSpec[],
  ): Promise<Pod> {
    const resources = this.#resources, clock = this.#clock;
    const admission = this.#admissions.run(async () => {
      // A kubelet that hears of a new pod has heard of its old ones too, and admits those first.
      void this.readmit();
      this.#admitting = about.uid;
      try {
        const containers = await allocatePod(resources, specs, {
          others: () => [...this.#pods].flatMap(({ containers }) => containers),
          beforeAllocate: () => this.#purge(),
          onAllocated: (container) => this.#checkpoint?.add(about.uid, container),
        });
        const onEnd = (): void => void this.#pods.delete(pod);
        const pod = new AdmittedPod(containers, { ...about, resources, clock, onEnd });
        this.#pods.add(pod);
        return pod;
      } finally {
        this.#admitting = undefined;
      }
    });
    const pod = await admission.catch((cause) => {
      throw new Error(refusal(cause), { cause });
    });
    await pod.start().catch(() => {}); // The pod stands, and says why it is waiting.
    return pod.handle;
  }

  /** Ends every container, and leaves each pod to be admitted again. */
  halt(): void {
    this.#halted = [...this.#pods];
    for (const pod of this.#halted) pod.halt();
  }

  /** Leaves each pod whose main container is not running to be admitted again. */
  haltWaiting(): void {
    this.#halted = [...this.#pods].filter(({ isRunning }) => !isRunning);
  }

  /**
   * Plays the moment when the API server tells a kubelet of its pods. Each halted pod is at once
   * failed or kept. Resolves when those that are kept have been started.
   */
  async readmit(): Promise<void> {
    this.#knownAt = -Infinity;
    const starts = this.#halted.splice(0).filter((pod) => this.#pods.has(pod)).map((pod) => {
      try {
        readmitPod(this.#resources, pod.containers);
      } catch (error) {
        return pod.fail(refusal(error));
      }
      return pod.start().catch(() => {});
    });
    if (starts.length > 0) this.#restarts = Promise.all(starts);
    await this.#restarts;
  }

  #purge(): void {
    const uids = [...this.#pods].map(({ handle }) => handle.uid);
    this.#checkpoint?.purge(this.#admitting ? [...uids, this.#admitting] : uids);
  }
}

function refusal(cause: unknown): string {
  return `Allocate failed due to ${messageOf(cause)}`;
}
