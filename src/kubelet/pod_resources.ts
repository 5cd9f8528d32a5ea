import { PodResourcesLister } from "../../gen/podresources/v1/api_pb.ts";
import type { Holder } from "../core/hardware.ts";
import { dirname, join } from "../core/paths.ts";
import { Client, unaryRoute } from "../core/rpc.ts";
import type { Listener, Transport } from "../core/transport.ts";
import { withDeadline } from "../core/waiting.ts";
import type { Pod } from "./pod.ts";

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

/** Serves the pod-resources list for the embedded kubelet. */
export function servePodResources(
  transport: Transport,
  path: string,
  pods: ReadonlySet<Pod>,
): Promise<Listener> {
  transport.makeDirectory(dirname(path));
  const describe = ({ name, ids }: Pod) => {
    const devices = Object.entries(ids).map(([resourceName, held]) => (
      { resourceName, deviceIds: [...held] }
    ));
    return { name, namespace: "default", containers: [{ name: "main", devices }] };
  };
  const list = () => ({ podResources: [...pods].map(describe) });
  return transport.serve(path, unaryRoute(PodResourcesLister.method.list, list));
}
