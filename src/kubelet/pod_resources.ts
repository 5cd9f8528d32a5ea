import { PodResourcesLister } from "../../gen/podresources/v1/api_pb.ts";
import { dirname } from "../core/paths.ts";
import { unaryRoute } from "../core/rpc.ts";
import type { Listener, Transport } from "../core/transport.ts";
import type { AdmittedPod } from "./pod.ts";

/** Serves the pod-resources list for the embedded kubelet. It leaves out plain init containers. */
export function servePodResources(
  transport: Transport,
  path: string,
  pods: () => readonly AdmittedPod[],
): Promise<Listener> {
  transport.makeDirectory(dirname(path));
  const describe = ({ handle, containers }: AdmittedPod) => ({
    name: handle.name,
    namespace: "default",
    containers: containers.filter(({ role }) => role !== "init").map(({ name, allocations }) => ({
      name,
      devices: allocations.map(({ resource, ids }) => (
        { resourceName: resource, deviceIds: [...ids] }
      )),
    })),
  });
  const list = () => ({ podResources: pods().map(describe) });
  return transport.serve(path, unaryRoute(PodResourcesLister.method.list, list), {
    anyAuthority: true,
  });
}
