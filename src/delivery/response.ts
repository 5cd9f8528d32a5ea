// Builds the answer to the kubelet's Allocate, from the hardware that the inventory has granted.

import type { FullGrant, Grant } from "../core/device.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import { place, variablesFor } from "./container_view.ts";
import type { Layout } from "./layout.ts";

/** The device files, mounts and variables of a response with no CDI name. `hardware` is in order of name. */
export function directGrant(
  spec: ResourceSpec,
  hardware: readonly Hardware[],
  layout: Layout,
): Pick<FullGrant, "nodes" | "env"> & Required<Pick<Grant, "mounts">> {
  const placements = place(hardware);
  return {
    nodes: placements.map(({ hardware: { name }, path, containerPath }) => (
      { path: hostPathOf(name, path, layout), containerPath, permissions: path.permissions }
    )),
    mounts: [...hardware.flatMap(({ mounts = [] }) => mounts), ...spec.mounts ?? []],
    env: { ...variablesFor(spec, hardware, placements), ...spec.env },
  };
}

/** The Allocate response for one container. `set` has the tags that name its CDI device. */
export function respond(
  spec: ResourceSpec,
  hardware: readonly Hardware[],
  { layout, cdi, set }: { layout: Layout; cdi: CdiMode | undefined; set: readonly string[] },
): Grant {
  const direct = directGrant(spec, hardware, layout);
  if (cdi === undefined || hardware.length === 0) return direct;
  const names = [layout.cdiName(set)];
  // The kubelet expands $(VARIABLE) in a pod's arguments only from the response, so both have them.
  const { nodes, ...rest } = direct;
  return { ...rest, ...cdi === "also" && { nodes }, cdi: names };
}

/** A path that may be renamed or may go is given as a link, which nodeplug can point elsewhere. */
function hostPathOf(name: string, { path, role, optional }: DevicePath, layout: Layout): string {
  if (role) return layout.onHost(layout.link(name, role));
  return optional ? layout.onHost(layout.optionalLink(name, path)) : path;
}
