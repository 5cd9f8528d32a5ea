// Traces the devices that the scheduler has allocated to a pod's claims to the hardware on its
// node. A claim that could not be prepared has no holder there, so only the names of its devices
// lead to it.

import { deviceName } from "../../delivery/dra_device.ts";
import type { NodeAnswer, NodeHardware } from "../answers.ts";
import { claimNamesOf, type Surroundings } from "./objects.ts";

/** What a pod's claims were allocated. */
interface Claimed {
  readonly found: ReadonlySet<NodeHardware>;
  /** The resource of each device that the node does not know. */
  readonly lost: readonly string[];
  /** Exclusive hardware that a request with `adminAccess` was allocated. */
  readonly refused: readonly NodeHardware[];
}

/** @param own What the daemons on the pod's node have said. */
export function claimedBy(
  { pod, claims = [] }: Surroundings,
  own: readonly NodeAnswer[],
  onNode: readonly NodeHardware[],
): Claimed {
  const names = claimNamesOf(pod);
  const resources = own.flatMap(({ answer }) => answer.resources);
  const results = claims.filter(({ metadata }) => names.includes(metadata.name))
    .flatMap(({ status }) => status?.allocation?.devices?.results ?? []);
  const found = new Set<NodeHardware>(), lost: string[] = [], refused: NodeHardware[] = [];
  for (const { driver, pool, device, adminAccess } of results) {
    // A pool's name has several parts between slashes, and one is made from its resource's name.
    const resource = resources
      .find(({ name, dra }) =>
        dra?.driver === driver && pool.split("/").includes(deviceName(name))
      );
    if (resource === undefined) continue;
    const isIt = (id: string): boolean => deviceName(id) === device;
    const firstShare = resource.devices.find(({ ids }) => ids.some(isIt))?.ids[0];
    const hardware = onNode.find(({ resource: name, id, holders }) =>
      name === resource.name &&
      (id === firstShare || isIt(id) || holders.some(({ id }) => isIt(id)))
    );
    if (hardware) found.add(hardware);
    else lost.push(resource.name);
    if (adminAccess && hardware?.shares === 1) refused.push(hardware);
  }
  return { found, lost, refused };
}
