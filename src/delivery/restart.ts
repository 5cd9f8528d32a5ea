import { attempt } from "../core/errors.ts";
import { type GrantedResponse, isNamedBy } from "../model/grant.ts";
import type { DevicePath, Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { place } from "./container_view.ts";

/** One piece of a container's hardware, with what its Allocate response said of it. */
export interface Member {
  readonly spec: ResourceSpec;
  readonly hardware: Hardware;
  readonly response: GrantedResponse;
}

/** One container's hardware, with the container paths that CDI gives it at a restart. */
export function atRestart(members: readonly Member[]): Hardware[] {
  // If an edit makes the container's paths collide, it keeps those that it was granted.
  const configured = members.map(asConfigured);
  return attempt(() => place(configured)) ? configured : members.map(asGranted);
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
