import { attempt } from "../core/errors.ts";
import { type GrantedResponse, isNamedBy } from "../model/grant.ts";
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
 * @throws If two of its nodes would be at one path.
 */
export function cdiSpec(kind: string, name: string, members: readonly Member[]): string {
  // If an edit makes the container's paths collide, it keeps those that it was granted.
  const configured = members.map(asConfigured);
  const hardware = attempt(() => place(configured)) ? configured : members.map(asGranted);
  const placements = place(hardware).filter(({ path }) => path.nodes.length > 0);
  const first = members[0] as Member;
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
    env: Object.entries(variablesFor(first.spec, hardware, placements)).map((pair) =>
      pair.join("=")
    ),
  };
  // 0.5.0 is the first version with hostPath.
  const spec = { cdiVersion: "0.5.0", kind, devices: [{ name, containerEdits }] };
  return `${JSON.stringify(spec, null, 1)}\n`;
}

/** With only a CDI name in the response, the container's paths follow the config. */
function asConfigured(member: Member): Hardware {
  const { hardware, response } = member;
  if (response.cdi !== "only") return asGranted(member);
  const paths = hardware.paths.filter((path) =>
    !path.retained || response.paths.some((granted) => isNamedBy(granted, path))
  );
  return { ...hardware, paths };
}

/**
 * The hardware at the response's container paths, except for a path that programs look for where the
 * host has it now. A node that is gone keeps its place in `{index}`.
 */
function asGranted({ hardware, response }: Member): Hardware {
  const paths = response.paths.map((granted): DevicePath => {
    const { path, containerPath, indexed = false, shared = false } = granted;
    const now = hardware.paths.find((other) => isNamedBy(granted, other));
    const follows = now?.moves === true && containerPath === path;
    const rest = now ?? { path, target: path, nodes: [], permissions: "", shared };
    return follows
      ? { ...now, moves: now.path !== path }
      : { ...rest, containerPath, indexed, moves: false };
  });
  return { ...hardware, paths };
}
