import { PodResourcesLister } from "../../gen/podresources/v1/api_pb.ts";
import { quote } from "../core/errors.ts";
import { dirname } from "../core/paths.ts";
import { unaryRoute } from "../core/rpc.ts";
import { isServed, type Listener, type Transport } from "../core/transport.ts";
import type { AdmittedPod } from "./pod.ts";

/**
 * Serves the test kubelet's pod-resources list. Like a real one, it leaves out init containers
 * other than sidecars.
 */
export async function servePodResources(
  transport: Transport,
  path: string,
  pods: () => readonly AdmittedPod[],
): Promise<Listener> {
  if (await isServed(transport, path)) {
    throw new Error(`Cannot serve pod resources at ${quote(path)}: a kubelet answers there`);
  }
  transport.remove(path); // A run that was killed leaves its socket.
  transport.makeDirectory(dirname(path));
  const describe = ({ handle, containers, runtime }: AdmittedPod) => ({
    name: handle.name,
    namespace: "default",
    containers: containers.filter(({ role }) => role !== "init").map(({ name, allocations }) => ({
      name,
      devices: allocations.map(({ resource, ids }) => (
        { resourceName: resource, deviceIds: [...ids] }
      )),
      dynamicResources: (runtime?.claimsOf(name) ?? []).map(({ name, driver }) => (
        { claimName: name, claimNamespace: "default", claimResources: [{ driverName: driver }] }
      )),
    })),
  });
  const list = () => ({ podResources: pods().map(describe) });
  return transport.serve(path, unaryRoute(PodResourcesLister.method.list, list), {
    anyAuthority: true,
  });
}
