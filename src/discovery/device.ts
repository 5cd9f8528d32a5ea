// Hardware as the library shows it to an author, in the lists of `watchDevices` and to the hooks of
// `run`.

import { place } from "../delivery/container_view.ts";
import type { Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";
import type { DiscoveredDevice } from "./types.ts";

/**
 * Some hardware as a device, without an ID. Hardware with a `count` is listed under several IDs,
 * and this is what they have in common.
 */
export function describe(spec: ResourceSpec, hardware: Hardware): Omit<DiscoveredDevice, "id"> {
  const { problem, numa, paths: [first], traits = { path: first?.path } } = hardware;
  return {
    healthy: !problem,
    ...problem && { reason: problem },
    numa: numa === undefined ? [] : [numa],
    nodes: place([hardware]).map(({ path: { path, permissions }, containerPath }) => (
      { path, containerPath, permissions }
    )),
    mounts: spec.mounts ?? [],
    env: spec.env ?? {},
    attributes: Object.fromEntries(
      Object.entries(traits).filter((entry): entry is [string, string] => !!entry[1]),
    ),
  };
}
