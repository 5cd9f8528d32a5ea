// Finds two requests of one claim that would put different things at one container path. Each
// request has a CDI device of its own, and the runtime lets the later one replace the earlier
// without a word, so the pod would start with one device where it asked for two.

import { quote } from "../core/errors.ts";
import { nodeNumber } from "../core/host_node.ts";
import { normalize } from "../core/paths.ts";
import type { Hardware } from "../model/hardware.ts";
import type { ResourceSpec } from "../model/spec.ts";
import { nodesAt, place } from "./container_view.ts";

/** What one request of a claim gets of one resource. */
export interface RequestPart {
  readonly request: string;
  readonly spec: ResourceSpec;
  /** In order of name. */
  readonly hardware: readonly Hardware[];
}

/** Something that a request puts at a container path. */
interface Occupant {
  readonly request: string;
  readonly containerPath: string;
  readonly hostPath: string;
  /** Equal for two that give the same, such as /dev/kfd when it comes with each of two GPUs. */
  readonly source: string | number;
}

/**
 * Checks that all the parts of a claim fit into one container.
 *
 * @throws With the fix, if two of them would put different device files or mounts at one path.
 */
export function assertNoClash(parts: readonly RequestPart[]): void {
  const taken = new Map<string, Occupant>();
  for (const next of parts.flatMap(occupantsOf)) {
    const path = normalize(next.containerPath), first = taken.get(path) ?? next;
    taken.set(path, first);
    if (first.source === next.source) continue;
    const [one, other] = [first, next].map(({ hostPath, request }) =>
      `${quote(hostPath)} of the request ${quote(request)}`
    );
    throw new Error(
      `Both ${one} and ${other} would be at ${
        quote(path)
      }. Ask for the devices in one request with ` +
        "a count and put {index} in containerPath, or give them different container paths. If the " +
        "requests are for different containers, which nodeplug is not told, give each its own claim",
    );
  }
}

function occupantsOf({ request, spec, hardware }: RequestPart): Occupant[] {
  const files = place(hardware).flatMap(nodesAt).map(({ containerPath, node }) => (
    { request, containerPath, hostPath: node.path, source: nodeNumber(node.entry) }
  ));
  const mounts = (spec.mounts ?? []).map(({ path, containerPath = path }) => (
    { request, containerPath, hostPath: path, source: normalize(path) }
  ));
  return [...files, ...mounts];
}
