import { PodResourcesLister } from "../../gen/podresources/v1/api_pb.ts";
import { dirname } from "../core/paths.ts";
import { unaryRoute } from "../core/rpc.ts";
import type { Listener, Transport } from "../core/transport.ts";
import type { Pod } from "./pod.ts";

/** Serves the pod-resources list for the embedded kubelet. */
export function servePodResources(
  transport: Transport,
  path: string,
  pods: () => Iterable<Pod>,
): Promise<Listener> {
  transport.makeDirectory(dirname(path));
  const describe = ({ name, ids }: Pod) => {
    const devices = Object.entries(ids).map(([resourceName, held]) => (
      { resourceName, deviceIds: [...held] }
    ));
    return { name, namespace: "default", containers: [{ name: "main", devices }] };
  };
  const list = () => ({ podResources: [...pods()].map(describe) });
  return transport.serve(path, unaryRoute(PodResourcesLister.method.list, list), {
    anyAuthority: true,
  });
}
