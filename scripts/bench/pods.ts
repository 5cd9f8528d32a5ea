// What containers ask a subject for.
import type { Pod } from "../../testing.ts";
import type { Resource } from "./machine.ts";
import { fullName, type Subject } from "./subject.ts";
import { bounded } from "./waiting.ts";

/** The same at every size, so that a ratio shows the cost of devices and not of pods. */
const PODS = 4;

/** One container's devices. */
export interface Request {
  readonly resource: Resource;
  readonly ids: readonly string[];
}

/** A request for each ID that none of the subject's pods holds. */
export function requests({ resources, kubelet, pods }: Subject): Request[] {
  return resources.flatMap((resource) => {
    const name = fullName(resource);
    const held = pods.flatMap(({ ids }) => ids[name] ?? []);
    const free = kubelet.view(name).healthy.filter((id) => !held.includes(id));
    return free.map((id) => ({ resource, ids: [id] }));
  });
}

/** Gives the request for each exclusive device that is free now, by its place as `at` takes it. */
export function freeDevices(subject: Subject): (index: number) => Request {
  const free = requests(subject).filter(({ resource }) => resource.config.count === undefined);
  return (index) => {
    const request = free.at(index);
    if (request === undefined) throw new Error(`Only ${free.length} devices are free`);
    return request;
  };
}

/** Admits a pod, and throws if its container cannot start. */
export async function admit(subject: Subject, { resource, ids }: Request): Promise<Pod> {
  const limits = { [fullName(resource)]: ids };
  const pod = await bounded("admit a pod", () => subject.kubelet.admit(limits));
  if (pod.waiting !== undefined) throw new Error(pod.waiting);
  return pod;
}

/** Admits a few pods that hold the first exclusive devices, and that the kubelet will list. */
export async function admitPods(subject: Subject): Promise<void> {
  const free = freeDevices(subject);
  for (let i = 0; i < PODS; i++) subject.pods.push(await admit(subject, free(i)));
}

/** Calls Allocate with no pod behind it, and throws if the answer grants nothing. */
export async function allocate({ kubelet }: Subject, { resource, ids }: Request): Promise<void> {
  const { nodes } = await kubelet.plugin(fullName(resource)).allocate(ids);
  if (nodes.length === 0) throw new Error(`No device for ${ids}`);
}
