// The first sentence of `kubectl nodeplug explain pod/NAME`, which says where the pod stands.

import { type Pod, stoppedContainerOf } from "./objects.ts";

/** Says in one sentence whether a pod has a node, and whether it runs there. */
export function headingOf(pod: Pod): string {
  const { metadata, spec: { nodeName }, status } = pod;
  const subject = `Pod ${metadata.namespace}/${metadata.name}`;
  const state = metadata.deletionTimestamp ? "Terminating" : status.phase;
  if (!nodeName) return `${subject} is ${state}, and has no node yet.`;
  // A pod's phase stays Running while a container waits to restart, as it does for its device.
  const stopped = stoppedContainerOf(pod);
  return state === "Running" && stopped
    ? `${subject} is on ${nodeName}, and its container ${stopped} is not running.`
    : `${subject} is ${state} on ${nodeName}.`;
}
