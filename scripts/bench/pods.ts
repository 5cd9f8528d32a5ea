// What containers ask a subject for.
import type { Pod } from "../../testing.ts";
import { type Resource, times } from "./machine.ts";
import { fullName, type Subject } from "./subject.ts";
import { bounded } from "./waiting.ts";

/** The same at every size, so that a ratio shows the cost of devices and not of pods. */
const PODS = 4;

/** One container's devices. */
export interface Request {
  readonly resource: Resource;
  readonly ids: readonly string[];
}

/** A request that begins at each device that none of `pods` holds. */
export function requests(subject: Subject, atOnce = 1, pods: readonly Pod[] = []): Request[] {
  return subject.resources.flatMap((resource) => {
    const name = fullName(resource), held = pods.flatMap(({ ids }) => ids[name] ?? []);
    const free = subject.kubelet.view(name).healthy.filter((id) => !held.includes(id));
    return free.map((_, first) => (
      { resource, ids: times(atOnce, (i) => free[(first + i) % free.length] ?? "") }
    ));
  });
}

export function isShared({ resource }: Request): boolean {
  return resource.config.count !== undefined;
}

/** Admits a pod, and throws if its container cannot start. */
export async function admit(subject: Subject, { resource, ids }: Request): Promise<Pod> {
  const limits = { [fullName(resource)]: ids };
  const pod = await bounded("admit a pod", () => subject.kubelet.admit(limits));
  if (pod.waiting !== undefined) throw new Error(pod.waiting);
  return pod;
}

/** Admits a few pods that hold the first exclusive devices, and that the kubelet will list. */
export async function admitPods(subject: Subject, atOnce = 1): Promise<Pod[]> {
  const pods: Pod[] = [];
  while (pods.length < PODS) {
    const request = requests(subject, atOnce, pods).find((request) => !isShared(request));
    if (request === undefined) break;
    pods.push(await admit(subject, request));
  }
  return pods;
}

/** Calls Allocate with no pod behind it, and throws if the answer grants nothing. */
export async function allocate({ kubelet }: Subject, { resource, ids }: Request): Promise<void> {
  const { nodes, cdi } = await kubelet.plugin(fullName(resource)).allocate(ids);
  if ((resource.config.cdi ? cdi : nodes).length === 0) throw new Error(`No device for ${ids}`);
}
