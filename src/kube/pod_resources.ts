import { PodResourcesLister } from "../../gen/podresources/v1/api_pb.ts";
import { dirname, join } from "../core/paths.ts";
import { Client } from "../core/rpc.ts";
import type { Transport } from "../core/transport.ts";
import { withDeadline } from "../core/waiting.ts";
import type { Holder } from "../model/hardware.ts";

const LIST_MS = 1000;

/** Where a kubelet with default settings serves pod resources, given its plugin directory. */
export function podResourcesSocketFor(pluginDirectory: string): string {
  return join(dirname(pluginDirectory), "pod-resources/kubelet.sock");
}

/**
 * Asks the kubelet which container holds which device.
 *
 * @returns Undefined if there is no socket. It rejects if there is one that does not answer.
 */
export async function listHolders(
  transport: Transport,
  path: string,
): Promise<Holder[] | undefined> {
  if (transport.stamp(path) === undefined) return undefined;
  const client = new Client(transport.connect(path));
  try {
    const { podResources } = await withDeadline(
      (signal) => client.call(PodResourcesLister.method.list, {}, signal),
      { what: "The kubelet", ms: LIST_MS },
    );
    return podResources.flatMap(({ name: pod, namespace, containers }) =>
      containers.flatMap(({ name: container, devices }) =>
        devices.flatMap(({ resourceName: resource, deviceIds }) =>
          deviceIds.map((id) => ({ resource, id, namespace, pod, container }))
        )
      )
    );
  } finally {
    client.close();
  }
}
