// Builds the answer to the kubelet's Allocate, from the hardware that the inventory has granted.
//
// The kubelet replays the response at every restart of the container, so nothing in it can be
// corrected later. It therefore names a link for each device file that may be renamed or may go,
// and the host's own path only for any other. It may have a CDI name beside those, or in their
// place.

import type { DeviceNode, FullGrant, Grant } from "../core/device.ts";
import { join } from "../core/paths.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { Snapshot } from "../model/snapshot.ts";
import type { CdiMode, ResourceSpec } from "../model/spec.ts";
import { chosenPathsIn } from "../model/udev.ts";
import { place, type Placement, variablesFor } from "./container_view.ts";
import type { Layout } from "./layout.ts";
import type { Member } from "./restart.ts";
import { pluginFolder, udevMounts, udevNames } from "./udev.ts";

/**
 * The device files, mounts and variables of a response with no CDI name. `hardware` is in order of
 * name.
 */
export function directGrant(
  spec: ResourceSpec,
  hardware: readonly Hardware[],
  layout: Layout,
): Pick<FullGrant, "nodes" | "env"> & Required<Pick<Grant, "mounts">> {
  const placements = place(hardware);
  return {
    nodes: placements.map((placement) => nodeOf(placement, layout)),
    mounts: [...hardware.flatMap(({ mounts = [] }) => mounts), ...spec.mounts ?? []],
    env: { ...variablesFor(spec, hardware, placements), ...spec.env },
  };
}

/**
 * What `udev` adds to a response: the device files under their further names, and the container's
 * folder.
 *
 * @param options.ids The container's IDs of the resource.
 * @param options.snapshot Has the container paths of other resources, which the container may have
 *   too.
 */
export function udevGrant(
  members: readonly Member[],
  { ids, layout, snapshot }: { ids: readonly string[]; layout: Layout; snapshot: Snapshot },
): Required<Pick<Grant, "nodes" | "mounts">> {
  const { spec } = members[0] as Member;
  const others = [...snapshot.resources.values()]
    .filter((other) => other.spec.name !== spec.name)
    .map(({ offers }) => chosenPathsIn(offers));
  // The kubelet would keep either of the two. A CDI spec gives the name if the container lacks the
  // other.
  const mayBeTaken = (name: string): boolean =>
    others.some((paths) => paths.has(name) || paths.has(name.replace(/\d+$/, "{index}")));
  const names = udevNames(members, place(members.map(({ hardware }) => hardware)));
  return {
    nodes: names.filter((name) => !mayBeTaken(name.containerPath) && staysTrue(name, spec))
      .map((placement) => nodeOf(placement, layout)),
    mounts: udevMounts(members, layout.onHost(join(layout.udevFolders, pluginFolder(ids)))),
  };
}

/**
 * Whether a further name can be in a response, which the kubelet repeats for as long as the pod
 * lives. One of udev's links speaks of one device, so it cannot if the path may come to lead to
 * another, as a port or a link may. Nor can it for a file in a directory, which may go. CDI and
 * following give those links.
 */
function staysTrue(
  { hardware, path, containerPath }: Placement,
  { source }: ResourceSpec,
): boolean {
  const isKernelName = containerPath === path.target;
  const isOneDevice = path.path === path.target && !hardware.keys?.byPort && source.kind !== "hub";
  return hardware.paths.includes(path) && (isKernelName || isOneDevice);
}

interface RespondOptions {
  readonly layout: Layout;
  readonly cdi: CdiMode | undefined;
  /** The tags that name the container's CDI device. */
  readonly set: readonly string[];
  readonly udev: Required<Pick<Grant, "nodes" | "mounts">> | undefined;
}

/** The Allocate response for one container. */
export function respond(
  spec: ResourceSpec,
  hardware: readonly Hardware[],
  { layout, cdi, set, udev }: RespondOptions,
): Grant {
  const own = directGrant(spec, hardware, layout);
  const direct = udev
    ? { ...own, nodes: [...own.nodes, ...udev.nodes], mounts: [...own.mounts, ...udev.mounts] }
    : own;
  if (cdi === undefined || hardware.length === 0) return direct;
  const names = [layout.cdiName(set)];
  // The kubelet expands $(VARIABLE) in a pod's arguments only from the response, so both have them.
  const { nodes, ...rest } = direct;
  return { ...rest, ...cdi === "also" && { nodes }, cdi: names };
}

function nodeOf(
  { hardware, path, containerPath }: Placement,
  layout: Layout,
): Required<DeviceNode> {
  return {
    path: hostPathOf(hardware.name, path, layout),
    containerPath,
    permissions: path.permissions,
  };
}

/** A path that may be renamed or may go is given as a link, which nodeplug can point elsewhere. */
function hostPathOf(name: string, { path, role, optional }: DevicePath, layout: Layout): string {
  if (role) return layout.onHost(layout.link(name, role));
  return optional ? layout.onHost(layout.optionalLink(name, path)) : path;
}
