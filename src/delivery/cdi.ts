// Writes the text of a CDI spec: the device files, variables and mounts that a container runtime
// adds to a container that names the spec's device. The runtime reads the spec anew at every start,
// so unlike an Allocate response it can follow a replug or an edit of the config.

import { joinValues } from "../core/grant.ts";
import { digest } from "../core/ids.ts";
import { type Ownership, ownVariable } from "../model/spec.ts";
import { bindMount, claimMounts, claimVariable } from "./claim_edits.ts";
import { type ContainerNode, nodesAt, place, variablesFor } from "./container_view.ts";
import { type HostFiles, reread } from "./host_files.ts";
import type { Layout } from "./layout.ts";
import { presentNames } from "./present_names.ts";
import { atRestart, type Member } from "./restart.ts";
import { cdiViewMounts } from "./udev.ts";
import { witnessesOf } from "./witnesses.ts";

/**
 * Where a container has the witnesses. It is outside /dev, which a pod may replace with the host's.
 */
const WITNESSES = "/var/run/nodeplug/plugged";

/** A device file in a CDI spec. */
interface CdiNode {
  readonly path: string;
  readonly hostPath: string;
  readonly type: string | undefined;
  readonly major: number;
  readonly minor: number;
  readonly fileMode: number;
  readonly permissions: string;
  readonly uid: number;
  readonly gid: number;
}

/**
 * The text of a CDI spec with one device, which stands for all that a container holds of a
 * resource, since the `{index}` in its container paths and its environment variables depend on the
 * whole set.
 *
 * @returns Undefined if a device file that it guards has been removed or made anew since its
 *   hardware was found. It may be other hardware then, and the inventory is about to say so.
 * @throws If two of its device files would be at one path.
 */
export function cdiSpec(
  name: string,
  members: readonly Member[],
  { layout, host }: { layout: Layout; host: HostFiles },
): string | undefined {
  const { spec, response: { claim, cdi, extra } } = members[0] as Member, { ownership } = spec;
  const hardware = atRestart(members);
  const placements = place(hardware).filter(({ path }) => path.nodes.length > 0);
  const placed = placements
    // Files that the Allocate response lists are left to the runtime, which may give them the pod's
    // owner.
    .filter(({ path }) => cdi !== "also" || ownership || path.moves)
    .concat(presentNames(members, place(hardware)))
    // CDI takes neither links nor directories.
    .flatMap(nodesAt);
  const files = [...new Map(placed.map((one) => [one.containerPath, one])).values()];
  const isGuarded = needsWitnesses(members[0] as Member);
  const file = layout.onHost(claim ? layout.claimFile(claim) : layout.witnessFile);
  const witnesses = isGuarded ? files.flatMap(({ node }) => witnessesOf(node, file, host)) : [];
  // The witnesses rest on what sysfs says of each file's numbers. The files are read after that, so
  // one that is still the same shows that sysfs spoke of the right device.
  const current = files.map(({ node }) => reread(node, host));
  if (isGuarded && current.includes(undefined)) return undefined;
  const nodes = files.map((file, i) =>
    nodeFor({ ...file, node: current[i] ?? file.node }, ownership)
  );

  const configured = { ...variablesFor(spec, hardware, placements), ...claim && spec.env };
  const env = joinValues([configured, extra?.env]);
  const own = env[ownVariable(spec.name)];
  if (claim && own && spec.follow) env[claimVariable(spec.name, claim)] = own;
  const mounts = [
    ...claim ? claimMounts(claim, members, layout) : [],
    ...cdiViewMounts(members, layout).map(({ path, containerPath }) =>
      bindMount(path, containerPath)
    ),
    ...[...new Set(witnesses)].map((path) => bindMount(path, `${WITNESSES}/${digest(path, 8)}`)),
  ];
  const containerEdits = {
    // The runtime looks up the numbers of what a program has added, as it does for an Allocate
    // response.
    deviceNodes: [
      ...nodes,
      ...(extra?.nodes ?? []).map(({ path, containerPath, permissions }) => (
        { path: containerPath, hostPath: path, permissions }
      )),
    ],
    env: Object.entries(env).map((pair) => pair.join("=")),
    mounts: mounts.length > 0 ? mounts : undefined,
  };
  // 0.5.0 is the first version with hostPath.
  const text = { cdiVersion: "0.5.0", kind: layout.cdiKind, devices: [{ name, containerEdits }] };
  return `${JSON.stringify(text, null, 1)}\n`;
}

/**
 * Whether a spec needs *witnesses*: mounts that make the container's start fail once a device file
 * has become another device's. It does not if the response has links for the runtime to follow, or
 * if its device files cannot change their meaning, as /dev/fuse cannot.
 */
export function needsWitnesses({ spec, response }: Member): boolean {
  return response.cdi === "only" && !spec.fixed;
}

function nodeFor(
  { containerPath, node: { path, entry }, permissions }: ContainerNode,
  ownership: Ownership | undefined,
): CdiNode {
  return {
    path: containerPath,
    hostPath: path,
    type: entry.type[0],
    major: entry.major,
    minor: entry.minor,
    fileMode: ownership?.mode ?? entry.mode,
    permissions,
    uid: ownership?.uid ?? entry.uid,
    gid: ownership?.gid ?? entry.gid,
  };
}
