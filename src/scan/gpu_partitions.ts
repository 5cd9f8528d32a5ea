// Finds the render nodes, /dev/dri/renderD*, that have a partition of an AMD GPU behind them.
//
// AMD's MI300 GPUs can be split into as many as eight partitions. The driver makes a render node
// for each possible one when it loads, on platform devices named amdgpu_xcp_N, whether or not the
// GPU is split. A spare one cannot be opened. Only the topology of KFD, the driver behind /dev/kfd,
// tells which are in use.

import { attempt } from "../core/errors.ts";
import type { Sysfs } from "../host/sysfs.ts";

const TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes";

/** The paths of the render nodes that KFD computes on. Empty if the host has no KFD. */
export function computingRenderNodes(sys: Sysfs): Set<string> {
  const minors = (attempt(() => sys.list(TOPOLOGY)) ?? []).flatMap((name) => {
    const properties = attempt(() => sys.read(`${TOPOLOGY}/${name}/properties`)) ?? "";
    return /^drm_render_minor (\d+)$/m.exec(properties)?.[1] ?? [];
  });
  return new Set(minors.map((minor) => `/dev/dri/renderD${minor}`));
}
