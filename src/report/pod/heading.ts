// The first sentence of `kubectl nodeplug explain pod/NAME`, which says where the pod stands.

import type { Pod } from "./objects.ts";

/** Says in one sentence whether a pod has a node, and whether it runs there. */
export function headingOf({ metadata, spec: { nodeName }, status }: Pod): string {
  const subject = `Pod ${metadata.namespace}/${metadata.name}`;
  const state = metadata.deletionTimestamp ? "Terminating" : status.phase;
  if (!nodeName) return `${subject} is ${state}, and has no node yet.`;
  // A pod's phase stays Running while a container waits to restart, as it does for its device.
  const stopped = status.containerStatuses?.find(({ state }) => !state?.running);
  return state === "Running" && stopped
    ? `${subject} is on ${nodeName}, and its container ${stopped.name} is not running.`
    : `${subject} is ${state} on ${nodeName}.`;
}
