import { attempt } from "../core/errors.ts";
import type { GrantedResponse } from "../model/grant.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { place, variablesFor } from "./container_view.ts";

/** One piece of a container's hardware, with what its Allocate response said of it. */
export interface Member {
  readonly spec: ResourceSpec;
  readonly hardware: Hardware;
  readonly response: GrantedResponse;
}

/**
 * The text of a CDI spec with one device, which stands for all that a container holds of a resource,
 * since `{index}` and the variables depend on the whole set.
 *
 * @returns Undefined if an edit has made their paths collide. The container then does not start.
 */
export function cdiSpec(
  kind: string,
  name: string,
  members: readonly Member[],
): string | undefined {
  const placements = attempt(() => place(members.map(asGranted)))
    ?.filter(({ path }) => path.nodes.length > 0);
  const [first] = members;
  if (placements === undefined || first === undefined) return undefined;
  const { ownership } = first.spec, isBeside = first.response.cdi === "also";
  const nodes = placements
    // The response's own nodes are left to the runtime, which may give them the pod's owner.
    .filter(({ path }) => !isBeside || ownership || path.moves)
    // CDI takes neither links nor directories.
    .flatMap(({ path: { nodes, target, permissions }, containerPath }) =>
      nodes.map(({ path, entry }) => ({
        path: containerPath + path.slice(target.length),
        hostPath: path,
        type: entry.type[0],
        major: entry.major,
        minor: entry.minor,
        fileMode: ownership?.mode ?? entry.mode,
        permissions,
        uid: ownership?.uid ?? entry.uid,
        gid: ownership?.gid ?? entry.gid,
      }))
    );
  const containerEdits = {
    deviceNodes: [...new Map(nodes.map((node) => [node.path, node])).values()],
    env: Object.entries(variablesFor(first.spec, placements)).map((pair) => pair.join("=")),
  };
  // 0.5.0 is the first version with hostPath.
  const spec = { cdiVersion: "0.5.0", kind, devices: [{ name, containerEdits }] };
  return `${JSON.stringify(spec, null, 1)}\n`;
}

/**
 * Beside the response's own nodes, a spec keeps to their container paths, except for a path that
 * programs look for where the host has it now. A node that is gone keeps its place in `{index}`.
 */
function asGranted({ hardware, response }: Member): Hardware {
  if (response.cdi === "only") return hardware;
  const paths = response.paths.map(({ path, role, containerPath, indexed = false }): DevicePath => {
    const now = hardware.paths.find((other) => role ? other.role === role : other.path === path);
    const follows = now?.moves === true && containerPath === path;
    const rest = now ?? { path, target: path, nodes: [], permissions: "" };
    return follows
      ? { ...now, moves: now.path !== path }
      : { ...rest, containerPath, indexed, moves: false };
  });
  return { ...hardware, paths };
}
